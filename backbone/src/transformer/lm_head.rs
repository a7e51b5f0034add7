//! From the last layer's output to the logits of the next token.
//!
//! Logits are as wide as the vocabulary, so they are computed only for the rows that need them, and
//! only a few rows at a time.

use std::collections::BTreeMap;

use candle_core::Result;

use super::adapter::Module;
use super::forward::ForwardPass;
use crate::kernels::{DeviceTensor, Direction, Distribution, Input, Kernels, LinearCall, Logits};

/// A next-token distribution to compute, and everyone who will read it.
pub(crate) struct LogitsRow<T> {
    /// The row of the forward pass.
    pub row: usize,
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
pub(crate) struct HeadActivations<T> {
    /// The rows that were selected from the last layer's output, before the final norm.
    pub selected: T,
    /// The first adapter's `x Aᵀ`, if it has LoRA on the head.
    pub lora_hidden: Option<T>,
    /// `tanh(logits / cap)`, if the model has a cap.
    pub tanh: Option<T>,
}

type HeadOutput<'a, T> = (Logits<'a, T>, HeadActivations<T>);

/// The head's input: the final norm of `selected`, times the scale of the logits. `scaled` is a place to
/// keep it, for the families whose scale is not 1.
pub(crate) fn head_input<'a, K: Kernels>(
    pass: &'a ForwardPass<K>,
    selected: &'a K::Tensor,
    scaled: &'a mut Option<K::Tensor>,
) -> Result<Input<'a, K::Tensor>> {
    let normed = Input::Normed {
        x: selected,
        weight: &pass.network.final_norm,
        eps: pass.config.layer.norm_eps,
    };
    let scale = pass.config.logits_scale;
    if scale == 1.0 {
        return Ok(normed);
    }
    let value = pass.kernels.evaluate(normed)?.scale_and_shift(scale, 0.0)?;
    Ok(Input::Plain(scaled.insert(value)))
}

/// Returns a row of logits for each of `wanted`. `hidden` is the output of the last layer for the whole
/// pass.
pub(crate) fn lm_head<'a, K: Kernels, T>(
    pass: &ForwardPass<'a, K>,
    hidden: &K::Tensor,
    wanted: &[LogitsRow<T>],
) -> Result<HeadOutput<'a, K::Tensor>> {
    let rows = Vec::from_iter(wanted.iter().map(|each| each.row as u32));
    let selected = hidden.select_rows(&rows)?;
    let selected_before = |row: usize| wanted.partition_point(|each| each.row < row);
    let mut loras = Vec::new();
    for (rows, adapter) in &pass.adapters {
        let rows = selected_before(rows.start)..selected_before(rows.end);
        if !rows.is_empty()
            && let Some(factors) = adapter.factors(Module::Head)
        {
            loras.push(factors.term(rows, Direction::Forward));
        }
    }
    let scaled = &mut None;
    let input = head_input(pass, &selected, scaled)?;
    let (mut values, lora_hidden) = pass.kernels.linear(LinearCall {
        loras: &loras,
        is_precise: true,
        ..LinearCall::new(input, &pass.network.lm_head, Direction::Forward)
    })?;
    let mut tanh = None;
    if let Some(cap) = pass.config.logits_cap {
        let squashed = values.scale_and_shift(1.0 / cap, 0.0)?.tanh()?;
        values = tanh.insert(squashed).scale_and_shift(cap, 0.0)?;
    }

    let logits = Logits {
        values,
        rows: Vec::from_iter(wanted.iter().map(|each| each.distribution.clone())),
        eos_ids: &pass.network.model.eos_ids,
    };
    let activations = HeadActivations {
        selected,
        lora_hidden: lora_hidden.into_iter().next(),
        tanh,
    };
    Ok((logits, activations))
}
