//! The loss, its gradient, and the optimizer.
//!
//! Start with `loss.rs`, which says what is minimised. `trainer.rs` runs the forward pass and then
//! the hand-written backward pass in `backward.rs`. The [`Optimizer`] turns the resulting
//! [`Gradient`] into new weights.

mod backward;
mod chunks;
mod gradient;
mod layer_backward;
mod loss;
mod moments;
mod optimizer;
mod trainer;
mod value_head;

pub use gradient::{FlatGradient, Gradient};
pub use loss::{ImportanceLimit, ImportanceSampling, Loss, Sequence};
pub use optimizer::Optimizer;
pub(crate) use trainer::{Mode, evaluate};
