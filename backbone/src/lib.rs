//! The tensor work: loading models, sampling from them, and training them.
//!
//! This crate knows nothing of roles or scenarios, and it is the only one that uses candle. A
//! [`Model`] is an architecture with a tokenizer. [`Weights`] are one policy's parameters on the
//! host. A [`Backbone`] loads them on a device, samples from them and computes their [`Gradient`].
//! Start reading at `backbone.rs`.
//!
//! Each module uses only those below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `worker` | Serves a backbone to another process |
//! | `backbone`, `self_check`, `runner`, `device` | A device, the versions loaded on it, and its jobs |
//! | `memory` | Estimates the memory that a run needs |
//! | `pooling` | Classifiers, reward models and sentence embeddings |
//! | `train` | The loss, the backward pass and the optimizer |
//! | `sample` | Batched decoding |
//! | `transformer` | Weights on a device, and the forward pass |
//! | `weights` | A policy's parameters, and their import and export |
//! | `kernels` | The operations, for the CPU and for a GPU |
//! | `model` | Model families, configuration and base weights |
//! | `chat` | Chat templates and tokenizers |
//! | `io` | The Hugging Face hub, and file formats |
//!
//! This crate is internal to coevo. Only what `coevo-engine` exports is stable.

mod backbone;
mod chat;
mod device;
mod error;
mod io;
mod kernels;
mod memory;
mod model;
mod pooling;
mod runner;
mod sample;
mod self_check;
#[cfg(test)]
mod tests;
mod train;
mod transformer;
mod weights;
mod worker;

pub use backbone::{Backbone, Job, JobOutput, Notice};
pub use chat::{Message, ParsedReply, ToolCall, ToolChoice, Tools};
pub use device::{BatchLimits, Device, Devices};
pub use error::{Error, Result};
pub use io::Progress;
pub use kernels::Truncation;
#[doc(hidden)]
pub use kernels::matmul_gflops;
pub use memory::MemoryEstimate;
pub use model::{InitShape, Model, ModelSource, Provenance, Quantization};
pub use pooling::{PoolingInput, PoolingModel, PoolingTask, Tokens};
pub use sample::{Choices, Reply, SampleRequest, SamplingParams, Streaming};
pub use train::{
    FlatGradient, Gradient, ImportanceLimit, ImportanceSampling, Loss, Optimizer, Sequence,
};
pub use weights::{VersionId, Weights, adapter_files, export_adapter, export_model};
pub use worker::{HANDSHAKE, WorkerRequest, WorkerResponse, serve};
