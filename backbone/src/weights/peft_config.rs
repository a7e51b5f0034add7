//! A PEFT adapter's `adapter_config.json`.

use std::path::Path;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::peft_names::module_of;
use crate::io::read::read_json;
use crate::model::keys::same_value;
use crate::model::layer::{EMBEDDING, LM_HEAD};
use crate::{Error, Result};

pub(super) const CONFIG_FILE: &str = "adapter_config.json";

const MAX_RANK: f64 = 65_536.0;

/// The keys that may have any value.
const KNOWN_KEYS: [&str; 23] = [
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
    // These matter only together with a setting that is refused, or only for initialisation.
    "megatron_core",
    "qalora_group_size",
    "eva_config",
    "corda_config",
    "loftq_config",
    "runtime_config",
];

pub(super) struct PeftConfig {
    pub rank: usize,
    /// This includes the effect of `use_rslora`, so that the scale is always `alpha / rank`.
    pub alpha: f64,
    pub dropout: f64,
    /// Whether the head of a tied model shares the embedding's adapter.
    pub ensure_weight_tying: bool,
    modules_to_save: Vec<String>,
    target_modules: Option<ModuleSet>,
    exclude_modules: Option<ModuleSet>,
    layers_to_transform: Vec<u64>,
}

/// A set of modules, given by the ends of their names or by a pattern for the whole name.
enum ModuleSet {
    Names(Vec<String>),
    Pattern(Regex),
}

impl ModuleSet {
    /// Returns `None` if the key is absent, or has a form that only Python can evaluate.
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

    fn contains(&self, module: &str) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.is_match(module),
            Self::Names(names) => names
                .iter()
                .filter_map(|name| module.strip_suffix(name))
                .any(|parent| parent.is_empty() || parent.ends_with('.')),
        }
    }
}

fn names(value: &Value) -> Vec<String> {
    let items = value.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned).collect()
}

fn is_supported(key: &str, value: &Value) -> bool {
    let allowed = match key {
        key if KNOWN_KEYS.contains(&key) => return true,
        "peft_type" => vec![json!("LORA")],
        "task_type" => vec![json!("CAUSAL_LM"), Value::Null],
        "bias" => vec![json!("none")],
        // The other initialisations, such as PiSSA, also change the base weights.
        "init_lora_weights" => vec![
            json!(true),
            json!(false),
            json!("gaussian"),
            json!("eva"),
            json!("orthogonal"),
        ],
        // An unknown feature is fine as long as it is turned off.
        _ => vec![Value::Null, json!(false), json!({}), json!([])],
    };
    allowed.iter().any(|allowed| same_value(allowed, value))
}

impl PeftConfig {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG_FILE);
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
        if !(1.0..=MAX_RANK).contains(&rank) {
            return Err(refuse("r", &config["r"]));
        }
        let rslora_factor = if config["use_rslora"] == true {
            rank.sqrt()
        } else {
            1.0
        };
        let layers = &config["layers_to_transform"];
        let layers = layers.as_array().into_iter().flatten().chain([layers]);
        Ok(Self {
            rank: rank as usize,
            alpha: number("lora_alpha", 8.0)? * rslora_factor,
            dropout: number("lora_dropout", 0.0)?,
            ensure_weight_tying: config["ensure_weight_tying"] == true,
            modules_to_save: names(&config["modules_to_save"]),
            target_modules: ModuleSet::new(&config["target_modules"]),
            exclude_modules: ModuleSet::new(&config["exclude_modules"]),
            layers_to_transform: layers.filter_map(Value::as_u64).collect(),
        })
    }

    /// Whether PEFT would put LoRA on the module. PEFT ignores saved LoRA on any other module.
    pub fn targets(&self, name: &str) -> bool {
        let layer = name.split('.').find_map(|part| part.parse::<u64>().ok());
        // PEFT does not apply `layers_to_transform` to a module that is listed by its full name.
        let named_in_full = match &self.target_modules {
            Some(ModuleSet::Names(names)) => names.iter().any(|target| target == name),
            _ => false,
        };
        let in_layers = self.layers_to_transform.is_empty()
            || layer.is_none_or(|layer| self.layers_to_transform.contains(&layer));
        self.is_tied(name)
            || (self
                .target_modules
                .as_ref()
                .is_none_or(|all| all.contains(name))
                && self
                    .exclude_modules
                    .as_ref()
                    .is_none_or(|all| !all.contains(name))
                && (in_layers || named_in_full))
    }

    /// Whether `modules_to_save` names the module, or one that it is part of.
    pub fn saves(&self, name: &str) -> bool {
        let named = |name: &str| {
            self.modules_to_save
                .iter()
                .any(|saved| name.ends_with(saved))
        };
        let mut parents = name.match_indices('.').map(|(end, _)| &name[..end]);
        let by_tie =
            self.is_tied(name) && [EMBEDDING, LM_HEAD].map(module_of).into_iter().any(named);
        named(name) || parents.any(named) || by_tie
    }

    fn is_tied(&self, name: &str) -> bool {
        self.ensure_weight_tying && [EMBEDDING, LM_HEAD].map(module_of).contains(&name)
    }
}
