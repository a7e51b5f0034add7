//! A PEFT adapter's `adapter_config.json`.

use std::path::Path;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::bounds::read_json;
use crate::config::{EMBEDDING, HEAD, same};
use crate::weights::module;
use crate::{Error, Result};

pub(crate) const CONFIG: &str = "adapter_config.json";

const MOST_RANK: f64 = 65_536.0;

const UNDERSTOOD: [&str; 23] = [
    "r",
    "lora_alpha",
    "use_rslora",
    "lora_dropout",
    "modules_to_save",
    "ensure_weight_tying",
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    // These say where the adapter came from, or follow from the others.
    "auto_mapping",
    "base_model_name_or_path",
    "revision",
    "inference_mode",
    "peft_version",
    "layers_pattern",
    "modules_to_tie",
    "target_modules_to_tie",
    // These only count beside a setting that is refused, or for the first values.
    "megatron_core",
    "qalora_group_size",
    "eva_config",
    "corda_config",
    "loftq_config",
    "runtime_config",
];

pub(crate) struct Settings {
    pub rank: usize,
    /// With `use_rslora` folded in, so that the scale is always alpha over rank.
    pub alpha: f64,
    pub dropout: f64,
    /// Whether the head of a tied model shares the embedding's adapter.
    pub ties: bool,
    saved: Vec<String>,
    targets: Option<Modules>,
    excluded: Option<Modules>,
    layers: Vec<u64>,
}

/// Names that a module's name ends with, or a pattern for the whole of it.
enum Modules {
    Names(Vec<String>),
    Pattern(Regex),
}

impl Modules {
    /// `None` if they are not given, or in a form that only Python reads.
    fn new(value: &Value) -> Option<Self> {
        match value {
            Value::String(all) if all.eq_ignore_ascii_case("all-linear") => None,
            Value::String(pattern) => Regex::new(&format!("^(?:{pattern})$"))
                .ok()
                .map(Self::Pattern),
            Value::Array(_) => Some(Self::Names(names(value))),
            _ => None,
        }
    }

    fn contain(&self, module: &str) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.is_match(module),
            Self::Names(names) => (names.iter().filter_map(|name| module.strip_suffix(name)))
                .any(|parent| parent.is_empty() || parent.ends_with('.')),
        }
    }
}

fn names(value: &Value) -> Vec<String> {
    let items = value.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned).collect()
}

fn is_supported(key: &str, value: &Value) -> bool {
    let harmless = match key {
        key if UNDERSTOOD.contains(&key) => return true,
        "peft_type" => vec![json!("LORA")],
        "task_type" => vec![json!("CAUSAL_LM"), Value::Null],
        "bias" => vec![json!("none")],
        // The other ways to start, such as PiSSA, also change the base weights.
        "init_lora_weights" => vec![
            json!(true),
            json!(false),
            json!("gaussian"),
            json!("eva"),
            json!("orthogonal"),
        ],
        _ => vec![Value::Null, json!(false), json!({}), json!([])],
    };
    harmless.iter().any(|harmless| same(harmless, value))
}

impl Settings {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let config: Map<String, Value> = read_json(&path)?;
        let refuse = |key: &str, value: &Value| {
            let value = value.to_string();
            Error::file(&path, format!("`{key}` = {value:.200} is not supported"))
        };
        if let Some((key, value)) = config.iter().find(|(key, value)| !is_supported(key, value)) {
            return Err(refuse(key, value));
        }
        let config = Value::Object(config);
        let number = |key: &str, default: f64| match &config[key] {
            Value::Null => Ok(default),
            value => value.as_f64().ok_or_else(|| refuse(key, value)),
        };
        let rank = number("r", 8.0)?;
        if !(1.0..=MOST_RANK).contains(&rank) {
            return Err(refuse("r", &config["r"]));
        }
        let stabilizer = if config["use_rslora"] == true {
            rank.sqrt()
        } else {
            1.0
        };
        let layers = &config["layers_to_transform"];
        let layers = layers.as_array().into_iter().flatten().chain([layers]);
        Ok(Self {
            rank: rank as usize,
            alpha: number("lora_alpha", 8.0)? * stabilizer,
            dropout: number("lora_dropout", 0.0)?,
            ties: config["ensure_weight_tying"] == true,
            saved: names(&config["modules_to_save"]),
            targets: Modules::new(&config["target_modules"]),
            excluded: Modules::new(&config["exclude_modules"]),
            layers: layers.filter_map(Value::as_u64).collect(),
        })
    }

    /// Whether PEFT would put LoRA on the module. It ignores the tensors of any other.
    pub fn targets(&self, name: &str) -> bool {
        let layer = name.split('.').find_map(|part| part.parse::<u64>().ok());
        let in_full =
            matches!(&self.targets, Some(Modules::Names(all)) if all.iter().any(|own| own == name));
        let in_layers =
            self.layers.is_empty() || layer.is_none_or(|layer| self.layers.contains(&layer));
        self.is_tied(name)
            || (self.targets.as_ref().is_none_or(|all| all.contain(name))
                && self.excluded.as_ref().is_none_or(|all| !all.contain(name))
                && (in_layers || in_full))
    }

    /// Whether `modules_to_save` names the module, or one that it is part of.
    pub fn saves(&self, name: &str) -> bool {
        let named = |name: &str| self.saved.iter().any(|saved| name.ends_with(saved));
        let mut parents = name.match_indices('.').map(|(end, _)| &name[..end]);
        let by_tie = self.is_tied(name) && [EMBEDDING, HEAD].map(module).into_iter().any(named);
        named(name) || parents.any(named) || by_tie
    }

    fn is_tied(&self, name: &str) -> bool {
        self.ties && [EMBEDDING, HEAD].map(module).contains(&name)
    }
}
