//! The little that reports need from `scenario.toml`, read without knowing the scenario language.

use std::fs;

use indexmap::IndexMap;
use toml::{Table, Value};

use crate::{Error, RunFolder};

pub struct Outline {
    pub source: String,
    pub name: Option<String>,
    pub seed: Option<i64>,
    pub planned_steps: Option<u64>,
    /// Each role's policy, unless it is scripted.
    pub roles: IndexMap<String, Option<String>>,
    pub policies: Vec<String>,
    pub metrics: Vec<String>,
    pub document: Table,
}

impl Outline {
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        let path = run.scenario_file();
        let source = fs::read_to_string(&path).map_err(|cause| Error::read(&path, cause))?;
        let root: Table = toml::from_str(&source).map_err(|cause| {
            let before = source.bytes().take(cause.span().map_or(0, |at| at.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            Error::damaged(&path, line, cause.message())
        })?;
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
            document: root.clone(),
        })
    }

    /// The text at a path of keys.
    pub fn text(&self, path: &[&str]) -> Option<&str> {
        let (first, rest) = path.split_first()?;
        rest.iter()
            .try_fold(self.document.get(*first)?, |value, key| value.get(key))?
            .as_str()
    }

    /// Every setting but the seed, by its dotted key.
    pub fn settings(&self) -> IndexMap<String, String> {
        fn flatten(key: String, value: &Value, all: &mut IndexMap<String, String>) {
            match value {
                Value::Table(table) => table
                    .iter()
                    .for_each(|(name, value)| flatten(format!("{key}.{name}"), value, all)),
                Value::Array(turns) if key.ends_with("turns") => {
                    for (number, turn) in (1..).zip(turns) {
                        let id = turn
                            .get("id")
                            .and_then(Value::as_str)
                            .map_or(format!("{number}"), str::to_owned);
                        // Several turns may have one id.
                        let again = all.contains_key(&format!("{key}.{id}.id"));
                        flatten(
                            if again {
                                format!("{key}.{id}#{number}")
                            } else {
                                format!("{key}.{id}")
                            },
                            turn,
                            all,
                        );
                    }
                }
                // So that 1.0 and 1 are one setting.
                Value::Float(number) => drop(all.insert(key, number.to_string())),
                _ => drop(
                    all.insert(
                        key,
                        value
                            .as_str()
                            .map_or_else(|| value.to_string(), str::to_owned),
                    ),
                ),
            }
        }
        let mut all = IndexMap::new();
        let settings = self.document.iter().filter(|(key, _)| *key != "seed");
        settings.for_each(|(key, value)| flatten(key.clone(), value, &mut all));
        all
    }
}
