//! Gemma 2, and the models of Gemma 3 that read only text. Some of their layers have a window.

use serde_json::{Value, json};

use super::family::{COMMON, Family, HEAD_NORMS, OUTPUT_NORMS, read_attention_bias, window};
use crate::model::config::Config;
use crate::model::keys::Keys;
use crate::model::layer::{AttentionKind, Norm};
use crate::model::rope::{Rope, RopeSettings};

const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";

pub(super) const GEMMA2: Family = Family {
    model_type: "gemma2",
    defaults: || {
        let mut defaults = defaults();
        defaults["attn_logit_softcapping"] = json!(50);
        defaults["final_logit_softcapping"] = json!(30);
        defaults
    },
    activation_key: "hidden_activation",
    adapt: |keys, config| {
        let cap = keys.optional_number("attn_logit_softcapping")?;
        config.layer.scoring.cap = cap.map(|cap| cap as f32);
        let rope = config.attention_kinds[0].rope.clone();
        adapt(keys, config, rope, 2)
    },
    ..COMMON
};

pub(super) const GEMMA3: Family = Family {
    model_type: "gemma3_text",
    defaults: || {
        let mut defaults = defaults();
        defaults["rope_theta"] = json!(1e6);
        defaults["rope_local_base_freq"] = json!(1e4);
        defaults["sliding_window_pattern"] = json!(6);
        defaults
    },
    rope: |keys, head_dim| {
        let settings = match &keys.json["rope_scaling"] {
            Value::Null => rope_of(keys, FULL),
            scaling => RopeSettings::new("rope_scaling", scaling),
        };
        settings
            .or(
                "rope_theta",
                &keys.json["rope_parameters"][FULL]["rope_theta"],
            )
            .or("rope_theta", &keys.json["rope_theta"])
            .compile(keys, head_dim)
    },
    adapt: |keys, config| {
        config.layer.norms.extend(HEAD_NORMS);
        let rope = rope_of(keys, SLIDING)
            .or("rope_theta", &keys.json["rope_local_base_freq"])
            .compile(keys, config.head_dim())?;
        let period = keys.size("sliding_window_pattern", usize::MAX)?;
        adapt(keys, config, rope, period)
    },
    ..GEMMA2
};

fn defaults() -> Value {
    json!({
        "head_dim": 256,
        "num_key_value_heads": 4,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": true,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "layer_types": null,
        "final_logit_softcapping": null,
    })
}

fn rope_of(keys: Keys, layer_type: &str) -> RopeSettings {
    let table = &keys.json["rope_parameters"][layer_type];
    RopeSettings::new(&format!("rope_parameters.{layer_type}"), table)
}

/// `rope` is for the layers with a window. Unless the file lists them, those are all but the last of
/// each `period` layers.
fn adapt(keys: Keys, config: &mut Config, rope: Rope, period: usize) -> Result<(), String> {
    config.embedding_scale = (config.hidden_size as f64).sqrt();
    config.logits_cap = keys.optional_number("final_logit_softcapping")?;
    let layer = &mut config.layer;
    layer.norms.insert(Norm::Mlp, "pre_feedforward_layernorm");
    layer.norms.extend(OUTPUT_NORMS);
    layer.norm_offset = 1.0;
    layer.scoring.scale = keys.number("query_pre_attn_scalar")?.powf(-0.5) as f32;

    let window = window(keys)?;
    config.attention_kinds.push(AttentionKind { window, rope });
    let kind_of = |name: &Value| [FULL, SLIDING].iter().position(|each| name == each);
    let listed = keys.list("layer_types", kind_of)?;
    let count = config.layers.len();
    let by_period = || (1..=count).map(|n| usize::from(n % period != 0)).collect();
    let kinds = listed.unwrap_or_else(by_period);
    if kinds.len() != count {
        return Err(format!("`layer_types` must list {count} layers"));
    }
    for (layer, kind) in config.layers.iter_mut().zip(kinds) {
        layer.attention = kind;
    }
    read_attention_bias(keys, config)
}
