//! A step's figures, as `metrics.jsonl` holds them.

use coevo_games::{Outcome, Scenario, Turn};
use indexmap::IndexMap;

use crate::cast::Played;
use crate::league::{first_sides_result, for_side};
use crate::lineup::Member;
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
    if let Some(league) = &scenario.league {
        for Played {
            outcome, matched, ..
        } in played
        {
            if matched.is_all_latest() {
                means.add_metrics("latest/", &names, outcome);
            }
            for (side, member) in matched.members.iter().enumerate() {
                if let (Some(name), true, Some(first)) = (
                    &member.entrant,
                    matched.learning[side],
                    first_sides_result(league, outcome),
                ) {
                    means.add(format!("league/{name}/win_rate"), for_side(side, first), 1);
                }
            }
        }
    }
    for (&role, settlement) in settlements {
        let turns = played
            .iter()
            .flat_map(|played| played.outcome.turns.iter().map(move |turn| (played, turn)));
        let own = turns.filter(|(played, turn)| {
            turn.role == role && played.part(turn).member == Member::default()
        });
        let rewards: Vec<f64> = own.clone().filter_map(|(_, turn)| turn.reward).collect();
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

        let sampled: Vec<_> = own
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
            sampled.iter().filter(|turn| turn.cut_off).count() as f64,
            sampled.len(),
        );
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
