//! Opening a pooling model, encoding its inputs and running it.

use std::collections::HashSet;
use std::sync::Arc;

use candle_core::Tensor;
use serde_json::Value;
use tokenizers::Tokenizer;

use super::decoder::Decoder;
use super::encoder::Encoder;
use super::encoder_config::{EncoderConfig, MODEL_TYPES};
use super::sentence_config::{self, SentenceConfig};
use super::tokenizer::{self, Tokens, VOCABULARY};
use crate::chat::Message;
use crate::io::read::read_text;
use crate::io::{ModelFiles, Progress};
use crate::model::text_files::{CONFIG, TOKENIZER, TOKENIZER_CONFIG, TextFiles};
use crate::model::{Model, ModelSource, Provenance};
use crate::{Error, Result};

/// A context must have room for a pair's special tokens, and for some text.
const MIN_CONTEXT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum PoolingTask {
    /// The output is a logit for each label.
    Classify,
    Embed,
}

pub enum PoolingInput<'a> {
    Text(&'a str),
    /// A model with a chat template reads a pair as a question and its answer.
    Pair(&'a str, &'a str),
    Chat(&'a [Message<'a>]),
}

enum Architecture {
    Encoder(Box<EncoderConfig>),
    Decoder(Arc<Model>),
}

/// Everything about the model except its weights.
pub struct PoolingModel {
    files: ModelFiles,
    texts: TextFiles,
    architecture: Architecture,
    tokenizer: Tokenizer,
    context_length: usize,
    truncates: bool,
    sentence: SentenceConfig,
    pad_id: Option<u32>,
    /// In the order of the logits. It is empty for an embedding.
    pub labels: Vec<String>,
    /// Whether each label has a probability of its own, so that several can hold at once.
    pub is_multi_label: bool,
    /// Whether the logits are scores, and stand for no probabilities.
    pub is_regression: bool,
}

impl PoolingModel {
    /// Reads the small files. With `truncates`, a text that is too long loses its end.
    pub fn open(
        source: &ModelSource,
        task: PoolingTask,
        truncates: bool,
        progress: Progress,
    ) -> Result<Self> {
        let open_files = || source.files(progress.clone());
        let files = open_files()?;
        let mut texts = TextFiles([(CONFIG, read_text(CONFIG, &files.require(CONFIG)?)?)].into());
        let config = texts.json(CONFIG).map_err(|cause| files.error(cause))?;
        let in_config = |cause| files.error(format!("{CONFIG}: {cause}"));
        let labels = match task {
            PoolingTask::Classify => labels(&config).map_err(in_config)?,
            PoolingTask::Embed => Vec::new(),
        };
        let model_type = &config["model_type"];
        let (architecture, context_length) = if MODEL_TYPES.iter().any(|name| model_type == name) {
            let encoder = EncoderConfig::parse(&config).map_err(in_config)?;
            let context_length = encoder.context_length();
            (Architecture::Encoder(Box::new(encoder)), context_length)
        } else if task == PoolingTask::Classify && Model::is_decoder_type(model_type) {
            let model = Model::from_files(open_files()?, Some(labels.len()))?;
            let context_length = model.config.context_length;
            (Architecture::Decoder(Arc::new(model)), context_length)
        } else {
            return Err(in_config(format!(
                "`model_type` is {model_type}, which is not supported; the supported encoders are {}, \
                 and a classifier can also be any decoder that a policy can",
                MODEL_TYPES.join(", ")
            )));
        };

        let sentence_files = sentence_config::FILES.into_iter();
        let sentence_files = sentence_files.filter(|_| task == PoolingTask::Embed);
        for name in [TOKENIZER_CONFIG, TOKENIZER, VOCABULARY]
            .into_iter()
            .chain(sentence_files)
        {
            let is_needless = name == VOCABULARY && texts.get(TOKENIZER).is_some();
            if !is_needless && let Some(path) = files.optional(name)? {
                texts.0.insert(name, read_text(name, &path)?);
            }
        }
        let parse = || {
            let sentence = SentenceConfig::parse(&texts)?;
            let stated = texts.json(TOKENIZER_CONFIG)?["model_max_length"].as_u64();
            let stated = sentence.max_tokens.or(stated.map(|max| max as usize));
            let context_length = context_length.min(stated.unwrap_or(usize::MAX));
            if context_length < MIN_CONTEXT {
                return Err(format!("its context has only {context_length} tokens"));
            }
            let tokenizer = tokenizer::open(&texts, truncates.then_some(context_length))?;
            Ok((sentence, context_length, tokenizer))
        };
        let (sentence, context_length, tokenizer) = parse().map_err(|cause| files.error(cause))?;
        Ok(Self {
            is_multi_label: config["problem_type"] == "multi_label_classification",
            is_regression: config["problem_type"] == "regression" || labels.len() == 1,
            pad_id: config["pad_token_id"].as_u64().map(|id| id as u32),
            files,
            texts,
            architecture,
            tokenizer,
            context_length,
            truncates,
            sentence,
            labels,
        })
    }

    /// Downloads the weights if necessary, and hashes every file.
    pub fn provenance(&self) -> Result<Provenance> {
        match &self.architecture {
            Architecture::Decoder(model) => model.provenance(),
            Architecture::Encoder(_) => Provenance::of(&self.files, &self.texts),
        }
    }

