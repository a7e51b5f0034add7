//! AdamW with gradient clipping, on the host, in f32.
//!
//! candle's own hides its moments, and overwrites weights that a snapshot may still share.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use candle_core::{Device, Tensor};
use rayon::prelude::*;

use crate::weights::{self, Tensors};
use crate::{Error, Gradient, Result, Weights};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPS: f32 = 1e-8;
const MAX_NORM: f64 = 1.0;

/// One policy's optimizer state. There is no weight decay.
#[derive(Clone, Default)]
pub struct Optimizer {
    steps: u32,
    /// The first and second moments of each parameter, which a clone shares until either steps.
    moments: BTreeMap<String, Arc<[Vec<f32>; 2]>>,
}

fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}

impl Gradient {
    pub fn norm(&self) -> Result<f64> {
        let mut squares = 0.0;
        for tensor in self.tensors.values() {
            squares += values(tensor)?
                .iter()
                .map(|&g| f64::from(g).powi(2))
                .sum::<f64>();
        }
        Ok(squares.sqrt())
    }

    /// Adds the gradient of more sequences, at the same weights.
    pub fn add(&mut self, other: Gradient) -> Result<()> {
        for (name, tensor) in other.tensors {
            let sum = self
                .tensors
                .get(&name)
                .map_or(Ok(tensor.clone()), |own| own + tensor)?;
            self.tensors.insert(name, sum);
        }
        self.logprobs.extend(other.logprobs);
        Ok(())
    }
}

impl Optimizer {
    /// The weights after one step, and the gradient's norm before clipping.
    pub fn step(
        &mut self,
        weights: &Weights,
        gradient: &Gradient,
        lr: f64,
    ) -> Result<(Weights, f64)> {
        let norm = gradient.norm()?;
        let unchanged = |what: &str| {
            Error::Failure(format!(
                "{what} not finite, so the weights were left as they were; try a lower `lr`"
            ))
        };
        if !norm.is_finite() {
            return Err(unchanged("the gradient is"));
        }
        let (frozen, trained): (Tensors, Tensors) =
            (weights.tensors.clone().into_iter()).partition(|(name, _)| weights::is_frozen(name));
        if !gradient.tensors.keys().eq(trained.keys()) {
            return Err(Error::Failure(
                "the gradient is of other weights".to_owned(),
            ));
        }
        self.steps += 1;
        // The 1e-6 is PyTorch's.
        let clip = (MAX_NORM / (norm + 1e-6)).min(1.0) as f32;
        let [first_bias, second_bias] = BETAS.map(|beta| 1.0 - beta.powf(f64::from(self.steps)));
        let (rate, correction) = ((lr / first_bias) as f32, second_bias.sqrt() as f32);
        let [first_share, second_share] = BETAS.map(|beta| (1.0 - beta) as f32);

        for (name, tensor) in &trained {
            let zeros = || Arc::new([(); 2].map(|()| vec![0.0; tensor.elem_count()]));
            self.moments.entry(name.clone()).or_insert_with(zeros);
        }
        let tensors = self.moments.par_iter_mut().map(|(name, moments)| {
            let [first, second] = Arc::make_mut(moments);
            let old = &weights.tensors[name];
            let mut new = values(old)?;
            let moments = first.iter_mut().zip(second);
            for ((weight, g), (m, v)) in new
                .iter_mut()
                .zip(values(&gradient.tensors[name])?)
                .zip(moments)
            {
                let g = g * clip;
                *m += first_share * (g - *m);
                *v += second_share * (g * g - *v);
                *weight -= rate * *m / (v.sqrt() / correction + EPS);
            }
            if !new.iter().all(|weight| weight.is_finite()) {
                return Err(unchanged("the update is"));
            }
            Ok((
                name.clone(),
                Tensor::from_vec(new, old.shape(), &Device::Cpu)?,
            ))
        });
        let mut tensors = tensors.collect::<Result<Tensors>>()?;
        tensors.extend(frozen);
        Ok((
            Weights {
                kind: weights.kind,
                tensors,
            },
            norm,
        ))
    }

    /// Reads what [`Optimizer::save`] wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let tensors = weights::load(path)?;
        let get = |name: &str| {
            tensors
                .get(name)
                .ok_or_else(|| Error::file(path, format!("it has no `{name}`")))
        };
        let mut moments = BTreeMap::new();
        for name in tensors.keys().filter_map(|key| key.strip_suffix(".first")) {
            let [first, second] =
                ["first", "second"].map(|suffix| values(get(&format!("{name}.{suffix}"))?));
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
        weights::save(tensors, path)
    }
}
