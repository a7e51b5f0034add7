//! A scenario that has passed every check that needs no weights.

use std::rc::Rc;
use std::sync::Arc;

use coevo_agents::{BatchLimits, Cluster, Device, PoolingModel, Weights};
use coevo_language::{Function, ModelOrigin, Scenario, Training};
use coevo_reports::RunFolder;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::models::{Models, init_seed, open_model, open_pooling_model};
use super::native::{Natives, Position};
use super::options::Options;
use super::placement::WorkerLayout;
use super::provenance::{self, UsedModels};
use super::{dry_run, warnings};
use crate::error::list;
use crate::{Error, Observer, Result};

/// A scenario whose models, adapters and first prompts have passed their checks. It displays as
/// the plan that `coevo check` prints.
pub struct Plan<'s> {
    pub(crate) scenario: &'s Scenario,
    /// The local models that some policy uses.
    pub(crate) models: Models,
    /// The classifiers and the embedding models, by function.
    pub(crate) pooling_models: IndexMap<String, Arc<PoolingModel>>,
    pub(crate) layout: WorkerLayout,
    /// By policy, the adapter that it starts from.
    pub(crate) adapters: IndexMap<String, Weights>,
    pub(crate) natives: Natives,
}

impl<'s> Plan<'s> {
    /// `device` is for the models that name none of their own: `auto`, `cpu` or `cuda:N`, or several
    /// with commas between them.
    pub fn new(scenario: &'s Scenario, device: &str, observer: &Observer) -> Result<Self> {
        Self::for_run(scenario, device, &Options::default(), observer)
    }

    /// The plan of a run with these options. If the run is resumed, its hub models keep the revisions
    /// that it began with.
    pub fn for_run(
        scenario: &'s Scenario,
        device: &str,
        options: &Options,
        observer: &Observer,
    ) -> Result<Self> {
        let resumed = options.resumed(&scenario.name);
        let mut used = resumed
            .and_then(|run| provenance::read(&run).ok())
            .unwrap_or_default();
        let has_begun = !used.is_empty();
        used.retain(|name, used| {
            // A function's model cannot be changed on resume, so its record always holds.
            scenario.models.get(name).is_none_or(|model| {
                matches!(&model.origin, ModelOrigin::Hub(id) if used.source.as_ref() == Some(id))
            })
        });
        let layout = WorkerLayout::new(scenario, device, options.ray.as_ref())?;
        let plan = Self::check(scenario, layout, &used, observer)?;
        // A run that has begun cannot change its adapters, so it goes on with them as they are.
        if !has_begun {
            plan.require_trainable_adapters()?;
        }
        Ok(plan)
    }

    /// Gives the function that the scenario declares with `functions.NAME.native = true`. It must keep
    /// no state between calls. An error ends the run.
    pub fn with_function(
        mut self,
        name: &str,
        function: impl Fn(&[Value]) -> std::result::Result<Value, String> + 'static,
    ) -> Self {
        self.natives
            .functions
            .insert(name.to_owned(), Rc::new(function));
        self
    }

    /// Gives the game of a scenario with `game.native = true`: from an episode's seed, which decides all
    /// chance, and the moves so far, the position.
    pub fn with_game(mut self, game: impl Fn(u32, &[String]) -> Position + 'static) -> Self {
        #[derive(Deserialize)]
        struct Question {
            seed: u32,
            moves: Vec<String>,
        }
        self.natives.game = Some(Rc::new(move |line| {
            let Question { seed, moves } = serde_json::from_str(line)?;
            serde_json::to_string(&game(seed, &moves))
        }));
        self
    }

    /// The plan for playing a run's saved steps. Its models must not have changed since the run.
    pub(crate) fn for_saved_run(
        run: &RunFolder,
        scenario: &'s Scenario,
        device: &str,
        observer: &Observer,
    ) -> Result<Self> {
        let used = provenance::read(run)?;
        let plan = Self::check(
            scenario,
            WorkerLayout::new(scenario, device, None)?,
            &used,
            observer,
        )?;
        for (name, now) in plan.used_models()? {
            provenance::change(&used, &name, &now)
                .map_or(Ok(()), |change| Err(Error::Input(change)))?;
        }
        Ok(plan)
    }

