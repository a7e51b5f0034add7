//! Where the tensor work runs.
//!
//! A [`Worker`] is a backbone and its devices, in this process or on a Ray cluster. The workers that
//! serve one model form a [`WorkerGroup`], which splits each job between them. A [`Sampler`] in front
//! of each group gathers the prompts of several roles into one batch.

mod balance;
mod busy_clock;
mod group;
mod local;
mod ray;
mod sampler;
mod version;
mod worker;

pub use balance::Balance;
pub use group::WorkerGroup;
pub use ray::{Cluster, ClusterStats, Placement, PlacementGroup};
pub use sampler::CallerId;
pub(crate) use sampler::{Flush, Sampler, enqueue};
pub(crate) use version::Version;
pub use worker::Worker;
