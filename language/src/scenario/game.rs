//! The `[game]` table, which seats roles at a game in place of `[[turns]]`.

use coevo_games::Game;
use indexmap::IndexMap;
use serde_json::json;

use super::program::ProgramSettings;
use super::roles::RoleSettings;
use crate::config::{Data, GameConfig, Moves, Node, Setting, forbid, require_one};
use crate::error::{Error, Place};
use crate::source::Source;

/// A game, and who sits at it.
pub struct GameSetup {
    /// The role in each seat.
    pub seats: Vec<String>,
    /// Steps between measurements of exploitability, besides the first and the last.
    pub exploitability_every: Option<u64>,
    /// Whether exploitability can be measured: see [`GameSolver`](crate::Solution).
    pub solvable: bool,
    /// The game, if it is an outside program.
    pub program: Option<ProgramSettings>,
    /// Whether it is given by the Rust program that runs the scenario.
    pub native: bool,
    pub(crate) built_in: Option<&'static dyn Game>,
    /// Whether a move is free text, and not a choice among the legal ones.
    pub(crate) free: bool,
    /// A seat's least and greatest return.
    pub(crate) range: [f64; 2],
}

/// The game, and the `[[turns]]` that it stands for.
pub(super) fn compile(
    table: &Setting<GameConfig>,
    roles: &IndexMap<String, RoleSettings>,
    source: &Source,
) -> Result<(GameSetup, Node), Error> {
    let config = table.get()?;
    let GameConfig {
        name,
        command,
        folder,
        timeout,
        env,
        range,
        ..
    } = &config;
    let native = config.native.get()?;
    if native {
        forbid(
            &[name, command, folder, timeout, env],
            "the game is `native`",
        )?;
    } else {
        require_one(table, name, command)?;
    }
    let mut built_in = None;
    if name.is_set() {
        let index = name.choice("game", &coevo_games::NAMES)?;
        built_in = coevo_games::load_game(coevo_games::NAMES[index]);
        forbid(&[folder, timeout, env, range], "this game is built in")?;
    }
    let program = command
        .written()
        .map(|command| ProgramSettings::compile(command, env, folder, timeout, source))
        .transpose()?;
    let range = match built_in {
        Some(game) => game.utility_range(),
        None => range.get()?,
    };
    let seats = compile_seats(&config.seats, roles, built_in)?;

    let free = config.moves.get()? == Moves::Free;
    if !free {
        forbid(&[&config.penalty], "only legal moves are sampled")?;
    }
    let penalty = free.then(|| config.penalty.get()).transpose()?;
    let solvable = !free
        && built_in.is_some_and(|game| game.is_zero_sum())
        && seats
            .iter()
            .all(|role| roles[role].local && roles[role].temperature > 0.0);
    if !solvable {
        let reason = "exploitability needs a built-in zero-sum game, legal moves and no scripted, greedy or remote seat";
        forbid(&[&config.exploitability_every], reason)?;
    }

    let turns = turns(&seats, &config.prompt.node()?, penalty, &table.place());
    let seating = GameSetup {
        seats,
        exploitability_every: config.exploitability_every.optional()?,
        solvable,
        program,
        native,
        built_in,
        free,
        range,
    };
    Ok((seating, turns))
}

fn compile_seats(
    setting: &Setting<Vec<String>>,
    roles: &IndexMap<String, RoleSettings>,
    built_in: Option<&dyn Game>,
) -> Result<Vec<String>, Error> {
    let mut seats = Vec::new();
    for seat in setting.items("roles")? {
        let role = seat.reference("role", roles)?;
        if seats.contains(&role) {
            let error = seat.error(format!("role `{role}` already has a seat"));
            return Err(error.with_help("for self-play, give two roles the same policy"));
        }
        seats.push(role);
    }
    if let Some(game) = built_in.filter(|game| game.num_players() != seats.len()) {
        let cause = format!(
            "this game has {} seats, not {}",
            game.num_players(),
            seats.len()
        );
        return Err(setting.error(cause));
    }
    Ok(seats)
}

/// One turn for each seat, in order. There is a `penalty` only where moves are free text.
fn turns(seats: &[String], prompt: &Node, penalty: Option<f64>, place: &Place) -> Node {
    let turn = |role: &String| {
        let keys = match penalty {
            Some(penalty) => {
                let reward = format!("returns[seat] - {penalty:?} * illegal[seat]");
                json!({"role": role, "reward": reward})
            }
            None => json!({"role": role, "reward": "returns[seat]", "choices": "legal"}),
        };
        let mut turn = Node::from_json(&keys, place);
        // The prompt keeps its own place, so that an error in it points to its line.
        if let Some(entries) = turn.entries_mut() {
            entries.insert("prompt".to_owned(), prompt.clone());
        }
        turn
    };
    Node::new(Data::List(seats.iter().map(turn).collect()), place)
}