    /// Downloads the weights of every model, and hashes its files.
    pub(crate) fn used_models(&self) -> Result<UsedModels> {
        let mut used = UsedModels::new();
        for (name, model) in &self.models {
            let at_source = |error| Error::at(self.scenario, &["models", name, "source"], error);
            used.insert(name.clone(), model.provenance().map_err(at_source)?);
        }
        for (name, model) in &self.pooling_models {
            let at_function = |error| Error::at(self.scenario, &["functions", name], error);
            used.insert(
                provenance::function_key(name),
                model.provenance().map_err(at_function)?,
            );
        }
        Ok(used)
    }

    /// Opens the models, at the revisions in `used` where it has any, and checks the scenario on them.
    fn check(
        scenario: &'s Scenario,
        layout: WorkerLayout,
        used: &UsedModels,
        observer: &Observer,
    ) -> Result<Self> {
        let mut models = Models::new();
        for name in layout.models() {
            models.insert(
                name.clone(),
                Arc::new(open_model(scenario, name, used, observer)?),
            );
        }
        let mut pooling_models = IndexMap::new();
        for (name, function) in &scenario.functions {
            if let Function::Pooling(settings) = function {
                let model = open_pooling_model(scenario, name, settings, used, observer)?;
                pooling_models.insert(name.clone(), Arc::new(model));
            }
        }
        let mut adapters = IndexMap::new();
        for (name, policy) in &scenario.policies {
            if let Some(folder) = &policy.adapter {
                let adapter = Weights::from_peft(&models[&policy.model], folder)
                    .map_err(|error| Error::at(scenario, &["policies", name, "adapter"], error))?;
                adapters.insert(name.clone(), adapter);
            }
        }
        dry_run::check(scenario, &models)?;
        Ok(Self {
            scenario,
            models,
            pooling_models,
            layout,
            adapters,
            natives: Natives::default(),
        })
    }

    /// Refuses to train an adapter whose configuration asks for a kind of training that is not supported.
    fn require_trainable_adapters(&self) -> Result<()> {
        for (name, policy) in &self.scenario.policies {
            if let Some(folder) = &policy.adapter
                && policy.hyperparameters.is_some()
            {
                self.adapters[name]
                    .require_trainable(&self.models[&policy.model], folder)
                    .map_err(|e| Error::at(self.scenario, &["policies", name, "adapter"], e))?;
            }
        }
        Ok(())
    }

    /// The weights that a policy starts a run with.
    pub(crate) fn first_weights(&self, name: &str) -> Result<Weights> {
        let policy = &self.scenario.policies[name];
        if let Some(average) = &policy.average_of {
            return self.first_weights(&average.policy);
        }
        let model = &self.models[&policy.model];
        Ok(match (self.adapters.get(name), policy.train) {
            (Some(adapter), _) => adapter.clone(),
            (None, Training::Frozen) => Weights::base(),
            (None, Training::Full) => Weights::full(model)?,
            (None, Training::Lora { rank, alpha }) => {
                let seed = init_seed(self.scenario, "policy", name);
                let adapter = Weights::lora(model, rank, alpha, seed)?;
                match policy.is_critic {
                    true => adapter.with_value_head(model)?,
                    false => adapter,
                }
            }
        })
    }

    pub(crate) fn limits(&self, device: Device) -> BatchLimits {
        let train = &self.scenario.train;
        let defaults = BatchLimits::default_for(device);
        BatchLimits {
            batch_tokens: train.batch_tokens.unwrap_or(defaults.batch_tokens),
            chunk_tokens: train.chunk_tokens.unwrap_or(defaults.chunk_tokens),
            recompute: train.recompute,
            ..defaults
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        warnings::of(self.scenario, &self.layout)
    }

    /// Says where each model runs.
    pub(crate) fn devices(&self, cluster: Option<&Cluster>) -> String {
        let describe = |name| format!("{name} on {}", self.layout.describe(name, cluster));
        list(self.models.keys().map(String::as_str).map(describe))
    }
}
