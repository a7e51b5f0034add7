//! What the transformer asks of a device.

use candle_core::{Result, Tensor};

use super::arguments::{
    Ancestry, Attended, BlockMatrix, Direction, Draw, Drawn, Heads, Input, LinearCall, Logits,
    LossTerm, Rotation, Scaled,
};
use super::gpu::GpuTensors;
use super::named::NamedTensors;
use super::tensor::DeviceTensor;
use crate::model::layer::{Activation, Scoring};
use crate::model::quantization::QuantizedWeights;

/// The transformer's steps on one device.
///
/// An `addend` is added to the result, which saves a pass over memory. A tensor that is taken by value
/// may be overwritten, so the caller must hold no other handle to it.
pub(crate) trait Kernels: Clone + 'static {
    type Tensor: DeviceTensor;
    /// A weight matrix, in the form that `linear` reads fastest. Clones share their memory.
    type Matrix: Clone + Send + Sync;
    /// The KV cache slots that each row attends to.
    type Mask;
    /// Rows of log-probabilities.
    type Logprobs;

    /// The most rows in a pass of sampling, which limits the activations' memory for long prompts.
    const PASS_ROWS: usize;
    /// The most rows of logits at a time.
    const LOGITS_ROWS: usize;
    /// Whether projections that read one input are faster as one matrix.
    const STACKS_PROJECTIONS: bool;

    /// Runs a pass that will often be the same as the last, except for what its tensors hold.
    fn recurring<T>(&self, pass: impl FnOnce() -> Result<T>) -> Result<T> {
        pass()
    }

    /// `host` is a vector or a matrix of any float type.
    fn upload(&self, host: &Tensor) -> Result<Self::Tensor>;

    /// One of the tensors that an optimizer left, if they are on this device.
    fn resident(&self, _tensors: &GpuTensors, _name: &str) -> Option<Self::Tensor> {
        None
    }

    /// Gives each matrix a name and a shape. They stay on this device.
    fn pack(
        &self,
        tensors: Vec<(String, Vec<usize>, Scaled<Self::Tensor>)>,
    ) -> Result<NamedTensors>;

    fn zeros(&self, size: [usize; 2]) -> Result<Self::Tensor>;

    /// Prepares `weight: [outputs, inputs]`.
    fn load_matrix(&self, weight: &Self::Tensor) -> Result<Self::Matrix>;

    /// Returns `None` if the device has no form for them that saves memory.
    fn load_quantized(&self, weights: &QuantizedWeights) -> Result<Option<Self::Matrix>>;

    /// Prepares LoRA's factors.
    fn load_factors(&self, factors: Vec<BlockMatrix<Self::Tensor>>) -> Result<Vec<Self::Tensor>>;

    /// Room for keys or values, whose first rows are a copy of `smaller`.
    fn kv_cache(&self, size: [usize; 2], smaller: Option<Self::Tensor>) -> Result<Self::Tensor>;

    /// Rows `ids` of the matrix.
    fn embed(&self, matrix: &Self::Matrix, ids: &[u32]) -> Result<Self::Tensor>;

    /// The input's value, in the precision that products read.
    fn evaluate(&self, input: Input<Self::Tensor>) -> Result<Self::Tensor>;

    /// Returns the output, and each LoRA term's `x downᵀ`.
    fn linear(
        &self,
        call: LinearCall<Self::Tensor, Self::Matrix>,
    ) -> Result<(Self::Tensor, Vec<Self::Tensor>)>;

    /// `addend + aᵀ b`, which is the form that a weight's gradient takes.
    fn transposed_matmul(
        &self,
        a: &Self::Tensor,
        b: &Self::Tensor,
        addend: Option<Self::Tensor>,
    ) -> Result<Self::Tensor>;

    /// `addend` + the gradient of `x` in [`Input::Normed`].
    fn rms_norm_backward(
        &self,
        dy: &Self::Tensor,
        x: &Self::Tensor,
        weight: &Self::Tensor,
        eps: f32,
        addend: Option<&Self::Tensor>,
    ) -> Result<Self::Tensor>;

    /// The gradients of the gate and up projections in [`Input::Activated`].
    fn glu_backward(
        &self,
        activation: Activation,
        dy: &Self::Tensor,
        gate_and_up: &[Self::Tensor; 2],
    ) -> Result<[Self::Tensor; 2]>;

    /// With `has_backward`, the rows are all the nodes in order, and a parent comes before its children.
    fn attention_mask(
        &self,
        ancestry: Ancestry,
        heads: Heads,
        has_backward: bool,
    ) -> Result<Self::Mask>;

    /// Rotates the queries and the keys. With a cache, this stores the keys and the values in their
    /// rows' slots, and returns the cache's in their place.
    fn rope(
        &self,
        qkv: [Self::Tensor; 3],
        rotation: &Rotation<Self::Tensor>,
        direction: Direction,
        cache: Option<(&[Self::Tensor; 2], &Self::Mask)>,
    ) -> Result<[Self::Tensor; 3]>;

    /// `q` is `[rows, heads * head_dim]`, and `k` and `v` are `[slots, kv_heads * head_dim]`.
    fn attention(
        &self,
        qkv: &[Self::Tensor; 3],
        mask: &Self::Mask,
        scoring: Scoring,
    ) -> Result<Attended<Self::Tensor>>;

    /// The gradients of `q`, `k` and `v`.
    fn attention_backward(
        &self,
        dy: &Self::Tensor,
        qkv: &[Self::Tensor; 3],
        attended: &Attended<Self::Tensor>,
        mask: &Self::Mask,
        scoring: Scoring,
    ) -> Result<[Self::Tensor; 3]>;

    /// Each draw comes with its row, and the rows ascend.
    fn draw(&self, logits: Logits<Self::Tensor>, draws: &[(usize, Draw)]) -> Result<Vec<Drawn>>;

    /// Also returns the log-probability of each target, which is a row and a token. The rows ascend.
    fn log_softmax(
        &self,
        logits: Logits<Self::Tensor>,
        targets: &[(usize, u32)],
    ) -> Result<(Self::Logprobs, Vec<f32>)>;

    /// The gradient of the sum of `terms` with respect to the logits divided by the temperature.
    fn log_softmax_backward(
        &self,
        logprobs: Self::Logprobs,
        terms: &[LossTerm],
    ) -> Result<Self::Tensor>;
}
