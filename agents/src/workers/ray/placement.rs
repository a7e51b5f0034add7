//! The workers that Ray is asked for, and what they are given. The bridge uses these fields' names.

use serde::{Deserialize, Serialize};

/// What to ask Ray for.
#[derive(Clone, Serialize)]
pub struct Placement {
    pub address: String,
    /// The workers are numbered through the groups in order.
    pub groups: Vec<PlacementGroup>,
    /// The CPUs of each worker. By default the workers share the cluster's equally.
    pub cpus: Option<usize>,
    /// A coevo binary that every node has. By default this one is sent to the nodes that lack it.
    pub program: Option<String>,
}

/// Workers that can take over each other's jobs.
#[derive(Clone, Serialize)]
pub struct PlacementGroup {
    pub workers: usize,
    /// How many devices each worker splits its models among.
    pub devices: usize,
    /// Whether those are GPUs. With `None`, they are if the cluster has enough.
    pub gpu: Option<bool>,
}

/// What each worker of a group was given.
#[derive(Deserialize)]
pub struct WorkerResources {
    pub gpu: bool,
    pub cpus: usize,
}
