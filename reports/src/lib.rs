//! What is recorded: the run folder, and the report made from it.
//!
//! The engine makes a [`RunFolder`] and logs to it through a [`Recorder`]. [`Summary`] and
//! [`write_report`] read nothing but that folder, so they work on unfinished and copied runs too.
//!
//! Internal to coevo: only what `coevo-engine` shows is stable.

mod cautions;
mod damage;
mod error;
mod events;
mod figures;
mod folder;
mod groups;
mod history;
mod lines;
mod lineup;
mod lock;
mod outline;
mod recorder;
mod records;
mod report;
mod run;
mod statistics;
mod summary;
mod table;
mod text;
mod urls;

pub use damage::damage;
pub use error::Error;
pub use folder::RunFolder;
pub use recorder::{Extent, Recorder};
pub use records::{About, Interval, MessageRecord, Note, StepMetrics, TurnRecord};
pub use report::{write_live_report, write_report};
pub use statistics::{Estimate, Tally, Z};
pub use summary::{Summary, comparison};
