//! Llama, which SmolLM2 also is, and Mistral.

use serde_json::json;

use super::family::{COMMON, Family, read_attention_bias, read_mlp_bias, window};

pub(super) const LLAMA: Family = Family {
    model_type: "llama",
    adapt: |keys, config| {
        read_attention_bias(keys, config)?;
        read_mlp_bias(keys, config)
    },
    ..COMMON
};

pub(super) const MISTRAL: Family = Family {
    model_type: "mistral",
    defaults: || json!({"sliding_window": 4096}),
    adapt: |keys, config| {
        config.attention_kinds[0].window = window(keys)?;
        Ok(())
    },
    ..COMMON
};
