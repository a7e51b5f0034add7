//! A model as it was published: its architecture, its tokenizer and its base weights.
//!
//! Start with [`Model`] below. `families/` reads `config.json` into a description of the architecture
//! (`config.rs` and `layer.rs`).

pub(crate) mod config;
mod families;
mod generation_config;
pub(crate) mod gguf;
pub(crate) mod init;
pub(crate) mod keys;
pub(crate) mod layer;
pub(crate) mod quantization;
mod replies;
mod rope;
mod source;
pub(crate) mod text_files;
pub(crate) mod weight_files;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde_json::{Map, Value};

use crate::chat::builtin::PLAIN_STOP_STRINGS;
use crate::chat::{ChatEncoder, Message, Tokenizer, Tools};
use crate::io::{ModelFiles, Progress};
use crate::{Error, Result};
use config::Config;
use generation_config::GenerationConfig;
pub use init::InitShape;
pub use quantization::Quantization;
use quantization::QuantizedWeights;
pub use source::{ModelSource, Provenance};
use text_files::TextFiles;
use weight_files::WeightFiles;

/// Everything about a model except its weights, which are read only when they are needed.
pub struct Model {
    pub(crate) config: Config,
    pub(crate) chat: ChatEncoder,
    /// The tokens that end a reply, in ascending order. There is at least one.
    pub(crate) eos_ids: Vec<u32>,
    /// The one of those to write after a reply that was not sampled.
    pub(crate) main_eos_id: u32,
    /// The texts that end any reply, whatever the sampling settings are.
    pub(crate) stop_strings: Vec<String>,
    pub(crate) text_files: TextFiles,
    base_weights: BaseWeights,
    /// How the base weights are rounded when they are loaded.
    pub quantization: Option<Quantization>,
    /// This is cached, because hashing the weights takes long.
    provenance: OnceLock<Result<Provenance>>,
}

enum BaseWeights {
    Files(ModelFiles),
    Random { shape: InitShape, seed: [u8; 32] },
}

impl Model {
    /// Reads the small files. It neither reads nor downloads the weights.
    pub fn open(source: &ModelSource, progress: Progress) -> Result<Self> {
        if let &ModelSource::Init { shape, seed } = source {
            let texts = init::text_files(&shape)?;
            return Self::parse(texts, BaseWeights::Random { shape, seed }, None)
                .map_err(Error::Input);
        }
        Self::from_files(source.files(progress)?, None)
    }

    /// `labels` is the width of the score head, if the model is a classifier.
    pub(crate) fn from_files(files: ModelFiles, labels: Option<usize>) -> Result<Self> {
        let name = files.name();
        let is_local = matches!(files, ModelFiles::Folder(_));
        let texts = TextFiles::read(&files, labels)?;
        let model = Self::parse(texts, BaseWeights::Files(files), labels)
            .map_err(|cause| Error::Input(format!("{name}: {cause}")))?;
        if is_local {
            // Local weights can be checked at once, since that reads only their headers.
            model.checkpoint()?;
        }
        Ok(model)
    }

    pub(crate) fn is_decoder_type(model_type: &Value) -> bool {
        families::is_supported(model_type)
    }

