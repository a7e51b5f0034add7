//! The operations that the host's kernels are made of.

use candle_core::{Result, Tensor};

use crate::kernels::arguments::{Direction, Distribution, LoraTerm, LossTerm};
use crate::model::layer::{Activation, Scoring};
use crate::model::quantization::QuantizedWeights;

/// Probabilities are summed in blocks of this many tokens, so that drawing a token goes through one
/// block instead of the whole vocabulary.
pub(crate) const VOCAB_BLOCK: usize = 256;

/// Stands for minus infinity, which would turn `p * log p` into NaN.
pub(crate) const MASKED: f32 = -1e30;

/// All activations are contiguous f32 matrices.
pub(crate) trait HostOps: Clone + 'static {
    /// A weight matrix, in the form that `linear` reads fastest. Clones share their memory.
    type Matrix: Clone + Send + Sync;
    /// The KV cache slots that each row attends to.
    type Mask;

    /// Prepares `weight: [outputs, inputs]`, which may have any float type.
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
        loras: &[LoraTerm<Tensor>],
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
