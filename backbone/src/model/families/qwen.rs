//! Qwen2 and Qwen3. Their files set a `sliding_window`, and turn it off with `use_sliding_window`.

use serde_json::{Value, json};

use super::family::{COMMON, Family, HEAD_NORMS, MAX_INTERMEDIATE_SIZE, read_attention_bias};
use crate::model::config::Config;
use crate::model::keys::Keys;
use crate::model::layer::{Experts, Projection};

const MAX_EXPERTS: usize = 1 << 10;

pub(super) const QWEN2: Family = Family {
    model_type: "qwen2",
    adapt: |_, config| {
        config.layer.biases.extend(Projection::QKV);
        Ok(())
    },
    ..COMMON
};

pub(super) const QWEN3: Family = Family {
    model_type: "qwen3",
    defaults: || json!({"head_dim": 128}),
    adapt: |keys, config| {
        config.layer.norms.extend(HEAD_NORMS);
        read_attention_bias(keys, config)
    },
    ..COMMON
};

pub(super) const QWEN3_MOE: Family = Family {
    model_type: "qwen3_moe",
    defaults: || {
        json!({
            "num_experts": 128,
            "num_local_experts": null,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": 768,
            "decoder_sparse_step": 1,
        })
    },
    adapt: |keys, config| {
        (QWEN3.adapt)(keys, config)?;
        read_experts(keys, config)
    },
    ..COMMON
};

fn read_experts(keys: Keys, config: &mut Config) -> Result<(), String> {
    // transformers 5 writes the first name, and version 4 the second.
    let count = match keys.optional_size("num_local_experts", MAX_EXPERTS)? {
        Some(count) => count,
        None => keys.size("num_experts", MAX_EXPERTS)?,
    };
    let experts = Experts {
        count,
        per_token: keys.size("num_experts_per_tok", count)?,
        intermediate_size: keys.size("moe_intermediate_size", MAX_INTERMEDIATE_SIZE)?,
        normalizes: keys.flag("norm_topk_prob")?,
    };
    let every = keys.size("decoder_sparse_step", usize::MAX)?;
    let dense = keys.list("mlp_only_layers", Value::as_u64)?;
    let dense = dense.unwrap_or_default();
    for (index, layer) in config.layers.iter_mut().enumerate() {
        if (index + 1) % every == 0 && !dense.contains(&(index as u64)) {
            layer.experts = Some(experts);
        }
    }
    Ok(())
}