    fn parse(
        texts: TextFiles,
        base_weights: BaseWeights,
        labels: Option<usize>,
    ) -> Result<Self, String> {
        let config = texts.config(labels)?;
        let generation = GenerationConfig::parse(
            &texts.json(text_files::GENERATION_CONFIG)?,
            &texts.json(text_files::CONFIG)?,
        )?;
        let tokenizer_config = texts.json(text_files::TOKENIZER_CONFIG)?;
        let tokenizer = Tokenizer::new(
            &texts.0[text_files::TOKENIZER],
            &tokenizer_config,
            &texts.json(text_files::SPECIAL_TOKENS_MAP)?,
            &generation.eos_ids,
        )?;
        let template = texts.get(text_files::CHAT_TEMPLATE);
        let chat = ChatEncoder::new(tokenizer, template, &tokenizer_config)?;

        // transformers stops at the generation config's EOS tokens, and TRL at the tokenizer's. We
        // stop at all of them.
        let mut eos_ids = BTreeSet::from_iter(generation.eos_ids);
        eos_ids.extend(chat.tokenizer.eos_id().map(u64::from));
        let &largest = eos_ids
            .last()
            .ok_or("neither the tokenizer nor the config names an end token")?;
        if largest >= config.vocab_size as u64 {
            return Err(format!(
                "the end token {largest} lies outside the vocabulary of {}",
                config.vocab_size
            ));
        }
        let mut stop_strings = generation.stop_strings;
        if chat.is_plain {
            stop_strings.extend(PLAIN_STOP_STRINGS.map(str::to_owned));
        }
        let eos_ids: Vec<_> = eos_ids.into_iter().map(|id| id as u32).collect();
        // In Gemma and Phi, the tokenizer's EOS token ends a document, and another token ends a turn.
        let main_eos_id = chat.end_of_turn(&eos_ids).or(chat.tokenizer.eos_id());
        Ok(Self {
            config,
            chat,
            main_eos_id: main_eos_id.unwrap_or(eos_ids[0]),
            eos_ids,
            stop_strings,
            text_files: texts,
            base_weights,
            quantization: None,
            provenance: OnceLock::new(),
        })
    }

    /// Gives the chat template more variables, such as Qwen3's `enable_thinking`.
    pub fn set_template_variables(&mut self, values: &Map<String, Value>) -> Result<()> {
        self.chat
            .template
            .set_variables(values)
            .map_err(Error::Input)
    }

    /// The ids of a chat, up to where the reply begins. Fails if a reply of `max_tokens` would not
    /// fit in the context.
    pub fn encode(
        &self,
        messages: &[Message],
        tools: Option<&Tools>,
        max_tokens: usize,
    ) -> Result<Vec<u32>> {
        let ids = self.chat.encode(messages, tools).map_err(Error::Input)?;
        let context = self.config.context_length;
        if ids.len().saturating_add(max_tokens) > context {
            return Err(Error::Input(format!(
                "the prompt has {} tokens and the reply may have {max_tokens}, which is more than \
                 the model's context of {context}",
                ids.len()
            )));
        }
        // transformers computes such a sequence again as it passes the limit, so the reply's first
        // tokens would be trained under other frequencies than they were drawn with.
        if let Some(short) = self.config.short_context()
            && ids.len() <= short
            && ids.len() + max_tokens > short + 1
        {
            return Err(Error::Input(format!(
                "the prompt has {} tokens and the reply may have {max_tokens}, but this model's \
                 position embedding (longrope) changes after {short} tokens, which cannot happen \
                 within a reply; lower `max_tokens`, or make the prompt shorter or longer",
                ids.len()
            )));
        }
        self.check_ids(&ids)?;
        Ok(ids)
    }

    /// The ids of a whole reply, including the EOS token.
    pub fn encode_reply(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = self.chat.encode_reply(text).map_err(Error::Input)?;
        ids.push(self.main_eos_id);
        self.check_ids(&ids)?;
        Ok(ids)
    }

    /// Whether every id stands for the same token in both models.
    pub fn shares_tokenizer_with(&self, other: &Model) -> bool {
        std::ptr::eq(self, other) || self.chat.tokenizer.has_same_tokens(&other.chat.tokenizer)
    }

    /// Fails unless the model can read these ids.
    pub(crate) fn check_ids(&self, ids: &[u32]) -> Result<()> {
        let vocab_size = self.config.vocab_size;
        match ids.iter().max() {
            Some(&id) if (id as usize) < vocab_size => Ok(()),
            Some(id) => Err(Error::Input(format!(
                "the tokenizer gives token {id}, but the model's vocabulary has {vocab_size}"
            ))),
            None => Err(Error::Input("the prompt has no tokens".to_owned())),
        }
    }

