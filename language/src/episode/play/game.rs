//! Playing a `[game]`, where the game and not the scenario says whose turn is next.
//!
//! The scenario's rules then have one turn for each seat, and the tree is a single path of moves.

use coevo_games::{Position, protocol, replay};

use super::prompt::request_replies;
use super::samples::Job;
use crate::address::{Key, child_key};
use crate::episode::choice::read_move;
use crate::episode::eval::Attempt;
use crate::episode::reply::{Ending, Reply};
use crate::episode::state::{
    EpisodeState, GameState, NextToAsk, NodeKind, ROOT, TreePosition, View,
};
use crate::error::Error;
use crate::expr::{from_json, reasoning};
use crate::scenario::GameSetup;

/// An outside program that never ends its game must not hang the run.
const MAX_MOVES: usize = 10_000;

/// Plays the move at `node`, unless that is the root, and finds out who is asked next.
pub(super) fn advance(state: &mut EpisodeState, seating: &GameSetup, node: usize) -> Attempt<()> {
    // The position is already known if the program has just given it, or if this is a second attempt.
    if state.game.next_to_ask == Some(NextToAsk::Seat) {
        return ask_seat(state);
    }
    let game = &mut state.game;
    game.last_node = node;
    let node = &mut state.tree.nodes[node];
    if let NodeKind::Reply { reply, .. } = &node.kind {
        if reply.ending == Ending::Withheld {
            game.abandoned = true;
            node.is_final = true;
            return Ok(());
        }
        let played = if seating.free {
            free_move(reply, game.legal.as_deref())
        } else {
            // The legal moves were the turn's choices, so its id is bound to one of them or is missing.
            View::Answer
                .value(&node.bindings[0].1)
                .as_str()
                .map(str::to_owned)
        };
        let Some(played) = played else {
            forfeit(game, seating);
            node.is_final = true;
            return Ok(());
        };
        game.moves.push(played);
    }
    let Some(built_in) = seating.built_in else {
        game.next_to_ask = Some(NextToAsk::Program);
        return Ok(());
    };
    let (position, figures) = replay(built_in, chance_seed(state), &state.game.moves);
    state.game.figures = figures.map(|figures| from_json(figures.into()));
    set_position(state, position);
    ask_seat(state)
}

/// The move that a free-text reply makes. A game that lists no legal moves gets the answer as it is.
fn free_move(reply: &Reply, legal: Option<&[String]>) -> Option<String> {
    let answer = reasoning::answer(&reply.text);
    match legal {
        Some(legal) if !legal.iter().any(|legal| *legal == answer) => {
            read_move(&answer, legal).cloned()
        }
        _ => Some(answer.into_owned()),
    }
}

/// Ends the game with the least return for the current seat, and the greatest for the others.
fn forfeit(game: &mut GameState, seating: &GameSetup) {
    let [least, greatest] = seating.range;
    game.returns = vec![greatest; seating.seats.len()];
    game.returns[game.seat] = least;
    game.forfeited_by = Some(game.seat);
}

fn chance_seed(state: &EpisodeState) -> Key {
    child_key(&state.tree.nodes[ROOT].key, "$chance", 0)
}

pub(crate) fn set_position(state: &mut EpisodeState, position: Position) {
    let game = &mut state.game;
    match position {
        Position::Terminal { returns } => {
            game.returns = returns;
            state.tree.nodes[game.last_node].is_final = true;
        }
        Position::Decision {
            player,
            observation,
            legal_actions,
        } => {
            game.seat = player;
            game.view = observation;
            game.legal = legal_actions;
            game.next_to_ask = Some(NextToAsk::Seat);
        }
    }
}

/// The turn of the seat that must be asked for its move, if one must.
fn next_turn(game: &GameState) -> Option<TreePosition> {
    (game.next_to_ask == Some(NextToAsk::Seat)).then_some(TreePosition {
        parent: game.last_node,
        turn: game.seat,
        pass: None,
    })
}

/// Asks the current seat for its move, unless the game is over.
pub(crate) fn ask_seat(state: &mut EpisodeState) -> Attempt<()> {
    if let Some(at) = next_turn(&state.game) {
        let id = &state.scenario.rules.turns[at.turn].id;
        let key = child_key(&state.tree.nodes[at.parent].key, id, 0);
        request_replies(state, at, &key)?;
        state.game.next_to_ask = None;
    }
    Ok(())
}

/// Takes the line that the outside program must be sent now, if there is one.
pub(crate) fn take_program_request(state: &mut EpisodeState) -> Option<String> {
    state
        .game
        .next_to_ask
        .take_if(|next| *next == NextToAsk::Program)?;
    let [a, b, c, d, ..] = chance_seed(state);
    let seed = u32::from_le_bytes([a, b, c, d]);
    let fields = &state.task.fields;
    let task = serde_json::to_string(fields)
        .ok()
        .filter(|_| fields.is_true());
    Some(protocol::format_request(
        seed,
        &state.game.moves,
        task.as_deref(),
    ))
}

/// Takes the outside program's response. Returns the job that asks the next seat, if the game goes on.
pub(crate) fn add_program_response(
    state: &mut EpisodeState,
    line: &str,
) -> Result<Option<Job>, Error> {
    let scenario = state.scenario;
    let error = |cause| {
        scenario.error_at(
            &["game", "command"],
            format!("the program's answer: {cause}"),
        )
    };
    let Some(seating) = &scenario.game else {
        return Err(error("this scenario has no game".to_owned()));
    };
    let (position, figures) = protocol::parse_response(line, seating.seats.len()).map_err(error)?;
    check_position(&position, seating, state.game.moves.len()).map_err(error)?;
    state.game.figures = figures.map(|figures| from_json(figures.into()));
    set_position(state, position);
    Ok(next_turn(&state.game).map(Job::Advance))
}

fn check_position(
    position: &Position,
    seating: &GameSetup,
    moves_played: usize,
) -> Result<(), String> {
    let [least, greatest] = seating.range;
    match position {
        Position::Decision {
            legal_actions: None,
            ..
        } if !seating.free => {
            Err("it lists no legal moves, so the game needs moves = \"free\"".to_owned())
        }
        Position::Decision { .. } if moves_played >= MAX_MOVES => {
            Err(format!("the game has not ended after {MAX_MOVES} moves"))
        }
        // A forfeit earns the least of the range. If a loss could earn less, a seat would gain by
        // moving illegally.
        Position::Terminal { returns }
            if returns
                .iter()
                .any(|value| !(least..=greatest).contains(value)) =>
        {
            Err(format!("the returns {returns:?} lie outside `game.range`"))
        }
        _ => Ok(()),
    }
}
