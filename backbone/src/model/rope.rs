//! The frequencies of the rotary position embedding, from `config.json`.

use std::f32::consts::TAU;

use serde_json::Value;

const LLAMA3_KEYS: [&str; 4] = [
    "factor",
    "low_freq_factor",
    "high_freq_factor",
    "original_max_position_embeddings",
];

/// The radians per position, for each pair of a head's dimensions.
pub(super) fn frequencies(config: &Value, head_dim: usize) -> Result<Vec<f32>, String> {
    // transformers 5 puts everything in `rope_parameters`. Version 4 has `rope_scaling`, with
    // `rope_theta` beside it.
    let key = match config["rope_scaling"] {
        Value::Null => "rope_parameters",
        _ => "rope_scaling",
    };
    let rope = &config[key];
    let rope_type = rope.get("rope_type").or(rope.get("type"));
    let is_llama3 = match rope_type.map(Value::as_str) {
        None | Some(Some("default")) => false,
        Some(Some("llama3")) => true,
        _ => return Err(format!("`{key}` = {rope} is not supported")),
    };
    for (name, value) in rope.as_object().into_iter().flatten() {
        let supported = ["rope_type", "type", "rope_theta"].contains(&name.as_str())
            || (is_llama3 && LLAMA3_KEYS.contains(&name.as_str()))
            || (name == "partial_rotary_factor" && value.as_f64() == Some(1.0));
        if !supported {
            return Err(format!("`{key}.{name}` = {value} is not supported"));
        }
    }
    let theta = [rope, &config["rope_parameters"], config]
        .iter()
        .find_map(|table| table["rope_theta"].as_f64())
        .unwrap_or(10_000.0) as f32;
    let unscaled = (0..head_dim / 2).map(|i| 1.0 / theta.powf((2 * i) as f32 / head_dim as f32));
    if !is_llama3 {
        return Ok(unscaled.collect());
    }

    let mut settings = [0.0; 4];
    for (setting, name) in settings.iter_mut().zip(LLAMA3_KEYS) {
        *setting = rope[name]
            .as_f64()
            .ok_or_else(|| format!("`{key}` lacks `{name}`"))? as f32;
    }
    let [factor, low, high, context] = settings;
    // Llama 3 divides the low frequencies by `factor`, keeps the high ones, and blends in between.
    let scale = |frequency: f32| {
        let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / factor)
    };
    Ok(unscaled.map(scale).collect())
}
