//! Tests of the whole backbone on a tiny model of each family. `tests/reference/make.py` made the
//! models and the expected values with transformers and PEFT. This file holds the shared fixtures.

mod activations;
mod adapters;
mod chats;
mod gguf;
pub(crate) mod gpu;
mod loading;
mod parity;
mod pooling;
mod sampling;
mod split;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::io::read::read_json;
use crate::io::safetensors::{self, Tensors};
use crate::kernels::{CpuKernels, ReferenceOps};
use crate::*;

const FAMILIES: [&str; 11] = [
    "llama",
    "llama3",
    "qwen2",
    "qwen3",
    "qwen3-moe",
    "mistral",
    "gemma2",
    "gemma3",
    "phi3",
    "granite",
    "olmo2",
];
const ID: VersionId = VersionId(0);
const LIMITS: BatchLimits = BatchLimits {
    batch_tokens: 8192,
    chunk_tokens: 512,
    recompute: false,
    activation_bytes: 0,
};

#[derive(Deserialize)]
struct Cases {
    chats: Vec<ChatCase>,
    end_tokens: Vec<u32>,
    lr: f64,
    sequences: Vec<SequenceCase>,
}

#[derive(Deserialize)]
struct ChatCase {
    messages: Vec<MessageCase>,
    ids: Vec<u32>,
}

#[derive(Deserialize)]
struct MessageCase {
    role: String,
    content: String,
}

#[derive(Deserialize)]
struct SequenceCase {
    prompt: Vec<u32>,
    tokens: Vec<u32>,
    temperature: f32,
    min_tokens: usize,
    advantage: f32,
    old_logprobs: Vec<f32>,
    base_logprobs: Vec<f32>,
    adapter_logprobs: Vec<f32>,
}

/// A tiny model, and what transformers and PEFT computed with it.
struct Reference {
    folder: PathBuf,
    model: Arc<Model>,
    cases: Cases,
}

fn open(folder: &Path) -> Result<Arc<Model>> {
    Model::open(
        &ModelSource::Folder(folder.to_owned()),
        Arc::new(|_, _, _| {}),
    )
    .map(Arc::new)
}

/// Cargo sets the variable, and so does `checks/gpu`, which may run these tests far from where they were built.
pub(crate) fn crate_folder() -> PathBuf {
    let folder = std::env::var_os("CARGO_MANIFEST_DIR");
    folder.map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from)
}

fn imports() -> PathBuf {
    crate_folder().join("tests/reference/imports")
}

/// A copy of a folder's files.
fn copy_of(folder: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(folder).unwrap().flatten() {
        if entry.path().is_file() {
            std::fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
    }
    copy
}

/// A copy of a folder's files, with one key of one JSON file changed.
fn copy_with_setting(folder: &Path, file: &str, key: &str, value: Value) -> tempfile::TempDir {
    let copy = copy_of(folder);
    let mut json: Value = read_json(&folder.join(file)).unwrap();
    json[key] = value;
    std::fs::write(copy.path().join(file), json.to_string()).unwrap();
    copy
}

fn assert_refused<T>(result: Result<T>, name: &str) {
    match result {
        Err(Error::Input(text)) => assert!(text.contains(name), "{text}"),
        _ => panic!("{name} was not refused"),
    }
}

impl Reference {
    fn new(family: &str) -> Self {
        let folder = crate_folder().join("tests/reference").join(family);
        let cases = read_json(&folder.join("cases.json")).unwrap();
        Self {
            model: open(&folder).unwrap(),
            folder,
            cases,
        }
    }

    fn adapter(&self) -> Weights {
        Weights::from_peft(&self.model, &self.folder.join("adapter")).unwrap()
    }

    /// The reference batch, as it is for the adapter or for the base model.
    fn sequences(&self, adapted: bool) -> Vec<Sequence> {
        let cases = &self.cases.sequences;
        let total: usize = cases.iter().map(|case| case.tokens.len()).sum();
        let sequence = |case: &SequenceCase| {
            let old = |i: usize| match adapted {
                true => case.old_logprobs[i],
                false => case.base_logprobs[i] + (case.old_logprobs[i] - case.adapter_logprobs[i]),
            };
            Sequence {
                prompt: case.prompt.clone().into(),
                tokens: case.tokens.clone(),
                choices: None,
                temperature: case.temperature,
                min_tokens: case.min_tokens,
                candidates: Vec::new(),
                loss: Loss {
                    advantage: case.advantage / total as f32,
                    old_logprobs: Some((0..case.tokens.len()).map(old).collect()),
                    clip: Some([0.2; 2]),
                    ..Loss::default()
                },
            }
        };
        cases.iter().map(sequence).collect()
    }

    /// The largest difference from the reference log-probabilities.
    fn logprob_error(&self, gradient: &Gradient, adapted: bool) -> f32 {
        let cases = self.cases.sequences.iter();
        let expected = cases.map(|c| {
            if adapted {
                &c.adapter_logprobs
            } else {
                &c.base_logprobs
            }
        });
        max_difference(
            &gradient.logprobs.concat(),
            &expected.flatten().copied().collect::<Vec<_>>(),
        )
    }
}

/// A backbone with candle's own operations, and then one with the CPU kernels for
/// each instruction set.
fn backbones(limits: BatchLimits) -> Vec<Backbone> {
    let mut all = vec![Backbone::with_kernels(vec![ReferenceOps], limits)];
    for kernels in CpuKernels::available() {
        all.push(Backbone::with_kernels(vec![kernels], limits));
    }
    all
}

fn cpu(limits: BatchLimits) -> Backbone {
    Backbone::new(&Device::Cpu.into(), limits).unwrap()
}

fn on_host(gradient: &Gradient) -> Tensors {
    gradient.tensors.to_host().unwrap()
}

fn values(tensor: &candle_core::Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

/// The result is NaN if any element is.
fn max_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let differences = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    differences.max_by(f32::total_cmp).unwrap()
}

/// Asserts that each tensor is off by at most `tolerance` times its own largest element.
fn assert_close(actual: &Tensors, expected: &Tensors, tolerance: f32, what: &str) {
    assert!(actual.keys().eq(expected.keys()), "{what}: other tensors");
    for (name, expected) in expected {
        assert_eq!(actual[name].dims(), expected.dims(), "{what}: {name}");
        let actual = values(&actual[name]);
        let expected = values(expected);
        let size = max_difference(&expected, &vec![0.0; expected.len()]);
        let error = max_difference(&actual, &expected);
        assert!(
            size > 0.0 && error <= tolerance * size,
            "{what}: {name} is off by {error} of {size}"
        );
    }
}
