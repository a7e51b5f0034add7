//! A GPU's memory and its queue of work.
//!
//! `driver.rs` is all that is asked of a device. `nvidia.rs` does that with CUDA and cuBLAS, and
//! `emulator.rs` with the same kernels compiled for the host. Everything above the driver, from grids
//! and arguments to the allocator, is therefore tested without a GPU.

mod driver;
#[cfg(test)]
pub(crate) mod emulator;
mod launch;
// CUDA is a C library.
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod nvidia;
mod packed;
mod queue;
mod tensor;

#[cfg(test)]
pub(crate) use driver::Driver;
pub(crate) use driver::Precision;
pub(super) use launch::{Arguments, Table, arguments};
#[cfg(feature = "cuda")]
pub(crate) use nvidia::{Nvidia, gpu_count};
pub(crate) use packed::GpuTensors;
pub(crate) use queue::Gpu;
pub(super) use tensor::{GpuTensor, copy_each, gemm, row_threads};
