//! Sampling replies in batches.
//!
//! Start with the types in `request.rs`, and then read the decoding loop in `sampler.rs`. At each
//! step, `prefix_cache.rs` says which tokens to compute, `draw.rs` picks the next ones and
//! `generation.rs` decides which replies have ended.

mod choices;
mod draw;
mod generation;
mod prefix_cache;
mod request;
mod sampler;

pub use choices::Choices;
pub(crate) use choices::next_token_support;
pub use request::{Reply, SampleRequest, SamplingParams, Streaming};
pub(crate) use sampler::Sampler;
