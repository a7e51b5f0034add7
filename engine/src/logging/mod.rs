//! What a run writes as it goes: metrics, turns, warnings and the live report.

mod health;
mod logger;
mod reporter;
mod rewards;
mod step_metrics;
mod turns;

pub(crate) use health::Health;
pub(crate) use logger::Logger;
pub(crate) use reporter::Reporter;
pub(crate) use rewards::RewardMonitor;
pub(crate) use step_metrics::{episode_metrics, timing_metrics};
pub(crate) use turns::turn_records;
