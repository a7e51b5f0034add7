//! The `[game]` table, which seats roles at a game in place of `[[turns]]`.

use indexmap::IndexMap;

use super::Role;
use super::functions::{Program, read_program};
use super::league::read_range;
use crate::document::{Data, Entries, Node, Section};
use crate::error::Error;
use crate::source::Source;
use coevo_games::{self as game, Game};

/// A game, and who sits at it.
pub struct Seating {
    /// The role in each seat.
    pub seats: Vec<String>,
    /// Steps between measurements of exploitability, besides the first and the last.
    pub exploitability_every: Option<u64>,
    /// Whether exploitability can be measured: see [`Solution`](crate::Solution).
    pub solvable: bool,
    /// The game, if it is an outside program.
    pub program: Option<Program>,
    /// Whether it is given by the Rust program that runs the scenario.
    pub native: bool,
    pub(crate) built_in: Option<&'static dyn Game>,
    /// Whether a move is free text, and not a choice among the legal ones.
    pub(crate) free: bool,
    /// A seat's least and greatest return.
    pub(crate) range: [f64; 2],
}

/// The seating, and the turns that it stands for: one for each seat, in order.
pub(super) fn read(
    root: &mut Section,
    source: &Source,
    roles: &IndexMap<String, Role>,
) -> Result<Option<(Seating, Node)>, Error> {
    root.either("turns", "game")?;
    let Some(node) = root.get_mut("game") else {
        return Ok(None);
    };
    let place = node.place.clone();
    let text = |text: &str| Data::Text(text.to_owned());
    let keys = [
        "name",
        "command",
        "native",
        "seats",
        "prompt",
        "moves",
        "penalty",
        "exploitability_every",
        "folder",
        "timeout",
        "env",
        "range",
    ];
    let mut section = node.section("game", &keys)?;
    let native = section.optional_flag("native")?;
    match native {
        true => section.forbid(
            &["name", "command", "folder", "timeout", "env"],
            "the game is `native`",
        )?,
        false => section.either("name", "command")?,
    }
    let name = section
        .get("name")
        .map(|name| name.choice("game", &game::NAMES));
    let built_in = name
        .transpose()?
        .and_then(|index| game::by_name(game::NAMES[index]));
    let (program, range) = match built_in {
        Some(game) => {
            section.forbid(
                &["folder", "timeout", "env", "range"],
                "this game is built in",
            )?;
            (None, game.range())
        }
        None => (
            (!native)
                .then(|| read_program(&mut section, "command", 30.0, source))
                .transpose()?,
            read_range(&mut section, [-1.0, 1.0])?,
        ),
    };

    let mut seats = Vec::new();
    for node in section.require("seats")?.filled_list("seats", "roles")? {
        let role = node.reference("role", roles)?;
        if seats.contains(&role) {
            let error = node
                .place
                .error(format!("role `{role}` already has a seat"));
            return Err(error.with_help("for self-play, give two roles the same policy"));
        }
        seats.push(role);
    }
    if let Some(game) = built_in.filter(|game| game.seats() != seats.len()) {
        let cause = format!("this game has {} seats, not {}", game.seats(), seats.len());
        return Err(section.error("seats", cause));
    }

    let free = section
        .or("moves", text("legal"))
        .choice("kind of moves", &["legal", "free"])?
        == 1;
    let reward = if free {
        format!(
            "returns[seat] - {:?} * illegal[seat]",
            section.non_negative("penalty", 0.5)?
        )
    } else {
        section.forbid(&["penalty"], "only legal moves are sampled")?;
        "returns[seat]".to_owned()
    };
    let solvable = !free
        && built_in.is_some_and(|game| game.zero_sum() && game.seats() == 2)
        && seats
            .iter()
            .all(|role| roles[role].local && roles[role].temperature > 0.0);
    if !solvable {
        let reason = "exploitability needs a built-in zero-sum game, legal moves and no scripted, greedy or remote seat";
        section.forbid(&["exploitability_every"], reason)?;
    }

    let prompt = section.or("prompt", text("{{ view }}")).clone();
    let turn = |role: &String| {
        let mut keys = vec![("role", text(role)), ("reward", text(&reward))];
        keys.extend((!free).then(|| ("choices", text("legal"))));
        let mut entries: Entries = keys
            .into_iter()
            .map(|(key, data)| (key.to_owned(), Node::new(data, &place)))
            .collect();
        entries.insert("prompt".to_owned(), prompt.clone());
        Node::new(Data::table(entries), &place)
    };
    let turns = Node::new(Data::List(seats.iter().map(turn).collect()), &place);
    let exploitability_every = section.optional_count("exploitability_every", 1..=u64::MAX)?;
    Ok(Some((
        Seating {
            seats,
            exploitability_every,
            solvable,
            program,
            native,
            built_in,
            free,
            range,
        },
        turns,
    )))
}
