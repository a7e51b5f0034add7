//! The speed of the CPU's matrix product, which the benchmark compares a whole step with.

use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor};

use super::ops::CpuKernels;
use crate::kernels::arguments::Direction;
use crate::kernels::host::HostOps;

/// The best GFLOP/s of `repeats` products `[rows, inputs] x [inputs, outputs]` with bf16 weights.
pub fn matmul_gflops([rows, inputs, outputs]: [usize; 3], repeats: usize) -> Result<f64> {
    let kernels = CpuKernels::fastest();
    let random = |rows| Tensor::rand(-1f32, 1.0, (rows, inputs), &Device::Cpu);
    let x = random(rows)?;
    let matrix = kernels.load_matrix(&random(outputs)?.to_dtype(DType::BF16)?)?;
    let mut fastest = f64::INFINITY;
    for _ in 0..repeats {
        let start = Instant::now();
        kernels.linear(&x, &matrix, Direction::Forward, &[], None)?;
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }
    Ok(2e-9 * (rows * inputs * outputs) as f64 / fastest)
}
