//! Phi-3, whose `model_type` Phi-4 shares.

use serde_json::json;

use super::family::{COMMON, Family, window};
use crate::model::keys::Keys;
use crate::model::rope::{Rope, RopeSettings};

const PARTIAL: &str = "partial_rotary_factor";

pub(super) const PHI3: Family = Family {
    model_type: "phi3",
    defaults: || {
        json!({
            "rms_norm_eps": 1e-5,
            "original_max_position_embeddings": 4096,
            PARTIAL: 1,
            // The published files still name their own code, from before transformers had the family.
            "auto_map": null,
        })
    },
    rope,
    adapt: |keys, config| {
        config.layer.is_fused = true;
        config.attention_kinds[0].window = window(keys)?;
        Ok(())
    },
    ..COMMON
};

fn rope(keys: Keys, head_dim: usize) -> Result<Rope, String> {
    let mut settings = RopeSettings::find(keys).or(PARTIAL, &keys.json[PARTIAL]);
    // Early files have other names for LongRoPE.
    if let Some(kind) = settings.table.get_mut("rope_type")
        && (kind == "su" || kind == "yarn")
    {
        *kind = json!("longrope");
    }
    let share = settings.table.remove(PARTIAL).unwrap_or(json!(1));
    let width = (head_dim as f64 * share.as_f64().unwrap_or_default()) as usize;
    if !width.is_multiple_of(2) || !(2..=head_dim).contains(&width) {
        return Err(format!(
            "`{PARTIAL}` = {share} must leave an even number of a head's {head_dim} dimensions"
        ));
    }
    settings.compile(keys, width)
}
