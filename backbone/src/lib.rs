//! The tensor work: loading, transformer, adapters, sampling, loss and optimizer.
//!
//! This crate knows no roles and no scenarios, and is the only one that names candle. A [`Model`]
//! is what can be known without weights; [`Weights`] are a policy's parameters on the host; a
//! [`Backbone`] holds them on a device, samples from them and computes their [`Gradient`].
//!
//! Internal to coevo: only what `coevo-engine` shows is stable.

mod backbone;
mod backward;
mod bounds;
mod chat;
mod checkpoint;
mod choices;
mod config;
mod error;
mod export;
mod files;
mod generation;
mod gradient;
mod hub;
mod init;
mod job;
mod kernels;
mod memory;
mod model;
mod network;
mod optimizer;
mod peft;
mod peft_config;
mod pickle;
mod plain;
mod sampler;
mod template;
mod template_limits;
#[cfg(test)]
mod tests;
mod tool_calls;
mod transformer;
mod tree;
mod truncation;
mod vocabulary;
mod weights;
mod wire;

pub use backbone::{Backbone, Device, Limits, VersionId};
pub use chat::Message;
pub use choices::Choices;
pub use error::{Error, Result};
pub use export::{export_adapter, export_model};
pub use files::Progress;
pub use gradient::{Gradient, Loss, Sequence, Stale};
pub use init::Shape;
pub use job::{Done, Job};
#[doc(hidden)]
pub use kernels::matrix_rate;
pub use memory::Memory;
pub use model::{Model, Origin, Provenance};
pub use optimizer::Optimizer;
pub use peft::adapter_files;
pub use sampler::{Prompt, Reply, Sampling};
pub use truncation::Truncation;
pub use weights::Weights;
pub use wire::{Answer, GREETING, Order, serve};
