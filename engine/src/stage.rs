//! What a run stands on: every policy with its workers, the functions and the pools.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_agents::{Cluster, Endpoint, Registry, Weights};
use coevo_games::{Model, Pools};

use crate::checkpoint::Saved;
use crate::functions::{Functions, not_given};
use crate::native::NativeGame;
use crate::placement::Layout;
use crate::{Plan, Result};

pub(crate) struct Stage {
    pub registry: Arc<Registry>,
    pub cluster: Option<Arc<Cluster>>,
    /// By policy. Those on one model share it, and so its bound on requests.
    pub endpoints: BTreeMap<String, Arc<Endpoint>>,
    pub functions: Functions,
    pub game: Option<NativeGame>,
    pub pools: RefCell<Pools>,
}

impl Stage {
    /// Must be called inside an actix system. No base weights reach a device before they play.
    pub async fn new(plan: &Plan<'_>, weights: impl Fn(&str) -> Result<Weights>) -> Result<Self> {
        let scenario = plan.scenario;
        if scenario.game.as_ref().is_some_and(|game| game.native) && plan.natives.game.is_none() {
            return Err(not_given(scenario, &["game", "native"]));
        }
        let registry = Arc::new(Registry::default());
        let (functions, mut endpoints) = (Functions::start(plan).await?, BTreeMap::new());
        for (name, entry) in &scenario.models {
            let policies: Vec<_> = scenario
                .policies
                .iter()
                .filter(|(_, policy)| policy.model == *name)
                .collect();
            if let (Model::Endpoint(to), [_, ..]) = (&entry.origin, &policies[..]) {
                let endpoint = Endpoint::new(
                    &to.url,
                    &to.model,
                    to.key_env.as_deref(),
                    to.concurrency,
                    to.timeout,
                    to.retries,
                );
                let endpoint = Arc::new(endpoint.map_err(|error| {
                    scenario
                        .error_at(&["models", name], error.to_string())
                        .unquoted()
                })?);
                endpoints.extend(
                    policies
                        .into_iter()
                        .map(|(policy, _)| (policy.clone(), endpoint.clone())),
                );
            }
        }
        let (workers, cluster) = Layout::start(plan).await?;
        for (name, policy) in scenario.policies.iter().filter(|(_, policy)| policy.local) {
            registry.add(
                name,
                plan.models[&policy.model].clone(),
                workers[&policy.model].clone(),
                weights(name)?,
            );
        }
        Ok(Self {
            registry,
            cluster,
            endpoints,
            functions,
            game: plan.natives.game.clone(),
            pools: scenario.pools.clone().into(),
        })
    }

    /// With the weights and the pools of a saved step.
    pub async fn saved(plan: &Plan<'_>, saved: &Saved) -> Result<Self> {
        let stage = Self::new(plan, |policy| saved.weights(policy)).await?;
        Ok(Self {
            pools: saved.pools(plan.scenario)?.into(),
            ..stage
        })
    }
}
