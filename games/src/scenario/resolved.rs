//! The copy of a scenario that makes a run folder stand alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{KEYS, Scenario};
use crate::document::{Data, Node};
use crate::tasks::TaskFile;

/// A scenario and its task files, as a run folder holds them.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    /// The text of `scenario.toml`: every default and override filled in, folders by their
    /// absolute paths, and task files by their paths in `inputs`.
    pub toml: String,
    /// Each task file's path relative to the run folder, and its bytes.
    pub inputs: Vec<(String, Vec<u8>)>,
    /// For each adapter that a policy starts from: the folder, relative to the run folder, in
    /// which the text expects a copy, and the original.
    pub adapters: Vec<(String, PathBuf)>,
}

impl Scenario {
    /// The files from which a run folder loads this same scenario.
    pub fn resolved(&self) -> Resolved {
        let mut document = self.document.clone();
        let mut inputs = Inputs::default();
        inputs.adopt(&mut document, self);
        for (name, evaluation) in &self.evals {
            if let Some(table) = document.get_mut("evals").and_then(|all| all.get_mut(name)) {
                inputs.adopt(table, &evaluation.scenario);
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
        let files = inputs.0.into_iter();
        Resolved {
            adapters,
            toml: document.to_toml(),
            inputs: files.map(|(path, f)| (path, f.bytes.clone())).collect(),
        }
    }
}

#[derive(Default)]
struct Inputs(Vec<(String, Arc<TaskFile>)>);

impl Inputs {
    /// Points the `tasks.file` in `table`, if there is one, at a copy of `scenario`'s task file.
    fn adopt(&mut self, table: &mut Node, scenario: &Scenario) {
        let node = table.get_mut("tasks").and_then(|t| t.get_mut("file"));
        let (Some(node), Some(file)) = (node, &scenario.tasks.file) else {
            return;
        };
        let copy = self.0.iter().find(|(_, other)| Arc::ptr_eq(other, file));
        let path = copy.map(|(path, _)| path.clone()).unwrap_or_else(|| {
            let path = self.free_path(&file.path);
            self.0.push((path.clone(), file.clone()));
            path
        });
        node.data = Data::Text(path);
    }

    fn free_path(&self, original: &Path) -> String {
        let name = original.file_name().unwrap_or_default().to_string_lossy();
        let mut path = format!("inputs/{name}");
        let mut number = 1;
        // Some file systems do not tell letter cases apart.
        while self.0.iter().any(|(p, _)| p.eq_ignore_ascii_case(&path)) {
            number += 1;
            path = format!("inputs/{number}-{name}");
        }
        path
    }
}
