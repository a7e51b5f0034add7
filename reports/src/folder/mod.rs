//! The run folder: which files it has, what their lines hold, and how they are written.
//!
//! Start with [`RunFolder`]. A [`Recorder`] appends the `records` to the folder's three logs, and
//! holds a `lock` that keeps out a second writer.

mod audit;
mod files;
mod lock;
mod origin;
mod pending_turns;
mod recorder;
mod records;
mod run_folder;

pub use audit::{Audit, AuditMethod, AuditedAttack, AuditedReply, WorstCase};
pub use files::{safe_name, write_atomically};
pub(crate) use origin::ORIGINS_FILE;
pub use origin::Origin;
pub use pending_turns::PendingTurns;
pub use recorder::{LogOffsets, Recorder};
pub use records::{CallRecord, MessageRecord, Note, NoteKind, StepMetrics, TurnRecord};
pub use run_folder::RunFolder;
