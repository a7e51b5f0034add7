//! An episode's outcome: its turns, its metrics, its payoffs and what it adds to the pools.

use super::complete::CompleteEpisode;
use super::outcome::{NamedValue, Outcome};
use super::turns::score_turns;
use crate::episode::eval::{Attempt, Interrupt, attempt_all, unless_pending};
use crate::episode::state::ROOT;
use crate::expr::is_missing;
use crate::scenario::Payoff;
use crate::scenario::names::Bound;

pub(super) fn outcome(episode: &CompleteEpisode) -> Attempt<Outcome> {
    let state = episode.state;
    let scenario = state.scenario;
    // Every part is attempted even if an earlier one is pending, so that their calls go out together.
    let turns = unless_pending(score_turns(episode))?;
    let pool_additions = match state.intervention {
        Some(_) => Some(Vec::new()),
        None => unless_pending(pool_additions(episode))?,
    };
    let metrics = scenario.rules.metrics.values();
    let metrics = unless_pending(attempt_all(
        metrics.map(|metric| episode.scope(ROOT).number(metric)),
    ))?;
    let payoffs = match scenario
        .payoff
        .as_ref()
        .map(|payoff| payoffs(episode, payoff))
    {
        None => None,
        // The payoff was written for training's tasks and turns, and need not fit an evaluation's.
        Some(Err(Interrupt::Failed(_))) if scenario.evaluation.is_some() => None,
        Some(payoffs) => payoffs?,
    };
    let (Some(turns), Some(pool_additions), Some(metrics)) = (turns, pool_additions, metrics)
    else {
        return Err(Interrupt::Pending);
    };
    Ok(Outcome {
        task: state.task.clone(),
        turns,
        metrics,
        payoffs,
        returns: state.game.returns.clone(),
        values: named_values(episode),
        pool_additions,
    })
}

/// The value of each `add`, without those that are `none` or missing.
fn pool_additions(episode: &CompleteEpisode) -> Attempt<Vec<(usize, serde_json::Value)>> {
    let mut pool_additions = attempt_all(episode.played().flat_map(|(node, rule)| {
        let scope = episode.scope(node);
        rule.pool_additions.iter().map(move |(pool, bound)| {
            let value = scope.evaluate(bound)?;
            let json = serde_json::to_value((!is_missing(&value)).then_some(value))
                .map_err(|error| scope.fail(bound, error.to_string()))?;
            Ok((*pool, json))
        })
    }))?;
    pool_additions.retain(|(_, json)| !json.is_null());
    Ok(pool_additions)
}

fn payoffs(episode: &CompleteEpisode, payoff: &Payoff) -> Attempt<Option<Vec<f64>>> {
    let mut payoffs = Vec::new();
    for formula in &payoff.formulas {
        payoffs.push(scaled_payoff(episode, formula, payoff.range)?);
    }
    if let [first] = payoffs[..] {
        payoffs.push(first.map(|first| 1.0 - first));
    }
    Ok(payoffs.into_iter().collect())
}

/// One team's payoff, scaled from the league's range to between 0 and 1.
fn scaled_payoff(
    episode: &CompleteEpisode,
    bound: &Bound,
    [least, greatest]: [f64; 2],
) -> Attempt<Option<f64>> {
    let scope = episode.scope(ROOT);
    let Some(value) = scope.number(bound)? else {
        return Ok(None);
    };
    let clamped = value.max(least).min(greatest);
    // Rounding can leave a payoff just outside: the mean of three payoffs of 0.1 is above 0.1.
    if (value - clamped).abs() > 1e-9 * (greatest - least) {
        let cause = format!("{value} is outside the league's range [{least}, {greatest}]");
        return Err(scope.fail(bound, cause));
    }
    Ok(Some((clamped - least) / (greatest - least)))
}

fn named_values(episode: &CompleteEpisode) -> Vec<NamedValue> {
    let mut values = Vec::new();
    let mut node_numbers = 0..;
    for (node, rule) in episode.played() {
        let turn = rule.role.as_ref().and_then(|_| node_numbers.next());
        for (name, _) in rule.lets.iter().chain(&rule.scores) {
            if let Some(value) = episode.state.tree.nodes[node].binding(*name) {
                values.push(NamedValue {
                    turn,
                    name: name.0,
                    value: value.clone(),
                });
            }
        }
    }
    values
}
