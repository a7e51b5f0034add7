//! A model: its configuration and tokenizer at once, its weights when they are asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::chat::{Chat, Message};
use crate::config::{Config, HEAD};
use crate::files::{Files, Progress};
use crate::init::{self, Shape};
use crate::{Choices, Error, Result};

/// Where a model comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    /// Without a `revision`, the newest.
    Hub {
        id: String,
        revision: Option<String>,
    },
    Folder(PathBuf),
    /// Seeded random weights, a byte tokenizer and a minimal chat template.
    Init {
        shape: Shape,
        seed: [u8; 32],
    },
}

/// What identifies the model that a run used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub source: Option<String>,
    pub revision: Option<String>,
    /// By file name.
    pub sha256: BTreeMap<String, String>,
}

enum Store {
    Files(Files),
    Seeded(Shape, [u8; 32]),
}

/// Everything about a model but its weights, which [`Model::open`] neither reads nor downloads.
pub struct Model {
    pub(crate) config: Config,
    pub(crate) chat: Chat,
    /// The tokens that end a reply.
    pub(crate) ends: Vec<u32>,
    /// The model's small files, by name.
    pub(crate) texts: BTreeMap<&'static str, String>,
    store: Store,
    /// Hashing the weights takes long, and is asked for more than once.
    provenance: OnceLock<Result<Provenance>>,
}

const REQUIRED: [&str; 3] = ["config.json", "tokenizer.json", "tokenizer_config.json"];
const OPTIONAL: [&str; 3] = [
    "generation_config.json",
    "chat_template.jinja",
    "special_tokens_map.json",
];

impl Model {
    pub fn open(origin: &Origin, progress: Progress) -> Result<Self> {
        let files = match origin {
            Origin::Hub { id, revision } => Files::hub(id, revision.as_deref(), progress)?,
            Origin::Folder(folder) => Files::Folder(folder.clone()),
            Origin::Init { shape, seed } => {
                return Self::parse(init::texts(shape)?, Store::Seeded(*shape, *seed))
                    .map_err(Error::Input);
            }
        };
        let named = |cause: String| Error::Input(format!("{}: {cause}", files.name()));
        let read =
            |path: PathBuf| std::fs::read_to_string(&path).map_err(|e| Error::file(&path, e));
        let mut texts = BTreeMap::new();
        for name in REQUIRED {
            texts.insert(name, read(files.require(name)?)?);
            // An unsupported model should be called that, not blamed for the files it lacks.
            config(&texts).map_err(named)?;
        }
        for name in OPTIONAL {
            if let Some(path) = files.find(name)? {
                texts.insert(name, read(path)?);
            }
        }
        let name = files.name();
        let model = Self::parse(texts, Store::Files(files))
            .map_err(|cause| Error::Input(format!("{name}: {cause}")))?;
        if let Origin::Folder(_) = origin {
            // The files are at hand, and this reads only their headers.
            model.checkpoint()?;
        }
        Ok(model)
    }

    fn parse(
        texts: BTreeMap<&'static str, String>,
        store: Store,
    ) -> std::result::Result<Self, String> {
        let config = config(&texts)?;
        let chat = Chat::new(
            &texts["tokenizer.json"],
            texts.get("chat_template.jinja").map(String::as_str),
            &json(&texts, "tokenizer_config.json")?,
            &json(&texts, "special_tokens_map.json")?,
        )?;
        // `generate` stops at the generation config's tokens and TRL at the tokenizer's: we at all.
        let mut ends: BTreeSet<u64> = chat.end_token().map(u64::from).into_iter().collect();
        let mut listed = json(&texts, "generation_config.json")?["eos_token_id"].take();
        if listed.is_null() {
            listed = json(&texts, "config.json")?["eos_token_id"].take();
        }
        let listed = listed.as_array().cloned().unwrap_or(vec![listed]);
        ends.extend(listed.iter().filter_map(Value::as_u64));
        match ends.last() {
            None => Err("neither the tokenizer nor the config names an end token".to_owned()),
            Some(&last) if last >= config.vocab as u64 => Err(format!(
                "the end token {last} lies outside the vocabulary of {}",
                config.vocab
            )),
            Some(_) => Ok(Self {
                config,
                chat,
                ends: ends.into_iter().map(|end| end as u32).collect(),
                texts,
                store,
                provenance: OnceLock::new(),
            }),
        }
    }

    /// The ids of a chat, up to where the reply begins, with room left for `max_tokens` of reply.
    pub fn encode(&self, messages: &[Message], max_tokens: usize) -> Result<Vec<u32>> {
        let ids = self.chat.encode(messages).map_err(Error::Input)?;
        let context = self.config.context;
        if ids.len().saturating_add(max_tokens) > context {
            return Err(Error::Input(format!(
                "the prompt has {} tokens and the reply may have {max_tokens}, which is more than \
                 the model's context of {context}",
                ids.len()
            )));
        }
        self.check(&ids)?;
        Ok(ids)
    }

