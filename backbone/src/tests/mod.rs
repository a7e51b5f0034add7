//! The whole backbone on tiny models of each family. `tests/reference/make.py` made the models and
//! the expected values, with transformers and PEFT.

mod adapters;
mod chats;
mod loading;
mod parity;
mod sampling;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::DType;
use serde::Deserialize;
use serde_json::Value;

use crate::bounds::read_json;
use crate::kernels::{Isa, Plain, Tuned};
use crate::*;

const FAMILIES: [&str; 5] = ["llama", "llama3", "qwen2", "qwen3", "mistral"];
const ID: VersionId = VersionId(0);
const LIMITS: Limits = Limits {
    batch_tokens: 8192,
    chunk_tokens: 512,
    recompute: false,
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

struct Reference {
    folder: PathBuf,
    model: Arc<Model>,
    cases: Cases,
}

fn open(folder: &Path) -> Result<Arc<Model>> {
    Model::open(&Origin::Folder(folder.to_owned()), Arc::new(|_, _, _| {})).map(Arc::new)
}

fn imports() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/imports")
}

/// A copy of a folder's files.
fn copied(folder: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(folder).unwrap().flatten() {
        if entry.path().is_file() {
            std::fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
        }
    }
    copy
}

/// The same with one JSON setting changed.
fn altered(folder: &Path, file: &str, key: &str, value: Value) -> tempfile::TempDir {
    let copy = copied(folder);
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
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/reference")
            .join(family);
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
                kept: Vec::new(),
                loss: Loss {
                    advantage: case.advantage / total as f32,
                    old: Some((0..case.tokens.len()).map(old).collect()),
                    clip: [0.2; 2],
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
        distance(
            &gradient.logprobs.concat(),
            &expected.flatten().copied().collect::<Vec<_>>(),
        )
    }
}

/// The plain kernels, which a GPU runs, then the tuned ones with each instruction set.
fn backbones(limits: Limits) -> Vec<Backbone> {
    let tuned = Isa::available()
        .into_iter()
        .map(|isa| Backbone::with(Tuned(isa), limits));
    [plain(DType::F32, limits)]
        .into_iter()
        .chain(tuned)
        .collect()
}

fn plain(dtype: DType, limits: Limits) -> Backbone {
    Backbone::with(
        Plain {
            device: candle_core::Device::Cpu,
            dtype,
        },
        limits,
    )
}

fn cpu(limits: Limits) -> Backbone {
    Backbone::new(Device::Cpu, limits).unwrap()
}

fn values(tensor: &candle_core::Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

/// The largest difference; not a number if any element is not.
fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let differences = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    differences.max_by(f32::total_cmp).unwrap()
}
