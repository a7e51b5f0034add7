//! An episode of a game: the game, and not the file, says whose turn is next.

use std::sync::Arc;

use minijinja::Value;

use super::tree::Point;
use super::{Episode, Request};
use crate::address::{Address, descend};
use crate::error::Error;
use crate::game::{self, Decision, Position, Solver};
use crate::names::Fact;
use crate::scenario::{Scenario, Seating};

/// An outside program that never ends its game must not hang the run.
const MOST_MOVES: usize = 10_000;

/// Where a game stands.
#[derive(Default)]
pub(super) struct Sitting {
    moves: Vec<String>,
    /// The turn above the next one.
    point: Point,
    /// Whether the outside program is yet to be asked for the position.
    calling: bool,
    seat: usize,
    view: String,
    legal: Option<Vec<String>>,
    returns: Vec<f64>,
    offender: Option<usize>,
}

impl Sitting {
    pub(super) fn fact(&self, fact: Fact, seating: Option<&Seating>) -> Value {
        match fact {
            Fact::View => self.view.as_str().into(),
            Fact::Legal => self.legal.clone().into(),
            Fact::Rules => seating
                .and_then(|s| s.built_in)
                .map_or("", |game| game.rules())
                .into(),
            Fact::Returns => self.returns.clone().into(),
            Fact::Illegal => (0..self.returns.len())
                .map(|seat| self.offender == Some(seat))
                .collect(),
        }
    }
}

/// The legal move that a free reply means: the one that ends last in it as whole words, and of
/// those the longest. Letter case counts only where it tells two moves apart.
fn meant<'a>(reply: &str, legal: &'a [String]) -> Option<&'a String> {
    let folded = reply.to_ascii_lowercase();
    let last_mention = |legal: &'a String| {
        let apart = |&(start, _): &(usize, &str)| {
            !reply[..start].ends_with(char::is_alphanumeric)
                && !reply[start + legal.len()..].starts_with(char::is_alphanumeric)
        };
        let (start, _) = folded
            .rmatch_indices(&legal.to_ascii_lowercase())
            .find(apart)?;
        Some((
            start + legal.len(),
            legal.len(),
            reply[start..].starts_with(legal),
            legal,
        ))
    };
    legal
        .iter()
        .filter_map(last_mention)
        .max()
        .map(|(.., legal)| legal)
}

impl Episode<'_> {
    /// Plays the reply at `point`, if this is not the start, and finds out what comes next.
    pub(super) fn advance_game(&mut self, seating: &Seating, point: Point) -> Result<(), Error> {
        let sitting = &mut self.sitting;
        sitting.point = point;
        if let Some(node) = point {
            let reply = &self.tree.nodes[node].text;
            let played = match &sitting.legal {
                Some(legal) if seating.free => meant(reply, legal),
                _ => Some(reply),
            };
            let Some(played) = played else {
                // An illegal move forfeits the game.
                let [least, greatest] = seating.range;
                let seats = 0..seating.seats.len();
                sitting.returns = seats
                    .map(|seat| {
                        if seat == sitting.seat {
                            least
                        } else {
                            greatest
                        }
                    })
                    .collect();
                sitting.offender = Some(sitting.seat);
                return Ok(());
            };
            sitting.moves.push(played.clone());
        }
        match seating.built_in {
            Some(game) => {
                let position = game::position(game, self.chance(), &self.sitting.moves);
                self.enter(position)
            }
            None => {
                sitting.calling = true;
                Ok(())
            }
        }
    }

    fn chance(&self) -> [u8; 32] {
        descend(self.tree.key(None), "$chance", 0)
    }

    /// Takes the line that the game's outside program must now be sent, if there is one.
    pub fn call(&mut self) -> Option<String> {
        std::mem::take(&mut self.sitting.calling).then(|| {
            let [a, b, c, d, ..] = self.chance();
            game::question(u32::from_le_bytes([a, b, c, d]), &self.sitting.moves)
        })
    }

    /// Gives the program's answer to the last [`Episode::call`].
    pub fn respond(&mut self, line: &str) -> Result<(), Error> {
        let seating = self.scenario.game.as_ref();
        let position = game::parse_answer(line, seating.map_or(0, |s| s.seats.len()));
        let position = position.and_then(|position| match position {
            Position::Move { legal: None, .. } if seating.is_some_and(|s| !s.free) => {
                Err("it lists no legal moves, so the game needs moves = \"free\"".to_owned())
            }
            Position::Move { .. } if self.sitting.moves.len() >= MOST_MOVES => {
                Err(format!("the game has not ended after {MOST_MOVES} moves"))
            }
            // A forfeit earns the least of the range, which must then be no better than a loss.
            Position::Over { ref returns }
                if seating.is_some_and(|s| {
                    returns
                        .iter()
                        .any(|r| !(s.range[0]..=s.range[1]).contains(r))
                }) =>
            {
                Err(format!("the returns {returns:?} lie outside `game.range`"))
            }
            position => Ok(position),
        });
        let refuse = |cause| {
            self.scenario.error_at(
                &["game", "command"],
                format!("the program's answer: {cause}"),
            )
        };
        self.enter(position.map_err(refuse)?)
    }

    fn enter(&mut self, position: Position) -> Result<(), Error> {
        let sitting = &mut self.sitting;
        match position {
            Position::Over { returns } => {
                sitting.returns = returns;
                Ok(())
            }
            Position::Move { seat, view, legal } => {
                (sitting.seat, sitting.view, sitting.legal) = (seat, view, legal);
                let (parent, rule) = (sitting.point, &self.scenario.rules.turns[seat]);
                self.request(
                    parent,
                    seat,
                    rule,
                    &descend(self.tree.key(parent), &rule.id, 0),
                )
            }
        }
    }
}

