//! Reads what a run left in its folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::numbers::number;

pub struct RunLogs {
    pub folder: PathBuf,
    /// The lines of `metrics.jsonl`.
    pub metrics: Vec<Value>,
    /// The lines of `turns.jsonl`.
    pub turns: Vec<Value>,
}

impl RunLogs {
    /// A metric's value at each step that has it.
    pub fn series(&self, name: &str) -> Vec<f64> {
        self.metrics
            .iter()
            .filter_map(|step| step[name].as_f64())
            .collect()
    }

    /// The steps that have a metric.
    pub fn steps_with(&self, name: &str) -> Vec<f64> {
        let steps = self.metrics.iter().filter(|step| step[name].is_number());
        steps.map(|step| number(&step["step"])).collect()
    }

    pub fn turns_at(&self, step: u64) -> impl Iterator<Item = &Value> {
        self.turns.iter().filter(move |turn| turn["step"] == step)
    }

    /// For each step, the one version of the weights that played all of its local turns.
    pub fn versions(&self) -> Vec<u64> {
        let steps = self.turns.chunk_by(|a, b| a["step"] == b["step"]);
        let version = |turns: &[Value]| {
            let all = turns.iter().filter_map(|turn| turn["version"].as_u64());
            let all = BTreeSet::from_iter(all);
            assert_eq!(all.len(), 1, "step {}: {all:?}", turns[0]["step"]);
            *all.first().unwrap()
        };
        steps.map(version).collect()
    }

    /// The bytes of a policy's weights in the folder `checkpoints/{saved}`.
    pub fn weights(&self, saved: &str, policy: &str) -> Vec<u8> {
        let file = format!("checkpoints/{saved}/{policy}.safetensors");
        fs::read(self.folder.join(file)).unwrap()
    }

    /// Whether the policy's weights after step 3 differ from those before training.
    pub fn weights_changed(&self, policy: &str) -> bool {
        self.weights("snapshots/step-000000", policy) != self.weights("step-000003", policy)
    }
}
