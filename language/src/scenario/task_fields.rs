//! The check that each `task.FIELD` in a formula is a field of some task.

use std::collections::BTreeSet;

use super::names::Bound;
use super::rules::Rules;
use crate::data::Tasks;
use crate::error::{Error, list, nearest};
use crate::expr::{Field, Formula};

/// At least this many tasks are tried before a turn counts as never played, so that drawn values
/// which lead to it are met.
const MIN_TASKS_TRIED: usize = 256;

/// Checks the formulas of the turns and the advantage terms, and then `root_formulas`.
///
/// For an evaluation, `training` holds the tasks of its parent. A field that those have is no
/// misspelling, so the evaluation's tasks may lack it in a place that they need not reach.
pub(super) fn check<'a>(
    rules: &Rules,
    mut root_formulas: impl Iterator<Item = &'a Bound>,
    tasks: &Tasks,
    training: Option<&Tasks>,
    seed: u64,
) -> Result<(), Error> {
    let known = tasks.fields();
    let inherited = training.map(Tasks::fields).unwrap_or_default();
    let never_played = |turn: usize| {
        let tried = tasks.rows().unwrap_or(0).max(MIN_TASKS_TRIED);
        (0..tried as u64).all(|index| {
            let task = tasks.task(seed, "fields", index);
            task.is_ok_and(|task| rules.skipped(&task, None)[turn])
        })
    };
    let check = |formula: &Formula, guarded: &BTreeSet<&String>, turn: Option<usize>| {
        for field in &formula.usage.fields {
            let name = &field.name;
            let allowed = known.contains(name.as_str())
                || guarded.contains(name)
                || formula.usage.guarded.contains(name)
                || inherited.contains(name.as_str())
                    && (field.conditional || turn.is_some_and(never_played));
            if !allowed {
                return Err(unknown_field(formula, field, &Vec::from_iter(&known)));
            }
        }
        Ok(())
    };
    // A `when` that tests for a field guards its turn, and later turns can depend on that turn.
    let mut guarded = BTreeSet::new();
    for (index, turn) in rules.turns.iter().enumerate() {
        if let Some(when) = &turn.when {
            check(&when.formula, &guarded, None)?;
            guarded.extend(&when.formula.usage.guarded);
        }
        for bound in turn.body() {
            check(&bound.formula, &guarded, Some(index))?;
        }
    }
    for bound in rules.advantage_formulas() {
        check(&bound.formula, &guarded, None)?;
    }
    root_formulas.try_for_each(|bound| check(&bound.formula, &BTreeSet::new(), None))
}

/// Checks a formula that stands outside the turns, such as an example's prompt.
pub(super) fn check_formula(formula: &Formula, tasks: &Tasks) -> Result<(), Error> {
    let known = tasks.fields();
    for field in &formula.usage.fields {
        if !known.contains(field.name.as_str()) && !formula.usage.guarded.contains(&field.name) {
            return Err(unknown_field(formula, field, &Vec::from_iter(&known)));
        }
    }
    Ok(())
}

fn unknown_field(formula: &Formula, field: &Field, known: &[impl AsRef<str>]) -> Error {
    let key = &formula.key;
    let name = &field.name;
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
