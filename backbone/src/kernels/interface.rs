//! The [`Kernels`] trait, and the types of its arguments.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{Device, Result, Tensor};

use crate::model::layer::{Activation, Scoring};
use crate::model::quantization::QuantizedWeights;

/// Probabilities are summed in blocks of this many tokens, so that drawing a token copies one block
/// to the host instead of the whole vocabulary.
pub(crate) const VOCAB_BLOCK: usize = 256;

/// Stands for minus infinity, which would turn `p * log p` into NaN.
pub(super) const MASKED: f32 = -1e30;

/// Which way a weight matrix `W: [outputs, inputs]` is applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// `x Wᵀ`
    Forward,
    /// `dy W`
    Backward,
}

/// The term `(x downᵀ) up` that one LoRA adapter adds to some rows of a linear layer's output.
pub(crate) struct LoraTerm<'a> {
    pub rows: Range<usize>,
    /// `[rank, width of x]`
    pub down: &'a Tensor,
    /// `[rank, width of the output]`
    pub up: &'a Tensor,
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
    Only(Arc<[u32]>),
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

/// The transformer's operations on one device.
///
/// Activations are contiguous f32 matrices with one row per token. An `addend` is added to the
/// result, which saves a pass over memory. A tensor that is taken by value may be overwritten, so
/// the caller must hold no other handle to it.
pub(crate) trait Kernels: Clone + 'static {
    /// A weight matrix, in the form that `linear` reads fastest. Clones share their memory.
    type Matrix: Clone + Send + Sync;
    /// The KV cache slots that each row attends to.
    type Mask;

    fn device(&self) -> &Device;

    /// Prepares `weight: [outputs, inputs]`, which is on the host and may have any float type.
    fn load_matrix(&self, weight: &Tensor) -> Result<Self::Matrix>;

    /// By default this saves no memory.
    fn load_quantized(&self, weights: &QuantizedWeights) -> Result<Self::Matrix> {
        self.load_matrix(&weights.to_tensor()?)
    }

    /// Rows `ids` of the matrix.
    fn embed(&self, matrix: &Self::Matrix, ids: &[u32]) -> Result<Tensor>;

    /// Returns `addend` + the product + the LoRA terms, and each term's `x downᵀ`.
    /// The terms' rows must be disjoint and ascending.
    fn linear(
        &self,
        x: &Tensor,
        matrix: &Self::Matrix,
        direction: Direction,
        loras: &[LoraTerm],
        addend: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)>;

    /// `addend + aᵀ b`, which is the form that a weight's gradient takes.
    fn transposed_matmul(&self, a: &Tensor, b: &Tensor, addend: Option<Tensor>) -> Result<Tensor>;

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor>;

    /// `addend` + the gradient of `x`.
    fn rms_norm_backward(
        &self,
        dy: &Tensor,
        x: &Tensor,
        weight: &Tensor,
        eps: f32,
        addend: Option<&Tensor>,
    ) -> Result<Tensor>;

    /// The rotary position embedding. `cos` and `sin` are `[rows, pairs]`, and each head's first
    /// `pairs` dimensions are paired with its next. The backward pass is the same with `-sin`.
    fn rope(&self, x: Tensor, cos: &Tensor, sin: &Tensor, head_dim: usize) -> Result<Tensor>;

    /// `visible` lists, for each row, which of the `slots` it attends to.
    fn attention_mask(&self, visible: Vec<Vec<u32>>, slots: usize) -> Result<Self::Mask>;

    /// `q` is `[rows, heads * head_dim]`, and `k` and `v` are `[slots, kv_heads * head_dim]`.
    fn attention(&self, qkv: [&Tensor; 3], mask: &Self::Mask, scoring: Scoring) -> Result<Tensor>;

    /// The gradients of `q`, `k` and `v`.
    fn attention_backward(
        &self,
        dy: &Tensor,
        qkv: [&Tensor; 3],
        mask: &Self::Mask,
        scoring: Scoring,
    ) -> Result<[Tensor; 3]>;

    /// `activation(gate) * up`
    fn glu(&self, activation: Activation, gate: &Tensor, up: &Tensor) -> Result<Tensor>;

    /// The gradients of `gate` and `up`.
    fn glu_backward(
        &self,
        activation: Activation,
        dy: &Tensor,
        gate: &Tensor,
        up: &Tensor,
    ) -> Result<[Tensor; 2]>;

    /// Log-probabilities under each row's distribution. A token outside the support gets about
    /// [`MASKED`].
    fn log_softmax(&self, logits: Tensor, rows: &[Distribution], eos_ids: &[u32])
    -> Result<Tensor>;

    /// The total probability of each [`VOCAB_BLOCK`] as `[rows, blocks]`, and the entropy as
    /// `[rows, 1]`.
    fn block_probs_and_entropy(&self, logprobs: &Tensor) -> Result<[Tensor; 2]>;

    /// The gradient of the sum of `terms` with respect to the logits divided by the temperature.
    fn log_softmax_backward(&self, logprobs: Tensor, terms: &[LossTerm]) -> Result<Tensor>;
}
