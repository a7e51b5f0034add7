//! Loading a scenario from its source.

use super::compile::compile;
use super::compiled::Scenario;
use super::{audit, evals, policies, train};
use crate::config::{self, Node, Override};
use crate::data::DataLoader;
use crate::error::Error;
use crate::source::Source;

impl Scenario {
    /// Reads and checks a scenario, after applying `overrides` of the form `KEY=VALUE` in order.
    pub fn load(source: &Source, overrides: &[String]) -> Result<Scenario, Error> {
        let mut document = Node::parse(&source.scenario()?)?;
        for option in overrides {
            Override::parse(option)?.apply(&mut document)?;
        }
        let root = config::open(document);
        let config = root.get()?;
        let mut loader = DataLoader::new(source);
        let mut scenario = compile(&root, None, &mut loader)?;
        policies::check_tunings(&config.policies, &scenario.policies, scenario.train.steps)?;
        scenario.check_task_fields(None)?;
        scenario.evals = evals::compile(&config.evals, &scenario, &mut loader)?;
        train::check_best(&config.train, &scenario)?;
        scenario.audit = audit::compile(
            &config.audit,
            &scenario.roles,
            &scenario.evals,
            &scenario.tasks,
        )?;
        // The evaluations have recorded their defaults too by now.
        scenario.document = root.node()?;
        if config.audit.is_set() {
            scenario.audit_setup()?;
        }
        Ok(scenario)
    }
}
