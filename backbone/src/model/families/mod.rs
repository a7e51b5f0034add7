//! Reads `config.json`, as transformers 4 and 5 write it, for each supported family of models.
//!
//! One transformer serves them all. `family.rs` reads what they have in common, and each family's own
//! file says how it differs from that.

mod family;
mod gemma;
mod granite;
mod llama;
mod olmo;
mod phi;
mod qwen;

use serde_json::Value;

use super::config::Config;
use family::Family;

const FAMILIES: [Family; 10] = [
    gemma::GEMMA2,
    gemma::GEMMA3,
    granite::GRANITE,
    llama::LLAMA,
    llama::MISTRAL,
    olmo::OLMO2,
    phi::PHI3,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
];

pub(super) fn is_supported(model_type: &Value) -> bool {
    FAMILIES.iter().any(|each| model_type == each.model_type)
}

pub(super) fn parse_config(json: &Value) -> Result<Config, String> {
    let model_type = &json["model_type"];
    match FAMILIES.iter().find(|each| model_type == each.model_type) {
        Some(family) => family.parse(json),
        None => {
            let [others @ .., last] = FAMILIES.map(|family| family.model_type);
            Err(format!(
                "`model_type` is {model_type}, which is not supported; the supported types are {} \
                 and {last}",
                others.join(", ")
            ))
        }
    }
}
