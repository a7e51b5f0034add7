//! An episode of a game: the game, and not the file, says whose turn is next.

use std::sync::Arc;

use minijinja::Value;

use super::chat::meant;
use super::flow::Job;
use super::reply::View;
use super::tree::{Cursor, Kind, ROOT};
use super::{Ending, Episode, Halt, Request};
use crate::address::{Address, descend};
use crate::error::Error;
use crate::expr::{from_json, missing, reasoning};
use crate::names::Fact;
use crate::scenario::{Scenario, Seating};
use coevo_games::{self as game, Decision, Position, Solver};

/// An outside program that never ends its game must not hang the run.
const MOST_MOVES: usize = 10_000;

/// Where a game stands.
#[derive(Default)]
pub(super) struct Sitting {
    moves: Vec<String>,
    /// The turn above the next one.
    node: usize,
    /// Whether that seat is yet to be asked.
    asking: bool,
    /// Whether the outside program is yet to be asked for the position.
    calling: bool,
    seat: usize,
    view: String,
    legal: Option<Vec<String>>,
    pub(super) returns: Vec<f64>,
    /// What an outside game gave beside its returns, if it came to its end.
    figures: Option<Value>,
    offender: Option<usize>,
    /// Whether it was left unfinished, because a server withheld a move.
    abandoned: bool,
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
            Fact::Returns | Fact::Illegal if self.abandoned => missing(),
            Fact::Figures => self.figures.clone().unwrap_or_else(missing),
            Fact::Returns => self.returns.clone().into(),
            Fact::Illegal => (0..self.returns.len())
                .map(|seat| self.offender == Some(seat))
                .collect(),
        }
    }
}

impl Episode<'_> {
    /// Plays the reply at `node`, if this is not the start, and finds out what comes next.
    pub(super) fn advance_game(&mut self, seating: &Seating, node: usize) -> Result<(), Halt> {
        if self.sitting.asking {
            return self.ask_seat();
        }
        let sitting = &mut self.sitting;
        sitting.node = node;
        if let Kind::Reply { reply, .. } = &self.tree.nodes[node].kind {
            if reply.ending == Ending::Withheld {
                sitting.abandoned = true;
                self.tree.nodes[node].finishes = true;
                return Ok(());
            }
            let answer = &*reasoning::answer(&reply.text);
            let choice = View::Answer.of(&self.tree.nodes[node].bindings[0].1);
            let played = match &sitting.legal {
                _ if !seating.free => choice.as_str(),
                Some(legal) if !legal.iter().any(|legal| legal == answer) => {
                    meant(answer, legal).map(String::as_str)
                }
                _ => Some(answer),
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
                self.tree.nodes[node].finishes = true;
                return Ok(());
            };
            sitting.moves.push(played.to_owned());
        }
        match seating.built_in {
            Some(game) => {
                let position = game::position(game, self.chance(), &self.sitting.moves);
                self.enter(position);
                self.ask_seat()
            }
            None => {
                sitting.calling = true;
                Ok(())
            }
        }
    }

    fn chance(&self) -> [u8; 32] {
        descend(&self.tree.nodes[ROOT].key, "$chance", 0)
    }

    /// Takes the line that the game's outside program must now be sent, if there is one.
    pub fn question(&mut self) -> Option<String> {
        std::mem::take(&mut self.sitting.calling).then(|| {
            let [a, b, c, d, ..] = self.chance();
            let task = serde_json::to_string(&self.task.fields)
                .ok()
                .filter(|_| self.task.fields.is_true());
            game::question(
                u32::from_le_bytes([a, b, c, d]),
                &self.sitting.moves,
                task.as_deref(),
            )
        })
    }

    /// Gives the program's answer to the last [`Episode::question`].
    pub fn respond(&mut self, line: &str) -> Result<(), Error> {
        let seating = self.scenario.game.as_ref();
        let answer = game::parse_answer(line, seating.map_or(0, |s| s.seats.len()));
        let position = answer.map(|(position, figures)| {
            self.sitting.figures = figures.map(|figures| from_json(figures.into()));
            position
        });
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
        self.enter(position.map_err(refuse)?);
        let at = Cursor {
            node: self.sitting.node,
            turn: 0,
            pass: None,
        };
        self.work(Vec::from_iter(
            self.sitting.asking.then_some(Job::Advance(at)),
        ))
    }

    fn enter(&mut self, position: Position) {
        let sitting = &mut self.sitting;
        match position {
            Position::Over { returns } => {
                sitting.returns = returns;
                self.tree.nodes[sitting.node].finishes = true;
            }
            Position::Move { seat, view, legal } => {
                (sitting.seat, sitting.view, sitting.legal, sitting.asking) =
                    (seat, view, legal, true);
            }
        }
    }

    fn ask_seat(&mut self) -> Result<(), Halt> {
        let Sitting {
            node, seat, asking, ..
        } = self.sitting;
        if asking {
            let key = descend(
                &self.tree.nodes[node].key,
                &self.scenario.rules.turns[seat].id,
                0,
            );
            self.request(
                Cursor {
                    node,
                    turn: seat,
                    pass: None,
                },
                &key,
            )?;
            self.sitting.asking = false;
        }
        Ok(())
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
            });
            let calls = || {
                scenario.error_at(
                    &["game", "prompt"],
                    "the prompts of a game that is solved exactly cannot call functions",
                )
            };
            super::ready(episode.ask_seat())?.ok_or_else(calls)?;
            episode.tree.awaited = 0;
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
}
