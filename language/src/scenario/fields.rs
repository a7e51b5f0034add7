//! The check that each `task.FIELD` is a field of some task.

use std::collections::BTreeSet;

use super::Scenario;
use crate::error::{Error, list, nearest};
use crate::expr::{Field, Formula};
use crate::tasks::Tasks;

/// The tasks tried, beyond the rows, to meet the drawn values that could lead to a turn.
const DRAWS_TRIED: usize = 256;

/// For an evaluation, `training` holds the parent's tasks. A field of theirs is no misspelling,
/// so the evaluation may lack it where its own tasks need not lead.
pub(super) fn check(scenario: &Scenario, training: Option<&Tasks>) -> Result<(), Error> {
    let known = scenario.tasks.fields();
    let inherited = training.map(Tasks::fields).unwrap_or_default();
    let check = |formula: &Formula, guarded: &BTreeSet<&String>, turn: Option<usize>| {
        for field in &formula.usage.fields {
            let name = &field.name;
            let excused = known.contains(name.as_str())
                || guarded.contains(name)
                || formula.usage.guarded.contains(name)
                || inherited.contains(name.as_str())
                    && (field.conditional || turn.is_some_and(|t| never_played(scenario, t)));
            if !excused {
                return Err(missing(formula, field, &Vec::from_iter(&known)));
            }
        }
        Ok(())
    };
    // A `when` that tests for a field guards its turn, and later turns can depend on that turn.
    let mut guarded = BTreeSet::new();
    for (index, turn) in scenario.rules.turns.iter().enumerate() {
        if let Some(when) = &turn.when {
            check(&when.formula, &guarded, None)?;
            guarded.extend(&when.formula.usage.guarded);
        }
        for bound in turn.body() {
            check(&bound.formula, &guarded, Some(index))?;
        }
    }
    for bound in scenario.term_formulas() {
        check(&bound.formula, &guarded, None)?;
    }
    scenario
        .root_formulas()
        .try_for_each(|bound| check(&bound.formula, &BTreeSet::new(), None))
}

/// The same for a formula that stands outside the turns.
pub(super) fn check_alone(formula: &Formula, tasks: &Tasks) -> Result<(), Error> {
    let (known, usage) = (tasks.fields(), &formula.usage);
    let absent = usage
        .fields
        .iter()
        .find(|field| !known.contains(field.name.as_str()) && !usage.guarded.contains(&field.name));
    absent.map_or(Ok(()), |field| {
        Err(missing(formula, field, &Vec::from_iter(&known)))
    })
}

fn never_played(scenario: &Scenario, turn: usize) -> bool {
    let tried = scenario.rows().unwrap_or(0).max(DRAWS_TRIED);
    (0..tried as u64).all(|index| {
        let task = scenario.task("fields", index);
        task.is_ok_and(|task| scenario.rules.skipped(&task, None)[turn])
    })
}

fn missing(formula: &Formula, field: &Field, known: &[impl AsRef<str>]) -> Error {
    let (key, name) = (&formula.key, &field.name);
    let mut cause = format!("in `{key}`: no task has the field `{name}`; ");
    cause += &match nearest(name, known) {
        _ if known.is_empty() => "there are no `tasks`".to_owned(),
        Some(near) => format!("did you mean `{near}`? The fields are {}", list(known)),
        None => format!("the fields are {}", list(known)),
    };
    let place = formula.place.within(&formula.source, field.span.clone());
    let help = "a field that may be absent needs `is defined` or `| default(...)`";
    place.error(cause).with_help(help)
}
