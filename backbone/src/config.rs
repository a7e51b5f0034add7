//! A model's `config.json`, as transformers 4 and 5 write it.

use std::f32::consts::TAU;

use serde::Deserialize;
use serde_json::{Value, json};

/// One transformer serves every family; these are its options.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub vocab: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head: usize,
    pub context: usize,
    /// How many tokens, itself included, a token attends to.
    pub window: usize,
    pub eps: f32,
    pub tied: bool,
    pub head_norms: bool,
    /// Whether each of [`Projection::ALL`] has a bias.
    pub biases: [bool; 7],
    /// Radians per position, for each pair of a head's dimensions.
    pub frequencies: Vec<f32>,
}

/// The linear layers of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Projection {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
}

impl Projection {
    pub const ALL: [Self; 7] = [
        Self::Query,
        Self::Key,
        Self::Value,
        Self::Output,
        Self::Gate,
        Self::Up,
        Self::Down,
    ];

    /// The name that PEFT's `target_modules` uses.
    pub fn name(self) -> &'static str {
        [
            "q_proj",
            "k_proj",
            "v_proj",
            "o_proj",
            "gate_proj",
            "up_proj",
            "down_proj",
        ][self as usize]
    }

    /// The module's name in a checkpoint.
    pub fn path(self, layer: usize) -> String {
        let parent = match self {
            Self::Gate | Self::Up | Self::Down => "mlp",
            _ => "self_attn",
        };
        format!("model.layers.{layer}.{parent}.{}", self.name())
    }
}

/// The norms of a block; only some families have the last two.
#[derive(Clone, Copy)]
pub(crate) enum Norm {
    Attention,
    Mlp,
    Query,
    Key,
}

impl Norm {
    pub fn path(self, layer: usize) -> String {
        let name = match self {
            Self::Attention => "input_layernorm",
            Self::Mlp => "post_attention_layernorm",
            Self::Query => "self_attn.q_norm",
            Self::Key => "self_attn.k_norm",
        };
        format!("model.layers.{layer}.{name}.weight")
    }
}

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const FINAL_NORM: &str = "model.norm.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

#[derive(Deserialize)]
struct File {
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
        let family = json["model_type"].as_str().unwrap_or_default();
        if !["llama", "mistral", "qwen2", "qwen3"].contains(&family) {
            return Err(format!(
                "`model_type` is {}, which is not supported; the supported types are llama, \
                 mistral, qwen2 and qwen3",
                json["model_type"]
            ));
        }
        refuse_features(json)?;
        let file = File::deserialize(json).map_err(|error| error.to_string())?;
        let heads = file.num_attention_heads;
        let key_heads = file.num_key_value_heads.unwrap_or(heads);
        let head = file.head_dim.unwrap_or(match family {
            "qwen3" => 128,
            _ => file.hidden_size / heads.max(1),
        });
        let sizes = [
            ("vocab_size", file.vocab_size, 1 << 22),
            ("hidden_size", file.hidden_size, 1 << 17),
            ("intermediate_size", file.intermediate_size, 1 << 20),
            ("num_hidden_layers", file.num_hidden_layers, 1 << 10),
            ("num_attention_heads", heads, 1 << 10),
            ("num_key_value_heads", key_heads, 1 << 10),
            ("head_dim", head, 1 << 14),
        ];
        for (key, size, most) in sizes {
            if !(1..=most).contains(&size) {
                return Err(format!(
                    "`{key}` cannot be {size}: the limit is from 1 to {most}"
                ));
            }
        }
        if head % 2 != 0 || heads % key_heads != 0 {
            return Err(format!(
                "{heads} heads of size {head} on {key_heads} key heads: the size must be even, \
                 and the heads a multiple of the key heads"
            ));
        }
        // Qwen's files give a `sliding_window` too, which `use_sliding_window` turns off.
        let window = match (family, json.get("sliding_window")) {
            ("mistral", None) => Some(4096),
            ("mistral", Some(window)) => window.as_u64(),
            _ => None,
        };
        let (qkv, output, mlp) = match family {
            "llama" => (file.attention_bias, file.attention_bias, file.mlp_bias),
            "qwen2" => (true, false, false),
            "qwen3" => (file.attention_bias, file.attention_bias, false),
            _ => (false, false, false),
        };
        Ok(Self {
            vocab: file.vocab_size,
            hidden: file.hidden_size,
            intermediate: file.intermediate_size,
            layers: file.num_hidden_layers,
            heads,
            key_heads,
            head,
            context: file.max_position_embeddings,
            window: window.map_or(usize::MAX, |window| window.max(1) as usize),
            eps: file.rms_norm_eps.unwrap_or(1e-6),
            tied: file.tie_word_embeddings,
            head_norms: family == "qwen3",
            biases: [qkv, qkv, qkv, output, mlp, mlp, mlp],
            frequencies: frequencies(json, head)?,
        })
    }

    /// `[outputs, inputs]`
    pub fn shape(&self, projection: Projection) -> [usize; 2] {
        match projection {
            Projection::Query => [self.heads * self.head, self.hidden],
            Projection::Key | Projection::Value => [self.key_heads * self.head, self.hidden],
            Projection::Output => [self.hidden, self.heads * self.head],
            Projection::Gate | Projection::Up => [self.intermediate, self.hidden],
            Projection::Down => [self.hidden, self.intermediate],
        }
    }

    /// A block's norms, and their widths.
    pub fn norms(&self) -> Vec<(Norm, usize)> {
        let mut norms = vec![(Norm::Attention, self.hidden), (Norm::Mlp, self.hidden)];
        if self.head_norms {
            norms.extend([(Norm::Query, self.head), (Norm::Key, self.head)]);
        }
        norms
    }

    /// The name of the matrix that makes the logits.
    pub fn head_name(&self) -> &'static str {
        if self.tied { EMBEDDING } else { HEAD }
    }

    /// The parameters with the head as one of its own, which is how an adapter sees even a tied one.
    pub fn untied_parameters(&self) -> Vec<(String, Vec<usize>)> {
        let mut all = self.parameters();
        all.extend(
            self.tied
                .then(|| (HEAD.to_owned(), vec![self.vocab, self.hidden])),
        );
        all
    }

    /// Every parameter's name and shape.
    pub fn parameters(&self) -> Vec<(String, Vec<usize>)> {
        let mut all = vec![
            (EMBEDDING.to_owned(), vec![self.vocab, self.hidden]),
            (FINAL_NORM.to_owned(), vec![self.hidden]),
        ];
        if !self.tied {
            all.push((HEAD.to_owned(), vec![self.vocab, self.hidden]));
        }
        for layer in 0..self.layers {
            for (norm, width) in self.norms() {
                all.push((norm.path(layer), vec![width]));
            }
            for (projection, biased) in Projection::ALL.into_iter().zip(self.biases) {
                let (path, shape) = (projection.path(layer), self.shape(projection));
                all.push((format!("{path}.weight"), shape.to_vec()));
                if biased {
                    all.push((format!("{path}.bias"), vec![shape[0]]));
                }
            }
        }
        all
    }
}

