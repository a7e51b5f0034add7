//! A model's `generation_config.json`: how a reply ends. How it is drawn is up to a role.

use serde_json::Value;

/// These bar or force tokens, and no setting of a role stands in their place.
const UNSUPPORTED: [&str; 7] = [
    "bad_words_ids",
    "begin_suppress_tokens",
    "force_words_ids",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "sequence_bias",
    "suppress_tokens",
];

pub(crate) struct Generation {
    pub ends: Vec<u64>,
    pub stops: Vec<String>,
}

/// A setting that may be one value or a list of them.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

impl Generation {
    /// `config` is `config.json`, whose end tokens count if `file` names none.
    pub fn parse(file: &Value, config: &Value) -> Result<Self, String> {
        if let Some(key) = UNSUPPORTED
            .iter()
            .find(|key| !items(&file[**key]).is_empty())
        {
            return Err(format!("generation_config.json: `{key}` is not supported"));
        }
        let ends = file.get("eos_token_id").filter(|ends| !ends.is_null());
        let ends = items(ends.unwrap_or(&config["eos_token_id"])).iter();
        let stops = items(&file["stop_strings"])
            .iter()
            .filter_map(Value::as_str);
        Ok(Self {
            ends: ends.filter_map(Value::as_u64).collect(),
            stops: stops
                .filter(|stop| !stop.is_empty())
                .map(str::to_owned)
                .collect(),
        })
    }
}
