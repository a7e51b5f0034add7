//! The steps that the transformer is made of, each with its backward pass.
//!
//! Start with the [`Kernels`] trait in `interface.rs`. [`CudaKernels`] implements it for a GPU, with
//! few and fused launches on a device from `gpu/`. `host/` implements it from simpler operations, which [`CpuKernels`] has.
//!
//! candle holds the tensors on the host. Its autograd is not used, because its fused operations cut
//! the gradient and its matrix product also computes a gradient for frozen weights.

mod arguments;
// SIMD intrinsics, and threads that write disjoint parts of one output, need `unsafe`.
#[allow(unsafe_code)]
mod cpu;
mod cuda;
pub(crate) mod gpu;
mod host;
mod interface;
mod named;
mod tensor;

pub use arguments::Truncation;
pub(crate) use arguments::{
    AdamStep, Ancestry, Attended, BlockMatrix, Direction, Distribution, Draw, Drawn, Heads, Input,
    LinearCall, Logits, LoraTerm, LossTerm, Rotation, Scaled, Support,
};
pub(crate) use cpu::CpuKernels;
pub use cpu::matmul_gflops;
pub(crate) use cuda::CudaKernels;
#[cfg(test)]
pub(crate) use host::ReferenceOps;
pub(crate) use interface::Kernels;
pub(crate) use named::NamedTensors;
pub(crate) use tensor::DeviceTensor;
