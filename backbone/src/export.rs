//! Writing a policy in the forms that PEFT and transformers load.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::config::Projection;
use crate::weights::{self, Kind, lora_names};
use crate::{Error, Model, Result, Weights, peft};

fn write(folder: &Path, name: &str, text: &str) -> Result<()> {
    let path = folder.join(name);
    std::fs::write(&path, text).map_err(|error| Error::write(&path, error))
}

/// Writes a PEFT adapter into `folder`, which must exist.
pub fn export_adapter(model: &Model, weights: &Weights, folder: &Path) -> Result<()> {
    let (Kind::Lora { rank, alpha }, Some(source)) = (weights.kind, model.source()) else {
        return Err(Error::Input(
            "only a LoRA policy on a saved model is an adapter; use --merge for a whole model"
                .to_owned(),
        ));
    };
    let layers = model.config.layers;
    let mut targets = Vec::new();
    for projection in Projection::ALL {
        let adapted = (0..layers)
            .filter(|&layer| {
                weights
                    .tensors
                    .contains_key(&lora_names(projection, layer)[0])
            })
            .map(|layer| projection.path(layer));
        match adapted.collect::<Vec<_>>() {
            all if all.len() == layers => targets.push(projection.name().to_owned()),
            some => targets.extend(some),
        }
    }
    let config = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": source,
        "revision": model.revision(),
        "r": rank,
        "lora_alpha": if alpha.fract() == 0.0 { json!(alpha as i64) } else { json!(alpha) },
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": targets,
    });
    write(folder, peft::CONFIG, &format!("{config:#}\n"))?;
    weights::save(weights.tensors.clone(), &folder.join(peft::WEIGHTS))
}

/// Writes a whole model into `folder`, which must exist. It is f32, because bf16 would round away
/// much of a small update.
pub fn export_model(model: &Model, weights: &Weights, folder: &Path) -> Result<()> {
    let mut tensors = match weights.kind {
        Kind::Full => weights.tensors.clone(),
        _ => Weights::full(model)?.tensors,
    };
    if let Kind::Lora { rank, alpha } = weights.kind {
        for layer in 0..model.config.layers {
            for projection in Projection::ALL {
                let name = format!("{}.weight", projection.path(layer));
                let factors = lora_names(projection, layer).map(|name| weights.tensors.get(&name));
                if let ([Some(a), Some(b)], Some(weight)) = (factors, tensors.get_mut(&name)) {
                    *weight = (&*weight + (b.matmul(a)? * (alpha / rank as f64))?)?;
                }
            }
        }
    }
    for (&name, text) in &model.texts {
        if name == "config.json" {
            let mut config: Map<String, Value> =
                serde_json::from_str(text).map_err(|error| Error::Failure(error.to_string()))?;
            for key in ["dtype", "torch_dtype"] {
                config.insert(key.to_owned(), json!("float32"));
            }
            write(folder, name, &format!("{:#}\n", Value::Object(config)))?;
        } else {
            write(folder, name, text)?;
        }
    }
    weights::save(tensors, &folder.join("model.safetensors"))
}
