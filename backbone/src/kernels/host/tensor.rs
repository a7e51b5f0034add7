//! candle's tensors as the host's [`DeviceTensor`]. Every result is contiguous.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use crate::kernels::tensor::DeviceTensor;

impl DeviceTensor for Tensor {
    fn size(&self) -> [usize; 2] {
        [self.dims()[0], self.dims()[1]]
    }

    fn row_range(&self, rows: Range<usize>) -> Result<Self> {
        self.narrow(0, rows.start, rows.len())
    }

    fn column_range(&self, columns: Range<usize>) -> Result<Self> {
        if columns.len() == self.dim(1)? {
            return Ok(self.clone());
        }
        self.narrow(1, columns.start, columns.len())?
            .force_contiguous()
    }

    fn with_width(&self, width: usize) -> Result<Self> {
        self.reshape(((), width))
    }

    fn transposed(&self) -> Result<Self> {
        self.t()?.contiguous()
    }

    fn join_rows(parts: &[Self]) -> Result<Self> {
        Tensor::cat(parts, 0)
    }

    fn join_columns(parts: &[Self]) -> Result<Self> {
        Tensor::cat(parts, 1)?.contiguous()
    }

    fn select_rows(&self, rows: &[u32]) -> Result<Self> {
        self.index_select(&Tensor::new(rows, &Device::Cpu)?, 0)
    }

    fn add_rows(self, rows: &[u32], x: &Self) -> Result<Self> {
        self.index_add(&Tensor::new(rows, &Device::Cpu)?, x, 0)
    }

    fn plus(&self, other: &Self) -> Result<Self> {
        self.broadcast_add(other)
    }

    fn times(&self, other: &Self) -> Result<Self> {
        self.broadcast_mul(other)
    }

    fn scale_and_shift(&self, scale: f64, shift: f64) -> Result<Self> {
        self.affine(scale, shift)
    }

    fn tanh(&self) -> Result<Self> {
        Tensor::tanh(self)
    }

    fn row_sums(&self) -> Result<Self> {
        self.sum_keepdim(1)
    }

    fn column_sums(&self) -> Result<Self> {
        self.sum_keepdim(0)
    }

    fn to_host(&self) -> Result<Tensor> {
        Ok(self.clone())
    }
}
