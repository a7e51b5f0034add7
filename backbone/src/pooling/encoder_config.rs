//! Reads the `config.json` of an encoder: BERT, RoBERTa, XLM-RoBERTa, DistilBERT or DeBERTa-v3.

use serde_json::Value;

use super::layers::Activation;
use super::relative_positions::RelativePositions;
use crate::model::keys::Keys;

pub(super) const MODEL_TYPES: [&str; 5] =
    ["bert", "roberta", "xlm-roberta", "distilbert", "deberta-v2"];

/// What a family calls its parts.
pub(super) struct Names {
    pub prefix: &'static str,
    pub layers: &'static str,
    pub qkv: [&'static str; 3],
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    pub mlp_norm: &'static str,
    /// The two layers of the classification head.
    pub head: [&'static str; 2],
}

const BERT: Names = Names {
    prefix: "bert.",
    layers: "encoder.layer",
    qkv: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    ],
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    mlp_norm: "output.LayerNorm",
    head: ["pooler.dense", "classifier"],
};

const ROBERTA: Names = Names {
    prefix: "roberta.",
    head: ["classifier.dense", "classifier.out_proj"],
    ..BERT
};

const DEBERTA: Names = Names {
    prefix: "deberta.",
    qkv: [
        "attention.self.query_proj",
        "attention.self.key_proj",
        "attention.self.value_proj",
    ],
    ..BERT
};

const DISTILBERT: Names = Names {
    prefix: "distilbert.",
    layers: "transformer.layer",
    qkv: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    attention_output: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    up: "ffn.lin1",
    down: "ffn.lin2",
    mlp_norm: "output_layer_norm",
    head: ["pre_classifier", "classifier"],
};

pub(super) struct EncoderConfig {
    pub names: Names,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub layers: usize,
    pub heads: usize,
    /// The rows of the table of positions, and the row of a text's first token.
    pub positions: usize,
    pub first_position: usize,
    /// Whether that table is added to the embedding.
    pub adds_positions: bool,
    pub relative: Option<RelativePositions>,
    /// This is 0 for a model that does not tell the two texts of a pair apart.
    pub token_types: usize,
    pub eps: f64,
    pub activation: Activation,
    pub head_activation: Activation,
}

impl EncoderConfig {
    /// `json` has one of [`MODEL_TYPES`].
    pub fn parse(json: &Value) -> Result<Self, String> {
        let keys = Keys { json, path: "" };
        for key in ["is_decoder", "auto_map", "quantization_config"] {
            if !matches!(json[key], Value::Null | Value::Bool(false)) {
                return keys.refuse(key);
            }
        }
        let position_kind = "position_embedding_type";
        if !json[position_kind].is_null() && json[position_kind] != "absolute" {
            return keys.refuse(position_kind);
        }
        let model_type = json["model_type"].as_str().unwrap_or_default();
        let key = |common, distilbert| match model_type {
            "distilbert" => distilbert,
            _ => common,
        };
        let number =
            |key: &str, default| json[key].as_u64().unwrap_or(default).min(1 << 22) as usize;
        let mut config = Self {
            names: BERT,
            vocab_size: keys.size("vocab_size", 1 << 22)?,
            hidden_size: keys.size(key("hidden_size", "dim"), 1 << 17)?,
            intermediate_size: keys.size(key("intermediate_size", "hidden_dim"), 1 << 20)?,
            layers: keys.size(key("num_hidden_layers", "n_layers"), 1 << 10)?,
            heads: keys.size(key("num_attention_heads", "n_heads"), 1 << 10)?,
            positions: keys.size("max_position_embeddings", 1 << 16)?,
            first_position: 0,
            adds_positions: true,
            relative: None,
            token_types: number("type_vocab_size", 2),
            eps: keys.optional_number("layer_norm_eps")?.unwrap_or(1e-12),
            activation: activation(keys, key("hidden_act", "activation"))?,
            head_activation: Activation::Tanh,
        };
        match model_type {
            "bert" => {}
            "distilbert" => {
                config.names = DISTILBERT;
                config.token_types = 0;
                config.head_activation = Activation::Relu;
            }
            "deberta-v2" => {
                config.names = DEBERTA;
                config.token_types = number("type_vocab_size", 0);
                config.eps = keys.optional_number("layer_norm_eps")?.unwrap_or(1e-7);
                config.adds_positions = json["position_biased_input"] != false;
                config.relative = Some(RelativePositions::parse(keys, config.positions)?);
                config.head_activation = activation(keys, "pooler_hidden_act")?;
            }
            _ => {
                config.names = ROBERTA;
                config.first_position = number("pad_token_id", 1) + 1;
            }
        }
        if !config.hidden_size.is_multiple_of(config.heads) {
            return Err("the model's width is not a multiple of its heads".to_owned());
        }
        Ok(config)
    }

    pub fn context_length(&self) -> usize {
        self.positions.saturating_sub(self.first_position)
    }
}

fn activation(keys: Keys, key: &str) -> Result<Activation, String> {
    match keys.json[key].as_str() {
        None | Some("gelu") => Ok(Activation::Gelu),
        Some("gelu_new" | "gelu_pytorch_tanh") => Ok(Activation::GeluTanh),
        Some("relu") => Ok(Activation::Relu),
        Some(_) => keys.refuse(key),
    }
}
