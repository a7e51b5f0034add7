//! The fast path for the CPU: packed weights, SIMD, and fused operations that work directly on a
//! tensor's memory.
//!
//! Start with `ops.rs`, which implements the kernels by splitting each one between threads
//! (`parallel.rs`, `thread_pool.rs`). The arithmetic is in `matmul.rs`, `quantized.rs`,
//! `attention.rs`, `lora.rs` and `rowwise.rs`, and `simd.rs` compiles it once for each instruction set.
//!
//! No result depends on the number of threads, or on which other rows are in the batch.

mod attention;
mod benchmark;
mod lora;
mod math;
mod matmul;
mod matrix;
mod ops;
mod parallel;
mod quantized;
mod rowwise;
mod simd;
mod small_matmul;
mod storage;
#[cfg(test)]
mod tests;
mod thread_pool;

pub use benchmark::matmul_gflops;
pub(crate) use ops::CpuKernels;
