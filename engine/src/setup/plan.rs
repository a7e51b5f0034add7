//! All that can be checked and said about a run before any weights load.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use coevo_agents::{Chat, ChatMessage, Cluster, Device, Limits, MOST_SERVERS, Model, Weights};
use coevo_language::{Scenario, Training};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::convert::{encode_example, to_chat};
use super::models::{init_seed, open_model};
use super::native::{Natives, Position};
use super::options::Options;
use super::placement::WorkerLayout;
use super::provenance::{self, UsedModels};
use super::purpose;
use crate::error::list;
use crate::players::{Match, RoleAssignment};
use crate::{Error, Observer, Result};

/// How many tasks are rehearsed: enough for drawn fields to vary, and so few
/// that a huge task file does not hold up the start.
fn rehearsed(rows: Option<usize>) -> usize {
    rows.unwrap_or(0).clamp(64, 10_000)
}

/// A scenario whose models, adapters and first prompts have passed their checks. It displays as
/// the plan that `coevo check` prints.
pub struct Plan<'s> {
    pub(crate) scenario: &'s Scenario,
    /// The models that some policy uses.
    pub(crate) models: IndexMap<String, Arc<Model>>,
    pub(crate) layout: WorkerLayout,
    /// The adapters that policies start from.
    pub(crate) adapters: IndexMap<String, Weights>,
    pub(crate) natives: Natives,
}

impl<'s> Plan<'s> {
    /// `device` is for the models that name none of their own: `auto`, `cpu` or `cuda:N`, or several
    /// with commas between them.
    pub fn new(scenario: &'s Scenario, device: &str, observer: &Observer) -> Result<Self> {
        Self::pinned(
            scenario,
            WorkerLayout::new(scenario, device, None)?,
            &UsedModels::new(),
            observer,
        )?
        .trainable()
    }