/// For each decision of a game, the probability of each legal move.
pub type PolicyTable = Vec<Vec<f64>>;
type PolicyRows = [Vec<f64>];

/// The whole tree of a two-player zero-sum game, for exact answers about policies.
pub struct Solution {
    solver: Solver,
    /// What the seat's role is asked at each decision, on the first task at step 1.
    pub requests: Vec<Request>,
}

impl Solution {
    /// `None` unless the scenario's game is [`solvable`](Seating::solvable).
    pub fn new(scenario: &Scenario) -> Result<Option<Arc<Solution>>, Error> {
        let game = scenario.game.as_ref().filter(|seating| seating.solvable);
        let Some(solver) = game.and_then(|seating| Solver::new(seating.built_in?)) else {
            return Ok(None);
        };
        let address = Address {
            seed: scenario.seed,
            purpose: "solution",
            step: 1,
            episode: 0,
        };
        let mut episode = Episode::new(scenario, scenario.task(address.purpose, 0)?, 1, address)?;
        episode.requests.clear();
        for Decision { seat, view, legal } in solver.decisions().iter().cloned() {
            episode.enter(Position::Move {
                seat,
                view,
                legal: Some(legal),
            })?;
        }
        Ok(Some(Arc::new(Solution {
            solver,
            requests: episode.requests,
        })))
    }

    /// Every seat's every view, in the order of a [`PolicyTable`].
    pub fn decisions(&self) -> &[Decision] {
        self.solver.decisions()
    }

    /// The mean of what a best response gains against each seat, which draws one of its tables
    /// by their weights before the game.
    pub fn exploitability(&self, mixtures: [&[(f64, &PolicyRows)]; 2]) -> f64 {
        self.solver.exploitability(mixtures)
    }

    /// The first seat's expected return.
    pub fn value(&self, tables: [&PolicyRows; 2]) -> f64 {
        self.solver.value(tables)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_free_reply_means_its_last_whole_move() {
        let legal = ["1", "-1", "e2-e4", "bxc3", "Bxc3"].map(String::from);
        for (reply, expected) in [
            ("Not 1, I play -1.", Some("-1")),
            ("I play E2-E4!", Some("e2-e4")),
            ("Bxc3", Some("Bxc3")),
            ("bxc3", Some("bxc3")),
            ("é 11 or a1", None),
        ] {
            assert_eq!(
                super::meant(reply, &legal).map(String::as_str),
                expected,
                "{reply}"
            );
        }
    }
}