    /// The tokens of a whole reply, with the end token.
    pub fn encode_reply(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = self.chat.encode_text(text).map_err(Error::Input)?;
        ids.push(self.chat.end_token().unwrap_or(self.ends[0]));
        self.check(&ids).map(|()| ids)
    }

    /// Restricts a reply to one of `texts`, of which there must be at least one.
    pub fn choices(&self, texts: &[String]) -> Result<Choices> {
        let mut tokens: Vec<Vec<u32>> = Vec::new();
        for text in texts {
            let ids = self.encode_reply(text)?;
            if let Some(twin) = tokens.iter().position(|other| *other == ids) {
                let twin = &texts[twin];
                return Err(Error::Input(format!(
                    "the choices {twin:?} and {text:?} have the same tokens"
                )));
            }
            tokens.push(ids);
        }
        Ok(Choices {
            texts: texts.to_vec(),
            tokens,
        })
    }

    /// Gives the chat template more variables, such as Qwen3's `enable_thinking`.
    pub fn set_template_values(&mut self, values: &serde_json::Map<String, Value>) -> Result<()> {
        self.chat.template.set(values).map_err(Error::Input)
    }

    /// Whether the model can read these ids.
    pub(crate) fn check(&self, ids: &[u32]) -> Result<()> {
        let vocab = self.config.vocab;
        match ids.iter().max() {
            Some(&id) if (id as usize) < vocab => Ok(()),
            Some(id) => Err(Error::Input(format!(
                "the tokenizer gives token {id}, but the model's vocabulary has {vocab}"
            ))),
            None => Err(Error::Input("the prompt has no tokens".to_owned())),
        }
    }

    pub fn parameters(&self) -> usize {
        let sizes = self.config.parameters().into_iter();
        sizes
            .map(|(_, shape)| shape.iter().product::<usize>())
            .sum()
    }

    /// A rough count of the bytes that a run needs for this model. Each policy is its LoRA rank, 0 if it
    /// is frozen, or `None` if it is a full copy.
    pub fn memory(&self, policies: &[Option<usize>], limits: crate::Limits) -> usize {
        let Config {
            hidden,
            intermediate,
            layers,
            heads,
            key_heads,
            head,
            ..
        } = self.config;
        let (queries, keys, trained) = (
            heads * head,
            key_heads * head,
            policies.iter().any(|rank| *rank != Some(0)),
        );
        // The base stays as it is stored, and training packs a transposed copy.
        let width = if self
            .texts
            .get("config.json")
            .is_some_and(|text| text.contains("\"bfloat16\""))
        {
            2
        } else {
            4
        };
        let base = if policies.iter().any(Option::is_some) {
            width * self.parameters() * (1 + usize::from(trained))
        } else {
            0
        };
        // In f32: weights and both moments before and after a step, the gradient, and the device's two copies.
        let per_rank = layers * (7 * hidden + 2 * queries + 2 * keys + 3 * intermediate);
        let own: usize = policies
            .iter()
            .map(|rank| 9 * rank.map_or(self.parameters(), |rank| rank * per_rank))
            .sum();
        let per_token = if limits.recompute {
            hidden
        } else {
            2 * (hidden + keys + intermediate) + queries
        };
        let work = (limits.batch_tokens * 2 * keys)
            .max(usize::from(trained) * limits.chunk_tokens * per_token);
        base + 4 * (own + layers * work)
    }

    /// The hub id or the folder; `None` for a model that starts from random weights.
    pub fn source(&self) -> Option<String> {
        match &self.store {
            Store::Files(files) => Some(files.name()),
            Store::Seeded(..) => None,
        }
    }

    /// Where another machine finds this very model.
    pub(crate) fn origin(&self) -> Origin {
        match &self.store {
            Store::Files(Files::Hub { id, .. }) => Origin::Hub {
                id: id.clone(),
                revision: self.revision(),
            },
            Store::Files(Files::Folder(folder)) => Origin::Folder(folder.clone()),
            &Store::Seeded(shape, seed) => Origin::Init { shape, seed },
        }
    }

    pub(crate) fn revision(&self) -> Option<String> {
        match &self.store {
            Store::Files(Files::Hub { revision, .. }) => Some(revision.clone()),
            _ => None,
        }
    }

    /// Downloads the weights if need be, checks their names and shapes, and hashes every file.
    pub fn provenance(&self) -> Result<Provenance> {
        self.provenance.get_or_init(|| self.identify()).clone()
    }

