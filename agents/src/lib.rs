//! Who plays: role actors, the workers and their backbone actors, and the registry.
//!
//! A wave goes: each role is sent one [`Ask`], and encodes its prompts; [`sample`] has the workers sample
//! them all in one batch; each role is sent [`Collect`], and keeps its turns until [`Settle`].
//!
//! Internal to coevo: only what `coevo-engine` shows is stable.

mod backbone;
mod chat;
mod child;
mod drift;
mod endpoint;
mod guard;
mod learner;
mod objective;
mod patience;
mod program;
mod ray;
mod registry;
mod role;
mod tools;
mod waiting;
mod workers;

pub use chat::{Chat, ChatMessage, Encoded, Example};
pub use child::{Launch, Log, kill_children};
pub use coevo_backbone::{
    Device, Error, Limits, Message, Model, Optimizer, Origin, Provenance, Result, Sampling, Shape,
    Truncation, Weights, adapter_files, export_adapter, export_model, serve,
};
pub use endpoint::{Completion, Endpoint, EndpointSettings, Finish};
pub use guard::{all, ask, guard};
pub use learner::{Learner, Update};
pub use objective::{Divisor, Lesson, Objective};
pub use program::Program;
pub use ray::{Cluster, Group, Placement, Traffic};
pub use registry::{Latest, Registry, Seat};
pub use role::{
    Answer, Ask, Asked, Batch, Collect, Question, Queued, Refusal, RoleActor, Sampled, Settle,
    Settlement, Weigh, sample,
};
pub use tools::{MOST_SERVERS, Mcp, Python, PythonLimits, Search, Session, Sql, Tool};
pub use workers::{Worker, Workers};
