//! AdamW with gradient clipping, on the host, in f32.
//!
//! candle's optimizer is not used, because its moments cannot be saved and it overwrites weights
//! that a snapshot may still share.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use candle_core::{Device, Tensor};
use rayon::prelude::*;

use super::gradient::Gradient;
use crate::io::safetensors::{self, Tensors};
use crate::weights::Weights;
use crate::weights::peft_names::is_frozen;
use crate::{Error, Result};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPS: f32 = 1e-8;
const MAX_GRAD_NORM: f64 = 1.0;

/// One policy's optimizer state. There is no weight decay.
#[derive(Clone, Default)]
pub struct Optimizer {
    steps: u32,
    /// The first and second moments of each parameter. A clone shares them until one takes a step.
    moments: BTreeMap<String, Arc<[Vec<f32>; 2]>>,
}

fn to_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}

impl Optimizer {
    /// Returns the weights after one step, and the gradient's norm before clipping.
    pub fn step(
        &mut self,
        weights: &Weights,
        gradient: &Gradient,
        lr: f64,
    ) -> Result<(Weights, f64)> {
        let norm = gradient.norm()?;
        let not_finite = |what: &str| {
            Error::Failure(format!(
                "{what} not finite, so the weights were left as they were; try a lower `lr`"
            ))
        };
        if !norm.is_finite() {
            return Err(not_finite("the gradient is"));
        }
        let (frozen, trained): (Tensors, Tensors) = weights
            .tensors
            .clone()
            .into_iter()
            .partition(|(name, _)| is_frozen(name));
        if !gradient.tensors.keys().eq(trained.keys()) {
            return Err(Error::Failure(
                "the gradient is of other weights".to_owned(),
            ));
        }
        self.steps += 1;
        // The 1e-6 is what PyTorch's `clip_grad_norm_` adds.
        let clip = (MAX_GRAD_NORM / (norm + 1e-6)).min(1.0) as f32;
        let [bias_correction1, bias_correction2] =
            BETAS.map(|beta| 1.0 - beta.powf(f64::from(self.steps)));
        let step_size = (lr / bias_correction1) as f32;
        let correction2_sqrt = bias_correction2.sqrt() as f32;
        let [first_rate, second_rate] = BETAS.map(|beta| (1.0 - beta) as f32);

        for (name, tensor) in &trained {
            let zeros = || Arc::new([(); 2].map(|()| vec![0.0; tensor.elem_count()]));
            self.moments.entry(name.clone()).or_insert_with(zeros);
        }
        let tensors = self.moments.par_iter_mut().map(|(name, moments)| {
            let [first, second] = Arc::make_mut(moments);
            let old = &weights.tensors[name];
            let mut new = to_vec(old)?;
            let grads = to_vec(&gradient.tensors[name])?;
            let moments = first.iter_mut().zip(second);
            for ((weight, g), (m, v)) in new.iter_mut().zip(grads).zip(moments) {
                let g = g * clip;
                *m += first_rate * (g - *m);
                *v += second_rate * (g * g - *v);
                *weight -= step_size * *m / (v.sqrt() / correction2_sqrt + EPS);
            }
            if !new.iter().all(|weight| weight.is_finite()) {
                return Err(not_finite("the update is"));
            }
            Ok((
                name.clone(),
                Tensor::from_vec(new, old.shape(), &Device::Cpu)?,
            ))
        });
        let mut tensors = tensors.collect::<Result<Tensors>>()?;
        tensors.extend(frozen);
        let kind = weights.kind;
        Ok((Weights { kind, tensors }, norm))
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
            moments,
        })
    }

    /// Writes `steps`, and the flattened `NAME.first` and `NAME.second` for each parameter.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut tensors = Tensors::new();
        tensors.insert(
            "steps".to_owned(),
            Tensor::new(&[self.steps], &Device::Cpu)?,
        );
        for (name, moments) in &self.moments {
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
