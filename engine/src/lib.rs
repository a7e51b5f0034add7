//! The loop: league, credit, evaluation and checkpoints.
//!
//! [`Plan::new`] checks all that can be checked without weights, and [`run`] trains. `Run::step`
//! in `run.rs` shows one training step from top to bottom.

mod cast;
mod checkpoint;
mod credit;
mod error;
mod evaluation;
mod export;
mod league;
mod matchmaking;
mod metrics;
mod plan;
mod run;
mod stage;
mod transcript;

pub use coevo_games::{Scenario, Source};
pub use coevo_reports::{RunFolder, StepMetrics, Summary, write_report};
pub use error::{Error, Result};
pub use export::export;
pub use plan::Plan;
pub use run::run;

use std::sync::Arc;

/// What a run tells whoever is watching it.
#[non_exhaustive]
pub enum Event<'a> {
    Download {
        file: &'a str,
        done: u64,
        total: u64,
    },
    /// Everything is checked, and the run folder exists.
    Start {
        folder: &'a RunFolder,
    },
    Evaluation {
        name: &'a str,
        step: u64,
    },
    /// A line of `metrics.jsonl` was written.
    Step {
        metrics: &'a StepMetrics,
    },
}

pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;
