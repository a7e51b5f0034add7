//! One version of a policy on a device.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::adapter::Adapter;
use super::network::Network;
use crate::kernels::Kernels;
use crate::weights::peft_names::trained_copy_name;

pub(crate) struct LoadedVersion<K: Kernels> {
    /// Versions that share a network can be sampled in one batch.
    pub network: Arc<Network<K>>,
    pub adapter: Option<Adapter<K::Tensor>>,
    /// A critic's, as `[1, hidden]`.
    pub value_head: Option<K::Tensor>,
    /// Of the policy's tensors, by name.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// Whether the network is the policy's own, so that all of it is trained.
    pub owns_network: bool,
}

impl<K: Kernels> LoadedVersion<K> {
    /// The name of the gradient for one of the model's parameters, or `None` if that is frozen.
    /// `parameter` is lazy, because under plain LoRA the name is never needed.
    pub fn gradient_name(&self, parameter: impl FnOnce() -> String) -> Option<String> {
        if self.owns_network {
            return Some(
                self.network
                    .model
                    .config
                    .stored_name(&parameter())
                    .to_owned(),
            );
        }
        let copies = &self.adapter.as_ref()?.copies;
        if copies.is_empty() {
            return None;
        }
        copies.get(&parameter()).map(|name| trained_copy_name(name))
    }
}
