//! A model's `generation_config.json`. Only what ends a reply is read, because a role chooses its
//! own sampling settings.

use serde_json::Value;

/// These forbid or force tokens. A role has no setting that replaces them, so ignoring them would
/// silently change the model.
const UNSUPPORTED: [&str; 7] = [
    "bad_words_ids",
    "begin_suppress_tokens",
    "force_words_ids",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "sequence_bias",
    "suppress_tokens",
];

pub(super) struct GenerationConfig {
    pub eos_ids: Vec<u64>,
    pub stop_strings: Vec<String>,
}

/// A setting that may be one value or a list of them.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

impl GenerationConfig {
    /// The EOS tokens of `config`, which is `config.json`, count if `file` names none.
    pub fn parse(file: &Value, config: &Value) -> Result<Self, String> {
        for key in UNSUPPORTED {
            if !items(&file[key]).is_empty() {
                return Err(format!("generation_config.json: `{key}` is not supported"));
            }
        }
        let eos_ids = match &file["eos_token_id"] {
            Value::Null => &config["eos_token_id"],
            ids => ids,
        };
        Ok(Self {
            eos_ids: items(eos_ids).iter().filter_map(Value::as_u64).collect(),
            stop_strings: items(&file["stop_strings"])
                .iter()
                .filter_map(Value::as_str)
                .filter(|stop| !stop.is_empty())
                .map(str::to_owned)
                .collect(),
        })
    }
}
