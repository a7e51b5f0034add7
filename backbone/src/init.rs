//! A Llama model from nothing: seeded random weights, a byte tokenizer, a minimal chat template.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::config::Config;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Shape {
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    pub context: usize,
}

/// They follow the 256 bytes; the first ends a reply.
const CONTROL: [&str; 4] = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"];
pub(crate) const TEMPLATE: &str = "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}\
    <|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}";
const MOST_PARAMETERS: usize = 2_000_000_000;

/// The files that a model folder would hold, so that from here on it is a model like any other.
pub(crate) fn texts(shape: &Shape) -> Result<BTreeMap<&'static str, String>> {
    let Shape {
        layers,
        hidden,
        heads,
        context,
    } = *shape;
    if heads == 0 || hidden % heads.saturating_mul(2) != 0 {
        return Err(Error::Input(format!(
            "`hidden` ({hidden}) must be a multiple of twice `heads` ({heads})"
        )));
    }
    if [layers, hidden, hidden]
        .into_iter()
        .fold(16, usize::saturating_mul)
        > MOST_PARAMETERS
    {
        return Err(Error::Input(format!(
            "{layers} layers of width {hidden} make more than {MOST_PARAMETERS} parameters"
        )));
    }
    let config = json!({
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 256 + CONTROL.len(),
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": false,
        "bos_token_id": null,
        "eos_token_id": 256,
    });
    let mut alphabet: Vec<char> = ByteLevel::alphabet().into_iter().collect();
    alphabet.sort_unstable();
    let vocab: Map<_, _> = (alphabet.iter().zip(0..))
        .map(|(letter, id)| (letter.to_string(), json!(id)))
        .collect();
    let added: Vec<_> = (CONTROL.iter().zip(256..))
        .map(|(content, id)| {
            json!({"id": id, "content": content, "special": true, "normalized": false,
                   "single_word": false, "lstrip": false, "rstrip": false})
        })
        .collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false,
                       "use_regex": false});
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    });
    let settings = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": CONTROL[0],
        "chat_template": TEMPLATE,
    });
    Ok([
        ("config.json", format!("{config:#}")),
        ("tokenizer.json", format!("{tokenizer:#}")),
        ("tokenizer_config.json", format!("{settings:#}")),
    ]
    .into())
}

pub(crate) fn weights(config: &Config, seed: [u8; 32]) -> Result<BTreeMap<String, Tensor>> {
    let mut random = ChaCha8Rng::from_seed(seed);
    let mut tensors = BTreeMap::new();
    for (name, shape) in config.parameters() {
        let tensor = match shape[..] {
            [outputs, inputs] => uniform([outputs, inputs], &mut random)?,
            _ => Tensor::ones(shape, DType::F32, &Device::Cpu)?,
        };
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

/// PyTorch's default for a linear layer, which is also PEFT's for LoRA's A.
pub(crate) fn uniform([outputs, inputs]: [usize; 2], random: &mut ChaCha8Rng) -> Result<Tensor> {
    let bound = 1.0 / (inputs as f32).sqrt();
    let values = (0..outputs * inputs).map(|_| random.random_range(-bound..bound));
    Ok(Tensor::from_vec(
        values.collect(),
        (outputs, inputs),
        &Device::Cpu,
    )?)
}
