//! Granite, which is Llama with four multipliers.

use serde_json::json;

use super::family::{COMMON, Family, read_attention_bias, read_mlp_bias};

pub(super) const GRANITE: Family = Family {
    model_type: "granite",
    defaults: || {
        json!({
            "embedding_multiplier": 1,
            "attention_multiplier": 1,
            "residual_multiplier": 1,
            "logits_scaling": 1,
        })
    },
    adapt: |keys, config| {
        config.embedding_scale = keys.number("embedding_multiplier")?;
        config.layer.scoring.scale = keys.number("attention_multiplier")? as f32;
        config.layer.residual_scale = keys.number("residual_multiplier")?;
        config.logits_scale = 1.0 / keys.number("logits_scaling")?;
        read_attention_bias(keys, config)?;
        read_mlp_bias(keys, config)
    },
    ..COMMON
};
