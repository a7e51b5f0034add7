//! What a run stands on: every policy with its workers, the functions and the pools.

mod functions;
mod program_logs;
mod workers;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use coevo_agents::{Cluster, Endpoint, EndpointSettings, Endpoints, Program, Registry, Weights};
use coevo_language::{Model, Pools, Scenario, public_url};

use crate::setup::NativeGame;
use crate::{Error, Event, Observer, Plan, Result};
use functions::{Functions, launch, not_given};
pub(crate) use program_logs::GAME;
use program_logs::ProgramLogs;
pub use workers::serve_worker;

pub(crate) struct Runtime {
    pub registry: Rc<Registry>,
    pub cluster: Option<Arc<Cluster>>,
    /// By policy. Those on one model share it, and so its bound on requests.
    pub endpoints: Endpoints,
    pub functions: Functions,
    pub native_game: Option<NativeGame>,
    pub pools: RefCell<Pools>,
    pub logs: ProgramLogs,
    /// Set when the run is asked to stop.
    pub stop: Arc<AtomicBool>,
}

impl Runtime {
    /// Must be called inside an actix system. No base weights reach a device before they play.
    pub async fn start(
        plan: &Plan<'_>,
        weights: impl Fn(&str) -> Result<Weights>,
        observer: &Observer,
    ) -> Result<Self> {
        let scenario = plan.scenario;
        if scenario.game.as_ref().is_some_and(|game| game.native) && plan.natives.game.is_none() {
            return Err(not_given(scenario, &["game", "native"]));
        }
        let registry = Rc::new(Registry::default());
        let logs = ProgramLogs::new(observer);
        let functions = Functions::start(plan, &logs).await?;
        let mut endpoints = BTreeMap::new();
        for (name, entry) in &scenario.models {
            let policies: Vec<_> = scenario
                .policies
                .iter()
                .filter(|(_, policy)| policy.model == *name)
                .collect();
            if let (Model::Endpoint(to), [_, ..]) = (&entry.origin, &policies[..]) {
                let endpoint = Arc::new(endpoint(name, to, observer).map_err(|error| {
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
        let (workers, cluster) = workers::start(plan).await?;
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
            native_game: plan.natives.game.clone(),
            pools: scenario.pools.clone().into(),
            logs,
            stop: Arc::default(),
        })
    }

    /// Starts the scenario's game, if it is an outside program.
    pub fn start_game(&self, scenario: &Scenario) -> Result<Option<Program>> {
        let program = scenario
            .game
            .as_ref()
            .and_then(|game| game.program.as_ref());
        let started = program.map(|program| Program::start(launch(program, self.logs.of(GAME)), 1));
        started
            .transpose()
            .map_err(|error| Error::at(scenario, &["game", "command"], error))
    }
}

fn endpoint(
    name: &str,
    to: &coevo_language::Endpoint,
    observer: &Observer,
) -> coevo_agents::Result<Endpoint> {
    if to.is_redacted() {
        return Err(coevo_agents::Error::Input(format!(
            "the run folder does not keep the secret in this endpoint's URL; give the URL again with \
             --set models.{name}.endpoint=URL"
        )));
    }
    let observer = observer.clone();
    let to = to.clone();
    Endpoint::new(EndpointSettings {
        public_url: public_url(&to.url),
        url: to.url,
        model: to.model,
        key_env: to.key_env,
        concurrency: to.concurrency,
        timeout: to.timeout,
        retries: to.retries,
        seed: to.seed,
        extra: to.extra,
        headers: to.headers,
        header_env: to.header_env,
        notify: Arc::new(move |text| observer(Event::Warning { text })),
    })
}
