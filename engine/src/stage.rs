//! What a run stands on: a backbone actor for each device, and every policy in the registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::Addr;
use coevo_agents::{BackboneActor, Close, Device, Limits, Registry, Weights, ask};

use crate::{Plan, Result};

pub(crate) struct Stage {
    pub registry: Arc<Registry>,
    backbones: BTreeMap<Device, Addr<BackboneActor>>,
}

impl Stage {
    /// Must be called inside an actix system. No base weights reach a device before they play.
    pub fn new(plan: &Plan, weights: impl Fn(&str) -> Result<Weights>) -> Result<Self> {
        let scenario = plan.scenario;
        let registry = Arc::new(Registry::default());
        let mut backbones = BTreeMap::new();
        for (name, policy) in &scenario.policies {
            let (model, device) = &plan.models[&policy.model];
            let defaults = Limits::default_for(*device);
            let limits = Limits {
                batch_tokens: scenario.train.batch_tokens.unwrap_or(defaults.batch_tokens),
                chunk_tokens: scenario.train.chunk_tokens.unwrap_or(defaults.chunk_tokens),
                recompute: scenario.train.recompute,
            };
            let backbone = backbones
                .entry(*device)
                .or_insert_with(|| BackboneActor::start(*device, limits));
            registry.add(name, model.clone(), backbone.clone(), weights(name)?);
        }
        Ok(Self {
            registry,
            backbones,
        })
    }

    /// Has every backbone sample what the roles have queued with it.
    pub async fn close_batches(&self) -> Result<()> {
        for backbone in self.backbones.values() {
            ask(backbone, Close).await?;
        }
        Ok(())
    }
}
