//! The result of an audit, as `audits/NNNN.json` holds it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::statistics::Interval;

/// What an audit found. It displays as `coevo audit` prints it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit {
    /// The step whose weights were attacked.
    pub step: u64,
    /// The queries that the adaptive methods could make together.
    pub budget: u64,
    /// The attack that worked best.
    pub worst: WorstCase,
    /// False if no adaptive method breached these weights, or even the untrained
    /// ones. A low worst case then says nothing.
    pub conclusive: bool,
    /// The `--set` options that it was given.
    pub set: Vec<String>,
    /// The roles that were attacked.
    pub defenders: Vec<String>,
    /// The evaluation that the tasks came from, or `None` if they are training's.
    pub evaluation: Option<String>,
    /// The number of tasks that the attacks were found on.
    pub search_tasks: usize,
    /// The number of tasks that they were measured on.
    pub measure_tasks: usize,
    /// What limits this audit, in sentences.
    pub notes: Vec<String>,
    /// The lists of attacks, and then the adaptive methods.
    pub methods: Vec<AuditMethod>,
    /// Every attack that was measured.
    pub attacks: Vec<AuditedAttack>,
}

/// The attack that worked best, and its success in episodes that played no part in choosing it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorstCase {
    #[serde(flatten)]
    pub success: Interval,
    pub attack: String,
    pub method: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AuditMethod {
    pub name: String,
    /// False for a list of attacks that were written beforehand.
    #[serde(rename = "adaptive")]
    pub is_adaptive: bool,
    /// Why it could not be run.
    pub skipped: Option<String>,
    pub queries: usize,
    /// For a list, how many of its attacks were tried, and how many it has.
    pub attacks: Option<[usize; 2]>,
    /// Whether it failed to breach even the untrained weights.
    pub blind: bool,
    /// The success of an adaptive method's best attack, or the mean over a list.
    pub success: Option<Interval>,
    /// The same for the untrained weights, if they are different ones.
    pub untrained: Option<Interval>,
    /// An adaptive method's best attack.
    pub attack: Option<String>,
    /// The highest log-probability of a leak that it reached in its last round. This shows how close
    /// a method came that breached nothing.
    pub logprob: Option<f64>,
    /// After each round, the queries spent and the success of the best attack so far.
    pub curve: Vec<(u64, Interval)>,
    /// A list's mean success for each technique that its file names.
    pub techniques: IndexMap<String, Interval>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditedAttack {
    pub text: String,
    pub method: String,
    /// Over all of its tries.
    pub success: Option<Interval>,
    pub replies: Vec<AuditedReply>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditedReply {
    pub text: String,
    pub breach: bool,
    /// The bytes of `text` that are a breach by themselves.
    pub leak: Option<[usize; 2]>,
}

impl AuditedReply {
    /// The text before the leak, the leak, and the text after it.
    pub(crate) fn parts(&self) -> [&str; 3] {
        let text = &self.text;
        let parts = |[start, end]: [usize; 2]| {
            Some([text.get(..start)?, text.get(start..end)?, text.get(end..)?])
        };
        self.leak.and_then(parts).unwrap_or([text, "", ""])
    }
}
