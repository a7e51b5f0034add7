//! Reads `scenario.toml` as plain TOML, so that reports need not know the scenario language.

use std::fs;

use indexmap::IndexMap;
use toml::{Table, Value};

use super::redact::{Redactor, redact_all_urls};
use crate::error::Error;
use crate::folder::RunFolder;

/// A run's scenario. Everything that it exposes for display has its URLs redacted.
pub struct ScenarioFile {
    /// The TOML text to show.
    pub source: String,
    /// Whether redaction removed anything from a setting.
    pub is_redacted: bool,
    /// Whether a system prompt or a secret was taken out of a setting.
    pub has_hidden_settings: bool,
    pub name: Option<String>,
    pub seed: Option<i64>,
    pub planned_steps: Option<u64>,
    /// Each role's policy, or `None` for a scripted role.
    pub roles: IndexMap<String, Option<String>>,
    pub policies: Vec<String>,
    pub metrics: Vec<String>,
    pub(super) redactor: Redactor,
    redacted: Table,
    original: Table,
}

/// A setting's value as text.
#[derive(PartialEq, Eq, Hash)]
pub struct Setting {
    /// Only for comparing, because it may hold a secret.
    pub original: String,
    pub shown: String,
}

impl ScenarioFile {
    pub fn read(folder: &RunFolder) -> Result<Self, Error> {
        let path = folder.scenario_file();
        let mut source = fs::read_to_string(&path).map_err(|cause| Error::read(&path, cause))?;
        let original: Table = toml::from_str(&source).map_err(|cause| {
            let offset = cause.span().map_or(0, |span| span.start);
            let newlines = source.bytes().take(offset).filter(|&byte| byte == b'\n');
            Error::corrupt(
                &path,
                newlines.count() + 1,
                redact_all_urls(cause.message()),
            )
        })?;

        let redactor = Redactor::new(&original);
        let mut redacted = original.clone();
        for (key, value) in &mut redacted {
            redactor.redact_setting(key, value);
        }
        // The tables are compared as text, because a `nan` is not equal to itself.
        let is_redacted = flatten(&redacted) != flatten(&original);
        if is_redacted || redactor.has_endpoints() {
            // Serializing the table again also drops any URL in a comment.
            source = redacted.to_string();
        }

        let entries = |key| {
            redacted
                .get(key)
                .and_then(Value::as_table)
                .into_iter()
                .flatten()
        };
        let names = |key| entries(key).map(|(name, _)| name.clone()).collect();
        let text = |value: Option<&Value>| value?.as_str().map(str::to_owned);
        let planned_steps = redacted.get("train").and_then(|train| train.get("steps"));
        Ok(Self {
            source,
            is_redacted,
            has_hidden_settings: false,
            name: text(redacted.get("name")),
            seed: redacted.get("seed").and_then(Value::as_integer),
            planned_steps: planned_steps.and_then(|steps| steps.as_integer()?.try_into().ok()),
            roles: entries("roles")
                .map(|(name, role)| (name.clone(), text(role.get("policy"))))
                .collect(),
            policies: names("policies"),
            metrics: names("metrics"),
            redactor,
            redacted,
            original,
        })
    }

    pub(super) fn table(&self) -> &Table {
        &self.redacted
    }

    /// Changes what is shown of the settings. `edit` must keep every key.
    pub(super) fn edit(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut edited = Value::Table(self.redacted.clone());
        edit(&mut edited);
        if let Value::Table(table) = edited
            && flatten(&table) != flatten(&self.redacted)
        {
            self.source = table.to_string();
            self.redacted = table;
            self.has_hidden_settings = true;
        }
    }

    /// The value at a path of keys.
    pub fn value(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        let top = self.redacted.get(*first)?;
        rest.iter().try_fold(top, |value, key| value.get(key))
    }

    /// The string at a path of keys.
    pub fn text(&self, path: &[&str]) -> Option<&str> {
        self.value(path)?.as_str()
    }

    /// The entries of the table at a path of keys, or none if there is no such table.
    pub fn entries(&self, path: &[&str]) -> impl Iterator<Item = (&String, &Value)> + use<'_> {
        let table = self.value(path).and_then(Value::as_table);
        table.into_iter().flatten()
    }

    /// Whether a function or the game is an outside program.
    pub fn has_programs(&self) -> bool {
        let functions = self.entries(&["functions"]).map(|(_, function)| function);
        functions
            .chain(self.value(&["game"]))
            .any(|table| table.get("command").is_some() || table.get("mcp").is_some())
    }

    /// Whether the league has three or more sides.
    pub fn has_more_sides(&self) -> bool {
        self.entries(&["league", "sides"]).count() > 2
    }

    /// The name of a side's team in the league, which is its own if it is on none.
    pub fn team_of<'a>(&'a self, side: &'a str) -> &'a str {
        let mut teams = self.entries(&["league", "teams"]);
        let team = teams.find(|(_, sides)| {
            let mut sides = sides.as_array().into_iter().flatten();
            sides.any(|name| name.as_str() == Some(side))
        });
        team.map_or(side, |(name, _)| name)
    }

    /// Whether training draws any opponent other than the other sides' latest weights.
    pub fn has_past_opponents(&self) -> bool {
        self.entries(&["league", "opponents"])
            .any(|(kind, weight)| {
                kind != "latest" && weight.as_float() != Some(0.0) && weight.as_integer() != Some(0)
            })
    }

    /// Every setting but the seed, by its dotted key.
    pub fn settings(&self) -> IndexMap<String, Setting> {
        let originals = flatten(&self.original).into_values();
        originals
            .zip(flatten(&self.redacted))
            .filter(|(_, (key, _))| key != "seed")
            .map(|(original, (key, shown))| (key, Setting { original, shown }))
            .collect()
    }
}

/// Every value inside `table` as text, by its dotted key.
pub fn flatten(table: &Table) -> IndexMap<String, String> {
    let mut flat = IndexMap::new();
    for (key, value) in table {
        flatten_into(&mut flat, key.clone(), value);
    }
    flat
}

fn flatten_into(flat: &mut IndexMap<String, String>, key: String, value: &Value) {
    match value {
        Value::Table(table) => {
            for (name, value) in table {
                flatten_into(flat, format!("{key}.{name}"), value);
            }
        }
        Value::Array(turns) if key.ends_with("turns") => {
            for (number, turn) in (1..).zip(turns) {
                let mut turn_key = match turn.get("id").and_then(Value::as_str) {
                    Some(id) => format!("{key}.{id}"),
                    None => format!("{key}.{number}"),
                };
                // Several turns may have the same id.
                if flat.contains_key(&format!("{turn_key}.id")) {
                    turn_key += &format!("#{number}");
                }
                flatten_into(flat, turn_key, turn);
            }
        }
        // Rust prints 1.0 as "1", so 1.0 and 1 compare as the same setting.
        Value::Float(number) => drop(flat.insert(key, number.to_string())),
        Value::String(text) => drop(flat.insert(key, text.clone())),
        _ => drop(flat.insert(key, value.to_string())),
    }
}
