//! From the last layer's output to the log-probabilities of the next token.
//!
//! Logits are as wide as the vocabulary, so they are computed only for the rows that need them, and
//! only a few rows at a time.

use std::collections::BTreeMap;

use candle_core::{Device, Result, Tensor};

use super::forward::{ForwardPass, scaled};
use crate::kernels::{Direction, Distribution, Kernels};

/// About as many rows of logits as a CPU's cache holds.
pub(crate) const CPU_LOGITS_ROWS: usize = 64;
const GPU_LOGITS_ROWS: usize = 512;

/// How many rows to give [`lm_head`] at once.
pub(crate) fn max_logits_rows(device: &Device) -> usize {
    if device.is_cpu() {
        CPU_LOGITS_ROWS
    } else {
        GPU_LOGITS_ROWS
    }
}

/// A next-token distribution to compute, and everyone who will read it.
pub(crate) struct LogitsRow<T> {
    /// The row of the forward pass.
    row: usize,
    distribution: Distribution,
    pub readers: Vec<T>,
}

/// Groups the readers that need the same distribution at the same row. The result is in row order.
pub(crate) fn group_by_row<T>(
    readers: impl IntoIterator<Item = (usize, Distribution, T)>,
) -> Vec<LogitsRow<T>> {
    let mut groups = BTreeMap::new();
    for (row, distribution, reader) in readers {
        let key = (
            row,
            distribution.temperature.to_bits(),
            distribution.support.clone(),
        );
        let group = groups.entry(key).or_insert(LogitsRow {
            row,
            distribution,
            readers: Vec::new(),
        });
        group.readers.push(reader);
    }
    groups.into_values().collect()
}

/// What the head's backward pass needs.
pub(crate) struct HeadActivations {
    /// The indices of the rows that were selected from the last layer's output.
    pub rows: Tensor,
    /// Those rows before the final norm, and after it and the scale of the logits.
    pub selected: Tensor,
    pub normed: Tensor,
    /// The first adapter's `x Aᵀ`, if it has LoRA on the head.
    pub lora_hidden: Option<Tensor>,
    /// `tanh(logits / cap)`, if the model has a cap.
    pub tanh: Option<Tensor>,
}

/// Returns the log-probabilities as `[wanted.len(), vocab_size]`. `hidden` is the output of the
/// last layer for the whole pass.
pub(crate) fn lm_head<K: Kernels, T>(
    pass: &ForwardPass<K>,
    hidden: &Tensor,
    wanted: &[LogitsRow<T>],
) -> Result<(Tensor, HeadActivations)> {
    let ForwardPass {
        kernels,
        network,
        config,
        ..
    } = *pass;
    let rows = Tensor::from_iter(wanted.iter().map(|each| each.row as u32), kernels.device())?;
    let selected = hidden.index_select(&rows, 0)?;
    let normed = kernels.rms_norm(&selected, &network.final_norm, config.layer.norm_eps)?;
    let normed = scaled(normed, config.logits_scale)?;

    let selected_before = |row: usize| wanted.partition_point(|each| each.row < row);
    let mut loras = Vec::new();
    for (rows, adapter) in &pass.adapters {
        let rows = selected_before(rows.start)..selected_before(rows.end);
        if !rows.is_empty()
            && let Some(factors) = &adapter.lm_head
        {
            loras.push(factors.term(rows, Direction::Forward));
        }
    }
    let (mut logits, lora_hidden) =
        kernels.linear(&normed, &network.lm_head, Direction::Forward, &loras, None)?;
    let mut tanh = None;
    if let Some(cap) = config.logits_cap {
        logits = (&*tanh.insert((logits / cap)?.tanh()?) * cap)?;
    }

    let distributions: Vec<_> = wanted
        .iter()
        .map(|each| each.distribution.clone())
        .collect();
    let logprobs = kernels.log_softmax(logits, &distributions, &network.model.eos_ids)?;
    let activations = HeadActivations {
        rows,
        selected,
        normed,
        lora_hidden: lora_hidden.into_iter().next(),
        tanh,
    };
    Ok((logprobs, activations))
}

/// Copies some elements to the host. `indices` refer to the flattened tensor.
pub(crate) fn gather(tensor: &Tensor, indices: impl Iterator<Item = usize>) -> Result<Vec<f32>> {
    let indices = Tensor::from_iter(indices.map(|index| index as u32), tensor.device())?;
    tensor.flatten_all()?.index_select(&indices, 0)?.to_vec1()
}
