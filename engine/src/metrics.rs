//! A step's figures, as `metrics.jsonl` holds them.

use coevo_language::{Ending, Outcome, Scenario, Turn};
use coevo_reports::Tally;
use indexmap::IndexMap;

use crate::cast::Played;

use crate::lineup::{Member, side_of};
use crate::trainer::Stepped;

pub(crate) type Figures = IndexMap<String, f64>;

/// Running means by name. A name that never got a value has no figure.
#[derive(Default)]
struct Means(IndexMap<String, (f64, usize)>);

impl Means {
    /// Adds `count` values that come to `sum`.
    fn add(&mut self, name: String, sum: f64, count: usize) {
        let total = self.0.entry(name).or_default();
        *total = (total.0 + sum, total.1 + count);
    }

    fn add_metrics(&mut self, prefix: &str, names: &[String], outcome: &Outcome) {
        for (name, value) in names.iter().zip(&outcome.metrics) {
            self.add(
                format!("{prefix}{name}"),
                value.unwrap_or(0.0),
                usize::from(value.is_some()),
            );
        }
    }

    fn figures(self) -> Figures {
        let scored = self.0.into_iter().filter(|(_, (_, count))| *count > 0);
        scored
            .map(|(name, (sum, count))| (name, sum / count as f64))
            .collect()
    }
}

/// The mean of the values of each name.
pub(crate) fn averaged(values: Vec<(String, f64)>) -> Figures {
    let mut means = Means::default();
    values
        .into_iter()
        .for_each(|(name, value)| means.add(name, value, 1));
    means.figures()
}

/// The turns that the role's own weights played in an episode.
fn own_turns<'a>(played: &'a Played, role: &'a str) -> impl Iterator<Item = &'a Turn> + Clone {
    let turns = played.outcome.turns.iter();
    turns.filter(move |turn| turn.role == role && played.part(turn).member == Member::default())
}

/// Each of a seat's moves has its return as the reward, and the game counts once.
fn rewards(scenario: &Scenario, played: &Played, role: &str) -> Vec<f64> {
    let Some(game) = &scenario.game else {
        return own_turns(played, role)
            .filter_map(|turn| turn.reward)
            .collect();
    };
    let moved = own_turns(played, role).find_map(|turn| turn.reward);
    // A game can end before a seat has moved.
    let unmoved = || {
        let own = side_of(scenario, role)
            .is_none_or(|side| played.matched.members[side] == Member::default());
        let seat = game
            .seats
            .iter()
            .position(|seat| seat == role)
            .filter(|_| own)?;
        played.outcome.returns.get(seat).copied()
    };
    Vec::from_iter(moved.or_else(unmoved))
}

/// What each metric and each role's reward is the mean of, for their intervals over several steps.
pub(crate) fn tallies(scenario: &Scenario, played: &[Played]) -> IndexMap<String, Tally> {
    let metrics = scenario
        .metric_names()
        .into_iter()
        .enumerate()
        .map(|(index, name)| {
            (
                name,
                played
                    .iter()
                    .filter_map(|played| played.outcome.metrics[index])
                    .collect(),
            )
        });
    let rewards = scenario.roles.keys().map(|role| {
        let mut tally = Tally::default();
        played
            .iter()
            .for_each(|played| tally.add_together(&rewards(scenario, played, role)));
        (format!("{role}/reward"), tally)
    });
    metrics
        .chain(rewards)
        .filter(|(_, tally)| tally.count > 0)
        .collect()
}