    fn identify(&self) -> Result<Provenance> {
        let mut sha256 = BTreeMap::new();
        for (name, text) in &self.texts {
            sha256.insert((*name).to_owned(), hex(&Sha256::digest(text)));
        }
        if let Store::Seeded(_, seed) = &self.store {
            sha256.insert("the seed".to_owned(), hex(seed));
        }
        if let Store::Files(files) = &self.store {
            self.checkpoint()?;
            for (name, path) in shards(files)? {
                sha256.insert(name, hash(&path).map_err(|e| Error::file(&path, e))?);
            }
        }
        Ok(Provenance {
            source: self.source(),
            revision: self.revision(),
            sha256,
        })
    }

    /// The base weights, to be read one tensor at a time.
    pub(crate) fn checkpoint(&self) -> Result<Checkpoint> {
        let files = match &self.store {
            Store::Seeded(_, seed) => {
                return Ok(Checkpoint::Held(init::weights(&self.config, *seed)?));
            }
            Store::Files(files) => files,
        };
        let paths: Vec<PathBuf> = shards(files)?.into_values().collect();
        let refuse = |cause: String| Error::Input(format!("{}: {cause}", files.name()));
        let mut expected: BTreeMap<_, _> = self.config.parameters().into_iter().collect();
        let mut places = BTreeMap::new();
        for path in paths {
            for (name, tensor) in map(&path)?.tensors() {
                let dtype = DType::try_from(tensor.dtype());
                match expected.remove(&name) {
                    Some(shape) if shape != tensor.shape() => {
                        return Err(refuse(format!(
                            "{name} has shape {:?}, but config.json calls for {shape:?}",
                            tensor.shape()
                        )));
                    }
                    Some(_) if !matches!(dtype, Ok(DType::F32 | DType::F16 | DType::BF16)) => {
                        let dtype = tensor.dtype();
                        return Err(refuse(format!(
                            "{name} is {dtype:?}, which is not supported"
                        )));
                    }
                    Some(_) => drop(places.insert(name, path.clone())),
                    // Older checkpoints store these two, which follow from the config.
                    None if name == HEAD || name.ends_with("rotary_emb.inv_freq") => {}
                    None => {
                        let cause = format!("the weights hold {name}, which is not supported");
                        return Err(refuse(cause));
                    }
                }
            }
        }
        match expected.into_keys().next() {
            Some(name) => Err(refuse(format!("the weights lack {name}"))),
            None => Ok(Checkpoint::Mapped(places)),
        }
    }
}

pub(crate) enum Checkpoint {
    /// The file that holds each tensor.
    Mapped(BTreeMap<String, PathBuf>),
    Held(BTreeMap<String, Tensor>),
}

impl Checkpoint {
    /// A parameter on the host, in the type it is stored in.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let missing = || Error::Input(format!("the weights lack {name}"));
        match self {
            // Mapped anew each time, so that pages already copied do not stay resident.
            Self::Mapped(places) => {
                Ok(map(places.get(name).ok_or_else(missing)?)?.load(name, &Device::Cpu)?)
            }
            Self::Held(tensors) => tensors.get(name).cloned().ok_or_else(missing),
        }
    }
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<MmapedSafetensors> {
    // SAFETY: the map is read-only and short-lived; model files are not rewritten in place.
    unsafe { MmapedSafetensors::new(path) }.map_err(|error| {
        Error::Input(format!(
            "a weights file is damaged or cut off; delete it and get it again: {error}"
        ))
    })
}

/// The weight files, by name.
fn shards(files: &Files) -> Result<BTreeMap<String, PathBuf>> {
    const SINGLE: &str = "model.safetensors";
    if let Some(path) = files.find(SINGLE)? {
        return Ok([(SINGLE.to_owned(), path)].into());
    }
    let Some(index) = files.find("model.safetensors.index.json")? else {
        return Err(files.lacks(SINGLE));
    };
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let names: BTreeSet<String> = read_json::<Index>(&index)?
        .weight_map
        .into_values()
        .collect();
    names
        .into_iter()
        .map(|name| files.require(&name).map(|path| (name, path)))
        .collect()
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| Error::file(path, error))
}

/// One of the small files as JSON; null if it is absent.
fn json(texts: &BTreeMap<&str, String>, name: &str) -> std::result::Result<Value, String> {
    let Some(text) = texts.get(name) else {
        return Ok(Value::Null);
    };
    match serde_json::from_str(text) {
        Ok(object) => Ok(Value::Object(object)),
        Err(error) => Err(format!("{name}: {error}")),
    }
}

fn config(texts: &BTreeMap<&str, String>) -> std::result::Result<Config, String> {
    Config::parse(&json(texts, "config.json")?).map_err(|cause| format!("config.json: {cause}"))
}

fn hash(path: &Path) -> std::io::Result<String> {
    let mut file = std::fs::File::open(path)?;
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(&hasher.finalize())),
            read => hasher.update(&buffer[..read]),
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