    /// The most tokens in a prompt and its reply.
    pub fn context_length(&self) -> usize {
        self.config.context_length
    }

    /// The number of parameters.
    pub fn num_parameters(&self) -> usize {
        let parameters = self.config.parameters();
        parameters
            .iter()
            .map(|(_, shape)| shape.iter().product::<usize>())
            .sum()
    }

    /// Opens the base weights, and downloads them if necessary.
    pub(crate) fn checkpoint(&self) -> Result<WeightFiles> {
        match &self.base_weights {
            BaseWeights::Files(files) => WeightFiles::open(files, &self.config),
            BaseWeights::Random { seed, .. } => {
                init::random_weights(&self.config, *seed).map(WeightFiles::InMemory)
            }
        }
    }

    /// One of the base matrices in its quantized form, if it has one.
    pub(crate) fn quantize(
        &self,
        files: &WeightFiles,
        name: &str,
    ) -> Result<Option<QuantizedWeights>> {
        let format = self.quantization.and_then(|format| format.of_matrix(name));
        format
            .map(|format| files.quantized(name, format))
            .transpose()
    }

    /// Whether the base weights are stored as bf16. That is assumed if there is no way to tell.
    pub(crate) fn is_bf16(&self) -> bool {
        match &self.base_weights {
            BaseWeights::Random { .. } => false,
            BaseWeights::Files(files @ ModelFiles::Folder(_)) => {
                weight_files::is_bf16(files).unwrap_or(true)
            }
            // The weights may not have been downloaded yet.
            BaseWeights::Files(ModelFiles::Hub(_)) => {
                let config = self.text_files.json(text_files::CONFIG).unwrap_or_default();
                let dtype = config["dtype"].as_str().or(config["torch_dtype"].as_str());
                dtype.is_none_or(|dtype| dtype == "bfloat16")
            }
        }
    }

    /// The hub id or the folder. A model that starts from random weights has neither.
    pub fn name_or_path(&self) -> Option<String> {
        match &self.base_weights {
            BaseWeights::Files(files) => Some(files.name()),
            BaseWeights::Random { .. } => None,
        }
    }

    /// The commit, for a model from the hub.
    pub(crate) fn revision(&self) -> Option<String> {
        match &self.base_weights {
            BaseWeights::Files(ModelFiles::Hub(repo)) => Some(repo.revision.clone()),
            _ => None,
        }
    }

    /// A source from which another machine gets exactly this model.
    pub(crate) fn pinned_source(&self) -> ModelSource {
        match &self.base_weights {
            BaseWeights::Files(ModelFiles::Hub(repo)) => ModelSource::Hub {
                id: repo.id.clone(),
                revision: self.revision(),
            },
            BaseWeights::Files(ModelFiles::Folder(folder)) => ModelSource::Folder(folder.clone()),
            &BaseWeights::Random { shape, seed } => ModelSource::Init { shape, seed },
        }
    }

    /// Downloads the weights if necessary, checks their names and shapes, and hashes every file.
    pub fn provenance(&self) -> Result<Provenance> {
        self.provenance
            .get_or_init(|| self.check_and_hash())
            .clone()
    }

    fn check_and_hash(&self) -> Result<Provenance> {
        let files = match &self.base_weights {
            BaseWeights::Random { seed, .. } => {
                return Ok(Provenance::of_seed(seed, &self.text_files));
            }
            BaseWeights::Files(files) => files,
        };
        let checkpoint = self.checkpoint()?;
        if self.config.tie_word_embeddings && checkpoint.has_distinct_head()? {
            return Err(files.error(
                "config.json has `tie_word_embeddings` = true, but the weights hold an lm_head that \
                 differs from the embedding; set it to false",
            ));
        }
        Provenance::of(files, &self.text_files)
    }
}