/// Whether two JSON values agree, counting 0 and 0.0 as one.
pub(crate) fn same(a: &Value, b: &Value) -> bool {
    a == b || a.as_f64().is_some_and(|a| Some(a) == b.as_f64())
}

/// Refuses the settings that would change the arithmetic in ways that we do not implement.
fn refuse_features(json: &Value) -> Result<(), String> {
    let harmless = [
        ("hidden_act", json!("silu")),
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
    for (key, harmless) in harmless {
        if !json[key].is_null() && !same(&json[key], &harmless) {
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

fn frequencies(json: &Value, head: usize) -> Result<Vec<f32>, String> {
    // transformers 5 gathers under `rope_parameters` what 4 keeps in `rope_scaling` and beside it.
    let key = match json["rope_scaling"] {
        Value::Null => "rope_parameters",
        _ => "rope_scaling",
    };
    let rope = &json[key];
    let kind = rope.get("rope_type").or(rope.get("type"));
    let scaled = match kind.map(Value::as_str) {
        None | Some(Some("default")) => false,
        Some(Some("llama3")) => true,
        _ => return Err(format!("`{key}` = {rope} is not supported")),
    };
    const SCALING: [&str; 4] = [
        "factor",
        "low_freq_factor",
        "high_freq_factor",
        "original_max_position_embeddings",
    ];
    for (name, value) in rope.as_object().into_iter().flatten() {
        let known = ["rope_type", "type", "rope_theta"].contains(&name.as_str())
            || (scaled && SCALING.contains(&name.as_str()))
            || (name == "partial_rotary_factor" && same(value, &json!(1)));
        if !known {
            return Err(format!("`{key}.{name}` = {value} is not supported"));
        }
    }
    let theta = [rope, &json["rope_parameters"], json]
        .iter()
        .find_map(|place| place["rope_theta"].as_f64())
        .unwrap_or(10_000.0) as f32;
    let plain = (0..head / 2).map(|i| 1.0 / theta.powf((2 * i) as f32 / head as f32));
    if !scaled {
        return Ok(plain.collect());
    }
    let [factor, low, high, context] = SCALING.map(|name| match rope[name].as_f64() {
        Some(number) => Ok(number as f32),
        None => Err(format!("`{key}` lacks `{name}`")),
    });
    let (factor, low, high, context) = (factor?, low?, high?, context?);
    // Llama 3 slows the long waves by `factor`, keeps the short ones, and blends between.
    let blend = |frequency: f32| {
        let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / factor)
    };
    Ok(plain.map(blend).collect())
}
