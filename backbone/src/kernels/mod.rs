//! The operations that the transformer is made of, each with its backward pass.
//!
//! candle's autograd is not used: its fused ops cut gradients, and its matrix product computes a
//! gradient for frozen weights. [`Plain`] writes each operation with candle's device-generic ops;
//! [`Tuned`] is the CPU fast path, and is tested against it. Activations are contiguous f32
//! matrices with one row per token.

mod plain;
mod rate;
#[cfg(test)]
mod tests;
#[allow(unsafe_code)]
mod tuned;

use std::ops::Range;
use std::sync::Arc;

use candle_core::{Device, Result, Tensor};

use crate::Choices;
pub(crate) use plain::Plain;
pub use rate::matrix_rate;
pub(crate) use tuned::{Isa, Tuned};

/// The vocabulary is summed in blocks of this size, so that a draw reads one block, not a row.
pub(crate) const BLOCK: usize = 256;

/// Which way a matrix `W: [out, in]` is applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// `x Wᵀ`
    Forward,
    /// `dy W`
    Backward,
}

/// Adds `(x downᵀ) up` to some rows of a product.
pub(crate) struct LowRank<'a> {
    pub rows: Range<usize>,
    /// `[rank, width of x]`
    pub down: &'a Tensor,
    /// `[rank, width of the product]`
    pub up: &'a Tensor,
}

/// What a row of logits is turned into.
#[derive(Clone, Debug)]
pub(crate) struct Distribution {
    pub temperature: f32,
    pub support: Support,
}

/// The tokens that can be drawn.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Support {
    All,
    /// The reply is still shorter than its `min_tokens`.
    NotEnd,
    Only(Arc<[u32]>),
}

impl Support {
    /// For the token that follows `reply`.
    pub fn after(reply: &[u32], min_tokens: usize, choices: Option<&Choices>) -> Self {
        match choices {
            Some(choices) => Self::Only(choices.next(reply)),
            None if reply.len() < min_tokens => Self::NotEnd,
            None => Self::All,
        }
    }
}

/// A term `weight * log p(token) - bonus * entropy` of the loss.
pub(crate) struct Term {
    pub row: usize,
    pub token: u32,
    pub weight: f32,
    pub bonus: f32,
}

/// A tensor taken by value may be overwritten, so the caller must hold no other handle to it.
pub(crate) trait Kernels: 'static {
    /// A weight matrix, in the form that `linear` reads fastest.
    type Matrix: Send + Sync;
    /// The cache slots that each row attends to.
    type Mask;

    fn device(&self) -> &Device;

    /// Prepares `weight: [out, in]`, which is on the host and of any float type.
    fn matrix(&self, weight: &Tensor) -> Result<Self::Matrix>;

    /// Rows `ids` of the matrix.
    fn embed(&self, matrix: &Self::Matrix, ids: &[u32]) -> Result<Tensor>;

    /// `onto` + the product + the adapters' terms; and each adapter's `x downᵀ`.
    /// The adapters' rows are disjoint and ascending.
    fn linear(
        &self,
        x: &Tensor,
        matrix: &Self::Matrix,
        direction: Direction,
        adapters: &[LowRank],
        onto: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)>;

    /// `onto + aᵀ b`: the gradient of a weight.
    fn outer(&self, a: &Tensor, b: &Tensor, onto: Option<Tensor>) -> Result<Tensor>;

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor>;

    /// `onto` + the gradient of `x`.
    fn rms_norm_backward(
        &self,
        dy: &Tensor,
        x: &Tensor,
        weight: &Tensor,
        eps: f32,
        onto: Option<&Tensor>,
    ) -> Result<Tensor>;

    /// Rotates the two halves of each head; `cos` and `sin` are `[rows, head / 2]`.
    /// The backward pass is the rotation by `-sin`.
    fn rotate(&self, x: Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor>;

    fn mask(&self, visible: Vec<Vec<u32>>, slots: usize) -> Result<Self::Mask>;

    /// `q: [rows, heads * head]`; `k` and `v`: `[slots, key heads * head]`.
    fn attention(&self, qkv: [&Tensor; 3], mask: &Self::Mask, head: usize) -> Result<Tensor>;

    /// The gradients of `q`, `k` and `v`.
    fn attention_backward(
        &self,
        dy: &Tensor,
        qkv: [&Tensor; 3],
        mask: &Self::Mask,
        head: usize,
    ) -> Result<[Tensor; 3]>;

    /// `silu(gate) * up`
    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor>;

    /// The gradients of `gate` and `up`.
    fn swiglu_backward(&self, dy: &Tensor, gate: &Tensor, up: &Tensor) -> Result<[Tensor; 2]>;

    /// Log-probabilities under each row's distribution. A barred token gets about [`BARRED`].
    fn log_softmax(&self, logits: Tensor, rows: &[Distribution], ends: &[u32]) -> Result<Tensor>;

    /// The probability in each [`BLOCK`] of each row, and each row's entropy `[rows, 1]`.
    fn mass(&self, logprobs: &Tensor) -> Result<[Tensor; 2]>;

    /// The gradient of the sum of `terms` with respect to the tempered logits.
    fn log_softmax_backward(&self, logprobs: Tensor, terms: &[Term]) -> Result<Tensor>;
}

/// Stands for minus infinity, which would make `p * log p` not a number.
const BARRED: f32 = -1e30;

/// The sums of each row's weights and of its bonuses.
fn row_totals(terms: &[Term], rows: usize) -> [Vec<f32>; 2] {
    let (mut weights, mut bonuses) = (vec![0.0; rows], vec![0.0; rows]);
    for term in terms {
        weights[term.row] += term.weight;
        bonuses[term.row] += term.bonus;
    }
    [weights, bonuses]
}
