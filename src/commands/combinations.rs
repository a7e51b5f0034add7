//! The settings of each run of a sweep, from its `--over` options.

use std::collections::BTreeSet;

use coevo_engine::{Error, Result, safe_name};
use sha2::{Digest, Sha256};

const MAX_RUNS: usize = 1000;

/// One value of each setting that is swept.
#[derive(Clone, Default)]
pub struct Combination {
    /// Its folder, within the sweep's. It is empty if only the seed varies.
    pub folder: String,
    pub overrides: Vec<String>,
}

pub fn combinations(over: &[String], seeds: &[u64], set: &[String]) -> Result<Vec<Combination>> {
    let key_of = |option: &String| {
        option
            .split('=')
            .next()
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let mut keys: BTreeSet<_> = set.iter().map(key_of).collect();
    if BTreeSet::from_iter(seeds).len() < seeds.len() || !keys.insert("seed".to_owned()) {
        return Err(Error::Input(
            "--seeds takes each seed once, and not beside --set seed".to_owned(),
        ));
    }
    let mut combinations = vec![Combination::default()];
    for option in over {
        let refused = |cause: &str| Error::Input(format!("--over {option}: {cause}"));
        let key = key_of(option);
        let values = split_values(option.split_once('=').map_or("", |(_, values)| values));
        if values.contains(&"") {
            return Err(refused("expected KEY=VALUE,VALUE, like train.steps=10,20"));
        }
        if values.len() < 2 || BTreeSet::from_iter(&values).len() < values.len() {
            return Err(refused(
                "give two or more different values, without brackets round them",
            ));
        }
        if !keys.insert(key.clone()) {
            return Err(refused("--set, --seeds or another --over has that key too"));
        }
        if combinations.len() * values.len() * seeds.len() > MAX_RUNS {
            return Err(refused(&format!("a sweep can have {MAX_RUNS} runs")));
        }
        let longer = combinations
            .iter()
            .flat_map(|combination| combination.with(&key, &values));
        combinations = longer.collect();
    }
    Ok(combinations)
}

impl Combination {
    /// This combination with each of the key's values.
    fn with(&self, key: &str, values: &[&str]) -> Vec<Self> {
        let short_key = safe_name(key.rsplit('.').next().unwrap_or(key));
        let separator = if self.folder.is_empty() { "" } else { "," };
        let extend = |value: &&str| {
            // A longer text may be a prompt, which should not end up in paths and in W&B's names.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            let name = match value.len() <= 24 && value.chars().all(is_plain) {
                true => (*value).to_owned(),
                false => String::from_iter(
                    Sha256::digest(value)[..4]
                        .iter()
                        .map(|byte| format!("{byte:02x}")),
                ),
            };
            Self {
                folder: format!("{}{separator}{short_key}={name}", self.folder),
                overrides: [&self.overrides[..], &[format!("{key}={value}")]].concat(),
            }
        };
        values.iter().map(extend).collect()
    }
}

/// Splits at each comma that is outside brackets and quotes. An apostrophe within a word starts no quote.
fn split_values(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let mut quote = None;
    let mut previous = ',';
    let is_separator = |c: char| {
        let before = std::mem::replace(&mut previous, c);
        match (quote, c) {
            (Some(open), _) if open == c && (open, before) != ('"', '\\') => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') if !before.is_alphanumeric() => quote = Some(c),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, _) => return c == ',' && depth == 0,
        }
        false
    };
    text.split(is_separator).map(str::trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_split_outside_brackets_and_quotes() {
        let values = [
            "1e-4",
            "ramp(1, 0, step)",
            "[0.2, 0.3]",
            r#""a, \"b\"""#,
            "it's",
            "{ a = ',' }",
        ];
        assert_eq!(split_values(&values.join(", ")), values);
    }
}
