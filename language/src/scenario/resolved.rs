//! The copy of a scenario that lets a run folder stand alone, and what may differ from it on resume.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compiled::Scenario;
use super::endpoint::public_url;
use super::models::{ModelEntry, ModelOrigin};
use crate::config::{self, Data, Difference, Node};
use crate::data::Input;
use crate::error::Error;
use crate::source::decode;

/// A scenario and its data files, as a run folder holds them.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    /// The text of `scenario.toml`: every default and override filled in, folders by their
    /// absolute paths, and data files by their paths in `inputs`.
    pub toml: String,
    /// Each data file's path relative to the run folder, and its bytes.
    pub inputs: Vec<(String, Vec<u8>)>,
    /// For each adapter that a policy starts from: the folder, relative to the run folder, in
    /// which the text expects a copy, and the original.
    pub adapters: Vec<(String, PathBuf)>,
}

/// The defaults that a run folder of format 1 recorded for a role that a server plays. They are
/// no longer recorded, and their absence is not a change.
const FORMAT_1_ROLE_DEFAULTS: [(&str, &str); 3] = [
    ("temperature", "1.0"),
    ("top_p", "1.0"),
    ("max_tokens", "64"),
];

/// The names under `inputs/` that the engine uses for its own files.
const RESERVED_INPUTS: [&str; 4] = [
    "inputs/models.json",
    "inputs/started.json",
    "inputs/adapters",
    "inputs/programs",
];

#[doc(hidden)]
impl Scenario {
    /// The files from which a run folder loads this same scenario.
    pub fn resolved(&self) -> Resolved {
        let (toml, InputCopies(copies)) = self.resolved_text();
        let inputs = copies
            .into_iter()
            .map(|(path, file)| (path, file.bytes.clone()));
        let adapters = self
            .policies
            .iter()
            .filter_map(|(name, policy)| Some((adapter_copy(name), policy.adapter.clone()?)));
        Resolved {
            toml,
            inputs: inputs.collect(),
            adapters: adapters.collect(),
        }
    }

    /// Describes each setting that differs from the resolved text `before` and that a resumed run
    /// may not change.
    pub fn changes_since(&self, before: &str) -> Result<Vec<String>, Error> {
        self.describe_changes(before, |_| true)
    }

    /// Describes those of the changes that even a fork may not make, because its checkpoint would not fit.
    pub fn changes_unfit_for_fork(&self, before: &str) -> Result<Vec<String>, Error> {
        let mut changes = self.describe_changes(before, |key| {
            // Examples without a weight serve only the warm-up, which is over.
            if let ["roles", role, "examples", _, ..] = key {
                let path = [role, "examples", "weight"].into_iter();
                let weight = path.fold(self.document.get("roles"), |node, key| node?.get(key));
                return key[3] != "weight"
                    && weight.is_none_or(|weight| weight.as_number() == Some(0.0));
            }
            matches!(
                key,
                ["models", ..]
                    | ["policies", _]
                    | [
                        "policies",
                        _,
                        "model"
                            | "train"
                            | "head"
                            | "rank"
                            | "alpha"
                            | "adapter"
                            | "warm_up"
                            | "average_of",
                        ..
                    ]
                    | ["pools", _, "file"]
                    | ["league"]
                    | [
                        "league",
                        "sides" | "teams" | "payoff" | "range" | "fixed" | "exploiters",
                        ..
                    ]
                    | ["game", "name" | "seats"]
            )
        })?;
        if !self
            .describe_changes(before, |key| key == ["seed"])?
            .is_empty()
        {
            let random = self
                .models
                .iter()
                .filter(|(_, model)| matches!(model.origin, ModelOrigin::Init { .. }));
            changes.extend(
                random.map(|(name, _)| format!("`seed` decides the random weights of `{name}`")),
            );
        }
        Ok(changes)
    }

    /// Whether `train.best` still measures what it did in the resolved text `before`.
    pub fn has_same_best_metric(&self, before: &str) -> Result<bool, Error> {
        let measures =
            |key: &[&str]| matches!(key, ["evals" | "metrics", ..] | ["train", "best", ..]);
        Ok(self.describe_changes(before, measures)?.is_empty())
    }

    /// Whether the league's sides take turns as they did in the resolved text `before`.
    pub fn has_same_alternation(&self, before: &str) -> Result<bool, Error> {
        let is_rule = |key: &[&str]| matches!(key, ["league", "alternate", ..]);
        Ok(self.describe_changes(before, is_rule)?.is_empty())
    }