    /// The same for a run with these options: if it is resumed, hub models keep their revisions.
    pub fn for_run(
        scenario: &'s Scenario,
        device: &str,
        options: &Options,
        observer: &Observer,
    ) -> Result<Self> {
        let mut used = options
            .resumed(&scenario.name)
            .and_then(|run| provenance::read(&run).ok())
            .unwrap_or_default();
        let begun = !used.is_empty();
        used.retain(|name, used| {
            matches!(scenario.models.get(name).map(|model| &model.origin), Some(coevo_language::Model::Hub(id)) if used.source.as_ref() == Some(id))
        });
        let plan = Self::pinned(
            scenario,
            WorkerLayout::new(scenario, device, options.ray.as_ref())?,
            &used,
            observer,
        )?;
        // A run that has begun cannot change its adapter, and goes on as it began.
        if begun { Ok(plan) } else { plan.trainable() }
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

    /// Refuses an adapter that is to be trained, and asks for training of a kind that is not done.
    fn trainable(self) -> Result<Self> {
        for (name, policy) in &self.scenario.policies {
            if let (Some(folder), Some(_)) = (&policy.adapter, &policy.tuning) {
                self.adapters[name]
                    .require_trainable(&self.models[&policy.model], folder)
                    .map_err(|e| Error::at(self.scenario, &["policies", name, "adapter"], e))?;
            }
        }
        Ok(self)
    }

    /// For the saved steps of a run, whose models must not have changed.
    pub(crate) fn of_run(
        run: &coevo_reports::RunFolder,
        scenario: &'s Scenario,
        device: &str,
        observer: &Observer,
    ) -> Result<Self> {
        let used = provenance::read(run)?;
        let plan = Self::pinned(
            scenario,
            WorkerLayout::new(scenario, device, None)?,
            &used,
            observer,
        )?;
        plan.models
            .iter()
            .try_for_each(|(name, model)| provenance::verify(&used, name, model))?;
        Ok(plan)
    }

    /// The same, with hub models at the revisions that a run used.
    fn pinned(
        scenario: &'s Scenario,
        layout: WorkerLayout,
        used: &UsedModels,
        observer: &Observer,
    ) -> Result<Self> {
        let models = layout.models().into_iter().map(|name| {
            Ok((
                name.clone(),
                Arc::new(open_model(scenario, name, used, observer)?),
            ))
        });
        let mut plan = Self {
            scenario,
            models: models.collect::<Result<_>>()?,
            layout,
            adapters: IndexMap::new(),
            natives: Natives::default(),
        };
        for (name, policy) in &scenario.policies {
            if let Some(folder) = &policy.adapter {
                let adapter = Weights::from_peft(&plan.models[&policy.model], folder)
                    .map_err(|error| Error::at(scenario, &["policies", name, "adapter"], error))?;
                plan.adapters.insert(name.clone(), adapter);
            }
        }
        for function in scenario.functions.values() {
            if let coevo_language::Function::Search { documents, .. } = function {
                documents.texts()?;
            }
        }
        let train = &scenario.train;
        let episodes = train.tasks_per_step * (1 + train.max_staleness - train.replay) as usize;
        if let Some(name) = scenario
            .server_per_episode()
            .filter(|_| episodes > MOST_SERVERS)
        {
            let cause = format!(
                "{episodes} episodes at once would each start the MCP server `{name}`, and the limit is \
                 {MOST_SERVERS}; if it keeps no state, set `functions.{name}.shared = true`"
            );
            return Err(scenario
                .error_at(&["train", "tasks_per_step"], cause)
                .into());
        }
        plan.rehearse(scenario, purpose::TRAINING)?;
        for (name, evaluation) in &scenario.evals {
            plan.rehearse(&evaluation.scenario, &purpose::evaluation(name))?;
        }
        Ok(plan)
    }

    /// Renders and encodes the prompts that do not depend on a model's reply.
    fn rehearse(&self, scenario: &Scenario, purpose: &str) -> Result<()> {
        scenario.check_playable()?;
        let encode = |role: &str, chat: &Chat| {
            let role = &scenario.roles[role];
            let Some(policy) = role.policy.as_ref().filter(|_| role.local) else {
                return Ok(());
            };
            let model = &self.models[&scenario.policies[policy].model];
            chat.encode(model, role.max_tokens).map(drop)
        };
        let shortest = Chat {
            messages: vec![ChatMessage {
                role: "user",
                content: "a".to_owned(),
                extra: None,
            }],
            choices: None,
        };
        let turns = scenario
            .turns()
            .into_iter()
            .filter(|turn| turn.get("choices").is_none());
        for role in turns.filter_map(|turn| turn.role) {
            encode(&role, &shortest).map_err(|error| {
                let cause = format!("role `{role}` cannot take even a one-letter prompt: {error}");
                scenario.error_at(&["roles", &role, "max_tokens"], cause)
            })?;
        }
        for (role, examples) in &scenario.examples {
            let policy = scenario
                .policy_at(role, 1)
                .map(|policy| &scenario.policies[policy]);
            for (policy, index) in policy
                .into_iter()
                .cycle()
                .zip(0..rehearsed(examples.rows()))
            {
                examples.get(scenario.seed, purpose::WARM_UP, index as u64, |example| {
                    encode_example(&self.models[&policy.model], example)
                })?;
            }
        }
        let mut seen = HashSet::new();
        for index in 0..rehearsed(scenario.rows()) {
            let task = scenario.task(purpose, index as u64)?;
            for request in scenario.rehearse(task.clone())? {
                if request.script.is_none()
                    && seen.insert((request.role.clone(), request.messages.clone()))
                {
                    encode(&request.role, &to_chat(&request)).map_err(|error| {
                        scenario.prompt_error(&task, 1, &request, error.to_string())
                    })?;
                }
            }
        }
        Ok(())
    }

    /// The weights that a policy starts a run with.
    pub(crate) fn first_weights(&self, name: &str) -> Result<Weights> {
        let policy = &self.scenario.policies[name];
        let model = &self.models[&policy.model];
        Ok(match (self.adapters.get(name), policy.train) {
            (Some(adapter), _) => adapter.clone(),
            (None, Training::Frozen) => Weights::base(),
            (None, Training::Full) => Weights::full(model)?,
            (None, Training::Lora { rank, alpha }) => {
                Weights::lora(model, rank, alpha, init_seed(self.scenario, "policy", name))?
            }
        })
    }

    pub(crate) fn limits(&self, device: Device) -> Limits {
        let (train, defaults) = (&self.scenario.train, Limits::default_for(device));
        Limits {
            batch_tokens: train.batch_tokens.unwrap_or(defaults.batch_tokens),
            chunk_tokens: train.chunk_tokens.unwrap_or(defaults.chunk_tokens),
            recompute: train.recompute,
        }
    }

    /// In words, each trainable role that can never get an advantage other than 0, and each setting
    /// that this run leaves idle. Those are not refused, because a resumed run cannot unset them.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let assignment = RoleAssignment::new(self.scenario, self.scenario);
        let trainable = self
            .scenario
            .roles
            .keys()
            .filter(|role| assignment.player(role, &Match::latest(), 1).learns);
        let silent = trainable.filter_map(|role| {
            Some(format!(
                "`{role}` can never get an advantage: {}",
                self.scenario.without_signal(role)?
            ))
        });
        let scenario = self.scenario;
        let turns = scenario.turns();
        let trained = scenario
            .policies
            .iter()
            .filter(|(_, policy)| policy.tuning.is_some() && scenario.train.exchange.is_none());
        let unrewarded = trained.filter_map(|(name, _)| {
            let mut roles = scenario.roles.keys().filter(|role| scenario.policy_at(role, 1) == Some(name)).peekable();
            let taught = |role: &String| {
                scenario.examples.contains_key(role) || turns.iter().any(|turn| turn.role.as_ref() == Some(role) && turn.get("reward").is_some())
            };
            (roles.peek().is_some() && !roles.any(taught)).then(|| {
                format!("policy `{name}` trains on nothing, since none of its turns has a `reward`; give one a reward, or the policy train = \"frozen\"")
            })
        });
        let train = &self.scenario.train;
        let cap = train.importance_cap.filter(|_| train.max_staleness == 0);
        let cap = cap.map(|_| {
            "`train.importance_cap` counts only when `max_staleness` is above 0".to_owned()
        });
        silent
            .chain(unrewarded)
            .chain(self.layout.warnings(self.scenario))
            .chain(cap)
            .collect()
    }

    /// Where each model runs, in words.
    pub(crate) fn devices(&self, cluster: Option<&Cluster>) -> String {
        list(
            self.models
                .keys()
                .map(|name| format!("{name} on {}", self.layout.describe(name, cluster))),
        )
    }
}
