//! Reading a PEFT adapter folder.

use std::path::Path;

use candle_core::DType;
use serde_json::{Map, Value, json};

use crate::config::{Projection, same};
use crate::model::read_json;
use crate::weights::{self, Kind, Tensors, lora_names};
use crate::{Error, Model, Result, Weights};

pub(crate) const CONFIG: &str = "adapter_config.json";
pub(crate) const WEIGHTS: &str = "adapter_model.safetensors";

/// The files of an adapter folder.
pub const ADAPTER_FILES: [&str; 2] = [CONFIG, WEIGHTS];

/// Settings that we read, or that say nothing about what the saved tensors compute.
const UNDERSTOOD: [&str; 20] = [
    "r",
    "lora_alpha",
    "use_rslora",
    "auto_mapping",
    "base_model_name_or_path",
    "revision",
    "inference_mode",
    "peft_version",
    // Which layers have an adapter shows in the tensors.
    "target_modules",
    "exclude_modules",
    "layers_pattern",
    "layers_to_transform",
    // Dropout is for supervised training: a policy must learn from the distribution it sampled.
    "lora_dropout",
    // These only count beside a setting that is refused.
    "megatron_core",
    "qalora_group_size",
    "eva_config",
    "corda_config",
    "loftq_config",
    "runtime_config",
    "ensure_weight_tying",
];

impl Weights {
    /// The LoRA adapter that PEFT saved in `folder`.
    pub fn from_peft(model: &Model, folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let config: Map<String, Value> = read_json(&path)?;
        for (key, value) in &config {
            let harmless = match key.as_str() {
                key if UNDERSTOOD.contains(&key) => continue,
                "peft_type" => vec![json!("LORA")],
                "task_type" => vec![json!("CAUSAL_LM"), Value::Null],
                "bias" => vec![json!("none")],
                // The other ways to start, such as PiSSA, also change the base weights.
                "init_lora_weights" => {
                    vec![
                        json!(true),
                        json!(false),
                        json!("gaussian"),
                        json!("eva"),
                        json!("orthogonal"),
                    ]
                }
                _ => vec![Value::Null, json!(false), json!({}), json!([])],
            };
            if !harmless.iter().any(|harmless| same(harmless, value)) {
                return Err(Error::file(
                    &path,
                    format!("`{key}` = {value} is not supported"),
                ));
            }
        }
        let number = |key: &str| config.get(key).and_then(Value::as_f64).unwrap_or(8.0);
        let (rank, mut alpha) = (number("r") as usize, number("lora_alpha"));
        if config.get("use_rslora") == Some(&json!(true)) {
            alpha *= (rank as f64).sqrt();
        }

        let path = folder.join(WEIGHTS);
        let mut found = weights::load(&path)?;
        let mut tensors = Tensors::new();
        for layer in 0..model.config.layers {
            for projection in Projection::ALL {
                let names = lora_names(projection, layer);
                if !names.iter().any(|name| found.contains_key(name)) {
                    continue;
                }
                let [outputs, inputs] = model.config.shape(projection);
                for (name, shape) in names.into_iter().zip([[rank, inputs], [outputs, rank]]) {
                    let Some(tensor) = found.remove(&name).filter(|t| t.dims() == shape) else {
                        let cause = format!("this model needs {name} of shape {shape:?}");
                        return Err(Error::file(&path, cause));
                    };
                    tensors.insert(name, tensor.to_dtype(DType::F32)?);
                }
            }
        }
        match found.into_keys().next() {
            Some(name) => Err(Error::file(
                &path,
                format!("{name} is not LoRA on a linear layer of one of this model's blocks"),
            )),
            None if tensors.is_empty() || rank == 0 => {
                Err(Error::file(&path, "it holds no adapter"))
            }
            None => Ok(Self {
                kind: Kind::Lora { rank, alpha },
                tensors,
            }),
        }
    }
}
