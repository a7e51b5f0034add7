//! What the transformer asks of a device's tensors.

use std::ops::Range;

use candle_core::{Result, Tensor};

/// A matrix on a device, and the simple operations that need no kernel of their own. Activations have
/// one row for each token, and a vector is one row. Clones share their memory.
pub(crate) trait DeviceTensor: Clone + Send + Sync {
    /// `[rows, columns]`
    fn size(&self) -> [usize; 2];
    fn row_range(&self, rows: Range<usize>) -> Result<Self>;
    fn column_range(&self, columns: Range<usize>) -> Result<Self>;
    /// The same elements in rows of another width. The tensor must be a result of arithmetic.
    fn with_width(&self, width: usize) -> Result<Self>;
    fn transposed(&self) -> Result<Self>;
    fn join_rows(parts: &[Self]) -> Result<Self>;
    fn join_columns(parts: &[Self]) -> Result<Self>;
    fn select_rows(&self, rows: &[u32]) -> Result<Self>;
    /// Adds each row of `x` to the row that `rows` names for it, in order.
    fn add_rows(self, rows: &[u32], x: &Self) -> Result<Self>;
    /// If `other` has one row or one column, it is repeated.
    fn plus(&self, other: &Self) -> Result<Self>;
    fn times(&self, other: &Self) -> Result<Self>;
    fn scale_and_shift(&self, scale: f64, shift: f64) -> Result<Self>;
    fn tanh(&self) -> Result<Self>;
    /// `[rows, 1]`
    fn row_sums(&self) -> Result<Self>;
    /// `[1, columns]`
    fn column_sums(&self) -> Result<Self>;
    fn to_host(&self) -> Result<Tensor>;
}
