//! A decoder with a score head, which is what most reward models are.

use std::sync::Arc;

use candle_core::Tensor;

use super::layers::Dense;
use super::tokenizer::Tokens;
use crate::Result;
use crate::kernels::{CpuKernels, DeviceTensor, Input, Kernels};
use crate::model::Model;
use crate::model::layer::SCORE_HEAD;
use crate::transformer::{
    ActivationCache, Caches, ForwardPass, Network, PrefixTree, Variant, decoder_layer,
};
use crate::weights::{VersionId, Weights};

pub(super) struct Decoder {
    network: Network<CpuKernels>,
    score: Dense,
    pad_id: Option<u32>,
}

impl Decoder {
    pub fn load(model: &Arc<Model>, pad_id: Option<u32>) -> Result<Self> {
        Ok(Self {
            network: Network::load(&[CpuKernels::fastest()], model, &Weights::base(), None)?,
            score: Dense::new(&model.checkpoint()?.get(SCORE_HEAD)?, None)?,
            pad_id,
        })
    }

    /// `[texts, labels]`. Texts that begin alike, as the replies to one prompt do, share their work.
    pub fn logits(&self, texts: &[&Tokens]) -> candle_core::Result<Tensor> {
        let network = &self.network;
        let config = &network.model.config;
        let mut tree = PrefixTree::default();
        let mut read_at = Vec::new();
        for Tokens { ids, .. } in texts {
            let nodes = tree.insert(usize::from(config.is_long(ids)), ids);
            // transformers reads the last token that is not padding, even if the padding token is also
            // the one that ends a turn.
            let last = ids.iter().rposition(|&id| Some(id) != self.pad_id);
            read_at.push(nodes[last.unwrap_or(0)] as u32);
        }
        let variants = [false, true].map(|is_long| Variant {
            adapter: None,
            is_long,
        });
        let nodes = Vec::from_iter(0..tree.len());
        let pass = ForwardPass::new(&network.stages[0], network, &variants, &tree, &nodes, false)?;
        let no_activations = ActivationCache::new(0);
        let replay = no_activations.replay(VersionId(0), false, &tree);
        let mut hidden = pass.embed()?;
        for layer in 0..config.num_layers() {
            hidden = decoder_layer(&pass, layer, &hidden, Caches::Training(&replay))?.0;
        }
        self.score.apply(&pass.kernels.evaluate(Input::Normed {
            x: &hidden.select_rows(&read_at)?,
            weight: &network.final_norm,
            eps: config.layer.norm_eps,
        })?)
    }
}
