//! The transformer on a device, and its forward pass. Sampling and training both run this code.
//!
//! A batch is a [`PrefixTree`] of tokens, so a prefix that sequences share is computed once. Start
//! with [`ForwardPass`], which computes some nodes of that tree with the weights in a [`Network`].
//! Different rows of one pass can use different [`Adapter`]s. The arithmetic is in [`decoder_layer`].
//! A model that is split among devices has a stage and a pass on each.

mod activation_cache;
mod adapter;
mod decoder_layer;
mod forward;
mod lm_head;
mod modules;
mod network;
mod prefix_tree;
mod routing;
mod stage;
mod version;

pub(crate) use activation_cache::{ActivationCache, Wanted};
pub(crate) use adapter::{Adapter, LoraFactors, Module};
pub(crate) use decoder_layer::{Activations, Caches, ModuleActivations, decoder_layer};
pub(crate) use forward::{ForwardPass, Variant, scaled};
pub(crate) use lm_head::{HeadActivations, LogitsRow, group_by_row, head_input, lm_head};
pub(crate) use modules::stored_parts;
pub(crate) use network::Network;
pub(crate) use prefix_tree::{PrefixTree, common_prefix};
pub(crate) use routing::Routing;
pub(crate) use stage::{Stream, divide_layers, layer_devices};
pub(crate) use version::LoadedVersion;
