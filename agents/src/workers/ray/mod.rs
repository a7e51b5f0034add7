//! Workers on a Ray cluster. Start at [`Cluster::run`].
//!
//! Ray has no Rust client, so the driver starts a bridge in Python and talks to it over a pipe. The bridge
//! passes each job to a Ray actor, which passes it to a `coevo worker` process. The top of
//! `python/coevo_bridge.py` describes the messages.

mod bridge;
mod cluster;
mod placement;
mod state;

pub use cluster::Cluster;
pub(super) use cluster::HeldGradient;
pub use placement::{Placement, PlacementGroup};
pub use state::ClusterStats;
