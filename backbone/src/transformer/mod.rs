//! The transformer on a device, and its forward pass. Sampling and training both run this code.
//!
//! A batch is a [`PrefixTree`] of tokens, so a prefix that sequences share is computed once. Start
//! with [`ForwardPass`], which computes some nodes of that tree with the weights in a [`Network`].
//! Different rows of one pass can use different [`Adapter`]s. The arithmetic is in [`decoder_layer`].

mod activation_cache;
mod adapter;
mod decoder_layer;
mod forward;
mod lm_head;
mod network;
mod prefix_tree;
mod routing;
mod version;

pub(crate) use activation_cache::{ActivationCache, Wanted};
pub(crate) use adapter::{Adapter, LoraFactors};
pub(crate) use decoder_layer::{Activations, Caches, ModuleActivations, decoder_layer};
pub(crate) use forward::{ForwardPass, KvCache, Variant, scaled};
pub(crate) use lm_head::{
    CPU_LOGITS_ROWS, HeadActivations, LogitsRow, gather, group_by_row, lm_head, max_logits_rows,
};
pub(crate) use network::Network;
pub(crate) use prefix_tree::{PrefixTree, common_prefix};
pub(crate) use routing::Routing;
pub(crate) use version::LoadedVersion;
