//! The rotary position embedding, from `config.json`.

use std::f32::consts::TAU;

use serde_json::{Map, Value};

use super::keys::{Keys, positive};

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

#[derive(Clone, Debug, Default)]
pub(crate) struct Rope {
    /// The radians per position, for each pair of the dimensions that rotate. Those are the first
    /// ones of each head.
    pub frequencies: Vec<f32>,
    /// LongRoPE uses other frequencies for a sequence of more than this many tokens.
    pub long: Option<(usize, Vec<f32>)>,
    /// The dimensions that rotate are also multiplied by this.
    pub scale: f32,
    /// The context that YaRN stretches to, which `max_position_embeddings` often leaves out.
    pub context: usize,
}

/// The settings of one rotary embedding, wherever the file has them.
pub(super) struct RopeSettings {
    /// The key that errors name, with a dot after it.
    pub path: String,
    pub table: Map<String, Value>,
}

impl RopeSettings {
    pub fn new(key: &str, table: &Value) -> Self {
        let mut table = table.as_object().cloned().unwrap_or_default();
        table.retain(|_, value| !value.is_null());
        if let Some(kind) = table.remove("type") {
            table.entry("rope_type").or_insert(kind);
        }
        Self {
            path: format!("{key}."),
            table,
        }
    }

    /// transformers 5 puts everything in `rope_parameters`. Version 4 has `rope_scaling`, with
    /// `rope_theta` beside it.
    pub fn find(file: Keys) -> Self {
        let key = match file.json["rope_scaling"] {
            Value::Null => "rope_parameters",
            _ => "rope_scaling",
        };
        Self::new(key, &file.json[key])
            .or("rope_theta", &file.json["rope_parameters"]["rope_theta"])
            .or("rope_theta", &file.json["rope_theta"])
    }

    /// Gives a key this value, unless it has one.
    pub fn or(mut self, key: &str, value: &Value) -> Self {
        if !value.is_null() {
            self.table.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    /// `width` is how many of a head's dimensions rotate.
    pub fn compile(self, file: Keys, width: usize) -> Result<Rope, String> {
        let keys = Keys {
            json: &Value::Object(self.table),
            path: &self.path,
        };
        let (scaling, own_keys): (Scaling, &[&str]) = match keys.json.get("rope_type") {
            None => (|_, _| Ok(()), &[]),
            Some(kind) => match kind.as_str().unwrap_or_default() {
                "default" => (|_, _| Ok(()), &[]),
                "linear" => (linear, &["factor"]),
                "llama3" => (llama3, &["factor", "low_freq_factor", "high_freq_factor"]),
                "yarn" => (yarn, &YARN_KEYS),
                "longrope" => (longrope, &LONGROPE_KEYS),
                _ => return keys.refuse("rope_type"),
            },
        };
        for (key, value) in keys.json.as_object().into_iter().flatten() {
            let supported = ["rope_type", "rope_theta", ORIGINAL_CONTEXT].contains(&key.as_str())
                || own_keys.contains(&key.as_str())
                || (key == "partial_rotary_factor" && value.as_f64() == Some(1.0));
            if !supported {
                return keys.refuse(key);
            }
        }
        let theta = keys.optional_number("rope_theta")?.unwrap_or(10_000.0) as f32;
        let context = file.number("max_position_embeddings")?;
        let original = file.optional_number(ORIGINAL_CONTEXT)?;
        let original = original.or(keys.optional_number(ORIGINAL_CONTEXT)?);
        let inputs = Inputs {
            keys,
            theta,
            context: context as f32,
            original_context: original.unwrap_or(context) as f32,
        };
        let frequency = |pair: usize| 1.0 / theta.powf((2 * pair) as f32 / width as f32);
        let mut rope = Rope {
            frequencies: (0..width / 2).map(frequency).collect(),
            scale: 1.0,
            ..Rope::default()
        };
        scaling(&inputs, &mut rope)?;
        Ok(rope)
    }
}

/// Stretches an embedding to a longer context than it was first trained for.
type Scaling = fn(&Inputs, &mut Rope) -> Result<(), String>;

struct Inputs<'a> {
    keys: Keys<'a>,
    theta: f32,
    context: f32,
    original_context: f32,
}

impl Inputs<'_> {
    fn number(&self, key: &str) -> Result<f32, String> {
        Ok(self.keys.number(key)? as f32)
    }

