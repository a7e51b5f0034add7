//! The speed of the CPU's matrix product, against which the benchmark sets a whole step.

use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor};

use super::{Direction, Isa, Kernels, Tuned};

/// The best rate seen, in GFLOP/s, on `[rows, inputs] x [inputs, outputs]` with bf16 weights.
pub fn matrix_rate([rows, inputs, outputs]: [usize; 3], repeats: usize) -> Result<f64> {
    let kernels = Tuned(Isa::available()[0]);
    let random = |rows| Tensor::rand(-1f32, 1.0, (rows, inputs), &Device::Cpu);
    let (x, matrix) = (
        random(rows)?,
        kernels.matrix(&random(outputs)?.to_dtype(DType::BF16)?)?,
    );
    let mut fastest = f64::INFINITY;
    for _ in 0..repeats {
        let start = Instant::now();
        kernels.linear(&x, &matrix, Direction::Forward, &[], None)?;
        fastest = fastest.min(start.elapsed().as_secs_f64());
    }
    Ok(2e-9 * (rows * inputs * outputs) as f64 / fastest)
}
