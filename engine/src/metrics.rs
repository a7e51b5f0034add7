//! A step's figures, as `metrics.jsonl` holds them.

use coevo_agents::Seat;
use coevo_games::Outcome;
use indexmap::IndexMap;

use crate::cast::{Cast, Played, Settlements};

pub(crate) type Figures = IndexMap<String, f64>;

/// Running means by name. A name that never got a value has no figure.
#[derive(Default)]
pub(crate) struct Means(IndexMap<String, (f64, usize)>);

impl Means {
    /// Adds `count` values that come to `sum`.
    fn add(&mut self, name: String, sum: f64, count: usize) {
        let total = self.0.entry(name).or_default();
        *total = (total.0 + sum, total.1 + count);
    }

    pub fn add_metrics(&mut self, prefix: &str, names: &[String], outcome: &Outcome) {
        for (name, value) in names.iter().zip(&outcome.metrics) {
            self.add(
                format!("{prefix}{name}"),
                value.unwrap_or(0.0),
                usize::from(value.is_some()),
            );
        }
    }

    pub fn figures(self) -> Figures {
        let scored = self.0.into_iter().filter(|(_, (_, count))| *count > 0);
        scored
            .map(|(name, (sum, count))| (name, sum / count as f64))
            .collect()
    }
}

/// A role's figures leave out the turns that a snapshot played for it, so that they follow the
/// weights in training.
pub(crate) fn of_step(cast: &Cast, played: &[Played], settlements: &Settlements) -> Figures {
    let scenario = cast.scenario;
    let names = scenario.metric_names();
    let mut means = Means::default();
    for Played { outcome, .. } in played {
        means.add_metrics("", &names, outcome);
    }
    if scenario.league.is_some() {
        for Played { outcome, .. } in played.iter().filter(|played| played.against.is_none()) {
            means.add_metrics("latest/", &names, outcome);
        }
    }
    for (&role, settlement) in settlements {
        let latest = played
            .iter()
            .filter(|played| cast.seat(role, played.against) == Seat::Latest);
        let turns = latest.flat_map(|played| &played.outcome.turns);
        let rewards: Vec<f64> = turns
            .filter(|turn| turn.role == role)
            .filter_map(|turn| turn.reward)
            .collect();
        means.add(
            format!("{role}/reward"),
            rewards.iter().sum(),
            rewards.len(),
        );

        let turns = || {
            settlement
                .turns
                .iter()
                .filter(|turn| turn.seat == Seat::Latest)
        };
        let tokens = turns().map(|turn| turn.tokens.len()).sum();
        means.add(
            format!("{role}/entropy"),
            turns().map(|turn| turn.entropy).sum(),
            tokens,
        );
        means.add(format!("{role}/tokens"), tokens as f64, turns().count());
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
    figures
}
