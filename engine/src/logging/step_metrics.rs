//! The metrics of a training step, as `metrics.jsonl` holds them.

use std::collections::HashMap;
use std::time::Duration;

use coevo_agents::ClusterStats;
use coevo_language::{Ending, LeagueSettings, Outcome, Scenario, Turn};
use coevo_reports::RunningStats;
use indexmap::IndexMap;

use crate::metrics::{Means, Metrics};
use crate::players::{Member, side_of};
use crate::rollout::Trajectory;

/// The scenario's own metrics, the league's, and then each role's.
pub(crate) fn episode_metrics(scenario: &Scenario, trajectories: &[Trajectory]) -> Metrics {
    let names = scenario.metric_names();
    let mut means = Means::default();
    for trajectory in trajectories {
        add_scenario_metrics(&mut means, "", &names, &trajectory.outcome);
    }
    if let Some(league) = &scenario.league {
        for trajectory in trajectories {
            add_league_metrics(&mut means, league, &names, trajectory);
        }
    }
    for role in scenario.roles.keys() {
        add_role_metrics(&mut means, scenario, role, trajectories);
    }
    let mut metrics = means.into_metrics();
    let turns: usize = trajectories
        .iter()
        .map(|trajectory| trajectory.outcome.turns.len())
        .sum();
    let tokens: usize = trajectories.iter().map(Trajectory::sampled_tokens).sum();
    // These have a slash, so they cannot collide with a name in `[metrics]`.
    metrics.insert("total/turns".to_owned(), turns as f64);
    metrics.insert("total/sampled_tokens".to_owned(), tokens as f64);
    metrics
}

fn add_scenario_metrics(means: &mut Means, prefix: &str, names: &[String], outcome: &Outcome) {
    for (name, value) in names.iter().zip(&outcome.metrics) {
        means.add(
            format!("{prefix}{name}"),
            value.unwrap_or(0.0),
            usize::from(value.is_some()),
        );
    }
}

fn add_league_metrics(
    means: &mut Means,
    league: &LeagueSettings,
    names: &[String],
    trajectory: &Trajectory,
) {
    let Trajectory {
        outcome, matchup, ..
    } = trajectory;
    if matchup.is_all_latest() {
        add_scenario_metrics(means, "latest/", names, outcome);
    }
    for (side, member) in matchup.members.iter().enumerate() {
        if let Some(exploiter) = &member.entrant
            && let Some(payoffs) = &outcome.payoffs
            && matchup.learns(side)
        {
            let payoff = payoffs[league.sides[side].team];
            means.add(format!("league/{exploiter}/win_rate"), payoff, 1);
        }
    }
}

fn add_role_metrics(
    means: &mut Means,
    scenario: &Scenario,
    role: &str,
    trajectories: &[Trajectory],
) {
    let mut turns = Vec::new();
    let mut rewards = Vec::new();
    let mut by_model = Vec::new();
    let mut remote = Vec::new();
    let mut samples = Vec::new();
    let mut learning = Vec::new();
    for trajectory in trajectories {
        rewards.extend(role_rewards(scenario, trajectory, role));
        for turn in own_turns(trajectory, role) {
            turns.push(turn);
            if turn.given {
                continue;
            }
            by_model.extend(trajectory.player(turn).policy.is_some().then_some(turn));
            remote.extend(trajectory.is_remote(turn).then_some(turn));
            learning.extend(trajectory.is_trainable(turn).then_some(turn));
            samples.extend(trajectory.samples(turn));
        }
    }
    let mut add =
        |name: &str, (sum, count): (f64, usize)| means.add(format!("{role}/{name}"), sum, count);
    let tokens = samples.iter().map(|sample| sample.tokens.len()).sum();
    let cut_off = by_model.iter().filter(|turn| turn.ending == Ending::CutOff);
    add("reward", (rewards.iter().sum(), rewards.len()));
    add(
        "unscored",
        count(turns.iter().filter_map(|turn| turn.unscored)),
    );
    add("unread", count(turns.iter().filter_map(|turn| turn.unread)));
    add(
        "entropy",
        (samples.iter().map(|sample| sample.entropy).sum(), tokens),
    );
    add("tokens", (tokens as f64, samples.len()));
    add("same_reply", commonest_reply(&learning));
    add("cut_off", (cut_off.count() as f64, by_model.len()));
    add(
        "undecided",
        count(remote.iter().map(|turn| turn.undecided == Some(true))),
    );
    add(
        "refused",
        count(remote.iter().map(|turn| turn.ending == Ending::Refused)),
    );
    add(
        "withheld",
        count(remote.iter().map(|turn| turn.ending == Ending::Withheld)),
    );
    let transcripts = Vec::from_iter(turns.iter().flat_map(|turn| &turn.transcript));
    let calls: usize = transcripts.iter().map(|transcript| transcript.calls).sum();
    add("calls", (calls as f64, transcripts.len()));
    let tool_calls = || {
        transcripts
            .iter()
            .flat_map(|transcript| &transcript.tool_calls)
    };
    add(
        "tool_calls",
        (tool_calls().count() as f64, transcripts.len()),
    );
    add(
        "malformed",
        count(tool_calls().map(|call| call.name.is_none())),
    );
    add(
        "failed",
        count(
            transcripts
                .iter()
                .map(|transcript| transcript.error.is_some()),
        ),
    );
    add("turns", count(turns.iter().map(|_| true)));
}

