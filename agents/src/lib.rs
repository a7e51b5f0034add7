//! Who plays: role actors, backbone actors and the registry.
//!
//! A wave goes: each role is sent one [`Ask`], and queues its prompts with a backbone actor; each
//! backbone is sent [`Close`], and samples all it has in one batch; each role is sent [`Collect`].

mod backbone;
mod chat;
mod child;
mod endpoint;
mod guard;
mod learner;
mod objective;
mod program;
mod registry;
mod role;
mod tools;

pub use backbone::{BackboneActor, Close};
pub use chat::{Chat, Encoded, Example};
pub use child::Launch;
pub use coevo_backbone::{
    ADAPTER_FILES, Device, Error, Limits, Message, Model, Optimizer, Origin, Progress, Provenance,
    Result, Sampling, Shape, Truncation, Weights, export_adapter, export_model,
};
pub use endpoint::Endpoint;
pub use guard::{all, ask, guard};
pub use learner::{Learner, Update};
pub use objective::{Divisor, Lesson, Objective};
pub use program::Program;
pub use registry::{Registry, Seat};
pub use role::{
    Answer, Ask, Batch, Collect, Question, Refusal, RoleActor, Sampled, Settle, Settlement, Weigh,
};
pub use tools::{Mcp, Python, PythonLimits, Search, Sql, Tool};
