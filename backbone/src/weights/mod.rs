//! A policy's own parameters, and their exchange with PEFT and transformers.
//!
//! Start with [`Weights`] in `policy.rs`. An adapter's tensors keep the names that PEFT gives them,
//! which `peft_names.rs` explains.

mod export;
mod peft_config;
mod peft_import;
pub(crate) mod peft_names;
mod policy;

pub use export::{export_adapter, export_model};
pub use peft_import::adapter_files;
pub(crate) use policy::WeightsKind;
pub use policy::{VersionId, Weights};
