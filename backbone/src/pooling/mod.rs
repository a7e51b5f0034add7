//! Models that read a whole text and give a few numbers: classifiers, reward models and sentence
//! embeddings. They run on the CPU, and are never trained.
//!
//! Start with [`PoolingModel`] in `model.rs`. The network is either an encoder of the BERT family, which
//! `encoder_config.rs` describes and `encoder.rs` computes, or the transformer that policies use, with
//! a score head (`decoder.rs`).

mod decoder;
mod encoder;
mod encoder_config;
mod layers;
mod model;
mod relative_positions;
mod sentence_config;
mod tokenizer;

pub use model::{PoolingInput, PoolingModel, PoolingTask};
pub use tokenizer::Tokens;
