//! A model's small files: its configuration, its tokenizer and its chat template.

use std::collections::BTreeMap;

use serde_json::Value;

use super::config::Config;
use super::families::parse_config;
use crate::io::ModelFiles;
use crate::io::read::read_text;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS_MAP: &str = "special_tokens_map.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";

/// The content of each file, by its name. It is kept so that it can be hashed and exported.
pub(crate) struct TextFiles(pub BTreeMap<&'static str, String>);

impl TextFiles {
    pub(super) fn read(files: &ModelFiles, labels: Option<usize>) -> crate::Result<Self> {
        let config = read_text(CONFIG, &files.require(CONFIG)?)?;
        let mut texts = Self([(CONFIG, config)].into());
        // An unsupported model should be reported as that, and not for the files that it lacks.
        texts.config(labels).map_err(|cause| files.error(cause))?;
        let mut add = |name, path: Option<std::path::PathBuf>| -> crate::Result<()> {
            if let Some(path) = path {
                texts.0.insert(name, read_text(name, &path)?);
            }
            Ok(())
        };
        add(TOKENIZER, Some(files.require(TOKENIZER)?))?;
        // This file may hold the chat template. If the cache merely lacks it, that must be an
        // error, or a chat model would be taken for a base model.
        add(TOKENIZER_CONFIG, files.get(TOKENIZER_CONFIG)?)?;
        for name in [GENERATION_CONFIG, CHAT_TEMPLATE, SPECIAL_TOKENS_MAP] {
            add(name, files.optional(name)?)?;
        }
        Ok(texts)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The JSON object in a file, or null if the model has no such file.
    pub fn json(&self, name: &str) -> Result<Value, String> {
        let Some(text) = self.get(name) else {
            return Ok(Value::Null);
        };
        serde_json::from_str(text)
            .map(Value::Object)
            .map_err(|error| format!("{name}: {error}"))
    }

    /// `labels` is the width of the score head, if the model is a classifier.
    pub(super) fn config(&self, labels: Option<usize>) -> Result<Config, String> {
        let mut json = self.json(CONFIG)?;
        if labels.is_some() {
            // A classifier has no head for tokens, and a tied one takes no weights of its own.
            json["architectures"] = Value::Null;
            json["tie_word_embeddings"] = true.into();
        }
        let config = parse_config(&json).map_err(|cause| format!("{CONFIG}: {cause}"))?;
        Ok(Config { labels, ..config })
    }
}
