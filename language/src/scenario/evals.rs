//! Evaluations. Each is compiled as a scenario of its own, from its parent's document with the
//! evaluation's overrides applied.

use indexmap::IndexMap;

use super::compiled::{Evaluation, Scenario};
use super::names::{Name, require_label};
use crate::config::{
    self, Data, Entries, EvalConfig, MAX_EPISODES, Named, Node, Override, Setting,
};
use crate::data::DataLoader;
use crate::error::{Error, unknown};

/// The top-level keys that an evaluation's `set` may change.
const SETTABLE: [&str; 5] = ["roles", "turns", "game", "tasks", "metrics"];

/// What an evaluation does not inherit, as each table's path and a key of it. The last two go
/// because an evaluation may give a script to a role that they need a policy for.
const NOT_INHERITED: [(&[&str], &str); 7] = [
    (&[], "audit"),
    (&[], "evals"),
    (&[], "league"),
    (&[], "report"),
    (&["train"], "best"),
    (&["train"], "exchange"),
    (&["game"], "exploitability_every"),
];

pub(super) fn compile(
    tables: &Setting<Named<EvalConfig>>,
    parent: &Scenario,
    loader: &mut DataLoader,
) -> Result<IndexMap<String, Evaluation>, Error> {
    // This document has the parent's defaults in it, as the run folder's copy will. So `set` means
    // the same here as it will when that copy is loaded.
    let mut inherited = parent.document.clone();
    for (table, key) in NOT_INHERITED {
        if let Some(entries) = inherited.get_mut(table).and_then(Node::entries_mut) {
            entries.shift_remove(key);
        }
    }
    tables.try_map(|name, table| {
        let place = table.key_place();
        require_label("an evaluation", name, &place)?;
        if name == "exact" && parent.game.is_some() {
            let cause = "`eval/exact/` holds the game's exploitability; choose another name";
            return Err(place.error(cause));
        }
        let config = table.get()?;
        let scenario = compile_scenario(name, &config, inherited.clone(), parent, loader)
            .map_err(|error| error.during(format_args!("evaluation `{name}`")))?;
        if scenario.rows().is_none() && !config.episodes.is_set() {
            let cause = format!("evaluation `{name}` has no task file, so it needs `episodes`");
            return Err(table.error(cause));
        }
        let rows = scenario.rows().unwrap_or(0) as u64;
        Ok(Evaluation {
            every: config.every.optional()?,
            episodes: config
                .episodes
                .or(rows)
                .integer_up_to(MAX_EPISODES.max(rows))? as usize,
            scenario,
        })
    })
}

fn compile_scenario(
    name: &str,
    config: &EvalConfig,
    mut document: Node,
    parent: &Scenario,
    loader: &mut DataLoader,
) -> Result<Scenario, Error> {
    if config.tasks.is_set()
        && let Some(root) = document.entries_mut()
    {
        root.insert("tasks".to_owned(), config.tasks.node()?);
    }
    if config.set.is_set() {
        apply_overrides(config, &mut document)?;
    }
    let mut scenario = super::compile::compile(&config::open(document), Some(name), loader)?;
    scenario.check_task_fields(Some(&parent.tasks))?;
    let breach = parent.breach.map(|name| parent.value_names()[name.0]);
    let names = scenario.value_names();
    scenario.breach = names
        .iter()
        .position(|&name| Some(name) == breach)
        .map(Name);
    // `coevo eval --exploit` measures the payoff on an evaluation's tasks.
    let payoff = parent.payoff.as_ref();
    scenario.payoff = payoff.and_then(|payoff| payoff.rebind(&scenario.rules.names));
    Ok(scenario)
}

/// Applies the evaluation's `set` to `document`.
///
/// It also rewrites `set` for the run folder's copy, with one dotted key for each override. What
/// `set` did to the tasks moves to the evaluation's `tasks`, so that the copy has only one place in
/// which the task file must be renamed.
fn apply_overrides(config: &EvalConfig, document: &mut Node) -> Result<(), Error> {
    let Data::Table { entries, implied } = config.set.node()?.data else {
        return Err(config.set.expected("a table"));
    };
    let mut kept = Entries::new();
    let mut changes_tasks = false;
    for change in Override::all_in(&entries)? {
        check_settable(&change)?;
        if change.is_superseded(document) {
            continue;
        }
        change.apply(document)?;
        match change.top_level_key() {
            "tasks" => changes_tasks = true,
            _ => change.append_to(&mut kept),
        }
    }
    config.set.rewrite(Data::Table {
        entries: kept,
        implied,
    });
    if changes_tasks && let Some(tasks) = document.get("tasks") {
        config.tasks.set(tasks.clone());
    }
    Ok(())
}

fn check_settable(change: &Override) -> Result<(), Error> {
    let key = change.top_level_key();
    if !config::top_level_keys().contains(&key) {
        return Err(change.error(unknown("key", key, SETTABLE)));
    }
    if !SETTABLE.contains(&key) {
        let cause = format!("setting `{key}` in an evaluation would have no effect");
        let help = "an evaluation can set roles, turns, game, tasks and metrics";
        return Err(change.error(cause).with_help(help));
    }
    Ok(())
}