/// How many of the turns have the commonest reply, and how many there are. With only one prompt among
/// them, one reply may well be right, and the metric is left out.
fn commonest_reply(turns: &[&Turn]) -> (f64, usize) {
    if turns.iter().all(|turn| turn.messages == turns[0].messages) {
        return (0.0, 0);
    }
    let mut counts = HashMap::<_, usize>::new();
    for turn in turns {
        *counts.entry(&turn.text).or_default() += 1;
    }
    (counts.into_values().max().unwrap_or(0) as f64, turns.len())
}

/// The number of true flags, as a mean over one value. With no flags at all, the metric is left out.
fn count(flags: impl Iterator<Item = bool>) -> (f64, usize) {
    flags.fold((0.0, 0), |(sum, _), flag| (sum + f64::from(flag), 1))
}

/// The turns that the role's own weights played. Those of snapshots and entrants are left out, so that
/// a role's metrics follow the weights that are being trained.
fn own_turns<'a>(trajectory: &'a Trajectory, role: &'a str) -> impl Iterator<Item = &'a Turn> {
    let turns = trajectory.outcome.turns.iter();
    turns.filter(move |turn| {
        turn.role == role && trajectory.player(turn).member == Member::default()
    })
}

/// In a game every move has the seat's return as its reward, so the return counts only once.
fn role_rewards(scenario: &Scenario, trajectory: &Trajectory, role: &str) -> Vec<f64> {
    let mut rewards = own_turns(trajectory, role).filter_map(|turn| turn.reward);
    let Some(game) = &scenario.game else {
        return rewards.collect();
    };
    // A game can end before a seat has moved.
    let return_without_a_move = || {
        let is_own = side_of(scenario, role)
            .is_none_or(|side| trajectory.matchup.member(side) == Member::default());
        let seat = game
            .seats
            .iter()
            .position(|seat| seat == role)
            .filter(|_| is_own)?;
        trajectory.outcome.returns.get(seat).copied()
    };
    Vec::from_iter(rewards.next().or_else(return_without_a_move))
}

/// The values behind each metric and each role's reward, from which the report computes an interval
/// over several steps.
pub(super) fn running_stats(
    scenario: &Scenario,
    trajectories: &[Trajectory],
) -> IndexMap<String, RunningStats> {
    let metrics = scenario
        .metric_names()
        .into_iter()
        .enumerate()
        .map(|(index, name)| {
            let values = trajectories
                .iter()
                .filter_map(|trajectory| trajectory.outcome.metrics[index]);
            (name, values.collect())
        });
    let rewards = scenario.roles.keys().map(|role| {
        let mut stats = RunningStats::default();
        for trajectory in trajectories {
            stats.add_cluster(&role_rewards(scenario, trajectory, role));
        }
        (format!("{role}/reward"), stats)
    });
    metrics
        .chain(rewards)
        .filter(|(_, stats)| stats.count > 0)
        .collect()
}

pub(crate) fn timing_metrics(step: Duration, sample: Duration) -> Metrics {
    let times = [
        ("step", step),
        ("sample", sample),
        ("update", step - sample),
    ];
    Metrics::from(times.map(|(name, time)| (format!("{name}_seconds"), time.as_secs_f64())))
}

pub(super) fn cluster_metrics(cluster_stats: &ClusterStats) -> Metrics {
    let busiest = cluster_stats
        .busy_seconds
        .values()
        .copied()
        .fold(0.0, f64::max);
    let metrics = [
        ("sent_bytes", cluster_stats.sent_bytes as f64),
        ("received_bytes", cluster_stats.received_bytes as f64),
        ("redone", cluster_stats.lost_workers.len() as f64),
        ("busy_seconds", busiest),
        ("sum_seconds", cluster_stats.sum_seconds),
    ];
    Metrics::from(metrics.map(|(name, value)| (format!("total/worker_{name}"), value)))
}