    fn number_or(&self, key: &str, default: f32) -> Result<f32, String> {
        let number = self.keys.optional_number(key)?;
        Ok(number.map_or(default, |number| number as f32))
    }

    fn factor(&self) -> Result<f32, String> {
        self.number_or("factor", self.context / self.original_context)
    }
}

fn linear(inputs: &Inputs, rope: &mut Rope) -> Result<(), String> {
    let factor = inputs.number("factor")?;
    rope.frequencies.iter_mut().for_each(|each| *each /= factor);
    Ok(())
}

/// Divides the low frequencies by `factor`, keeps the high ones, and blends in between.
fn llama3(inputs: &Inputs, rope: &mut Rope) -> Result<(), String> {
    let factor = inputs.number("factor")?;
    let low = inputs.number("low_freq_factor")?;
    let high = inputs.number("high_freq_factor")?;
    for frequency in &mut rope.frequencies {
        let turns = inputs.original_context * *frequency / TAU;
        let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
        *frequency *= kept + (1.0 - kept) / factor;
    }
    Ok(())
}

const YARN_KEYS: [&str; 5] = [
    "factor",
    "attention_factor",
    "beta_fast",
    "beta_slow",
    "truncate",
];

/// YaRN (arXiv:2309.00071) blends as Llama 3 does, but evenly over the dimensions, as its code does.
fn yarn(inputs: &Inputs, rope: &mut Rope) -> Result<(), String> {
    let factor = inputs.factor()?;
    let pairs = rope.frequencies.len() as f32;
    let pair_with =
        |turns: f32| pairs * (inputs.original_context / (turns * TAU)).log(inputs.theta);
    let mut first = pair_with(inputs.number_or("beta_fast", 32.0)?);
    let mut last = pair_with(inputs.number_or("beta_slow", 1.0)?);
    if inputs.keys.json["truncate"] != false {
        first = first.floor();
        last = last.ceil();
    }
    let first = first.max(0.0);
    let length = (last.min(2.0 * pairs - 1.0) - first).max(0.001);
    for (pair, frequency) in rope.frequencies.iter_mut().enumerate() {
        let stretched = ((pair as f32 - first) / length).clamp(0.0, 1.0);
        *frequency *= 1.0 - stretched + stretched / factor;
    }
    rope.scale = inputs.number_or("attention_factor", 1.0 + 0.1 * factor.max(1.0).ln())?;
    rope.context = (inputs.original_context * factor) as usize;
    Ok(())
}

const LONGROPE_KEYS: [&str; 4] = ["factor", "attention_factor", "short_factor", "long_factor"];

/// LongRoPE (arXiv:2402.13753) divides each frequency by a factor of its own.
fn longrope(inputs: &Inputs, rope: &mut Rope) -> Result<(), String> {
    let divided_by = |key: &str| -> Result<Vec<f32>, String> {
        let factors = inputs.keys.list(key, positive)?.unwrap_or_default();
        let pairs = rope.frequencies.len();
        if factors.len() != pairs {
            let path = inputs.keys.path;
            return Err(format!("`{path}{key}` must have {pairs} numbers"));
        }
        let both = rope.frequencies.iter().zip(factors);
        Ok(both.map(|(each, factor)| each / factor as f32).collect())
    };
    let short = divided_by("short_factor")?;
    rope.long = Some((inputs.original_context as usize, divided_by("long_factor")?));
    rope.frequencies = short;
    let scale = (1.0 + inputs.factor()?.max(1.0).log(inputs.original_context)).sqrt();
    rope.scale = inputs.number_or("attention_factor", scale)?;
    Ok(())
}
