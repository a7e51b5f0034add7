//! `coevo check`: validates a scenario and prints its plan.

use coevo_engine::{Plan, Result, Scenario};

use super::common::ScenarioArgs;
use crate::progress::Progress;
use crate::shipped;

pub fn execute(args: ScenarioArgs, progress: &Progress) -> Result<String> {
    let source = shipped::file_or_shipped(&args.scenario)?;
    let scenario = Scenario::load(&source, &args.common.set)?;
    let plan = Plan::new(&scenario, &args.common.device, &progress.observer(None))?;
    Ok(plan.to_string())
}
