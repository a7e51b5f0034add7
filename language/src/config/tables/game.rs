//! The `[game]` table.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::setting::Setting;
use crate::config::values::{EnvVars, Folder, Interval, Seconds, Template};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct GameConfig {
    /// A built-in game.
    #[schemars(extend("enum" = coevo_games::NAMES))]
    pub(crate) name: Setting<String>,
    /// An outside program that is the game, and its arguments. It reads one line of JSON and writes
    /// one. A game can have 10,000 moves.
    pub(crate) command: Setting<Vec<String>>,
    /// With `true`, the game is supplied by the Rust program that runs the scenario.
    #[schemars(extend("default" = false, "x-record" = false))]
    pub(crate) native: Setting<bool>,
    /// The role in each seat. A role can have only one seat, so for self-play give two roles the same
    /// policy.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) seats: Setting<Vec<String>>,
    /// A template for the prompt of each move. It sees `view`, `legal`, `seat` and `rules`, and so do
    /// the roles' `system` and `script`. `rules` is a few sentences for a pretrained model.
    #[schemars(extend("default" = "{{ view }}"))]
    pub(crate) prompt: Setting<Template>,
    /// How a reply becomes a move.
    #[schemars(extend("default" = "legal"))]
    pub(crate) moves: Setting<Moves>,
    /// With free moves, this is taken from the reward of a seat that moves illegally.
    #[schemars(range(min = 0), extend("default" = 0.5))]
    pub(crate) penalty: Setting<f64>,
    /// The number of steps between measurements of exploitability. It needs a built-in zero-sum game
    /// and legal moves, and no seat may be scripted, greedy or on a server.
    #[schemars(range(min = 1), extend("x-default" = "the first and last step only"))]
    pub(crate) exploitability_every: Setting<u64>,
    /// For `command`, the folder in which the program starts.
    #[schemars(extend("default" = ".", "x-default" = "the scenario's folder", "x-resumable" = true))]
    pub(crate) folder: Setting<Folder>,
    /// For `command`, how long one answer may take.
    #[schemars(extend("default" = 30.0, "x-resumable" = true))]
    pub(crate) timeout: Setting<Seconds>,
    /// For `command`, the names of the environment variables that are passed on to the program.
    #[schemars(extend("default" = [], "x-record" = false, "x-resumable" = true))]
    pub(crate) env: Setting<EnvVars>,
    /// For `command` and `native`, the least and the greatest return of a seat.
    #[schemars(extend("default" = [-1.0, 1.0]))]
    pub(crate) range: Setting<Interval>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "kind of moves", rename_all = "kebab-case")]
pub(crate) enum Moves {
    /// The reply is sampled from among the legal moves.
    Legal,
    /// The reply is free text, and means the last legal move that it has as whole words.
    Free,
}
