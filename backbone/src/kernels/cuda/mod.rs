//! The kernels on a GPU. This launches what `backbone/cuda` holds, and leaves products to cuBLAS.
//!
//! Weights, the KV cache and the inputs of products are in the GPU's precision, which is bf16 where it
//! has that. Sums, the residual stream, logits and gradients of weights are in f32.

mod attention;
mod linear;
mod logits;
mod ops;
#[cfg(test)]
mod tests;
mod tiles;

pub(crate) use ops::CudaKernels;
