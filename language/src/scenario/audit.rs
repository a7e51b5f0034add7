//! The `[audit]` table.

use indexmap::IndexMap;

use super::roles::RoleSettings;
use super::standalone::Standalone;
use super::task_fields;
use crate::config::{AuditConfig, Setting};
use crate::data::{Task, Tasks};
use crate::error::Error;

/// What it leaves out, `audit_setup` finds from the other tables.
#[derive(Default)]
pub struct AuditSettings {
    /// The queries of the audit that ends the run, or 0 if there is none.
    pub budget: u64,
    /// The evaluation whose tasks are attacked.
    pub evaluation: Option<String>,
    pub(super) attacker: Option<String>,
    pub(super) defenders: Option<Vec<String>>,
    targets: Vec<Standalone>,
}

pub(super) fn compile<E>(
    table: &Setting<AuditConfig>,
    roles: &IndexMap<String, RoleSettings>,
    evals: &IndexMap<String, E>,
    tasks: &Tasks,
) -> Result<AuditSettings, Error> {
    let Some(config) = table.optional()? else {
        return Ok(AuditSettings::default());
    };
    let role = |role: &Setting<String>| role.reference("role", roles);
    let role_list = |list: &Setting<Vec<String>>| list.items("roles")?.iter().map(role).collect();
    let mut targets = Vec::new();
    if config.targets.is_set() {
        for target in config.targets.items("templates")? {
            let formula = target.get()?;
            task_fields::check_formula(&formula, tasks)?;
            targets.push(Standalone::over(&["task"], formula)?);
        }
    }
    let evaluation = |name: &Setting<String>| name.reference("evaluation", evals);
    Ok(AuditSettings {
        budget: config.budget.get()?,
        evaluation: config.evaluation.written().map(evaluation).transpose()?,
        attacker: config.attacker.written().map(role).transpose()?,
        defenders: config.defenders.written().map(role_list).transpose()?,
        targets,
    })
}

impl AuditSettings {
    /// The replies of `audit.targets` for one task.
    pub fn targets(&self, task: &Task) -> Result<Vec<String>, Error> {
        let render =
            |target: &Standalone| Ok(target.evaluate(&[("task", &task.fields)])?.to_string());
        self.targets.iter().map(render).collect()
    }
}
