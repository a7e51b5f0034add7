//! Which experts each token goes to, and with what weights.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use crate::kernels::{DeviceTensor, Kernels};
use crate::model::layer::Experts;

/// A *choice* is one row's use of one expert. The choices are sorted by expert, so each row's outputs are
/// added in an order that does not depend on the other rows.
pub(crate) struct Routing<T> {
    /// Each expert that some row chose, with its choices.
    pub experts: Vec<(usize, Range<usize>)>,
    /// Each choice's row.
    pub rows: Vec<u32>,
    /// Each choice's weight, as `[choices, 1]`.
    pub weights: T,
    /// Each choice's expert and row.
    choices: Vec<(usize, usize)>,
    /// For each row, the softmax that its weights were taken from.
    probabilities: Vec<Vec<f32>>,
}

impl<T: DeviceTensor> Routing<T> {
    /// `logits` is the router's output, `[rows, experts]`.
    pub fn new(kernels: &impl Kernels<Tensor = T>, experts: Experts, logits: &T) -> Result<Self> {
        let mut probabilities = logits.to_host()?.to_vec2::<f32>()?;
        let mut choices = Vec::new();
        for (row, values) in probabilities.iter_mut().enumerate() {
            let mut ranked: Vec<usize> = (0..values.len()).collect();
            ranked.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
            let (chosen, others) = ranked.split_at(experts.per_token);
            choices.extend(chosen.iter().map(|&expert| (expert, row)));
            if experts.normalizes {
                for &expert in others {
                    values[expert] = f32::NEG_INFINITY;
                }
            }
            let highest = values[chosen[0]];
            for value in values.iter_mut() {
                *value = (*value - highest).exp();
            }
            let total: f32 = values.iter().sum();
            values.iter_mut().for_each(|value| *value /= total);
        }
        choices.sort_unstable();

        let mut end = 0;
        let by_expert = choices.chunk_by(|a, b| a.0 == b.0).map(|run| {
            end += run.len();
            (run[0].0, end - run.len()..end)
        });
        let rows = choices.iter().map(|&(_, row)| row as u32);
        let weights = choices
            .iter()
            .map(|&(expert, row)| probabilities[row][expert]);
        Ok(Self {
            experts: by_expert.collect(),
            rows: rows.collect(),
            weights: kernels.upload(&Tensor::from_iter(weights, &Device::Cpu)?.unsqueeze(1)?)?,
            choices,
            probabilities,
        })
    }

    /// The rows of `x` that made these choices.
    pub fn select(&self, x: &T, choices: &Range<usize>) -> Result<T> {
        x.select_rows(&self.rows[choices.clone()])
    }

    /// The gradient of the router's logits, given that of each choice's weight.
    pub fn backward(&self, kernels: &impl Kernels<Tensor = T>, dweights: &T) -> Result<T> {
        let dweights = dweights.to_host()?.flatten_all()?;
        let count = self.probabilities[0].len();
        let mut gradient = vec![0.0; self.probabilities.len() * count];
        for (&(expert, row), dweight) in self.choices.iter().zip(dweights.to_vec1::<f32>()?) {
            gradient[row * count + expert] = dweight;
        }
        for (row, probabilities) in gradient.chunks_mut(count).zip(&self.probabilities) {
            let mean: f32 = row.iter().zip(probabilities).map(|(d, p)| d * p).sum();
            for (d, p) in row.iter_mut().zip(probabilities) {
                *d = p * (*d - mean);
            }
        }
        kernels.upload(&Tensor::from_vec(gradient, ((), count), &Device::Cpu)?)
    }
}
