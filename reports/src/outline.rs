//! The little that reports need from `scenario.toml`, read without knowing the scenario language.

use std::fs;

use indexmap::IndexMap;
use toml::{Table, Value};

use crate::urls::{Endpoints, cut_all};
use crate::{Error, RunFolder};

/// No public field has more of an endpoint's URL than its scheme, host and port.
pub struct Outline {
    pub source: String,
    /// Whether `source` has lost part of a URL.
    pub is_cut: bool,
    pub endpoints: Endpoints,
    pub name: Option<String>,
    pub seed: Option<i64>,
    pub planned_steps: Option<u64>,
    /// Each role's policy, unless it is scripted.
    pub roles: IndexMap<String, Option<String>>,
    pub policies: Vec<String>,
    pub metrics: Vec<String>,
    pub document: Table,
    written: Table,
}

/// A setting's value.
#[derive(PartialEq, Eq, Hash)]
pub struct Setting {
    /// Only for comparing: it may hold a secret.
    pub written: String,
    pub shown: String,
}

impl Outline {
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        let path = run.scenario_file();
        let source = fs::read_to_string(&path).map_err(|cause| Error::read(&path, cause))?;
        let written: Table = toml::from_str(&source).map_err(|cause| {
            let before = source.bytes().take(cause.span().map_or(0, |at| at.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            Error::damaged(&path, line, cut_all(cause.message()))
        })?;
        let endpoints = Endpoints::of(&written);
        let mut root = written.clone();
        for (key, value) in &mut root {
            endpoints.cut_setting(key, value);
        }
        let is_cut = !is_same(&root, &written);
        // Writing it anew also drops any URL in a comment.
        let source = if is_cut || !endpoints.is_empty() {
            root.to_string()
        } else {
            source
        };
        let entries = |key| {
            root.get(key)
                .and_then(Value::as_table)
                .into_iter()
                .flatten()
        };
        let names = |key| entries(key).map(|(name, _)| name.clone()).collect();
        let text = |value: Option<&Value>| value?.as_str().map(str::to_owned);
        let planned_steps = root.get("train").and_then(|train| train.get("steps"));
        Ok(Self {
            name: text(root.get("name")),
            seed: root.get("seed").and_then(Value::as_integer),
            planned_steps: planned_steps.and_then(|steps| steps.as_integer()?.try_into().ok()),
            roles: entries("roles")
                .map(|(name, role)| (name.clone(), text(role.get("policy"))))
                .collect(),
            policies: names("policies"),
            metrics: names("metrics"),
            source,
            is_cut,
            endpoints,
            document: root.clone(),
            written,
        })
    }

    /// The value at a path of keys.
    pub fn value(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        (rest.iter()).try_fold(self.document.get(*first)?, |value, key| value.get(key))
    }

    pub fn text(&self, path: &[&str]) -> Option<&str> {
        self.value(path)?.as_str()
    }

    /// Whether a function or the game is an outside program.
    pub fn has_programs(&self) -> bool {
        let functions = self.value(&["functions"]).and_then(Value::as_table);
        let functions = functions.into_iter().flat_map(Table::values);
        let mut all = functions.chain(self.value(&["game"]));
        all.any(|table| table.get("command").or(table.get("mcp")).is_some())
    }

    /// Whether training draws any opponent but the other side's latest weights.
    pub fn meets_past_opponents(&self) -> bool {
        let weights = self.value(&["league", "opponents"]);
        let mut weights = weights.and_then(Value::as_table).into_iter().flatten();
        weights.any(|(kind, weight)| {
            kind != "latest" && weight.as_float() != Some(0.0) && weight.as_integer() != Some(0)
        })
    }

    /// Every setting but the seed, by its dotted key.
    pub fn settings(&self) -> IndexMap<String, Setting> {
        let [written, shown] = [&self.written, &self.document].map(flattened);
        (written.into_values().zip(shown))
            .filter(|(_, (key, _))| key != "seed")
            .map(|(written, (key, shown))| (key, Setting { written, shown }))
            .collect()
    }
}

/// As text, because a `nan` is not equal to itself.
fn is_same(first: &Table, second: &Table) -> bool {
    flattened(first) == flattened(second)
}

fn flattened(table: &Table) -> IndexMap<String, String> {
    let mut all = IndexMap::new();
    for (key, value) in table {
        flatten(key.clone(), value, &mut all);
    }
    all
}

/// Adds each value inside `value` to `all`, by its dotted key.
pub fn flatten(key: String, value: &Value, all: &mut IndexMap<String, String>) {
    match value {
        Value::Table(table) => table
            .iter()
            .for_each(|(name, value)| flatten(format!("{key}.{name}"), value, all)),
        Value::Array(turns) if key.ends_with("turns") => {
            for (number, turn) in (1..).zip(turns) {
                let id = turn.get("id").and_then(Value::as_str);
                let mut own = id.map_or(format!("{key}.{number}"), |id| format!("{key}.{id}"));
                // Several turns may have one id.
                if all.contains_key(&format!("{own}.id")) {
                    own += &format!("#{number}");
                }
                flatten(own, turn, all);
            }
        }
        // So that 1.0 and 1 are one setting.
        Value::Float(number) => drop(all.insert(key, number.to_string())),
        Value::String(text) => drop(all.insert(key, text.clone())),
        _ => drop(all.insert(key, value.to_string())),
    }
}
