//! What a family has to say about itself, and the keys that mean the same in every family.

use serde_json::{Value, json};

use crate::model::config::Config;
use crate::model::keys::{Keys, check_size, same_value};
use crate::model::layer::{
    Activation, AttentionKind, LayerKind, LayerSpec, Norm, Projection, Scoring,
};
use crate::model::rope::{Rope, RopeSettings};

pub(super) const MAX_INTERMEDIATE_SIZE: usize = 1 << 20;

pub(super) const HEAD_NORMS: [(Norm, &str); 2] = [
    (Norm::Query, "self_attn.q_norm"),
    (Norm::Key, "self_attn.k_norm"),
];

pub(super) const OUTPUT_NORMS: [(Norm, &str); 2] = [
    (Norm::AttentionOutput, "post_attention_layernorm"),
    (Norm::MlpOutput, "post_feedforward_layernorm"),
];

pub(super) struct Family {
    /// The value of `model_type`.
    pub model_type: &'static str,
    /// What transformers assumes for the keys that a file leaves out. A key that is listed here is the
    /// family's own to read, so [`refuse_unsupported`] lets it through.
    pub defaults: fn() -> Value,
    pub activation_key: &'static str,
    /// The rotary embedding for heads of the given size.
    pub rope: fn(Keys, usize) -> Result<Rope, String>,
    /// Changes the common architecture, which is Llama's without biases, into the family's.
    pub adapt: fn(Keys, &mut Config) -> Result<(), String>,
}

pub(super) const COMMON: Family = Family {
    model_type: "",
    defaults: || json!({}),
    activation_key: "hidden_act",
    rope: |keys, head_dim| RopeSettings::find(keys).compile(keys, head_dim),
    adapt: |_, _| Ok(()),
};

impl Family {
    pub fn parse(&self, file: &Value) -> Result<Config, String> {
        let defaults = (self.defaults)();
        let mut json = defaults.clone();
        for (key, value) in file.as_object().into_iter().flatten() {
            json[key] = value.clone();
        }
        let keys = Keys {
            json: &json,
            path: "",
        };
        refuse_unsupported(keys, &defaults)?;
        let mut config = self.common_config(keys)?;
        (self.adapt)(keys, &mut config)?;
        Ok(config)
    }

    fn common_config(&self, keys: Keys) -> Result<Config, String> {
        let hidden_size = keys.size("hidden_size", 1 << 17)?;
        let num_heads = keys.size("num_attention_heads", 1 << 10)?;
        let num_kv_heads = keys.optional_size("num_key_value_heads", 1 << 10)?;
        let num_kv_heads = num_kv_heads.unwrap_or(num_heads);
        let head_dim = keys.optional_size("head_dim", usize::MAX)?;
        let head_dim = head_dim.unwrap_or(hidden_size / num_heads);
        check_size("head_dim", head_dim, 1 << 14)?;
        if head_dim % 2 != 0 || num_heads % num_kv_heads != 0 {
            return Err(format!(
                "{num_heads} heads of size {head_dim} on {num_kv_heads} key heads: the size must \
                 be even, and the heads a multiple of the key heads"
            ));
        }
        let activation = match keys.json[self.activation_key].as_str() {
            None | Some("silu") => Activation::Silu,
            Some("gelu_pytorch_tanh") => Activation::GeluTanh,
            Some(_) => return keys.refuse(self.activation_key),
        };
        let rope = (self.rope)(keys, head_dim)?;
        let context_length = keys.size("max_position_embeddings", usize::MAX)?;
        Ok(Config {
            vocab_size: keys.size("vocab_size", 1 << 22)?,
            hidden_size,
            intermediate_size: keys.size("intermediate_size", MAX_INTERMEDIATE_SIZE)?,
            num_heads,
            num_kv_heads,
            context_length: context_length.max(rope.context),
            tie_word_embeddings: keys.flag("tie_word_embeddings")?,
            labels: None,
            embedding_scale: 1.0,
            logits_scale: 1.0,
            logits_cap: None,
            layer: LayerSpec {
                norms: [
                    (Norm::Attention, "input_layernorm"),
                    (Norm::Mlp, "post_attention_layernorm"),
                ]
                .into(),
                norm_eps: keys.optional_number("rms_norm_eps")?.unwrap_or(1e-6) as f32,
                norm_offset: 0.0,
                norms_span_heads: false,
                scoring: Scoring {
                    head_dim,
                    scale: 1.0 / (head_dim as f32).sqrt(),
                    cap: None,
                },
                activation,
                biases: Vec::new(),
                is_fused: false,
                residual_scale: 1.0,
            },
            layers: vec![LayerKind::default(); keys.size("num_hidden_layers", 1 << 10)?],
            attention_kinds: vec![AttentionKind { window: None, rope }],
        })
    }
}

pub(super) fn read_attention_bias(keys: Keys, config: &mut Config) -> Result<(), String> {
    if keys.flag("attention_bias")? {
        config.layer.biases.extend(Projection::QKV);
        config.layer.biases.push(Projection::Output);
    }
    Ok(())
}

pub(super) fn read_mlp_bias(keys: Keys, config: &mut Config) -> Result<(), String> {
    if keys.flag("mlp_bias")? {
        config.layer.biases.extend(Projection::mlp(None));
    }
    Ok(())
}

/// An explicit null turns the window off.
pub(super) fn window(keys: Keys) -> Result<Option<usize>, String> {
    keys.optional_size("sliding_window", usize::MAX)
}

/// Refuses the settings that would change the arithmetic in ways that the family does not implement.
fn refuse_unsupported(keys: Keys, own: &Value) -> Result<(), String> {
    // Each of these keys may be absent, null, or have the value given here.
    let supported = [
        ("partial_rotary_factor", json!(1)),
        ("use_sliding_window", json!(false)),
        ("rope_interleaved", json!(false)),
        ("is_causal", json!(true)),
        ("use_bidirectional_attention", json!(false)),
        ("quantization_config", Value::Null),
        ("auto_map", Value::Null),
        ("attn_logit_softcapping", Value::Null),
        ("final_logit_softcapping", Value::Null),
        ("dual_chunk_attention_config", Value::Null),
        ("num_experts", Value::Null),
        ("num_local_experts", Value::Null),
    ];
    for (key, value) in supported {
        let given = &keys.json[key];
        if own.get(key).is_none() && !given.is_null() && !same_value(given, &value) {
            return keys.refuse(key);
        }
    }
    for (key, suffix) in [
        ("layer_types", "full_attention"),
        ("architectures", "ForCausalLM"),
    ] {
        let items = keys.json[key].as_array().filter(|_| own.get(key).is_none());
        for item in items.into_iter().flatten() {
            if !item.as_str().is_some_and(|item| item.ends_with(suffix)) {
                return Err(format!("`{key}` = {item} is not supported"));
            }
        }
    }
    Ok(())
}
