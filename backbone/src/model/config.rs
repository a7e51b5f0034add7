//! A model's `config.json`, as transformers 4 and 5 write it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::family::{Bias, Family};
use super::layer::{EMBEDDING, FINAL_NORM, LM_HEAD, LayerSpec, Norm, Projection};
use super::rope;

/// The architecture of a model.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_layers: usize,
    pub num_heads: usize,
    pub num_kv_heads: usize,
    pub head_dim: usize,
    pub context_length: usize,
    pub tie_word_embeddings: bool,
    pub layer: LayerSpec,
}

#[derive(Deserialize)]
struct ConfigFile {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    #[serde(default)]
    tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
}

impl Config {
    pub fn parse(json: &Value) -> Result<Self, String> {
        let family = Family::find(&json["model_type"])?;
        refuse_unsupported(json, family)?;
        let file = ConfigFile::deserialize(json).map_err(|error| error.to_string())?;
        let num_heads = file.num_attention_heads;
        let num_kv_heads = file.num_key_value_heads.unwrap_or(num_heads);
        let head_dim = file
            .head_dim
            .or(family.default_head_dim)
            .unwrap_or(file.hidden_size / num_heads.max(1));
        let sizes = [
            ("vocab_size", file.vocab_size, 1 << 22),
            ("hidden_size", file.hidden_size, 1 << 17),
            ("intermediate_size", file.intermediate_size, 1 << 20),
            ("num_hidden_layers", file.num_hidden_layers, 1 << 10),
            ("num_attention_heads", num_heads, 1 << 10),
            ("num_key_value_heads", num_kv_heads, 1 << 10),
            ("head_dim", head_dim, 1 << 14),
        ];
        for (key, size, max) in sizes {
            if !(1..=max).contains(&size) {
                return Err(format!(
                    "`{key}` cannot be {size}: the limit is from 1 to {max}"
                ));
            }
        }
        if head_dim % 2 != 0 || num_heads % num_kv_heads != 0 {
            return Err(format!(
                "{num_heads} heads of size {head_dim} on {num_kv_heads} key heads: the size must \
                 be even, and the heads a multiple of the key heads"
            ));
        }
        let has_bias = |&projection: &Projection| match family.bias(projection) {
            Bias::Never => false,
            Bias::Always => true,
            Bias::IfAttentionFlag => file.attention_bias,
            Bias::IfMlpFlag => file.mlp_bias,
        };
        // An explicit null turns the window off.
        let window = family.default_window.and_then(|default| {
            json.get("sliding_window")
                .map_or(Some(default), Value::as_u64)
        });
        Ok(Self {
            vocab_size: file.vocab_size,
            hidden_size: file.hidden_size,
            intermediate_size: file.intermediate_size,
            num_layers: file.num_hidden_layers,
            num_heads,
            num_kv_heads,
            head_dim,
            context_length: file.max_position_embeddings,
            tie_word_embeddings: file.tie_word_embeddings,
            layer: LayerSpec {
                norms: family.norms,
                norm_eps: file.rms_norm_eps.unwrap_or(1e-6),
                activation: family.activation,
                biases: Projection::ALL.into_iter().filter(has_bias).collect(),
                sliding_window: window.map(|window| window.max(1) as usize),
                rope_frequencies: rope::frequencies(json, head_dim)?,
            },
        })
    }

    /// The width of a token's queries.
    pub fn query_size(&self) -> usize {
        self.num_heads * self.head_dim
    }

    /// The width of a token's keys, and also of its values.
    pub fn kv_size(&self) -> usize {
        self.num_kv_heads * self.head_dim
    }

    /// `[outputs, inputs]`
    pub fn shape(&self, projection: Projection) -> [usize; 2] {
        match projection {
            Projection::Query => [self.query_size(), self.hidden_size],
            Projection::Key | Projection::Value => [self.kv_size(), self.hidden_size],
            Projection::Output => [self.hidden_size, self.query_size()],
            Projection::Gate | Projection::Up => [self.intermediate_size, self.hidden_size],
            Projection::Down => [self.hidden_size, self.intermediate_size],
        }
    }

    /// The name under which a checkpoint stores a parameter. A tied head is the embedding.
    pub fn stored_name<'a>(&self, parameter: &'a str) -> &'a str {
        if self.tie_word_embeddings && parameter == LM_HEAD {
            EMBEDDING
        } else {
            parameter
        }
    }

    /// Every parameter's name and shape. Random weights are drawn in this order.
    pub fn parameters(&self) -> Vec<(String, Vec<usize>)> {
        let mut all = vec![
            (
                EMBEDDING.to_owned(),
                vec![self.vocab_size, self.hidden_size],
            ),
            (FINAL_NORM.to_owned(), vec![self.hidden_size]),
        ];
        if !self.tie_word_embeddings {
            all.push(self.lm_head());
        }
        for layer in 0..self.num_layers {
            for norm in self.layer.norms {
                let width = match norm {
                    Norm::Attention | Norm::Mlp => self.hidden_size,
                    Norm::Query | Norm::Key => self.head_dim,
                };
                all.push((norm.weight_name(layer), vec![width]));
            }
            for projection in Projection::ALL {
                let [outputs, inputs] = self.shape(projection);
                all.push((projection.weight_name(layer), vec![outputs, inputs]));
                if self.layer.biases.contains(&projection) {
                    all.push((projection.bias_name(layer), vec![outputs]));
                }
            }
        }
        all
    }

    /// The parameters as an adapter sees them, where even a tied head is a parameter of its own.
    pub fn untied_parameters(&self) -> Vec<(String, Vec<usize>)> {
        let mut all = self.parameters();
        if self.tie_word_embeddings {
            all.push(self.lm_head());
        }
        all
    }

    fn lm_head(&self) -> (String, Vec<usize>) {
        (LM_HEAD.to_owned(), vec![self.vocab_size, self.hidden_size])
    }
}

/// Whether two JSON values are equal, counting 0 and 0.0 as equal.
pub(crate) fn same_value(a: &Value, b: &Value) -> bool {
    a == b || a.as_f64().is_some_and(|a| Some(a) == b.as_f64())
}

/// Refuses the settings that would change the arithmetic in ways that we do not implement.
fn refuse_unsupported(json: &Value, family: &Family) -> Result<(), String> {
    // Each of these keys may be absent, null, or have the value given here.
    let supported = [
        ("hidden_act", json!(family.activation.name())),
        ("attention_dropout", json!(0)),
        ("partial_rotary_factor", json!(1)),
        ("use_sliding_window", json!(false)),
        ("rope_interleaved", json!(false)),
        ("is_causal", json!(true)),
        ("quantization_config", Value::Null),
        ("auto_map", Value::Null),
        ("attn_logit_softcapping", Value::Null),
        ("final_logit_softcapping", Value::Null),
        ("dual_chunk_attention_config", Value::Null),
        ("num_experts", Value::Null),
        ("num_local_experts", Value::Null),
    ];
    let refuse = |key: &str, value: &Value| Err(format!("`{key}` = {value} is not supported"));
    for (key, value) in supported {
        if !json[key].is_null() && !same_value(&json[key], &value) {
            return refuse(key, &json[key]);
        }
    }
    for (key, suffix) in [
        ("layer_types", "full_attention"),
        ("architectures", "ForCausalLM"),
    ] {
        for item in json[key].as_array().into_iter().flatten() {
            if !item.as_str().is_some_and(|item| item.ends_with(suffix)) {
                return refuse(key, item);
            }
        }
    }
    Ok(())
}
