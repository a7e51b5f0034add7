//! A game's state as plain data, and how to reach one by replaying actions.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value};

use crate::game::{Game, StateType};

/// The extra fields that a game gives beside its returns, for formulas to read.
pub type Figures = Map<String, Value>;

/// What an episode needs to know of a game's state. Chance has already acted.
#[derive(Clone, Debug, PartialEq)]
pub enum Position {
    /// A player must act.
    Decision {
        /// Players are numbered from 0.
        player: usize,
        /// What that player can see.
        observation: String,
        /// `None` if the game takes any text and judges it itself.
        legal_actions: Option<Vec<String>>,
    },
    /// The game is over.
    Terminal {
        /// Each player's return.
        returns: Vec<f64>,
    },
}

/// Plays the actions from the start of the game, up to the first illegal one. All chance outcomes
/// come from one stream, so a longer list of actions continues the same deal. A card game that is over
/// also has figures, as an outside program's may.
pub fn replay(
    game: &dyn Game,
    chance_seed: [u8; 32],
    actions: &[String],
) -> (Position, Option<Figures>) {
    let mut rng = ChaCha8Rng::from_seed(chance_seed);
    let mut actions = actions.iter();
    let mut state = game.new_initial_state();
    loop {
        let index = match state.state_type() {
            StateType::Terminal(returns) => {
                let figures = |cards: String| Figures::from_iter([("cards".into(), cards.into())]);
                let figures = state.hidden_cards().map(figures);
                return (Position::Terminal { returns }, figures);
            }
            StateType::Chance(probabilities) => sample_outcome(&probabilities, rng.random()),
            StateType::Decision(player) => {
                let legal = state.legal_actions();
                let find = |action: &String| legal.iter().position(|name| name == action);
                let Some(index) = actions.next().and_then(find) else {
                    let decision = Position::Decision {
                        player,
                        observation: state.observation_string(),
                        legal_actions: Some(legal.into_iter().map(String::from).collect()),
                    };
                    return (decision, None);
                };
                index
            }
        };
        state.apply_action(index);
    }
}

/// The outcome that a uniform draw from 0 to 1 falls on.
fn sample_outcome(probabilities: &[f64], mut draw: f64) -> usize {
    let outcome = probabilities.iter().position(|probability| {
        draw -= probability;
        draw < 0.0
    });
    // Rounding can leave the sum of the probabilities just under the draw.
    outcome.unwrap_or(probabilities.len() - 1)
}
