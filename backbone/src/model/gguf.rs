//! Reads weights from a GGUF file, under transformers' names and in its layout.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use half::f16;

use super::config::Config;
use super::layer::LM_HEAD;
use super::quantization::{BLOCK, Quantization, QuantizedWeights};
use crate::io::read;
use crate::{Error, Result};

/// llama.cpp's converter changes some other families' weights, in ways that are not undone here.
const ARCHITECTURES: [&str; 3] = ["llama", "qwen2", "qwen3"];

/// Parts of transformers' names, and what llama.cpp has in their place.
const RENAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.", "attn_"),
    ("mlp.", "ffn_"),
    ("q_proj", "q"),
    ("k_proj", "k"),
    ("v_proj", "v"),
    ("_proj", ""),
];

pub(crate) struct GgufFile {
    path: PathBuf,
    content: Content,
    /// The size of a head, if the two halves of each head of the queries and keys are interleaved.
    interleaved_head: Option<usize>,
}

pub(crate) fn stored_name(parameter: &str) -> String {
    let rename = |name: String, (theirs, ours): &(&str, &str)| name.replace(theirs, ours);
    RENAMES.iter().fold(parameter.to_owned(), rename)
}

impl GgufFile {
    /// Checks every tensor's name and shape, which takes only the file's header.
    pub fn open(path: &Path, config: &Config) -> Result<Self> {
        let refuse = |cause: String| Error::file(path, cause);
        let mut file = BufReader::new(read::open(path)?);
        // candle divides by the alignment that the file states.
        let content = std::panic::catch_unwind(move || Content::read(&mut file))
            .map_err(|_| refuse("its header is damaged".to_owned()))?
            .map_err(|error| {
                refuse(format!(
                    "it is damaged, or holds a kind of weights that is not supported: {error}"
                ))
            })?;
        let architecture = match content.metadata.get("general.architecture") {
            Some(Value::String(name)) => name.as_str(),
            _ => "unnamed",
        };
        if !ARCHITECTURES.contains(&architecture) {
            return Err(refuse(format!(
                "its architecture is `{architecture}`, and GGUF is read only for {}; use safetensors",
                ARCHITECTURES.join(", ")
            )));
        }
        let mut unused: BTreeMap<_, _> = content.tensor_infos.iter().collect();
        for (parameter, shape) in config.parameters() {
            let name = stored_name(&parameter);
            let stored = unused.remove(&name);
            let stored = stored.ok_or_else(|| refuse(format!("it lacks {name}")))?;
            let row = shape[shape.len() - 1];
            if stored.shape.dims() != shape || !row.is_multiple_of(stored.ggml_dtype.block_size()) {
                return Err(refuse(format!(
                    "{name} is {:?} in {:?}, but config.json calls for {shape:?}",
                    stored.shape, stored.ggml_dtype
                )));
            }
        }
        if unused.contains_key(&stored_name(LM_HEAD)) {
            let cause = "it has an output head of its own; set `tie_word_embeddings` to false in config.json";
            return Err(refuse(cause.to_owned()));
        }
        // The rotary frequencies follow from the config.
        if let Some(name) = unused.keys().find(|name| **name != "rope_freqs.weight") {
            return Err(refuse(format!(
                "it holds {name}, which config.json does not call for"
            )));
        }
        Ok(Self {
            interleaved_head: (architecture == "llama").then(|| config.head_dim()),
            path: path.to_owned(),
            content,
        })
    }

    /// A parameter in f32.
    pub fn get(&self, parameter: &str) -> Result<Tensor> {
        let stored = self.read(parameter)?.dequantize(&Device::Cpu)?;
        if self.interleaved_head(parameter).is_none() {
            return Ok(stored);
        }
        let rows = self.row_order(parameter, stored.dim(0)?);
        let rows = Tensor::from_iter(rows.map(|row| row as u32), &Device::Cpu)?;
        Ok(stored.index_select(&rows, 0)?)
    }

    /// A matrix as it is stored, if that is in one of our formats with at most `bits`.
    pub fn quantized(&self, parameter: &str, bits: usize) -> Result<Option<QuantizedWeights>> {
        let info = &self.content.tensor_infos[&stored_name(parameter)];
        let format = match info.ggml_dtype {
            GgmlDType::Q8_0 if bits >= 8 => Quantization::Q8_0,
            GgmlDType::Q4_0 => Quantization::Q4_0,
            _ => return Ok(None),
        };
        let (outputs, inputs) = info.shape.dims2()?;
        let stored = self.read(parameter)?;
        let bytes = stored.data()?;
        let row_bytes = bytes.len() / outputs;
        let mut integers = Vec::with_capacity(outputs * inputs);
        let mut scales = Vec::with_capacity(outputs * inputs / BLOCK);
        for row in self.row_order(parameter, outputs) {
            let row = &bytes[row * row_bytes..][..row_bytes];
            for block in row.chunks(info.ggml_dtype.type_size()) {
                scales.push(f16::from_le_bytes([block[0], block[1]]).to_f32());
                let block = block[2..].iter();
                match format {
                    Quantization::Q8_0 => integers.extend(block.map(|&byte| byte as i8)),
                    // The low halves of the bytes are the first half of the block.
                    Quantization::Q4_0 => {
                        integers.extend(block.clone().map(|byte| (byte & 0xf) as i8 - 8));
                        integers.extend(block.map(|byte| (byte >> 4) as i8 - 8));
                    }
                }
            }
        }
        Ok(Some(QuantizedWeights {
            format,
            outputs,
            inputs,
            integers,
            scales,
        }))
    }

    fn read(&self, parameter: &str) -> Result<QTensor> {
        let mut file = read::open(&self.path)?;
        self.content
            .tensor(&mut file, &stored_name(parameter), &Device::Cpu)
            .map_err(|error| Error::file(&self.path, format!("it is damaged or cut off: {error}")))
    }

    fn interleaved_head(&self, parameter: &str) -> Option<usize> {
        let is_rotated = parameter.contains(".q_proj.") || parameter.contains(".k_proj.");
        self.interleaved_head.filter(|_| is_rotated)
    }

    /// The stored row of each of ours. transformers rotates a head's two halves against each other,
    /// and llama.cpp's Llama rotates neighbours.
    fn row_order(&self, parameter: &str, rows: usize) -> impl Iterator<Item = usize> {
        let head = self.interleaved_head(parameter);
        (0..rows).map(move |row| match head {
            Some(head) => row / head * head + row % (head / 2) * 2 + row % head / (head / 2),
            None => row,
        })
    }
}
