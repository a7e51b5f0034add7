//! Functions and games that a Rust program gives to a scenario.

use std::collections::HashMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Plan;

/// Where a game stands.
#[derive(Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Position {
    /// It is a seat's turn.
    Move {
        /// Its index in `game.seats`.
        seat: usize,
        /// All that it may see.
        view: String,
        legal: Vec<String>,
    },
    /// The game has ended.
    Over {
        /// One for each seat.
        returns: Vec<f64>,
    },
}

pub(crate) type NativeFunction = Rc<dyn Fn(&[Value]) -> Result<Value, String>>;
pub(crate) type NativeGame = Rc<dyn Fn(&str) -> Result<String, serde_json::Error>>;

#[derive(Default)]
pub(crate) struct Natives {
    pub functions: HashMap<String, NativeFunction>,
    /// Speaks as an outside program does.
    pub game: Option<NativeGame>,
}

impl Plan<'_> {
    /// Gives the function that the scenario declares with `functions.NAME.native = true`. It must keep
    /// no state between calls. An error ends the run.
    pub fn with_function(
        mut self,
        name: &str,
        function: impl Fn(&[Value]) -> Result<Value, String> + 'static,
    ) -> Self {
        self.natives
            .functions
            .insert(name.to_owned(), Rc::new(function));
        self
    }

    /// Gives the game of a scenario with `game.native = true`: from an episode's seed, which decides all
    /// chance, and the moves so far, the position.
    pub fn with_game(mut self, game: impl Fn(u32, &[String]) -> Position + 'static) -> Self {
        #[derive(Deserialize)]
        struct Question {
            seed: u32,
            moves: Vec<String>,
        }
        self.natives.game = Some(Rc::new(move |line| {
            let Question { seed, moves } = serde_json::from_str(line)?;
            serde_json::to_string(&game(seed, &moves))
        }));
        self
    }
}
