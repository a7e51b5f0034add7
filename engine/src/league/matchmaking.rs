//! Drawing each episode's match. These are pure functions of the standings and a random stream.

use coevo_language::{Address, Exploiter, Opponents, Weighting};
use rand::{Rng, RngExt};

use super::standings::Standings;
use super::table::pair;
use crate::players::{Match, Member};

/// At or below this win rate an exploiter learns nothing from the latest weights, so it plays their
/// snapshots instead.
const HOPELESS_WIN_RATE: f64 = 0.1;

/// The match of each episode. One that is not `contested` leaves a side without a turn, so the latest
/// weights play it.
pub(super) fn schedule(
    standings: &Standings,
    step: u64,
    learning_side: Option<usize>,
    contested: &[bool],
) -> Vec<Match> {
    let latest = Match {
        learning: [0, 1].map(|side| learning_side.is_none_or(|learning| learning == side)),
        ..Match::latest()
    };
    let matches = (0..).zip(contested).map(|(episode, &contested)| {
        let address = Address {
            seed: standings.seed,
            purpose: "league",
            step,
            episode,
        };
        let drawn =
            contested.then(|| draw_match(standings, learning_side, &mut address.stream(&[])));
        drawn.flatten().unwrap_or_else(|| latest.clone())
    });
    matches.collect()
}

/// `None` stands for the latest weights against each other.
fn draw_match(
    standings: &Standings,
    learning_side: Option<usize>,
    random: &mut impl Rng,
) -> Option<Match> {
    let mut remaining = random.random::<f64>();
    let exploiter = standings.exploiters().find(|(.., exploiter)| {
        remaining -= exploiter.share;
        remaining < 0.0
    });
    let (side, own, other) = match exploiter {
        Some((name, side, exploiter)) => {
            let own = Member::entrant(name);
            let other = draw_exploiters_opponent(standings, side, &own, exploiter, random);
            (side, own, other)
        }
        None => {
            let [first, second] = standings.settings.learners;
            let side = learning_side
                .unwrap_or_else(|| usize::from(random.random_range(0..first + second) >= first));
            (
                side,
                Member::default(),
                draw_opponent(standings, side, random)?,
            )
        }
    };
    Some(Match {
        members: pair(side, &own, &other),
        learning: [side == 0, side == 1],
    })
}

/// The opponent of a side's latest weights. `None` stands for the other side's latest weights.
fn draw_opponent(standings: &Standings, side: usize, random: &mut impl Rng) -> Option<Member> {
    let Opponents {
        latest,
        uniform,
        pfsp: prioritized,
        nash,
    } = standings.settings.opponents;
    let total = latest + uniform + prioritized + nash;
    let population = &standings.populations[1 - side];
    let index = match draw(
        &[latest, uniform, prioritized, nash].map(|share| share / total),
        random,
    ) {
        0 => return None,
        1 => random.random_range(0..population.len()),
        2 => {
            let win_rate = |other| standings.table.win_rate(side, &Member::default(), other);
            pfsp(
                standings.settings.pfsp,
                standings.members(1 - side).map(win_rate),
                random,
            )
        }
        _ => {
            let mixture: Vec<_> = population.iter().map(|(_, weight)| *weight).collect();
            draw(&mixture, random)
        }
    };
    Some(population[index].0.clone())
}

/// This follows AlphaStar's rules for its league exploiters and its main exploiters.
fn draw_exploiters_opponent(
    standings: &Standings,
    side: usize,
    own: &Member,
    exploiter: &Exploiter,
    random: &mut impl Rng,
) -> Member {
    let win_rate = |other: &Member| standings.table.win_rate(side, own, other);
    let mut candidates: Vec<_> = standings.members(1 - side).collect();
    let weighting = if exploiter.against_pool {
        Weighting::Capped
    } else if win_rate(&Member::default()) > HOPELESS_WIN_RATE {
        return Member::default();
    } else {
        candidates.retain(|member| member.entrant.is_none());
        Weighting::Variance
    };
    candidates[pfsp(weighting, candidates.iter().copied().map(win_rate), random)].clone()
}

/// An index drawn in proportion to `weights`, or uniformly if they add up to nothing.
fn draw(weights: &[f64], random: &mut impl Rng) -> usize {
    let total: f64 = weights.iter().sum();
    if total < 1e-10 {
        return random.random_range(0..weights.len());
    }
    let mut left = random.random::<f64>() * total;
    let reached = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    reached
        .or(weights.iter().rposition(|&weight| weight > 0.0))
        .unwrap_or(0)
}

/// Prioritised fictitious self-play: an opponent, by the learner's win rate against each.
fn pfsp(
    weighting: Weighting,
    win_rates: impl Iterator<Item = f64>,
    random: &mut impl Rng,
) -> usize {
    let weight = |rate: f64| match weighting {
        Weighting::Squared => (1.0 - rate).powi(2),
        Weighting::Variance => rate * (1.0 - rate),
        Weighting::Linear => 1.0 - rate,
        Weighting::Capped => (1.0 - rate).min(0.5),
    };
    draw(&win_rates.map(weight).collect::<Vec<_>>(), random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opponents_come_in_the_stated_shares() {
        let mixed = [0.0, 0.5, 1.0];
        let third = 1.0 / 3.0;
        for (weighting, rates, shares) in [
            (Weighting::Squared, mixed, [0.8, 0.2, 0.0]),
            (Weighting::Variance, mixed, [0.0, 1.0, 0.0]),
            (Weighting::Linear, mixed, [2.0 * third, third, 0.0]),
            (Weighting::Capped, mixed, [0.5, 0.5, 0.0]),
            (Weighting::Squared, [1.0; 3], [third; 3]),
        ] {
            let mut random = Address {
                seed: 0,
                purpose: "test",
                step: 0,
                episode: 0,
            }
            .stream(&[]);
            let mut counts = [0f64; 3];
            for _ in 0..20_000 {
                counts[pfsp(weighting, rates.into_iter(), &mut random)] += 1.0 / 20_000.0;
            }
            for (count, share) in counts.into_iter().zip(shares) {
                assert!(
                    (count - share).abs() < 0.015 && (share > 0.0 || count == 0.0),
                    "{weighting:?}: {counts:?}"
                );
            }
        }
    }
}
