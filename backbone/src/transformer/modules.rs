//! The linear modules that a layer is computed with. Where that is faster, the projections that read one
//! input are stacked into one module, as some families store them anyway.

use std::ops::Range;

use crate::kernels::Kernels;
use crate::model::config::Config;
use crate::model::layer::Projection::{self, Gate, GateUp, Key, Qkv, Query, Up, Value};

pub(super) fn modules<K: Kernels>(config: &Config, layer: usize) -> Vec<Projection> {
    let stacked = |projection| match projection {
        Query | Key | Value if K::STACKS_PROJECTIONS => Qkv,
        Gate(None) | Up(None) if K::STACKS_PROJECTIONS => GateUp,
        other => other,
    };
    let mut all = Vec::from_iter(config.projections(layer).into_iter().map(stacked));
    all.dedup();
    all
}

/// The checkpoint's projections that make up a module, each with its range of the outputs.
pub(crate) fn stored_parts(
    config: &Config,
    layer: usize,
    module: Projection,
) -> Vec<(Projection, Range<usize>)> {
    let parts = match module {
        Qkv if !config.layer.is_fused => &Projection::QKV[..],
        GateUp if !config.layer.is_fused => &[Gate(None), Up(None)],
        _ => &[module],
    };
    let mut end = 0;
    let with_outputs = |&part: &Projection| {
        let start = end;
        end += config.shape(layer, part)[0];
        (part, start..end)
    };
    parts.iter().map(with_outputs).collect()
}
