//! Writing a policy in the forms that PEFT and transformers load.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::config::{EMBEDDING, HEAD, Projection};
use crate::weights::{self, Kind, PREFIX, Tensors, frozen_name, lora_names_of, module};
use crate::{Error, Model, Result, Weights, peft, peft_config};

fn write(folder: &Path, name: &str, text: &str) -> Result<()> {
    let path = folder.join(name);
    std::fs::write(&path, text).map_err(|error| Error::write(&path, error))
}

/// One of the model's JSON files; empty if it has none.
fn settings(model: &Model, name: &str) -> Result<Map<String, Value>> {
    let text = model.texts.get(name).map_or("{}", String::as_str);
    serde_json::from_str(text).map_err(|error| Error::Failure(format!("{name}: {error}")))
}

/// The files from which transformers gives the ids that the policy was trained on.
fn write_tokenizer(model: &Model, folder: &Path) -> Result<()> {
    for (&name, text) in &model.texts {
        if name != "config.json" && name != "generation_config.json" {
            write(folder, name, text)?;
        }
    }
    if model.chat.plain {
        write(folder, "chat_template.jinja", model.chat.template.source())?;
    }
    // An adapter's folder has no config.json from which transformers could tell the class.
    let mut settings = settings(model, "tokenizer_config.json")?;
    if !settings.contains_key("tokenizer_class") {
        settings.insert(
            "tokenizer_class".to_owned(),
            json!("PreTrainedTokenizerFast"),
        );
        let end = model.chat.vocabulary.spelling(model.end_token());
        settings.entry("eos_token").or_insert(json!(end));
        let text = format!("{:#}\n", Value::Object(settings));
        write(folder, "tokenizer_config.json", &text)?;
    }
    Ok(())
}

/// Writes a PEFT adapter and the tokenizer into `folder`, which must exist.
pub fn export_adapter(model: &Model, weights: &Weights, folder: &Path) -> Result<()> {
    let (Kind::Lora { rank, alpha }, Some(source)) = (weights.kind, model.source()) else {
        return Err(Error::Input(
            "only a LoRA policy on a saved model is an adapter; use --merge for a whole model"
                .to_owned(),
        ));
    };
    let mut tensors = weights.tensors.clone();
    let adapted = |module: &str| weights.tensors.contains_key(&lora_names_of(module)[0]);
    let layers = model.config.layers;
    let mut targets = Vec::new();
    for projection in Projection::ALL {
        let paths = (0..layers).map(|layer| projection.path(layer));
        match paths.filter(|path| adapted(path)).collect::<Vec<_>>() {
            all if all.len() == layers => targets.push(projection.name().to_owned()),
            some => targets.extend(some),
        }
    }
    let outer = [EMBEDDING, HEAD].map(module).into_iter();
    targets.extend(outer.filter(|path| adapted(path)).map(str::to_owned));
    let mut saved = Vec::new();
    for (name, _) in model.config.untied_parameters() {
        let plain = format!("{PREFIX}{name}");
        if tensors.contains_key(&plain) {
            saved.push(module(&name).to_owned());
        }
        // Only a module with LoRA on it has a `base_layer`.
        if !adapted(module(&name))
            && let Some(frozen) = tensors.remove(&frozen_name(&name))
        {
            tensors.insert(plain, frozen);
        }
    }
    saved.dedup();
    let mut config = json!({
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
    if !saved.is_empty() {
        config["modules_to_save"] = json!(saved);
    }
    write(folder, peft_config::CONFIG, &format!("{config:#}\n"))?;
    write_tokenizer(model, folder)?;
    weights::save(tensors, &folder.join(peft::WEIGHTS))
}

/// The model's parameters with an adapter added in. A tied head that it changes becomes its own.
fn merge(model: &Model, adapter: &Tensors, scale: f64) -> Result<Tensors> {
    let mut tensors = Weights::full(model)?.tensors;
    let touched = |name: &str| {
        let own = format!("{PREFIX}{}.", module(name));
        adapter.keys().any(|key| key.starts_with(&own))
    };
    if model.config.tied && (touched(HEAD) || touched(EMBEDDING)) {
        tensors.insert(HEAD.to_owned(), tensors[EMBEDDING].clone());
    }
    for (name, weight) in &mut tensors {
        if let Some(copy) = weights::replacement(adapter, name) {
            *weight = copy.clone();
        }
        let factors = lora_names_of(module(name)).map(|name| adapter.get(&name));
        if let ([Some(a), Some(b)], 2) = (factors, weight.rank()) {
            let change = (b.matmul(a)? * scale)?;
            let change = if name == EMBEDDING {
                change.t()?
            } else {
                change
            };
            *weight = (&*weight + change)?;
        }
    }
    Ok(tensors)
}

/// Writes a whole model into `folder`, which must exist. It is f32, because bf16 would round away
/// much of a small update.
pub fn export_model(model: &Model, weights: &Weights, folder: &Path) -> Result<()> {
    let tensors = match weights.kind {
        Kind::Full => weights.tensors.clone(),
        Kind::Base => Weights::full(model)?.tensors,
        Kind::Lora { rank, alpha } => merge(model, &weights.tensors, alpha / rank as f64)?,
    };
    let mut config = settings(model, "config.json")?;
    for key in ["dtype", "torch_dtype"] {
        config.insert(key.to_owned(), json!("float32"));
    }
    if model.config.tied && tensors.contains_key(HEAD) {
        config.insert("tie_word_embeddings".to_owned(), json!(false));
    }
    write(
        folder,
        "config.json",
        &format!("{:#}\n", Value::Object(config)),
    )?;
    if let Some(text) = model.texts.get("generation_config.json") {
        write(folder, "generation_config.json", text)?;
    }
    write_tokenizer(model, folder)?;
    weights::save(tensors, &folder.join("model.safetensors"))
}
