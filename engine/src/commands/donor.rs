//! `--from`: starting one policy from another run's.

use coevo_language::{ModelOrigin, Scenario, Source, Training};
use coevo_reports::{Origin, RunFolder};
use serde_json::json;
use tempfile::TempDir;

use super::export::export;
use crate::error::list;
use crate::{Error, Observer, Result};

/// Another run's policy, exported as an adapter that lasts as long as this does.
pub struct Donor {
    /// The override that makes the policy start from it.
    pub setting: String,
    pub origin: Origin,
    source: Scenario,
    _folder: TempDir,
}

impl Donor {
    /// `policies` has the name in the new run, and then the name in `run`.
    pub fn new(
        run: &RunFolder,
        policies: [String; 2],
        step: Option<u64>,
        observer: &Observer,
    ) -> Result<Self> {
        let [here, there] = &policies;
        let source = Scenario::load(&Source::file(&run.scenario_file())?, &[])?;
        let is_no_adapter = source.policies.get(there).is_some_and(|policy| {
            let is_random = matches!(
                source.models[&policy.model].origin,
                ModelOrigin::Init { .. }
            );
            is_random || matches!(policy.train, Training::Full)
        });
        if is_no_adapter {
            return Err(Error::Input(format!(
                "--from {here}: `{there}` is not an adapter on a saved model; export it with --merge, and \
                 make that a model's `source`"
            )));
        }
        let folder = TempDir::new().map_err(|e| Error::write(&std::env::temp_dir(), e))?;
        let adapter = folder.path().join("adapter");
        let step = export(run, there, step, false, &adapter, observer)?;
        Ok(Self {
            setting: format!("policies.{}.adapter={}", json!(here), json!(adapter)),
            origin: Origin {
                run: std::path::absolute(run.path()).map_err(|e| Error::read(run.path(), e))?,
                step,
                policy: Some(policies),
            },
            source,
            _folder: folder,
        })
    }

    /// Refuses a scenario that would put the adapter on other base weights than it was trained on.
    pub fn check(&self, scenario: &Scenario) -> Result<()> {
        let Some([here, there]) = &self.origin.policy else {
            return Ok(());
        };
        let Some(policy) = scenario.policies.get(here) else {
            let names = list(scenario.policies.keys());
            return Err(Error::Input(format!(
                "--from {here}: the policies are: {names}"
            )));
        };
        if let Some(average) = &policy.average_of {
            return Err(Error::Input(format!(
                "--from {here}: a moving average starts as a copy of `{}`, so name that policy",
                average.policy
            )));
        }
        let base = |scenario: &Scenario, policy: &str| {
            scenario.models[&scenario.policies[policy].model]
                .origin
                .clone()
        };
        if base(scenario, here) == base(&self.source, there) {
            return Ok(());
        }
        Err(Error::Input(format!(
            "--from {here}: `{there}` was trained on another model"
        )))
    }
}
