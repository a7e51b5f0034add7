//! Evaluations: the scenario again, with overrides.

use super::train::MOST_EPISODES;
use super::{KEYS, Scenario, check_label, fields};
use crate::data::Files;
use crate::document::{Node, Override, Section};
use crate::error::{Error, unknown};

const SETTABLE: [&str; 5] = ["roles", "turns", "game", "tasks", "metrics"];

/// A scenario that is played on the latest weights and changes nothing.
#[derive(Debug)]
pub struct Evaluation {
    /// Steps between plays, besides those at step 0 and at the end.
    pub every: Option<u64>,
    /// Episodes in each play.
    pub episodes: usize,
    /// The parent with `tasks` and `set` applied, and with no league or evaluations.
    pub scenario: Scenario,
}

pub(super) fn read(parent: &mut Scenario, files: &mut Files) -> Result<(), Error> {
    // With the parent's defaults filled in, `set` means the same here and in the run folder.
    let mut base = parent.document.clone();
    base.table("scenario")?
        .retain(|key, _| !["evals", "league", "report"].contains(&key.as_str()));
    // An evaluation may script a role that training exchanges, or seats at a solvable game.
    for (table, key) in [("train", "exchange"), ("game", "exploitability_every")] {
        if let Some(entries) = base.get_mut(table).and_then(Node::entries_mut) {
            entries.shift_remove(key);
        }
    }
    let mut root = parent.document.section("scenario", &KEYS)?;
    parent.evals = root.each("evals", |name, node| {
        check_label("an evaluation", name, node)?;
        if name == "exact" && parent.game.is_some() {
            return Err(node
                .key
                .error("`eval/exact/` holds the game's exploitability; choose another name"));
        }
        let during = |error: Error| error.during(format_args!("evaluation `{name}`"));
        let keys = ["every", "episodes", "tasks", "set"];
        let mut section = node.section(&format!("evals.{name}"), &keys)?;
        let document = overridden(base.clone(), &mut section).map_err(during)?;
        let mut scenario = Scenario::read(document, Some(name), files).map_err(during)?;
        fields::check(&scenario, Some(&parent.tasks)).map_err(during)?;
        // For an exploiter to be measured on it, where its turns still give the payoff a meaning.
        scenario.payoff = parent
            .payoff
            .as_ref()
            .and_then(|payoff| payoff.rebound(&scenario.rules.names));
        let rows = scenario.rows().map(|rows| rows as u64);
        if rows.is_none() && section.get("episodes").is_none() {
            let cause = format!("evaluation `{name}` has no task file, so it needs `episodes`");
            return Err(section.error("episodes", cause));
        }
        let rows = rows.unwrap_or_default();
        Ok(Evaluation {
            every: section.optional_count("every", 1..=u64::MAX)?,
            episodes: section.count("episodes", rows, 1..=MOST_EPISODES.max(rows))?,
            scenario,
        })
    })?;
    Ok(())
}

/// Also moves what `set` does to the tasks into the evaluation's `tasks`, so that the run
/// folder's copy has one place in which to rename the file.
fn overridden(mut document: Node, evaluation: &mut Section) -> Result<Node, Error> {
    if let Some(tasks) = evaluation.get("tasks") {
        let root = document.table("scenario")?;
        root.insert("tasks".to_owned(), tasks.clone());
    }
    let Some(set) = evaluation.get_mut("set") else {
        return Ok(document);
    };
    let set = set.table("set")?;
    let mut changes_tasks = false;
    for change in Override::all_in(&std::mem::take(set))? {
        let section = change.section();
        if !KEYS.contains(&section) {
            return Err(change.error(unknown("key", section, SETTABLE)));
        }
        if !SETTABLE.contains(&section) {
            let cause = format!("setting `{section}` in an evaluation would have no effect");
            let help = "an evaluation can set roles, turns, game, tasks and metrics";
            return Err(change.error(cause).with_help(help));
        }
        if change.is_moot(&document) {
            continue;
        }
        change.apply(&mut document)?;
        match section {
            "tasks" => changes_tasks = true,
            _ => change.append_to(set),
        }
    }
    if changes_tasks && let Some(tasks) = document.get("tasks") {
        *evaluation.or("tasks", tasks.data.clone()) = tasks.clone();
    }
    Ok(document)
}
