//! The operations that the transformer is made of, each with its backward pass.
//!
//! Start with the [`Kernels`] trait in `interface.rs`. It has two implementations:
//! [`GenericKernels`] is written with candle's device-generic operations and is what a GPU runs,
//! and [`CpuKernels`] is the fast path for the CPU, which the tests compare with the generic one.
//!
//! candle's autograd is not used, because its fused operations cut the gradient and its matrix
//! product also computes a gradient for frozen weights.

// SIMD intrinsics, and threads that write disjoint parts of one output, need `unsafe`.
#[allow(unsafe_code)]
mod cpu;
mod generic;
mod interface;
#[cfg(test)]
mod tests;

pub(crate) use cpu::CpuKernels;
pub use cpu::matmul_gflops;
pub(crate) use generic::GenericKernels;
pub(crate) use interface::{
    Direction, Distribution, Kernels, LoraTerm, LossTerm, Support, VOCAB_BLOCK,
};
