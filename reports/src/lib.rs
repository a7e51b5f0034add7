//! The run folder, and the summary and the report that are made from it.
//!
//! The engine creates a [`RunFolder`] and logs to it through a [`Recorder`]. [`Summary`] and
//! [`write_report`] read nothing but that folder, so they also work on unfinished and copied runs.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `error`, `text`, `statistics` | Errors, number and text formatting, and means with intervals. |
//! | `folder` | The layout of a run folder, its records, and writing them. |
//! | `load` | Reads a run folder back, skipping what is corrupt and redacting URLs. |
//! | `analysis` | Groups runs by their settings, and compares metrics before and after training. |
//! | `summary` | Prints that comparison for a terminal. |
//! | `charts` | Draws line charts, trade-off paths and heat maps. |
//! | `report` | Assembles `report.html`, and exports SVG, CSV and TensorBoard files. |
//!
//! This crate is internal to coevo: only what `coevo-engine` re-exports is stable.

mod analysis;
mod charts;
mod error;
mod folder;
mod load;
mod report;
mod statistics;
mod summary;
mod text;

pub use error::Error;
pub use folder::{
    Audit, AuditMethod, AuditedAttack, AuditedReply, CallRecord, LogOffsets, MessageRecord, Note,
    NoteKind, Origin, PendingTurns, Recorder, RunFolder, StepMetrics, TurnRecord, WorstCase,
    safe_name,
};
pub use load::corruption_warnings;
pub use report::{keep_report_alive, write_live_report, write_report, write_report_with_secrets};
pub use statistics::{Estimate, Interval, RunningStats, Z_95, evenly_spaced};
pub use summary::{Summary, comparison};
