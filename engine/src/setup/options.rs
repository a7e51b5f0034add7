//! The options of a run that are not part of its scenario.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use coevo_reports::{Origin, RunFolder};

use super::placement::Ray;

/// Where run folders go by default.
pub(crate) const RUNS: &str = "runs";

/// Where a run goes, and how it starts and stops.
#[derive(Default)]
#[non_exhaustive]
pub struct Options {
    /// The run folder; by default a new one under `runs/`, or with `resume` the newest there.
    pub out: Option<PathBuf>,
    /// Whether to continue the run in that folder, if there is one.
    pub resume: bool,
    /// Whether it may go on with programs whose code has changed. The folder then keeps both versions.
    pub allow_changed_code: bool,
    /// A cluster whose workers take the place of this machine's devices. The plan must be from
    /// [`Plan::for_run`](crate::Plan::for_run).
    pub ray: Option<Ray>,
    /// The runs that its policies' adapters were taken from, to be recorded.
    #[doc(hidden)]
    pub origins: Vec<Origin>,
    /// Setting this saves the last complete step, and ends the run with [`Error::Interrupted`](crate::Error::Interrupted).
    pub stop: Arc<AtomicBool>,
}

impl Options {
    /// The folder that an earlier run has taken, if this one is to continue it.
    pub(crate) fn resumed(&self, name: &str) -> Option<RunFolder> {
        let path = self
            .out
            .clone()
            .or_else(|| RunFolder::newest(RUNS.as_ref(), name));
        RunFolder::claimed(&path.filter(|_| self.resume)?)
    }
}