    fn describe_changes(
        &self,
        before: &str,
        counts: impl Fn(&[&str]) -> bool,
    ) -> Result<Vec<String>, Error> {
        let parse = |text: &str| Node::parse(&decode("scenario.toml", text.as_bytes())?);
        let (now, _) = self.resolved_text();
        let mut changes = Vec::new();
        for difference in Difference::between(&parse(before)?, &parse(&now)?) {
            let Difference { key, old, new } = &difference;
            let parts: Vec<_> = key.iter().map(String::as_str).collect();
            if counts(&parts) && !self.is_allowed_on_resume(&difference) {
                changes.push(format!("`{}` was {old} and is now {new}", key.join(".")));
            }
        }
        Ok(changes)
    }

    fn is_allowed_on_resume(&self, difference: &Difference) -> bool {
        let key: Vec<_> = difference.key.iter().map(String::as_str).collect();
        match key[..] {
            // A local model may have moved. The hashes of its files tell whether it is the same.
            ["models", name, "source"] => self.models.get(name).is_some_and(ModelEntry::is_local),
            ["roles", _, key] if difference.new == Difference::UNSET => {
                FORMAT_1_ROLE_DEFAULTS.contains(&(key, &difference.old))
            }
            // Its default is not recorded, but may be written out.
            ["policies", _, "betas"] => [&difference.old, &difference.new]
                .into_iter()
                .all(|value| value == Difference::UNSET || value == "[0.9, 0.999]"),
            _ => config::may_change_on_resume(&difference.key),
        }
    }

    fn resolved_text(&self) -> (String, InputCopies) {
        let mut document = self.document.clone();
        let mut replace = |key: &[&str], value: serde_json::Value| {
            if let Some(node) = document.get_mut(key) {
                *node = Node::from_json(&value, &node.place);
            }
        };
        let mut copies = InputCopies::default();
        for (table, files) in self.files() {
            let paths: Vec<_> = files.iter().map(|file| copies.path_of(file)).collect();
            let value = match &paths[..] {
                [only] => only.as_str().into(),
                _ => paths.into(),
            };
            replace(&[&table[..], &["file"]].concat(), value);
        }
        for (name, model) in &self.models {
            if let ModelOrigin::Endpoint(endpoint) = &model.origin {
                replace(
                    &["models", name, "endpoint"],
                    public_url(&endpoint.url).into(),
                );
            }
        }
        for name in self.policies.keys() {
            replace(&["policies", name, "adapter"], adapter_copy(name).into());
        }
        if let Data::Table { entries, .. } = &mut document.data {
            let order = config::top_level_keys();
            entries.sort_by_cached_key(|key, _| order.iter().position(|known| known == key));
        }
        (document.to_toml(), copies)
    }

    /// The path of each table that can have a `file`, with the data files that it names.
    pub(crate) fn files(&self) -> Vec<(Vec<&str>, &[Arc<Input>])> {
        let mut tasks = vec![(vec!["tasks"], &self.tasks)];
        for (name, evaluation) in &self.evals {
            tasks.push((vec!["evals", name, "tasks"], &evaluation.scenario.tasks));
        }
        for (role, examples) in &self.examples {
            tasks.push((vec!["roles", role, "examples"], &examples.rows));
        }
        let tasks = tasks
            .into_iter()
            .filter_map(|(key, tasks)| Some((key, &tasks.file.as_ref()?.inputs[..])));
        let pools = self
            .pools
            .files()
            .map(|(name, files)| (vec!["pools", name], files));
        let functions = self
            .functions
            .iter()
            .filter_map(|(name, function)| Some((vec!["functions", name], function.files()?)));
        tasks.chain(pools).chain(functions).collect()
    }
}

/// The folder in which a run keeps its copy of the adapter that a policy starts from.
fn adapter_copy(policy: &str) -> String {
    format!("inputs/adapters/{policy}")
}

/// For each data file, the path of its copy in the run folder and the file itself.
#[derive(Default)]
struct InputCopies(Vec<(String, Arc<Input>)>);

impl InputCopies {
    /// A file that several tables name is copied only once.
    fn path_of(&mut self, file: &Arc<Input>) -> String {
        if let Some((path, _)) = self.0.iter().find(|(_, other)| Arc::ptr_eq(other, file)) {
            return path.clone();
        }
        let path = self.free_path(&file.path);
        self.0.push((path.clone(), file.clone()));
        path
    }

    fn free_path(&self, original: &Path) -> String {
        let name = original.file_name().unwrap_or_default().to_string_lossy();
        let mut path = format!("inputs/{name}");
        let mut number = 1;
        let taken = || {
            self.0
                .iter()
                .map(|(path, _)| path.as_str())
                .chain(RESERVED_INPUTS)
        };
        // Some file systems do not tell letter cases apart.
        while taken().any(|taken| taken.eq_ignore_ascii_case(&path)) {
            number += 1;
            path = format!("inputs/{number}-{name}");
        }
        path
    }
}
