//! A model: its configuration and tokenizer at once, its weights when they are asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::bounds::read_text;
use crate::chat::{Chat, Message};
use crate::checkpoint::{Checkpoint, map, shards};
use crate::config::{Config, EMBEDDING};
use crate::files::{Files, Progress};
use crate::generation::Generation;
use crate::init::{self, Shape};
use crate::vocabulary::Vocabulary;
use crate::{Choices, Error, Result, plain};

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
    /// The texts that end any reply.
    pub(crate) stops: Vec<String>,
    /// The model's small files, by name.
    pub(crate) texts: BTreeMap<&'static str, String>,
    store: Store,
    /// Hashing the weights takes long, and is asked for more than once.
    provenance: OnceLock<Result<Provenance>>,
}

const REQUIRED: [&str; 2] = ["config.json", "tokenizer.json"];
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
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
        let mut texts = BTreeMap::new();
        for name in REQUIRED {
            texts.insert(name, read_text(name, &files.require(name)?)?);
            // An unsupported model should be called that, not blamed for the files it lacks.
            config(&texts).map_err(named)?;
        }
        // It may hold the chat template, so a cache that merely lacks it must not pass for a base model.
        if let Some(path) = files.get(TOKENIZER_CONFIG)? {
            texts.insert(TOKENIZER_CONFIG, read_text(TOKENIZER_CONFIG, &path)?);
        }
        for name in OPTIONAL {
            if let Some(path) = files.find(name)? {
                texts.insert(name, read_text(name, &path)?);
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
        let generation = json(&texts, "generation_config.json")?;
        let Generation { ends, mut stops } =
            Generation::parse(&generation, &json(&texts, "config.json")?)?;
        let settings = json(&texts, TOKENIZER_CONFIG)?;
        let specials = json(&texts, "special_tokens_map.json")?;
        let vocabulary = Vocabulary::new(&texts["tokenizer.json"], &settings, &specials, &ends)?;
        // `generate` stops at the generation config's tokens and TRL at the tokenizer's: we at all.
        let mut ends = BTreeSet::from_iter(ends);
        ends.extend(vocabulary.end_token().map(u64::from));
        let template = texts.get("chat_template.jinja").map(String::as_str);
        let chat = Chat::new(vocabulary, template, &settings)?;
        if chat.plain {
            stops.extend(plain::STOPS.map(str::to_owned));
        }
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
                stops,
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
        let mut ids = self.chat.encode_reply(text).map_err(Error::Input)?;
        ids.push(self.end_token());
        self.check(&ids).map(|()| ids)
    }

    /// The one that a whole reply is given.
    pub(crate) fn end_token(&self) -> u32 {
        self.chat.vocabulary.end_token().unwrap_or(self.ends[0])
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

    /// The bytes of a base weight on a CPU: bf16 stays as it is, and all else is f32.
    pub(crate) fn stored_width(&self) -> usize {
        let in_header = |files: &Files| {
            shards(files).ok()?.values().find_map(|path| {
                let dtype = map(path).ok()?.get(EMBEDDING).ok()?.dtype();
                Some(candle_core::DType::try_from(dtype).ok()? == candle_core::DType::BF16)
            })
        };
        let is_bf16 = match &self.store {
            Store::Seeded(..) => false,
            Store::Files(files @ Files::Folder(_)) => in_header(files).unwrap_or(true),
            // The weights may not be here yet.
            Store::Files(Files::Hub(_)) => {
                let config = json(&self.texts, "config.json").unwrap_or_default();
                let dtype = config["dtype"].as_str().or(config["torch_dtype"].as_str());
                dtype.is_none_or(|dtype| dtype == "bfloat16")
            }
        };
        if is_bf16 { 2 } else { 4 }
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
            Store::Files(Files::Hub(hub)) => Origin::Hub {
                id: hub.id.clone(),
                revision: self.revision(),
            },
            Store::Files(Files::Folder(folder)) => Origin::Folder(folder.clone()),
            &Store::Seeded(shape, seed) => Origin::Init { shape, seed },
        }
    }

    pub(crate) fn revision(&self) -> Option<String> {
        match &self.store {
            Store::Files(Files::Hub(hub)) => Some(hub.revision.clone()),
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
            let checkpoint = self.checkpoint()?;
            if self.config.tied && checkpoint.has_own_head()? {
                return Err(Error::Input(format!(
                    "{}: config.json has `tie_word_embeddings` = true, but the weights hold an \
                     lm_head that differs from the embedding; set it to false",
                    files.name()
                )));
            }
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
        match &self.store {
            Store::Seeded(_, seed) => Ok(Checkpoint::Held(init::weights(&self.config, *seed)?)),
            Store::Files(files) => Checkpoint::open(files, &self.config),
        }
    }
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
