//! `coevo audit`: attacking a saved step.

use std::path::PathBuf;

use actix::System;
use coevo_language::{Scenario, read_attacks};
use coevo_reports::{Audit, RunFolder};

use super::assess::without_secrets;
use crate::audit::AuditPlan;
use crate::setup::memory;
use crate::store::{Checkpoints, check_programs};
use crate::{Observer, Plan, Result};

/// What to audit, and how hard.
#[non_exhaustive]
pub struct AuditOptions {
    /// The number of queries that the searches may make.
    pub budget: u64,
    /// A saved step; by default the last.
    pub step: Option<u64>,
    /// Files of attacks, to be tried and to start the searches from.
    pub attacks: Vec<PathBuf>,
    /// The overrides that the scenario was loaded with, for the record.
    pub set: Vec<String>,
    /// Whether programs may play whose code has changed since the run.
    pub allow_changed_code: bool,
}

impl Default for AuditOptions {
    fn default() -> Self {
        Self {
            budget: 2000,
            step: None,
            attacks: Vec::new(),
            set: Vec::new(),
            allow_changed_code: false,
        }
    }
}

/// Audits the run whose `scenario` this is. Returns the result, and its file in the run's `audits/`.
pub fn audit(
    run: &RunFolder,
    scenario: &Scenario,
    device: &str,
    options: &AuditOptions,
    observer: &Observer,
) -> Result<(Audit, PathBuf)> {
    let checkpoints = Checkpoints::new(run);
    let saved = checkpoints.find(options.step, observer)?;
    let mut audit = AuditPlan::new(scenario, saved.step(), options.budget)?;
    for file in &options.attacks {
        audit
            .files
            .push((file.display().to_string(), read_attacks(file)?));
    }
    audit.set = options
        .set
        .iter()
        .map(|option| without_secrets(scenario, option))
        .collect();
    let plan = Plan::for_saved_run(run, scenario, device, observer)?;
    let exploiter = scenario.policy_at(&audit.setup.attacker, 1);
    memory::require_fit(&plan, memory::Workload::Assess { exploiter })?;
    audit.notes = check_programs(run, scenario, options.allow_changed_code)?;

    let result = System::new().block_on(async {
        let runtime = saved.start_runtime(&plan, observer).await?;
        runtime.logs.write_to(run);
        checkpoints.restore_snapshots(saved.step(), scenario, &runtime.registry)?;
        audit.run(&runtime, run, observer).await
    })?;
    coevo_reports::write_report(std::slice::from_ref(run), &run.report_file())?;
    Ok(result)
}
