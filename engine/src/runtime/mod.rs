//! The running parts that episodes need: the policies with their workers, the endpoints, the functions
//! and the pools.

mod functions;
mod offered_tools;
mod program_logs;
mod workers;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use coevo_agents::{
    Cluster, Endpoint, EndpointSettings, Endpoints, Program, Registry, Weights, WorkerGroup,
};
use coevo_language::{ModelOrigin, Pools, Scenario, public_url};

use crate::setup::NativeGame;
use crate::{Error, Event, Observer, Plan, Result};
use functions::not_given;
pub(crate) use functions::{Functions, process_config};
pub(crate) use offered_tools::OfferedTools;
pub(crate) use program_logs::{GAME_PROGRAM, ProgramLogs};
pub use workers::serve_worker;

pub(crate) struct Runtime {
    pub registry: Rc<Registry>,
    pub cluster: Option<Arc<Cluster>>,
    /// Each group of workers, once.
    pub groups: Vec<WorkerGroup>,
    /// Policies on the same model share an endpoint, and so its limit on concurrent requests.
    pub endpoints: Endpoints,
    pub functions: Functions,
    pub native_game: Option<NativeGame>,
    pub pools: RefCell<Pools>,
    pub logs: ProgramLogs,
    /// Set when the run is asked to stop.
    pub stop: Arc<AtomicBool>,
}

impl Runtime {
    /// `weights` gives each policy's starting weights. This must be called inside an actix system. Base
    /// weights are not loaded onto a device until they first play.
    pub async fn start(
        plan: &Plan<'_>,
        weights: impl Fn(&str) -> Result<Weights>,
        observer: &Observer,
    ) -> Result<Self> {
        let scenario = plan.scenario;
        if scenario.game.as_ref().is_some_and(|game| game.native) && plan.natives.game.is_none() {
            return Err(not_given(scenario, &["game", "native"]));
        }
        let logs = ProgramLogs::new(observer);
        let functions = Functions::start(plan, &logs).await?;
        let endpoints = connect_endpoints(scenario, observer)?;
        let (registry, groups, cluster) = start_registry(plan, weights, observer).await?;
        Ok(Self {
            registry: Rc::new(registry),
            cluster,
            groups,
            endpoints,
            functions,
            native_game: plan.natives.game.clone(),
            pools: scenario.pools.clone().into(),
            logs,
            stop: Arc::default(),
        })
    }

    pub fn on_gpus(&self) -> impl Iterator<Item = &WorkerGroup> {
        self.groups.iter().filter(|group| group.uses_gpu())
    }

    /// Starts the scenario's game, if it is an outside program.
    pub fn start_game(&self, scenario: &Scenario) -> Result<Option<Program>> {
        let program = scenario
            .game
            .as_ref()
            .and_then(|game| game.program.as_ref());
        let started = program.map(|program| {
            Program::start(process_config(program, self.logs.sink(GAME_PROGRAM)), 1)
        });
        started
            .transpose()
            .map_err(|error| Error::at(scenario, &["game", "command"], error))
    }
}

/// Starts the workers, and registers each local policy with them. Also returns the groups of workers,
/// and their cluster.
pub(crate) async fn start_registry(
    plan: &Plan<'_>,
    weights: impl Fn(&str) -> Result<Weights>,
    observer: &Observer,
) -> Result<(Registry, Vec<WorkerGroup>, Option<Arc<Cluster>>)> {
    let registry = Registry::default();
    let (workers, cluster) = workers::start(plan, observer).await?;
    for (name, policy) in plan
        .scenario
        .policies
        .iter()
        .filter(|(_, policy)| policy.local)
    {
        let model = plan.models[&policy.model].clone();
        registry.add(name, model, workers[&policy.model].clone(), weights(name)?);
    }
    let mut groups = Vec::new();
    for group in workers.into_values() {
        if !groups.contains(&group) {
            groups.push(group);
        }
    }
    Ok((registry, groups, cluster))
}

fn connect_endpoints(scenario: &Scenario, observer: &Observer) -> Result<Endpoints> {
    let mut endpoints = Endpoints::new();
    for (name, model) in &scenario.models {
        let policies = scenario
            .policies
            .iter()
            .filter(|(_, policy)| policy.model == *name);
        let mut policies = policies.peekable();
        if let ModelOrigin::Endpoint(settings) = &model.origin
            && policies.peek().is_some()
        {
            let endpoint = connect(name, settings, observer).map_err(|error| {
                scenario
                    .error_at(&["models", name], error.to_string())
                    .without_snippet()
            })?;
            let endpoint = Arc::new(endpoint);
            endpoints.extend(policies.map(|(policy, _)| (policy.clone(), endpoint.clone())));
        }
    }
    Ok(endpoints)
}

fn connect(
    name: &str,
    settings: &coevo_language::EndpointSettings,
    observer: &Observer,
) -> coevo_agents::Result<Endpoint> {
    if settings.is_redacted() {
        return Err(coevo_agents::Error::Input(format!(
            "the run folder does not keep the secret in this endpoint's URL; give the URL again with \
             --set models.{name}.endpoint=URL"
        )));
    }
    let observer = observer.clone();
    let settings = settings.clone();
    Endpoint::new(EndpointSettings {
        public_url: public_url(&settings.url),
        url: settings.url,
        model: settings.model,
        key_env: settings.key_env,
        concurrency: settings.concurrency,
        timeout: settings.timeout,
        retries: settings.retries,
        seed: settings.seed,
        extra: settings.extra,
        headers: settings.headers,
        header_env: settings.header_env,
        notify: Arc::new(move |text| observer(Event::Warning { text })),
    })
}
