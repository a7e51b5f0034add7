//! The types that the kernels take and return. `T` is a tensor on the kernels' device.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::layer::Activation;

/// Which way a weight matrix `W: [outputs, inputs]` or a rotation is applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// `x Wᵀ`
    Forward,
    /// `dy W`
    Backward,
}

/// The term `(x downᵀ) up` that one LoRA adapter adds to some rows of a linear layer's output.
pub(crate) struct LoraTerm<'a, T> {
    pub rows: Range<usize>,
    /// `[rank, width of x]`
    pub down: &'a T,
    /// `[rank, width of the output]`
    pub up: &'a T,
    /// Where projections are stacked, `up` is 0 outside blocks on its diagonal. This is the first
    /// `[rank, column]` of each block after the first.
    pub corners: &'a [[usize; 2]],
}

/// A linear module's input, with the step before it, which a GPU does in the same kernel.
pub(crate) enum Input<'a, T> {
    Plain(&'a T),
    /// The RMS norm of each row, or of each head if the weight `[1, width]` is as wide as a head.
    Normed {
        x: &'a T,
        weight: &'a T,
        eps: f32,
    },
    /// `activation(gate) * up`
    Activated(Activation, &'a [T; 2]),
}

impl<T> Clone for Input<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Input<'_, T> {}

/// `addend + bias + input times matrix + the LoRA terms`
pub(crate) struct LinearCall<'a, T, M> {
    pub input: Input<'a, T>,
    pub matrix: &'a M,
    pub direction: Direction,
    /// Their rows must be disjoint and ascending.
    pub loras: &'a [LoraTerm<'a, T>],
    /// `[1, outputs]`
    pub bias: Option<&'a T>,
    pub addend: Option<&'a T>,
    /// Whether the result must be in f32, as logits and the residual stream are.
    pub is_precise: bool,
}

impl<'a, T, M> LinearCall<'a, T, M> {
    pub fn new(input: Input<'a, T>, matrix: &'a M, direction: Direction) -> Self {
        Self {
            input,
            matrix,
            direction,
            loras: &[],
            bias: None,
            addend: None,
            is_precise: false,
        }
    }
}

/// `tensor * scale`, as a part of something larger.
pub(crate) struct Scaled<T> {
    pub tensor: T,
    pub scale: f64,
}

/// A matrix that is 0 outside its blocks. Each block lies below the one before it.
pub(crate) struct BlockMatrix<T> {
    pub columns: usize,
    /// Each with its first column.
    pub blocks: Vec<(usize, Scaled<T>)>,
}

/// The rotary position embedding of some rows. Each head's first `pairs` dimensions are paired with its
/// next.
pub(crate) struct Rotation<T> {
    /// Each `[rows, pairs]`.
    pub cos: T,
    pub sin: T,
    pub head_dim: usize,
}

/// What the rows of a pass attend to: each sees the last `window` nodes on the path to its own. A node's
/// index is its slot in the KV cache.
#[derive(Clone, Copy)]
pub(crate) struct Ancestry<'a> {
    /// By node. That of a node at position 0 means nothing.
    pub parents: &'a [u32],
    pub positions: &'a [u32],
    /// By row.
    pub nodes: &'a [usize],
    pub window: usize,
}

impl Ancestry<'_> {
    /// The nodes that `node` attends to, with itself last.
    pub fn visible(&self, mut node: usize) -> Vec<u32> {
        let mut path = vec![0; self.window.min(self.positions[node] as usize + 1)];
        for slot in path.iter_mut().rev() {
            *slot = node as u32;
            node = self.parents[node] as usize;
        }
        path
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Heads {
    pub queries: usize,
    pub keys: usize,
}

/// The output of attention.
pub(crate) struct Attended<T> {
    pub y: T,
    /// The logarithms of the softmax's sums, if the backward pass needs them.
    pub log_sums: Option<T>,
}

/// How a row of logits becomes a distribution over the next token.
#[derive(Clone, Debug)]
pub(crate) struct Distribution {
    pub temperature: f32,
    pub support: Support,
}

/// The tokens that can be drawn.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Support {
    All,
    /// All but the end-of-sequence tokens.
    NoEos,
    /// In ascending order.
    Only(Arc<[u32]>),
}

/// Rows of logits, which the kernels may overwrite.
pub(crate) struct Logits<'a, T> {
    pub values: T,
    pub rows: Vec<Distribution>,
    /// In ascending order.
    pub eos_ids: &'a [u32],
}

/// As in transformers, the temperature is applied first, then `top_k`, and then `top_p`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Truncation {
    pub top_k: usize,
    pub top_p: f64,
}

/// How to get a token from a distribution. A point runs from 0 to 1 along the tokens' probabilities.
#[derive(Clone, Copy)]
pub(crate) enum Draw {
    Given(u32),
    Greedy,
    Random(f64),
    Truncated(f64, Truncation),
}

#[derive(Debug)]
pub(crate) struct Drawn {
    pub token: u32,
    /// It is NaN if the logits are not numbers.
    pub logprob: f32,
    pub entropy: f64,
    /// The tokens that truncation left, in ascending order.
    pub candidates: Option<Arc<[u32]>>,
}

/// One term of the loss: `logprob_weight * log p(token) - entropy_weight * entropy`.
pub(crate) struct LossTerm {
    pub row: usize,
    pub token: u32,
    pub logprob_weight: f32,
    pub entropy_weight: f32,
}

/// For each row, the sum of its terms' log-probability weights and that of their entropy weights.
pub(super) fn row_totals(terms: &[LossTerm], rows: usize) -> [Vec<f32>; 2] {
    let mut logprob_weights = vec![0.0; rows];
    let mut entropy_weights = vec![0.0; rows];
    for term in terms {
        logprob_weights[term.row] += term.logprob_weight;
        entropy_weights[term.row] += term.entropy_weight;
    }
    [logprob_weights, entropy_weights]
}

/// The constants of one step of AdamW.
#[derive(Clone, Copy)]
pub(crate) struct AdamStep {
    /// The gradient is multiplied by this.
    pub clip: f32,
    /// `1 - beta`, for the first and the second moment.
    pub rates: [f32; 2],
    pub step_size: f32,
    pub correction2_sqrt: f32,
    pub eps: f32,
}
