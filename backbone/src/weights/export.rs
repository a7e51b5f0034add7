//! Writing a policy in the formats that PEFT and transformers load.

use std::path::Path;

use serde_json::{Value, json};

use super::peft_config::CONFIG_FILE;
use super::peft_import::WEIGHTS_FILE;
use super::peft_names::{
    belongs_to, frozen_copy_name, lora_factors, module_of, replacement, trained_copy_name,
};
use super::policy::{Weights, WeightsKind};
use crate::io::safetensors::{self, MODEL_FILE, Tensors};
use crate::model::Model;
use crate::model::config::Config;
use crate::model::layer::{EMBEDDING, LM_HEAD};
use crate::model::text_files::{CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG};
use crate::{Error, Result};

/// Writes a PEFT adapter and the tokenizer into `folder`, which must exist.
pub fn export_adapter(model: &Model, weights: &Weights, folder: &Path) -> Result<()> {
    let (WeightsKind::Lora { rank, alpha }, Some(source)) = (weights.kind, model.name_or_path())
    else {
        return Err(Error::Input(
            "only a LoRA policy on a saved model is an adapter; use --merge for a whole model"
                .to_owned(),
        ));
    };
    let mut tensors = weights.tensors.clone();
    let mut modules_to_save = Vec::new();
    for (name, _) in model.config.untied_parameters() {
        if tensors.contains_key(&trained_copy_name(&name)) {
            modules_to_save.push(module_of(&name).to_owned());
        }
        // In PEFT, only a module with LoRA on it has a `base_layer`. Any other frozen copy gets the
        // name of a trained one, and stays frozen because `modules_to_save` does not list it.
        if lora_factors(&tensors, module_of(&name)).is_none()
            && let Some(frozen) = tensors.remove(&frozen_copy_name(&name))
        {
            tensors.insert(trained_copy_name(&name), frozen);
        }
    }
    modules_to_save.dedup();
    let mut config = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": source,
        "revision": model.revision(),
        "r": rank,
        "lora_alpha": if alpha.fract() == 0.0 { json!(alpha as i64) } else { json!(alpha) },
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": target_modules(&tensors, &model.config),
    });
    if !modules_to_save.is_empty() {
        config["modules_to_save"] = json!(modules_to_save);
    }
    write_json(folder, CONFIG_FILE, &config)?;
    write_tokenizer(model, folder)?;
    safetensors::save(tensors, &folder.join(WEIGHTS_FILE))
}

/// The modules that have LoRA. A projection that has it in every layer is listed by its short name.
fn target_modules(adapter: &Tensors, config: &Config) -> Vec<String> {
    let num_layers = config.num_layers();
    let has_lora = |module: &String| lora_factors(adapter, module).is_some();
    let mut targets = Vec::new();
    for projection in config.lora_projections(0) {
        let modules = (0..num_layers).map(|layer| projection.module_name(layer));
        match modules.filter(has_lora).collect::<Vec<_>>() {
            all if all.len() == num_layers => targets.push(projection.name().to_owned()),
            some => targets.extend(some),
        }
    }
    let outside_layers = [EMBEDDING, LM_HEAD].map(|name| module_of(name).to_owned());
    targets.extend(outside_layers.into_iter().filter(has_lora));
    targets
}

/// Writes a whole model into `folder`, which must exist. The weights are f32, because bf16 would
/// round away much of a small update.
pub fn export_model(model: &Model, weights: &Weights, folder: &Path) -> Result<()> {
    let tensors = match weights.kind {
        WeightsKind::Full => weights.tensors.clone(),
        WeightsKind::Base => Weights::full(model)?.tensors,
        WeightsKind::Lora { rank, alpha } => merge(model, &weights.tensors, alpha / rank as f64)?,
    };
    let mut config = model.text_files.json(CONFIG).map_err(Error::Failure)?;
    // The export has none of the code that this would name.
    if let Some(config) = config.as_object_mut() {
        config.shift_remove("auto_map");
    }
    config["dtype"] = json!("float32");
    config["torch_dtype"] = json!("float32");
    if model.config.tie_word_embeddings && tensors.contains_key(LM_HEAD) {
        config["tie_word_embeddings"] = json!(false);
    }
    write_json(folder, CONFIG, &config)?;
    if let Some(text) = model.text_files.get(GENERATION_CONFIG) {
        write(folder, GENERATION_CONFIG, text)?;
    }
    write_tokenizer(model, folder)?;
    safetensors::save(tensors, &folder.join(MODEL_FILE))
}

/// The model's parameters with an adapter merged in. If the adapter changes the embedding or the
/// head of a tied model, the two become separate parameters.
fn merge(model: &Model, adapter: &Tensors, scale: f64) -> Result<Tensors> {
    let mut tensors = Weights::full(model)?.tensors;
    let changes = |name: &str| adapter.keys().any(|key| belongs_to(key, module_of(name)));
    if model.config.tie_word_embeddings && (changes(LM_HEAD) || changes(EMBEDDING)) {
        tensors.insert(LM_HEAD.to_owned(), tensors[EMBEDDING].clone());
    }
    for (name, weight) in &mut tensors {
        if let Some(copy) = replacement(adapter, name) {
            *weight = copy.clone();
        }
        let is_matrix = weight.rank() == 2;
        if is_matrix && let Some([a, b]) = lora_factors(adapter, module_of(name)) {
            let mut delta = (b.matmul(a)? * scale)?;
            if name == EMBEDDING {
                delta = delta.t()?;
            }
            *weight = (&*weight + delta)?;
        }
    }
    Ok(tensors)
}

/// Writes the files that make transformers produce the same ids that the policy was trained on.
fn write_tokenizer(model: &Model, folder: &Path) -> Result<()> {
    for (&name, text) in &model.text_files.0 {
        if name != CONFIG && name != GENERATION_CONFIG {
            write(folder, name, text)?;
        }
    }
    if model.chat.is_plain {
        write(folder, CHAT_TEMPLATE, model.chat.template.source())?;
    }
    // An adapter's folder has no config.json from which transformers could infer the class.
    let mut config = model
        .text_files
        .json(TOKENIZER_CONFIG)
        .map_err(Error::Failure)?;
    if config.get("tokenizer_class").is_none() {
        config["tokenizer_class"] = json!("PreTrainedTokenizerFast");
        if config.get("eos_token").is_none() {
            config["eos_token"] = json!(model.chat.tokenizer.id_to_token(model.main_eos_id));
        }
        write_json(folder, TOKENIZER_CONFIG, &config)?;
    }
    Ok(())
}

fn write_json(folder: &Path, name: &str, json: &Value) -> Result<()> {
    write(folder, name, &format!("{json:#}\n"))
}

fn write(folder: &Path, name: &str, text: &str) -> Result<()> {
    let path = folder.join(name);
    std::fs::write(&path, text).map_err(|error| Error::write(&path, error))
}
