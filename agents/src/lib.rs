//! Who plays: role actors, backbone actors and the registry.
//!
//! A wave goes: each role is sent one [`Ask`], and queues its prompts with a backbone actor; each
//! backbone is sent [`Close`], and samples all it has in one batch; each role is sent [`Collect`].

mod backbone;
mod guard;
mod learner;
mod program;
mod registry;
mod role;

pub use backbone::{BackboneActor, Close};
pub use coevo_backbone::{
    ADAPTER_FILES, Device, Error, Limits, Message, Model, Origin, Progress, Provenance, Result,
    Sampling, Shape, Weights, export_adapter, export_model,
};
pub use guard::{ask, guard};
pub use learner::{Learner, Rates, Update};
pub use program::Program;
pub use registry::{Registry, Seat};
pub use role::{
    Answer, Ask, Batch, Chat, Collect, Encoded, Question, Refusal, RoleActor, Sampled, Settle,
    Settlement, Weigh,
};
