//! A scenario's game together with its solver, for measuring exploitability.

use std::sync::Arc;

use coevo_games::{Decision, Position, Solver, TabularPolicy};

use super::eval::unless_pending;
use super::play::game;
use super::request::Request;
use super::state_machine::Episode;
use crate::address::Address;
use crate::error::Error;
use crate::scenario::Scenario;

/// For each decision of a game, the probability of each legal move.
pub type PolicyTable = Vec<Vec<f64>>;

/// The whole tree of a zero-sum game, and the prompt for each decision in it.
pub struct GameSolver {
    solver: Solver,
    /// What the seat's role is asked at each decision, on the first task at step 1.
    pub requests: Vec<Request>,
}

impl GameSolver {
    /// `None` unless the scenario's game is [`solvable`](crate::Seating::solvable).
    pub fn new(scenario: &Scenario) -> Result<Option<Arc<GameSolver>>, Error> {
        let seating = scenario.game.as_ref().filter(|seating| seating.solvable);
        let Some(solver) = seating.and_then(|seating| Solver::new(seating.built_in?)) else {
            return Ok(None);
        };
        let requests = decision_requests(scenario, solver.decisions())?;
        Ok(Some(Arc::new(GameSolver { solver, requests })))
    }

    /// Every view of every seat, in the order of the rows of a [`PolicyTable`].
    pub fn decisions(&self) -> &[Decision] {
        self.solver.decisions()
    }

    /// What a best response gains, averaged over the seats. Before the game, each seat draws one of
    /// its tables by their weights.
    pub fn exploitability(&self, mixtures: &[&[(f64, &TabularPolicy)]]) -> f64 {
        self.solver.exploitability(mixtures)
    }
}

/// Builds the prompts by putting one episode into each position in turn.
fn decision_requests(scenario: &Scenario, decisions: &[Decision]) -> Result<Vec<Request>, Error> {
    let address = Address {
        seed: scenario.seed,
        purpose: "solution",
        step: 1,
        episode: 0,
    };
    let task = scenario.task(address.purpose, 0)?;
    let mut state = Episode::new(scenario, task, 1, address)?.state;
    state.new_requests.clear();
    for decision in decisions.iter().cloned() {
        let position = Position::Decision {
            player: decision.player,
            observation: decision.observation,
            legal_actions: Some(decision.legal_actions),
        };
        game::set_position(&mut state, position);
        if unless_pending(game::ask_seat(&mut state))?.is_none() {
            let cause = "the prompts of a game that is solved exactly cannot call functions";
            return Err(scenario.error_at(&["game", "prompt"], cause));
        }
        // These requests are never answered, and must not count towards the limit on turns.
        state.pending_replies = 0;
    }
    Ok(state.new_requests)
}
