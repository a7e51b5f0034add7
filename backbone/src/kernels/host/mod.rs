//! The kernels on the host, put together from simple operations on candle's tensors.

mod draw;
mod kernels;
mod ops;
#[cfg(test)]
mod reference;
mod tensor;
mod truncation;

pub(super) use ops::{HostOps, MASKED, VOCAB_BLOCK};
#[cfg(test)]
pub(crate) use reference::ReferenceOps;
