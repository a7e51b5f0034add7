//! The copy of a scenario that makes a run folder stand alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{KEYS, Model, Scenario, public_url};
use crate::data::Input;
use crate::document::{Data, Node};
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

/// Settings that a resumed run may change. `*` stands for any name.
const SAFE: [&str; 29] = [
    "train.steps",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.batch_tokens",
    "train.chunk_tokens",
    "train.recompute",
    "train.max_staleness",
    "train.replay",
    "train.importance_cap",
    "log.every",
    "models.*.workers",
    "models.*.device",
    "models.*.endpoint",
    "models.*.key_env",
    "models.*.header_env",
    "models.*.header_env.*",
    "models.*.seed",
    "models.*.concurrency",
    "models.*.timeout",
    "models.*.retries",
    "functions.*.folder",
    "functions.*.timeout",
    "functions.*.processes",
    "functions.*.concurrency",
    "functions.*.env",
    "functions.*.shared",
    "game.env",
    "game.folder",
    "game.timeout",
];

#[doc(hidden)]
impl Scenario {
    /// In words, each setting that differs from the resolved text `before` and that a resumed run may not
    /// change. A local model may have moved: its files' hashes tell whether it is the same.
    pub fn changes_since(&self, before: &str) -> Result<Vec<String>, Error> {
        let parse = |text: &str| Node::parse(&decode("scenario.toml", text.as_bytes())?);
        let (before, now) = (parse(before)?, parse(&self.resolved_text().0)?);
        let mut changes = Vec::new();
        Node::compare(
            [Some(&before), Some(&now)],
            &mut Vec::new(),
            &mut |key, [before, now]| {
                let fits = |safe: &str| {
                    safe.split('.').count() == key.len()
                        && safe
                            .split('.')
                            .zip(key)
                            .all(|(safe, part)| safe == "*" || safe == part)
                };
                let local = || {
                    self.models
                        .get(&key[1])
                        .is_some_and(|model| !matches!(model.origin, Model::Endpoint(_)))
                };
                // Format 1 filled in these defaults for a role that a server plays.
                let filled = [
                    ("roles.*.temperature", "1.0"),
                    ("roles.*.top_p", "1.0"),
                    ("roles.*.max_tokens", "64"),
                ];
                let was_filled = now == "unset"
                    && filled
                        .into_iter()
                        .any(|(key, default)| fits(key) && before == default);
                if !(SAFE.into_iter().any(fits) || fits("models.*.source") && local() || was_filled)
                {
                    changes.push(format!("`{}` was {before} and is now {now}", key.join(".")));
                }
            },
        );
        Ok(changes)
    }

    /// The files from which a run folder loads this same scenario.
    pub fn resolved(&self) -> Resolved {
        let (toml, Inputs(inputs), adapters) = self.resolved_text();
        let inputs = inputs
            .into_iter()
            .map(|(path, file)| (path, file.bytes.clone()));
        Resolved {
            toml,
            inputs: inputs.collect(),
            adapters,
        }
    }

    fn resolved_text(&self) -> (String, Inputs, Vec<(String, PathBuf)>) {
        let mut document = self.document.clone();
        let mut inputs = Inputs::default();
        for (key, files) in self.files() {
            let node = key
                .iter()
                .chain(&["file"])
                .try_fold(&mut document, |node, key| node.get_mut(key));
            if let Some(node) = node {
                let copies = files
                    .iter()
                    .map(|file| Node::new(Data::Text(inputs.adopt(file)), &node.place));
                node.data = match <[Node; 1]>::try_from(copies.collect::<Vec<_>>()) {
                    Ok([copy]) => copy.data,
                    Err(copies) => Data::List(copies),
                };
            }
        }
        for (name, model) in &self.models {
            let node = ["models", name, "endpoint"]
                .iter()
                .try_fold(&mut document, |node, key| node.get_mut(key));
            if let (Some(node), Model::Endpoint(endpoint)) = (node, &model.origin) {
                node.data = Data::Text(public_url(&endpoint.url));
            }
        }
        let mut adapters = Vec::new();
        for (name, policy) in &self.policies {
            let node = ["policies", name, "adapter"]
                .iter()
                .try_fold(&mut document, |node, key| node.get_mut(key));
            if let (Some(node), Some(original)) = (node, &policy.adapter) {
                let copy = format!("inputs/adapters/{name}");
                node.data = Data::Text(copy.clone());
                adapters.push((copy, original.clone()));
            }
        }
        if let Some(root) = document.entries_mut() {
            root.sort_by_cached_key(|key, _| KEYS.iter().position(|known| known == key));
        }
        (document.to_toml(), inputs, adapters)
    }

    /// Each table that has a `file`, with the data files that it names.
    pub(crate) fn files(&self) -> Vec<(Vec<&str>, &[Arc<Input>])> {
        let evals = self
            .evals
            .iter()
            .map(|(name, e)| (vec!["evals", name, "tasks"], &e.scenario.tasks));
        let examples = self
            .examples
            .iter()
            .map(|(role, e)| (vec!["roles", role, "examples"], &e.rows));
        let tasks = [(vec!["tasks"], &self.tasks)]
            .into_iter()
            .chain(evals)
            .chain(examples);
        (tasks.filter_map(|(key, tasks)| Some((key, &tasks.file.as_ref()?.inputs[..]))))
            .chain(
                self.pools
                    .files()
                    .map(|(name, input)| (vec!["pools", name], input)),
            )
            .chain(
                self.functions
                    .iter()
                    .filter_map(|(name, f)| Some((vec!["functions", name], f.files()?))),
            )
            .collect()
    }
}

#[derive(Default)]
struct Inputs(Vec<(String, Arc<Input>)>);

impl Inputs {
    /// The path of the file's copy.
    fn adopt(&mut self, file: &Arc<Input>) -> String {
        let copy = self.0.iter().find(|(_, other)| Arc::ptr_eq(other, file));
        copy.map(|(path, _)| path.clone()).unwrap_or_else(|| {
            let path = self.free_path(&file.path);
            self.0.push((path.clone(), file.clone()));
            path
        })
    }

    fn free_path(&self, original: &Path) -> String {
        let name = original.file_name().unwrap_or_default().to_string_lossy();
        let mut path = format!("inputs/{name}");
        let mut number = 1;
        // Some file systems do not tell letter cases apart.
        let taken = || {
            self.0.iter().map(|(path, _)| path.as_str()).chain([
                "inputs/models.json",
                "inputs/started.json",
                "inputs/adapters",
                "inputs/programs",
            ])
        };
        while taken().any(|taken| taken.eq_ignore_ascii_case(&path)) {
            number += 1;
            path = format!("inputs/{number}-{name}");
        }
        path
    }
}
