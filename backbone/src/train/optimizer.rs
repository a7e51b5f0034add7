//! AdamW with gradient clipping, in f32. It runs where the gradient is, with the same bits on a GPU as
//! on the host.
//!
//! candle's optimizer is not used, because its moments cannot be saved and it overwrites weights
//! that a snapshot may still share.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use candle_core::{Device, Tensor};
use rayon::prelude::*;

use super::gradient::Gradient;
use super::moments::{Moments, to_vec};
use crate::io::safetensors::{self, Tensors};
use crate::kernels::gpu::GpuTensors;
use crate::kernels::{AdamStep, NamedTensors};
use crate::weights::Weights;
use crate::weights::peft_names::is_frozen;
use crate::{Error, Result};

const EPS: f32 = 1e-8;
const MAX_GRAD_NORM: f64 = 1.0;

/// One policy's optimizer state. There is no weight decay.
#[derive(Clone, Default)]
pub struct Optimizer {
    steps: u32,
    moments: Moments,
}

/// The weights and two moments, each as large as the gradient. A step holds the old ones and the new.
const STATE_COPIES: usize = 3;
/// The state stays on a GPU between steps, so it moves there only if it leaves the batches most of the room.
const COPIES_TO_MOVE_IN: usize = 3 * STATE_COPIES;

fn not_finite(what: &str) -> Error {
    Error::Failure(format!(
        "{what} not finite, so the weights were left as they were; try a lower `lr`"
    ))
}

impl Optimizer {
    /// PyTorch's defaults.
    pub const BETAS: [f64; 2] = [0.9, 0.999];

    /// Returns the weights after one step, and the gradient's norm before clipping.
    pub fn step(
        &mut self,
        weights: &Weights,
        gradient: &Gradient,
        lr: f64,
        betas: [f64; 2],
    ) -> Result<(Weights, f64)> {
        let norm = gradient.norm()?;
        if !norm.is_finite() {
            return Err(not_finite("the gradient is"));
        }
        let (frozen, trained): (Tensors, Tensors) = weights
            .tensors
            .clone()
            .into_iter()
            .partition(|(name, _)| is_frozen(name));
        if !gradient.tensors.names().into_iter().eq(trained.keys()) {
            return Err(Error::Failure(
                "the gradient is of other weights".to_owned(),
            ));
        }
        let corrections = betas.map(|beta| 1.0 - beta.powf(f64::from(self.steps + 1)));
        let step = AdamStep {
            // The 1e-6 is what PyTorch's `clip_grad_norm_` adds.
            clip: (MAX_GRAD_NORM / (norm + 1e-6)).min(1.0) as f32,
            rates: betas.map(|beta| (1.0 - beta) as f32),
            step_size: (lr / corrections[0]) as f32,
            correction2_sqrt: corrections[1].sqrt() as f32,
            eps: EPS,
        };
        let on_gpu = match &gradient.tensors {
            NamedTensors::Gpu(gradient) => self.step_on_gpu(weights, &trained, gradient, step),
            NamedTensors::Host(_) => Err(Error::OutOfMemory),
        };
        let mut new = match on_gpu {
            Err(Error::OutOfMemory) => {
                let tensors = self.step_on_host(&trained, &gradient.tensors.to_host()?, step)?;
                Weights::new(weights.kind, tensors)
            }
            done => done?,
        };
        new.tensors.extend(frozen);
        self.steps += 1;
        Ok((new, norm))
    }

    /// Changes nothing if it fails.
    fn step_on_gpu(
        &mut self,
        weights: &Weights,
        trained: &Tensors,
        gradient: &GpuTensors,
        step: AdamStep,
    ) -> Result<Weights> {
        let gpu = gradient.gpu();
        let copies = match self.moments {
            Moments::Host(_) => COPIES_TO_MOVE_IN,
            Moments::Gpu { .. } => STATE_COPIES,
        };
        if gpu.free_bytes()? < copies * gradient.bytes() {
            return Err(Error::OutOfMemory);
        }
        let old = match weights.resident.upgrade().filter(|old| old.is_on(gpu)) {
            Some(old) => GpuTensors::clone(&old),
            None => GpuTensors::upload(gpu, trained)?,
        };
        let [first, second] = self.moments.to_gpu(gradient)?;
        let [new, first, second] = gradient.adamw(&[old, first, second], step)?;
        if !new.norm()?.is_finite() {
            return Err(not_finite("the update is"));
        }
        let new = Arc::new(new);
        let weights = Weights {
            kind: weights.kind,
            tensors: new.to_host()?,
            resident: Arc::downgrade(&new),
        };
        self.moments = Moments::Gpu {
            moments: [first, second],
            _weights: new,
        };
        Ok(weights)
    }

    fn step_on_host(
        &mut self,
        trained: &Tensors,
        gradient: &Tensors,
        step: AdamStep,
    ) -> Result<Tensors> {
        let mut all = std::mem::take(&mut self.moments).to_host()?;
        for (name, tensor) in trained {
            let zeros = || Arc::new([(); 2].map(|()| vec![0.0; tensor.elem_count()]));
            all.entry(name.clone()).or_insert_with(zeros);
        }
        let tensors = all.par_iter_mut().map(|(name, moments)| {
            let [first, second] = Arc::make_mut(moments);
            let old = &trained[name];
            let mut new = to_vec(old)?;
            let grads = to_vec(&gradient[name])?;
            let moments = first.iter_mut().zip(second);
            for ((weight, g), (m, v)) in new.iter_mut().zip(grads).zip(moments) {
                let g = g * step.clip;
                *m += step.rates[0] * (g - *m);
                *v += step.rates[1] * (g * g - *v);
                *weight -= step.step_size * *m / (v.sqrt() / step.correction2_sqrt + step.eps);
            }
            if !new.iter().all(|weight| weight.is_finite()) {
                return Err(not_finite("the update is"));
            }
            Ok((
                name.clone(),
                Tensor::from_vec(new, old.shape(), &Device::Cpu)?,
            ))
        });
        let tensors = tensors.collect();
        self.moments = Moments::Host(all);
        tensors
    }

    /// Reads what [`Optimizer::save`] wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let tensors = safetensors::load(path)?;
        let get = |name: &str| {
            tensors
                .get(name)
                .ok_or_else(|| Error::file(path, format!("it has no `{name}`")))
        };
        let mut moments = BTreeMap::new();
        for name in tensors.keys().filter_map(|key| key.strip_suffix(".first")) {
            let [first, second] =
                ["first", "second"].map(|suffix| to_vec(get(&format!("{name}.{suffix}"))?));
            moments.insert(name.to_owned(), Arc::new([first?, second?]));
        }
        Ok(Self {
            steps: get("steps")?.sum_all()?.to_scalar()?,
            moments: Moments::Host(moments),
        })
    }

    /// Writes `steps`, and the flattened `NAME.first` and `NAME.second` for each parameter.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = Tensors::new();
        tensors.insert(
            "steps".to_owned(),
            Tensor::new(&[self.steps], &Device::Cpu)?,
        );
        for (name, moments) in self.moments.to_host()? {
            for (suffix, moment) in ["first", "second"].into_iter().zip(moments.iter()) {
                tensors.insert(
                    format!("{name}.{suffix}"),
                    Tensor::new(&moment[..], &Device::Cpu)?,
                );
            }
        }
        safetensors::save(tensors, path)
    }
}
