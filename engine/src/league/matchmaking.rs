//! Drawing each episode's match. These are pure functions of the standings and a random stream.

use coevo_language::{Address, Exploiter, Opponents, Weighting};
use rand::{Rng, RngExt};

use super::standings::Standings;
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
    let sides = standings.populations.len();
    let learns = |side| learning_side.is_none_or(|learning| learning == side);
    let latest = Match {
        members: vec![Member::default(); sides],
        learning: (0..sides).map(learns).collect(),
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
    let (side, members) = match exploiter {
        Some((name, side, exploiter)) => {
            let own = Member::entrant(name);
            let mut members = vec![Member::default(); standings.populations.len()];
            for rival in standings.settings.rivals(side) {
                members[rival] =
                    draw_exploiters_opponent(standings, (side, &own), rival, exploiter, random);
            }
            members[side] = own;
            (side, members)
        }
        None => {
            let side =
                learning_side.unwrap_or_else(|| draw_learner(&standings.settings.learners, random));
            (side, draw_members(standings, side, random)?)
        }
    };
    Some(Match {
        learning: (0..members.len()).map(|other| other == side).collect(),
        members,
    })
}

fn draw_learner(weights: &[usize], random: &mut impl Rng) -> usize {
    let drawn = random.random_range(0..weights.iter().sum::<usize>());
    let mut total = 0;
    let passed = weights.iter().take_while(|&weight| {
        total += weight;
        total <= drawn
    });
    passed.count()
}

/// A side's latest weights, and a member of each other side's population. `None` stands for
/// everyone's latest weights.
fn draw_members(standings: &Standings, side: usize, random: &mut impl Rng) -> Option<Vec<Member>> {
    let settings = &standings.settings;
    let Opponents {
        latest,
        uniform,
        pfsp: prioritized,
        nash,
    } = settings.opponents;
    let total = latest + uniform + prioritized + nash;
    let shares = [latest, uniform, prioritized, nash].map(|share| share / total);
    let kinds = [
        None,
        Some(Kind::Uniform),
        Some(Kind::Pfsp),
        Some(Kind::Nash),
    ];
    let kind = kinds[draw(&shares, random)]?;
    let own = Member::default();
    let members = standings
        .populations
        .iter()
        .enumerate()
        .map(|(other, population)| {
            let is_teammate = settings.sides[other].team == settings.sides[side].team;
            let index = match kind {
                _ if other == side => return own.clone(),
                // A low win rate marks a strong rival, but a weak teammate, who has the least to teach.
                Kind::Pfsp if !is_teammate => {
                    let win_rate = |member| standings.table.win_rate((side, &own), (other, member));
                    pfsp(
                        settings.pfsp,
                        standings.members(other).map(win_rate),
                        random,
                    )
                }
                Kind::Pfsp | Kind::Uniform => random.random_range(0..population.len()),
                Kind::Nash => {
                    let mixture: Vec<_> = population.iter().map(|(_, weight)| *weight).collect();
                    draw(&mixture, random)
                }
            };
            population[index].0.clone()
        });
    Some(members.collect())
}

/// A way to draw a member from a population.
#[derive(Clone, Copy)]
enum Kind {
    Uniform,
    Pfsp,
    Nash,
}

/// This follows AlphaStar's rules for its league exploiters and its main exploiters.
fn draw_exploiters_opponent(
    standings: &Standings,
    own: (usize, &Member),
    rival: usize,
    exploiter: &Exploiter,
    random: &mut impl Rng,
) -> Member {
    let win_rate = |other: &Member| standings.table.win_rate(own, (rival, other));
    let mut candidates: Vec<_> = standings.members(rival).collect();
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
