//! The bytes that a model's weights and its work take on a CPU.

use crate::config::Projection;
use crate::sampler::PASS_ROWS;
use crate::{Model, Weights};

const FLOAT: f64 = 4.0;

/// What each part of the work on a model costs, in bytes. They are floats so that no product of
/// large settings overflows.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The base weights, ready for sampling, or while they are being made.
    pub base: f64,
    /// The same with the transposed copy that a gradient passes through.
    pub trained_base: f64,
    /// All the parameters in f32.
    pub full: f64,
    /// An adapter of rank 1 on every linear layer of every block.
    pub rank: f64,
    /// A token's keys and values while sampling.
    pub cached_token: f64,
    /// What the update keeps of a token for the backward pass.
    pub kept_token: f64,
    /// The same with `recompute`.
    pub recomputed_token: f64,
    /// A token in the block that is being computed.
    working_token: f64,
    logits: f64,
}

impl Memory {
    /// What sampling needs beside its cache, for that many tokens.
    pub fn sampling(&self, tokens: f64) -> f64 {
        self.working_token * tokens.min(PASS_ROWS as f64) + self.logits * tokens.min(64.0)
    }

    /// What the update needs beside the tokens that it keeps, for a chunk of `tokens` whose
    /// sequences are `length` long. Each token lists those that it attends to.
    pub fn updating(&self, tokens: f64, length: f64) -> f64 {
        (2.0 * self.working_token + FLOAT * length / 2.0) * tokens + self.logits * tokens.min(64.0)
    }
}

impl Model {
    pub fn memory(&self) -> Memory {
        let config = &self.config;
        let [hidden, intermediate, layers, vocab] = [
            config.hidden,
            config.intermediate,
            config.layers,
            config.vocab,
        ]
        .map(|n| n as f64);
        let queries = (config.heads * config.head) as f64;
        let keys = (config.key_heads * config.head) as f64;
        let parameters = self.parameters() as f64;
        let width = self.stored_width() as f64;
        // Random weights are all made before the first is packed.
        let copies = if self.source().is_none() { 2.0 } else { 1.0 };
        let embedding = if config.tied { 0.0 } else { vocab * hidden };
        let unnormed = if config.head_norms {
            queries + keys
        } else {
            0.0
        };
        let kept = 2.0 * (hidden + queries + keys + intermediate) + unnormed;
        let sides = Projection::ALL.into_iter().flat_map(|p| config.shape(p));
        Memory {
            base: width * parameters * copies,
            trained_base: width * (2.0 * parameters - embedding),
            full: FLOAT * parameters,
            rank: FLOAT * layers * sides.sum::<usize>() as f64,
            cached_token: FLOAT * layers * 2.0 * keys,
            kept_token: FLOAT * layers * kept,
            recomputed_token: FLOAT * layers * hidden,
            working_token: FLOAT * (kept + intermediate),
            logits: FLOAT * vocab,
        }
    }
}

impl Weights {
    pub fn bytes(&self) -> f64 {
        let sizes = self.tensors.values().map(|tensor| tensor.elem_count());
        FLOAT * sizes.sum::<usize>() as f64
    }
}
