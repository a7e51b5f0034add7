//! The JSON lines exchanged with a game that is an outside program. Each question holds the whole
//! playthrough, so the program keeps no state and episodes can branch and interleave.

use serde_json::{Map, Value};

use super::Position;

/// The line to send, without its line break. `task` is the JSON of the task's fields, if it has any.
pub fn question(seed: u32, moves: &[String], task: Option<&str>) -> String {
    let task = task.map_or(String::new(), |task| format!(r#", "task": {task}"#));
    format!(
        r#"{{"seed": {seed}, "moves": {}{task}}}"#,
        Value::from(moves)
    )
}

/// The fields beside `returns`.
type Figures = Map<String, Value>;

/// The position in a program's answer, or what is wrong with the answer.
pub fn parse_answer(line: &str, seats: usize) -> Result<(Position, Option<Figures>), String> {
    let answer = serde_json::from_str(line).map_err(|error| format!("invalid JSON: {error}"))?;
    let Value::Object(mut fields) = answer else {
        return Err("expected a JSON object".into());
    };
    let is_of_a_move = |key: &String| ["seat", "view", "legal"].contains(&key.as_str());
    match fields.shift_remove("returns") {
        Some(_) if fields.keys().any(is_of_a_move) => {
            Err("`returns` ends the game, so it cannot come with `seat`, `view` or `legal`".into())
        }
        Some(returns) => Ok((parse_returns(&returns, seats)?, Some(fields))),
        None => match fields.keys().find(|key| !is_of_a_move(key)) {
            Some(key) => Err(format!(
                "unknown key `{key}`: expected `seat`, `view` and `legal`, or `returns` and any figures"
            )),
            None => Ok((parse_move(&fields, seats)?, None)),
        },
    }
}

fn parse_returns(value: &Value, seats: usize) -> Result<Position, String> {
    let finite = |item: &Value| item.as_f64().filter(|number| number.is_finite());
    let returns = list(value, finite)
        .ok_or_else(|| format!("`returns` must be a list of finite numbers, not {value}"))?;
    if returns.len() != seats {
        return Err(format!(
            "`returns` must have one number for each of the {seats} seats, but has {}",
            returns.len()
        ));
    }
    Ok(Position::Over { returns })
}

fn parse_move(fields: &Map<String, Value>, seats: usize) -> Result<Position, String> {
    let seat = fields.get("seat").ok_or("expected `seat` or `returns`")?;
    let seat = seat
        .as_u64()
        .and_then(|seat| usize::try_from(seat).ok())
        .filter(|seat| *seat < seats)
        .ok_or_else(|| {
            let last = seats.saturating_sub(1);
            format!("`seat` must be a whole number from 0 to {last}, not {seat}")
        })?;
    let view = fields.get("view").ok_or("`view` is missing")?;
    let view = text(view).ok_or_else(|| format!("`view` must be a string, not {view}"))?;
    let legal = match fields.get("legal") {
        None | Some(Value::Null) => None,
        Some(legal) => Some(parse_legal(legal)?),
    };
    Ok(Position::Move { seat, view, legal })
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
