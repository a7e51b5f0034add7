//! Functions and games that a Rust program gives to a scenario.

use std::collections::HashMap;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;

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
    /// It takes and returns the same lines of JSON as a game that is an outside program.
    pub game: Option<NativeGame>,
}
