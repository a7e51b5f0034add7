//! The files in which sentence-transformers says how a model's hidden states become one vector.

use candle_core::Tensor;
use serde_json::Value;

use crate::model::text_files::TextFiles;

const MODULES: &str = "modules.json";
const POOLING: &str = "1_Pooling/config.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const PROMPTS: &str = "config_sentence_transformers.json";
pub(super) const FILES: [&str; 4] = [MODULES, POOLING, TRANSFORMER, PROMPTS];

/// A model that has none of the files gets the default, as it does in sentence-transformers.
#[derive(Default)]
pub(super) struct SentenceConfig {
    /// Whether the vector is the first token's, and not the mean of all.
    takes_first: bool,
    normalizes: bool,
    pub max_tokens: Option<usize>,
    pub lower_case: bool,
}

impl SentenceConfig {
    pub fn parse(texts: &TextFiles) -> Result<Self, String> {
        let mut config = Self::default();
        let modules: Vec<Value> = serde_json::from_str(texts.get(MODULES).unwrap_or("[]"))
            .map_err(|error| format!("{MODULES}: {error}"))?;
        for module in modules {
            let kind = module["type"].as_str().unwrap_or_default();
            match kind.rsplit('.').next() {
                Some("Transformer" | "Pooling") => {}
                Some("Normalize") => config.normalizes = true,
                _ => return Err(format!("{MODULES}: the module `{kind}` is not supported")),
            }
        }
        let pooling = texts.json(POOLING)?;
        let flags = pooling.as_object().into_iter().flatten();
        let flagged = flags
            .filter(|(_, value)| **value == true)
            .filter_map(|(key, _)| key.strip_prefix("pooling_mode_"));
        let modes: Vec<_> = flagged.chain(pooling["pooling_mode"].as_str()).collect();
        config.takes_first = match modes[..] {
            [] if pooling.is_null() => false,
            ["mean_tokens" | "mean"] => false,
            ["cls_token" | "cls"] => true,
            _ => {
                return Err(format!(
                    "{POOLING}: only `mean` or `cls` pooling is supported"
                ));
            }
        };
        if texts.json(PROMPTS)?["default_prompt_name"].is_string() {
            return Err(format!("{PROMPTS}: `default_prompt_name` is not supported"));
        }
        let transformer = texts.json(TRANSFORMER)?;
        config.max_tokens = transformer["max_seq_length"]
            .as_u64()
            .map(|max| max as usize);
        config.lower_case = transformer["do_lower_case"] == true;
        Ok(config)
    }

    /// From `[tokens, hidden]` to `[1, hidden]`.
    pub fn pool(&self, hidden: &Tensor) -> candle_core::Result<Tensor> {
        let pooled = match self.takes_first {
            true => hidden.narrow(0, 0, 1)?,
            false => hidden.mean_keepdim(0)?,
        };
        if !self.normalizes {
            return Ok(pooled);
        }
        pooled.broadcast_div(&pooled.sqr()?.sum_keepdim(1)?.sqrt()?.maximum(1e-12)?)
    }
}
