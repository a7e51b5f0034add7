//! A policy's weights at one point in training.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use coevo_backbone::VersionId;

use crate::{Model, Weights};

/// A version never changes once it is published, so episodes and updates can share it freely.
pub(crate) struct Version {
    pub id: VersionId,
    /// The step after which it was published. The starting weights have step 0.
    pub step: u64,
    pub model: Arc<Model>,
    pub weights: Weights,
    /// A snapshot can be loaded again under the same id after everyone has dropped it, so a Ray
    /// cluster keeps its copy.
    pub is_snapshot: Arc<AtomicBool>,
}
