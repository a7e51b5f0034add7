//! OLMo 2, which has its norms on the outputs of attention and the MLP, and not on their inputs.

use serde_json::json;

use super::family::{COMMON, Family, HEAD_NORMS, OUTPUT_NORMS, read_attention_bias};

pub(super) const OLMO2: Family = Family {
    model_type: "olmo2",
    defaults: || json!({"rms_norm_eps": 1e-5}),
    adapt: |keys, config| {
        config.layer.norms = HEAD_NORMS.into_iter().chain(OUTPUT_NORMS).collect();
        config.layer.norms_span_heads = true;
        read_attention_bias(keys, config)
    },
    ..COMMON
};
