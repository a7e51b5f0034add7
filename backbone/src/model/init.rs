//! A Llama model made from scratch, with seeded random weights, a byte tokenizer and a minimal chat
//! template.

use candle_core::{DType, Device, Tensor};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::config::Config;
use super::text_files::{CONFIG, TOKENIZER, TOKENIZER_CONFIG, TextFiles};
use crate::chat::builtin::INIT_TEMPLATE;
use crate::io::safetensors::Tensors;
use crate::{Error, Result};

/// The size of a model that starts from random weights.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct InitShape {
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    pub context: usize,
}

/// Their ids follow those of the 256 bytes. The first is the EOS token.
const SPECIAL_TOKENS: [&str; 4] = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"];
const MAX_PARAMETERS: usize = 2_000_000_000;

/// The files that a model folder would hold, so that from here on it is a model like any other.
pub(super) fn text_files(shape: &InitShape) -> Result<TextFiles> {
    let InitShape {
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
    // A layer has 4 hidden² parameters in attention, and 12 hidden² in the MLP.
    let parameters = [layers, hidden, hidden]
        .into_iter()
        .fold(16, usize::saturating_mul);
    if parameters > MAX_PARAMETERS {
        return Err(Error::Input(format!(
            "{layers} layers of width {hidden} make more than {MAX_PARAMETERS} parameters"
        )));
    }
    let config = json!({
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 256 + SPECIAL_TOKENS.len(),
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
    let tokenizer_config = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": SPECIAL_TOKENS[0],
        "chat_template": INIT_TEMPLATE,
    });
    let files = [
        (CONFIG, config),
        (TOKENIZER, byte_tokenizer()),
        (TOKENIZER_CONFIG, tokenizer_config),
    ];
    Ok(TextFiles(
        files.map(|(name, json)| (name, format!("{json:#}"))).into(),
    ))
}

/// A `tokenizer.json` with one token for each byte.
fn byte_tokenizer() -> Value {
    let mut alphabet: Vec<char> = ByteLevel::alphabet().into_iter().collect();
    alphabet.sort_unstable();
    let vocab: Map<_, _> = alphabet
        .iter()
        .zip(0..)
        .map(|(letter, id)| (letter.to_string(), json!(id)))
        .collect();
    let added: Vec<_> = SPECIAL_TOKENS
        .iter()
        .zip(256..)
        .map(|(content, id)| {
            json!({"id": id, "content": content, "special": true, "normalized": false,
                   "single_word": false, "lstrip": false, "rstrip": false})
        })
        .collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false,
                       "use_regex": false});
    json!({
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}

pub(super) fn random_weights(config: &Config, seed: [u8; 32]) -> Result<Tensors> {
    let mut rng = ChaCha8Rng::from_seed(seed);
    let mut tensors = Tensors::new();
    for (name, shape) in config.parameters() {
        let tensor = match shape[..] {
            [outputs, inputs] => kaiming_uniform([outputs, inputs], &mut rng)?,
            _ => Tensor::ones(shape, DType::F32, &Device::Cpu)?,
        };
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

/// PyTorch's default initialisation of a linear layer, which PEFT also uses for LoRA's A.
pub(crate) fn kaiming_uniform(
    [outputs, inputs]: [usize; 2],
    rng: &mut ChaCha8Rng,
) -> Result<Tensor> {
    let bound = 1.0 / (inputs as f32).sqrt();
    let values = (0..outputs * inputs).map(|_| rng.random_range(-bound..bound));
    Ok(Tensor::from_vec(
        values.collect(),
        (outputs, inputs),
        &Device::Cpu,
    )?)
}
