//! Finding, downloading, reading and writing files. Nothing here knows what a transformer is.
//!
//! Start with [`ModelFiles`], which finds a model's files in a folder or on the Hugging Face hub.
//! Those files may come from anyone, so `read.rs` and `pickle.rs` limit what they accept.

mod download;
mod files;
mod hub;
pub(crate) mod pickle;
pub(crate) mod read;
pub(crate) mod safetensors;

pub use download::Progress;
pub(crate) use files::ModelFiles;
pub(crate) use hub::HubRepo;
