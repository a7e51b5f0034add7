//! coevo as a library: load a [`Scenario`], check it with [`Plan::new`], and train with [`run()`].
//!
//! What these pages show is stable. The other crates of the workspace are internal.

mod ahead;
mod assessment;
mod cast;
mod checkpoint;
mod credit;
mod error;

mod evaluation;
mod exploitability;
mod export;
mod files;
mod functions;
mod groups;
mod health;
mod league;
mod lineup;
mod memory;
mod metrics;
mod native;
mod opening;
mod placement;
mod plan;
mod play;
mod program_logs;
mod programs;
mod provenance;
mod recent;
mod repeats;
mod reporter;
mod rewards;
mod run;
mod stage;

mod trainer;
mod transcript;
mod waves;

pub use assessment::{Assess, Assessment, assess};
pub use coevo_language::{Scenario, Source, schema};
pub use coevo_reports::{RunFolder, StepMetrics, Summary, write_report};
pub use error::{Error, Result};
pub use export::export;
pub use native::Position;
pub use placement::{Ray, serve_worker};
pub use plan::Plan;
pub use run::{Options, run};

// For the command line alone.
#[doc(hidden)]
pub use {
    coevo_agents::kill_children,
    coevo_language::{Message, Model, Outcome},
    coevo_reports::comparison,
    play::{Person, PlayOptions, play},
};

use std::sync::Arc;

/// What a run tells whoever is watching it.
#[non_exhaustive]
pub enum Event<'a> {
    #[non_exhaustive]
    Download {
        file: &'a str,
        done: u64,
        total: u64,
    },
    /// Everything is checked, and the run folder exists.
    #[non_exhaustive]
    Start {
        folder: &'a RunFolder,
        devices: &'a str,
        /// The step that it goes on from, if it is resumed.
        resumed: Option<u64>,
    },
    /// Something other than a training step is under way.
    #[non_exhaustive]
    Working { what: &'a str },
    /// Something looks wrong, and the work goes on.
    #[non_exhaustive]
    Warning { text: &'a str },
    /// A function's or a game's program has written this to standard error.
    #[non_exhaustive]
    Printed { program: &'a str, text: &'a str },
    /// A step is complete.
    #[non_exhaustive]
    Step { metrics: &'a StepMetrics },
}

pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// Text from a model or a task, without the control characters that a terminal would obey.
#[doc(hidden)]
pub fn printable(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() && c != '\n' && c != '\t',
        "\u{fffd}",
    )
}
