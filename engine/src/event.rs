//! What a command tells whoever is watching it.

use std::sync::Arc;

use coevo_reports::{RunFolder, StepMetrics};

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
