//! `coevo serve`: a saved step's roles behind OpenAI's API.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use actix::System;
use coevo_agents::{
    ApiServer, Device, PolicyRef, ServedRole, ServerSettings, WorkerGroup, serve_roles,
};
use coevo_language::Scenario;
use coevo_reports::RunFolder;

use crate::runtime::start_registry;
use crate::setup::{memory, to_sampling};
use crate::store::Checkpoints;
use crate::{Error, Event, Observer, Plan, Result};

pub struct ServeOptions<'a> {
    /// A saved step; by default the last.
    pub step: Option<u64>,
    pub device: &'a str,
    pub address: SocketAddr,
    /// What every request must have as its bearer token.
    pub key: Option<String>,
    /// The most requests that are waiting or being answered.
    pub max_requests: usize,
}

/// What is being served.
pub struct Serving<'a> {
    pub address: SocketAddr,
    pub step: u64,
    pub roles: &'a [String],
}

/// Serves until the process ends. None of the scenario's programs and servers is started.
pub fn serve(
    run: &RunFolder,
    scenario: &Scenario,
    options: ServeOptions,
    observer: &Observer,
    on_ready: impl FnOnce(Serving),
) -> Result<()> {
    let ServeOptions {
        address,
        key,
        max_requests,
        ..
    } = options;
    if key.is_none() && !address.ip().is_loopback() {
        return Err(Error::Input(format!(
            "other machines can reach {}, so it needs a key: put one in an environment variable, and name \
             that with --key-env",
            address.ip()
        )));
    }
    let checkpoints = Checkpoints::new(run);
    let saved = checkpoints.find(options.step, observer)?;
    let roles = served_roles(scenario, saved.step(), observer)?;
    let plan = Plan::for_saved_run(run, scenario, options.device, observer)?;
    memory::require_fit(&plan, memory::Workload::Play)?;
    System::new().block_on(async {
        let models = Vec::from_iter(roles.keys().cloned());
        let settings = ServerSettings {
            address,
            key,
            models: models.clone(),
            max_requests,
        };
        let server = ApiServer::bind(settings).await?;
        let (registry, groups, _) =
            start_registry(&plan, |policy| saved.weights(policy), observer).await?;
        if scenario.has_frozen_roles() {
            checkpoints.restore_snapshots(0, scenario, &registry)?;
        }
        on_ready(Serving {
            address: server.address,
            step: saved.step(),
            roles: &models,
        });
        let device = match groups.iter().any(WorkerGroup::uses_gpu) {
            true => Device::Cuda(0),
            false => Device::Cpu,
        };
        serve_roles(server, &registry, &roles, plan.limits(device).batch_tokens).await;
        Ok(())
    })
}

/// Every role that has weights here, with the policy that it had at `step`.
fn served_roles(
    scenario: &Scenario,
    step: u64,
    observer: &Observer,
) -> Result<BTreeMap<String, ServedRole>> {
    let mut roles = BTreeMap::new();
    for (name, role) in &scenario.roles {
        let policy = scenario.policy_at(name, step.max(1));
        let Some(policy) = policy.filter(|policy| scenario.policies[*policy].local) else {
            continue;
        };
        if role.system == Some(None) {
            let text = &format!(
                "the system prompt of `{name}` depends on its task, so each request must bring one"
            );
            observer(Event::Warning { text });
        }
        let served = ServedRole {
            policy: PolicyRef {
                name: policy.into(),
                snapshot: role.frozen.then_some(0),
            },
            sampling: to_sampling(role),
            system: role.system.clone().flatten(),
        };
        roles.insert(name.clone(), served);
    }
    if roles.is_empty() {
        return Err(Error::Input(
            "the run has no role with weights of its own to serve".to_owned(),
        ));
    }
    Ok(roles)
}
