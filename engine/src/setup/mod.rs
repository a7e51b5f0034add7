//! All that can be checked and decided about a run before any weights load. Start at [`Plan`].

mod convert;
mod describe;
mod dry_run;
pub(crate) mod memory;
mod models;
mod native;
mod options;
mod placement;
mod plan;
pub(crate) mod provenance;
pub(crate) mod purpose;
mod warnings;

pub(crate) use convert::{
    encode_example, to_chat, to_ending, to_figures, to_message, to_messages, to_reply, to_sampling,
};
pub(crate) use memory::{EVAL_BATCH_EPISODES, worker_limits};
pub(crate) use models::open_model;
pub use native::Position;
pub(crate) use native::{NativeFunction, NativeGame};
pub use options::Options;
pub(crate) use options::RUNS;
pub use placement::Ray;
pub(crate) use placement::WorkerLayout;
pub use plan::Plan;