    pub fn encode(&self, input: PoolingInput) -> Result<Tokens> {
        let (chat_model, vocab_size) = match &self.architecture {
            Architecture::Decoder(model) => (
                Some(model).filter(|model| !model.chat.is_plain),
                model.config.vocab_size,
            ),
            Architecture::Encoder(config) => (None, config.vocab_size),
        };
        let message = |role, content| Message {
            role,
            content,
            extra: None,
        };
        let tokens = match (input, chat_model) {
            (PoolingInput::Chat(messages), Some(model)) => self.encode_chat(model, messages)?,
            (PoolingInput::Pair(question, answer), Some(model)) => {
                let messages = [message("user", question), message("assistant", answer)];
                self.encode_chat(model, &messages)?
            }
            (PoolingInput::Chat(_), None) => {
                let cause = "it has no chat template, so it takes texts and not messages";
                return Err(self.files.error(cause));
            }
            (PoolingInput::Pair(first, second), None) => self.encode_texts((first, second))?,
            (PoolingInput::Text(text), _) if !self.labels.is_empty() => self.encode_texts(text)?,
            (PoolingInput::Text(text), _) if self.sentence.lower_case => {
                self.encode_texts(text.trim().to_lowercase())?
            }
            (PoolingInput::Text(text), _) => self.encode_texts(text.trim())?,
        };
        if tokens.count() > self.context_length {
            return Err(Error::Input(format!(
                "the text has {} tokens, and the model takes {}; to score a part of it, set \
                 `truncate = true`",
                tokens.count(),
                self.context_length
            )));
        }
        match tokens.ids.iter().find(|&&id| id as usize >= vocab_size) {
            Some(id) => Err(self.files.error(format!(
                "the tokenizer gives token {id}, but the model's vocabulary has {vocab_size}"
            ))),
            None => Ok(tokens),
        }
    }

    fn encode_texts<'a>(&self, texts: impl Into<tokenizers::EncodeInput<'a>>) -> Result<Tokens> {
        tokenizer::encode(&self.tokenizer, texts.into()).map_err(|error| self.files.error(error))
    }

    fn encode_chat(&self, model: &Model, messages: &[Message]) -> Result<Tokens> {
        let mut ids = model.chat.encode_whole(messages).map_err(Error::Input)?;
        if self.truncates {
            // A reward model scores the last answer, at its last token.
            ids.drain(..ids.len().saturating_sub(self.context_length));
        }
        let types = Vec::new();
        Ok(Tokens { ids, types })
    }

    pub fn load(&self) -> Result<LoadedPoolingModel<'_>> {
        let network = match &self.architecture {
            Architecture::Encoder(config) => {
                let labels = Some(self.labels.len()).filter(|&labels| labels > 0);
                Network::Encoder(Encoder::load(&self.files, config, labels)?)
            }
            Architecture::Decoder(model) => Network::Decoder(Decoder::load(model, self.pad_id)?),
        };
        Ok(LoadedPoolingModel {
            sentence: &self.sentence,
            network,
        })
    }
}

/// Fails unless the model has a head for classifying a whole text.
fn labels(config: &Value) -> Result<Vec<String>, String> {
    let architecture = config["architectures"][0].as_str().unwrap_or("nothing");
    if !architecture.ends_with("ForSequenceClassification") {
        return Err(format!(
            "`architectures` names {architecture}, and a classifier must be a ...ForSequenceClassification"
        ));
    }
    let Some(names) = config["id2label"]
        .as_object()
        .filter(|names| !names.is_empty())
    else {
        let count = config["num_labels"].as_u64().unwrap_or(2).clamp(1, 1 << 16);
        return Ok((0..count).map(|index| format!("LABEL_{index}")).collect());
    };
    let name = |index: usize| Some(names.get(&index.to_string())?.as_str()?.to_owned());
    let labels: Option<_> = (0..names.len()).map(name).collect();
    let labels = labels
        .filter(|labels: &Vec<_>| HashSet::<&String>::from_iter(labels).len() == labels.len());
    labels.ok_or_else(|| "`id2label` must have a different name for each number from 0".to_owned())
}

enum Network<'a> {
    Encoder(Encoder<'a>),
    Decoder(Decoder),
}

pub struct LoadedPoolingModel<'a> {
    sentence: &'a SentenceConfig,
    network: Network<'a>,
}

impl LoadedPoolingModel<'_> {
    /// Each text's logits or embedding, which do not depend on the other texts. None may be empty.
    pub fn run(&self, texts: &[&Tokens]) -> Result<Vec<Vec<f32>>> {
        let outputs = match &self.network {
            Network::Decoder(decoder) => decoder.logits(texts)?,
            Network::Encoder(encoder) => {
                let output = |hidden: &Tensor| {
                    let logits = encoder.classify(hidden);
                    logits.unwrap_or_else(|| self.sentence.pool(hidden))
                };
                let hidden = encoder.hidden_states(texts)?;
                let outputs = hidden.iter().map(output);
                Tensor::cat(&outputs.collect::<candle_core::Result<Vec<_>>>()?, 0)?
            }
        };
        Ok(outputs.to_vec2()?)
    }
}