/// A role's figures leave out the turns that a snapshot or an entrant played for it, so that they
/// follow its own weights in training.
pub(crate) fn of_step(scenario: &Scenario, stepped: &Stepped) -> Figures {
    let Stepped {
        played,
        settlements,
        ..
    } = stepped;
    let names = scenario.metric_names();
    let mut means = Means::default();
    for Played { outcome, .. } in played {
        means.add_metrics("", &names, outcome);
    }
    if scenario.league.is_some() {
        for Played {
            outcome, matched, ..
        } in played
        {
            if matched.is_all_latest() {
                means.add_metrics("latest/", &names, outcome);
            }
            for (side, member) in matched.members.iter().enumerate() {
                if let (Some(name), true, Some(payoffs)) =
                    (&member.entrant, matched.learning[side], outcome.payoffs)
                {
                    means.add(format!("league/{name}/win_rate"), payoffs[side], 1);
                }
            }
        }
    }
    for (&role, settlement) in settlements {
        let own = played
            .iter()
            .flat_map(|played| own_turns(played, role).map(move |turn| (played, turn)));
        let rewards: Vec<f64> = played
            .iter()
            .flat_map(|played| rewards(scenario, played, role))
            .collect();
        means.add(
            format!("{role}/reward"),
            rewards.iter().sum(),
            rewards.len(),
        );

        // Counts, and so each one value, for the roles that can have them.
        for (name, flag) in [
            (
                "unscored",
                (|turn| turn.unscored) as fn(&Turn) -> Option<bool>,
            ),
            ("unread", |turn| turn.unread),
        ] {
            let flags: Vec<_> = own
                .clone()
                .filter_map(|(_, turn)| flag(turn))
                .map(f64::from)
                .collect();
            means.add(
                format!("{role}/{name}"),
                flags.iter().sum::<f64>() + 0.0,
                flags.len().min(1),
            );
        }

        let by_model = own
            .clone()
            .filter(|(played, turn)| played.part(turn).seat.is_some());
        let by_server = by_model
            .clone()
            .filter(|(played, turn)| played.is_remote(turn));
        let by_server: Vec<_> = by_server.map(|(_, turn)| turn).collect();
        let sampled: Vec<_> = own
            .clone()
            .filter_map(|(played, turn)| Some(&settlement.turns[played.number(turn)?]))
            .collect();
        let tokens = sampled.iter().map(|turn| turn.tokens.len()).sum();
        means.add(
            format!("{role}/entropy"),
            sampled.iter().map(|turn| turn.entropy).sum(),
            tokens,
        );
        means.add(format!("{role}/tokens"), tokens as f64, sampled.len());
        means.add(
            format!("{role}/cut_off"),
            by_model
                .clone()
                .filter(|(_, turn)| turn.ending == Ending::CutOff)
                .count() as f64,
            by_model.count(),
        );
        for (name, flag) in [
            (
                "undecided",
                (|turn| turn.undecided == Some(true)) as fn(&Turn) -> bool,
            ),
            ("refused", |turn| turn.ending == Ending::Refused),
            ("withheld", |turn| turn.ending == Ending::Withheld),
        ] {
            let count = by_server.iter().filter(|turn| flag(turn)).count();
            means.add(
                format!("{role}/{name}"),
                count as f64,
                by_server.len().min(1),
            );
        }
        let turns = own.count();
        means.add(format!("{role}/turns"), turns as f64, turns.min(1));
    }
    let mut figures = means.figures();
    let turns: usize = played.iter().map(|played| played.outcome.turns.len()).sum();
    let sampled = settlements
        .values()
        .flat_map(|settlement| &settlement.turns);
    // With a slash, which no name in `[metrics]` has.
    figures.insert("total/turns".to_owned(), turns as f64);
    figures.insert(
        "total/sampled_tokens".to_owned(),
        sampled.map(|turn| turn.tokens.len()).sum::<usize>() as f64,
    );
    figures.extend(stepped.figures.clone());
    figures
}

pub(crate) fn of_traffic(traffic: &coevo_agents::Traffic) -> Figures {
    let figures = [
        ("sent_bytes", traffic.sent_bytes as f64),
        ("received_bytes", traffic.received_bytes as f64),
        ("redone", traffic.losses.len() as f64),
        (
            "busy_seconds",
            traffic.busy_seconds.values().copied().fold(0.0, f64::max),
        ),
    ];
    figures
        .into_iter()
        .map(|(name, value)| (format!("total/worker_{name}"), value))
        .collect()
}
