//! From a deal and a list of moves to the position that they reach.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Game, Next};

#[derive(Clone, Debug, PartialEq)]
pub enum Position {
    Move {
        seat: usize,
        view: String,
        /// `None` where the game judges free text itself.
        legal: Option<Vec<String>>,
    },
    Over {
        returns: Vec<f64>,
    },
}

/// Replays the moves from the start, as far as they are legal. Chance draws from one stream, so a
/// longer list of moves extends the same deal.
pub fn position(game: &dyn Game, chance: [u8; 32], moves: &[String]) -> Position {
    let mut stream = ChaCha8Rng::from_seed(chance);
    let mut moves = moves.iter();
    let mut state = game.start();
    loop {
        let choice = match state.next() {
            Next::Over(returns) => return Position::Over { returns },
            Next::Chance(probabilities) => outcome(&probabilities, stream.random()),
            Next::Seat(seat) => {
                let legal = state.legal();
                let find = |played: &String| legal.iter().position(|name| name == played);
                let Some(choice) = moves.next().and_then(find) else {
                    return Position::Move {
                        seat,
                        view: state.view(),
                        legal: Some(legal.into_iter().map(String::from).collect()),
                    };
                };
                choice
            }
        };
        state.apply(choice);
    }
}

fn outcome(probabilities: &[f64], mut draw: f64) -> usize {
    let reached = probabilities.iter().position(|probability| {
        draw -= probability;
        draw < 0.0
    });
    // Rounding can leave the probabilities' sum just under the draw.
    reached.unwrap_or(probabilities.len() - 1)
}
