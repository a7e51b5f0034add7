//! Refuses the calls that would find an environment in another state than their place in the file suggests.

use indexmap::IndexMap;

use super::agent::Driver;
use super::functions::Function;
use super::names::{Bound, Reference};
use super::rules::{Rules, TurnRule};
use crate::error::Error;

/// `root_formulas` are the metrics and the payoffs.
pub(super) fn check(
    rules: &Rules,
    functions: &IndexMap<String, Function>,
    root_formulas: &[&Bound],
) -> Result<(), Error> {
    // Rewards may read what an episode has left on an MCP server, and passes may work on it together.
    let functions = functions.iter().enumerate();
    let mut environments = functions.filter(|(_, (_, function))| {
        function.keeps_state() && !matches!(function, Function::Mcp { .. })
    });
    environments
        .try_for_each(|(function, (name, _))| check_calls(rules, root_formulas, function, name))
}

fn check_calls(
    rules: &Rules,
    root_formulas: &[&Bound],
    function: usize,
    name: &str,
) -> Result<(), Error> {
    let calls = |bound: &&Bound| bound.references.contains(&Reference::Function(function));
    let is_user = |turn: &TurnRule| {
        let is_offered = turn.agent.as_ref().is_some_and(|agent| {
            matches!(&agent.driver, Driver::Tools(tools) if tools.iter().any(|tool| tool.function == function))
        });
        is_offered
            || turn
                .when
                .iter()
                .chain(turn.body())
                .any(|bound| calls(&bound))
    };
    let too_late = |bound: &Bound| {
        let cause = format!("`{name}` keeps state, and this is worked out only after the episode");
        let error = bound.formula.error(cause.into());
        Err(error.with_help("make the call in a turn's `let`, and use that name here"))
    };

    let turns = &rules.turns;
    for (index, turn) in turns.iter().enumerate() {
        let around = turns[..index].iter().filter(|outer| index < outer.end);
        let blocks = Vec::from_iter(around.filter_map(|outer| outer.block.as_ref()));
        if blocks.iter().any(|block| block.parallel) && is_user(turn) {
            let cause = format!("the passes of a parallel block would share one state of `{name}`");
            let help = "play them one after the other, or use `samples`, which copy the state";
            return Err(turn.place.error(cause).with_help(help));
        }
        let may_change = blocks.iter().any(|block| block.each.is_some())
            || turns[index + 1..]
                .iter()
                .any(|later| later.samples.is_some() || is_user(later));
        if let Some(bound) = turn.scoring().find(calls).filter(|_| may_change) {
            return too_late(bound);
        }
    }
    let mut others = root_formulas
        .iter()
        .copied()
        .chain(rules.advantage_formulas());
    others.find(calls).map_or(Ok(()), too_late)
}
