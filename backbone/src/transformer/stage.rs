//! A model's layers, divided among devices.

use std::ops::Range;

use candle_core::Result;

use crate::kernels::{DeviceTensor, Kernels};
use crate::model::config::Config;

/// One device, and the consecutive layers that it holds. The first stage also has the embedding and the
/// head, which many models tie.
#[derive(Clone)]
pub(crate) struct Stage<K> {
    pub kernels: K,
    pub layers: Range<usize>,
}

/// The layers of each device, so that all hold nearly the same number of parameters. A device gets none if
/// there are too few, or if the embedding fills it.
pub(crate) fn divide_layers(config: &Config, devices: usize) -> Vec<Range<usize>> {
    let layer_size = |layer| -> usize {
        let projections = config.projections(layer).into_iter();
        projections
            .map(|each| config.shape(layer, each).iter().product::<usize>())
            .sum()
    };
    let sizes = Vec::from_iter((0..config.num_layers()).map(layer_size));
    let copies = if config.tie_word_embeddings { 1 } else { 2 };
    divide(
        copies * config.vocab_size * config.hidden_size,
        &sizes,
        devices,
    )
}

/// `first` is what the first device holds besides its layers.
fn divide(mut first: usize, sizes: &[usize], devices: usize) -> Vec<Range<usize>> {
    let mut end = 0;
    let next = |devices_left: usize| {
        let start = end;
        let mut held = std::mem::take(&mut first);
        let total = held + sizes[start..].iter().sum::<usize>();
        // A device takes each layer whose middle is within its share of what is left.
        while end < sizes.len() && (2 * held + sizes[end]) * devices_left <= 2 * total {
            held += sizes[end];
            end += 1;
        }
        start..end
    };
    (1..=devices).rev().map(next).collect()
}

impl<K: Kernels> Stage<K> {
    /// A device without layers is left out, unless it is the first.
    pub fn divide(config: &Config, devices: &[K]) -> Vec<Self> {
        let shares = devices.iter().zip(divide_layers(config, devices.len()));
        let stage = |(kernels, layers): (&K, _)| Self {
            kernels: kernels.clone(),
            layers,
        };
        let mut stages = Vec::from_iter(shares.map(stage));
        let mut is_first = true;
        stages.retain(|stage| std::mem::take(&mut is_first) || !stage.layers.is_empty());
        stages
    }
}

/// Each layer in order, with its device.
pub(crate) fn layer_devices<K>(stages: &[Stage<K>]) -> impl Iterator<Item = (usize, &K)> {
    stages
        .iter()
        .flat_map(|stage| stage.layers.clone().map(|layer| (layer, &stage.kernels)))
}

/// The residual stream or its gradient, which moves to whichever stage needs it next.
pub(crate) struct Stream<T> {
    tensor: T,
    stage: usize,
}

impl<T: DeviceTensor> Stream<T> {
    pub fn new(tensor: T, stage: usize) -> Self {
        Self { tensor, stage }
    }

    /// The stream is in f32 on every device, so going through the host changes no bit.
    pub fn on<K: Kernels<Tensor = T>>(self, stages: &[Stage<K>], stage: usize) -> Result<T> {
        match stage == self.stage {
            true => Ok(self.tensor),
            false => stages[stage].kernels.upload(&self.tensor.to_host()?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_hold_nearly_equal_numbers_of_parameters() {
        assert_eq!(divide(20, &[10; 6], 2), [0..2, 2..6]);
        assert_eq!(divide(0, &[10; 6], 3), [0..2, 2..4, 4..6]);
        assert_eq!(divide(99, &[10; 6], 3), [0..0, 0..3, 3..6]);
        assert_eq!(divide(1, &[10], 3), [0..0, 0..1, 1..1]);
    }
}
