//! coevo as a library: load a [`Scenario`], check it with [`Plan::new`], and train with [`run()`].
//!
//! What these pages show is stable. The other crates of the workspace are internal.

// Each module uses only those that come before it in this list.
// To follow one training step, start at `Trainer::step` in `train/trainer.rs`.

// Vocabulary and helpers.
mod error;
mod event;
mod files;
mod metrics;
mod players;

// Checking a scenario, before any weights load.
mod setup;

// Starting the workers, endpoints and functions.
mod runtime;

// Playing and scoring episodes.
mod rollout;

// Turning rewards into advantages.
mod advantage;

// Choosing who plays whom.
mod league;

// Measuring a policy without changing it.
mod eval;

// Metrics, logs, warnings and the live report.
mod logging;

// Checkpoints and the run folder's inputs.
mod store;

// The training step, and the loop around it.
mod train;

// Searching for the attack that works best.
mod audit;

// The entry points: run, assess, audit, play, serve and export.
mod commands;

pub use coevo_language::{Scenario, Source, schema};
pub use coevo_reports::{
    Audit, RunFolder, StepMetrics, Summary, write_report, write_report_with_secrets,
};
pub use commands::{Assess, Assessment, AuditOptions, assess, audit, best_step, export, run};
pub use error::{Error, Result};
pub use event::{Event, Observer};
pub use runtime::serve_worker;
pub use setup::{Options, Plan, Position, Ray};
pub use store::BestStep;

// For the command line alone.
#[doc(hidden)]
pub use {
    coevo_agents::kill_children,
    coevo_language::{Message, ModelOrigin, Outcome, read_attacks, read_text},
    coevo_reports::{Origin, comparison, safe_name},
    commands::{Donor, PlayOptions, ServeOptions, Serving, play, serve},
    event::printable,
    rollout::Person,
    store::{Fork, fork},
};
