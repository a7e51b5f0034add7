//! The JSON lines exchanged with a game that is an outside program.
//!
//! Each request holds the whole playthrough so far. The program therefore keeps no state, and
//! episodes can branch and interleave.

use serde_json::{Map, Value};

use crate::position::{Figures, Position};

/// The line to send, without its line break. `task` is the JSON of the task's fields, if it has any.
pub fn format_request(seed: u32, actions: &[String], task: Option<&str>) -> String {
    let task = task.map_or(String::new(), |task| format!(r#", "task": {task}"#));
    format!(
        r#"{{"seed": {seed}, "moves": {}{task}}}"#,
        Value::from(actions)
    )
}

/// The position in a program's response, with its figures if the game is over. An error says what is
/// wrong with the response.
pub fn parse_response(
    line: &str,
    num_players: usize,
) -> Result<(Position, Option<Figures>), String> {
    let response = serde_json::from_str(line).map_err(|error| format!("invalid JSON: {error}"))?;
    let Value::Object(mut fields) = response else {
        return Err("expected a JSON object".into());
    };
    let is_decision_key = |key: &String| ["seat", "view", "legal"].contains(&key.as_str());
    match fields.shift_remove("returns") {
        Some(_) if fields.keys().any(is_decision_key) => {
            Err("`returns` ends the game, so it cannot come with `seat`, `view` or `legal`".into())
        }
        Some(returns) => Ok((parse_returns(&returns, num_players)?, Some(fields))),
        None => match fields.keys().find(|key| !is_decision_key(key)) {
            Some(key) => Err(format!(
                "unknown key `{key}`: expected `seat`, `view` and `legal`, or `returns` and any figures"
            )),
            None => Ok((parse_decision(&fields, num_players)?, None)),
        },
    }
}

fn parse_returns(value: &Value, num_players: usize) -> Result<Position, String> {
    let finite = |item: &Value| item.as_f64().filter(|number| number.is_finite());
    let returns = list(value, finite)
        .ok_or_else(|| format!("`returns` must be a list of finite numbers, not {value}"))?;
    if returns.len() != num_players {
        return Err(format!(
            "`returns` must have one number for each of the {num_players} seats, but has {}",
            returns.len()
        ));
    }
    Ok(Position::Terminal { returns })
}

fn parse_decision(fields: &Map<String, Value>, num_players: usize) -> Result<Position, String> {
    let seat = fields.get("seat").ok_or("expected `seat` or `returns`")?;
    let seat = seat
        .as_u64()
        .and_then(|seat| usize::try_from(seat).ok())
        .filter(|seat| *seat < num_players)
        .ok_or_else(|| {
            let last = num_players.saturating_sub(1);
            format!("`seat` must be a whole number from 0 to {last}, not {seat}")
        })?;
    let view = fields.get("view").ok_or("`view` is missing")?;
    let view = text(view).ok_or_else(|| format!("`view` must be a string, not {view}"))?;
    let legal = match fields.get("legal") {
        None | Some(Value::Null) => None,
        Some(legal) => Some(parse_legal(legal)?),
    };
    Ok(Position::Decision {
        player: seat,
        observation: view,
        legal_actions: legal,
    })
}

fn parse_legal(value: &Value) -> Result<Vec<String>, String> {
    let legal = list(value, text)
        .ok_or_else(|| format!("`legal` must be a list of strings or null, not {value}"))?;
    if legal.is_empty() {
        return Err("`legal` is empty: answer with `returns` when the game is over".into());
    }
    let mut sorted: Vec<_> = legal.iter().collect();
    sorted.sort_unstable();
    if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("`legal` lists {:?} twice", pair[0]));
    }
    Ok(legal)
}

fn list<T>(value: &Value, item: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array()?.iter().map(item).collect()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}
