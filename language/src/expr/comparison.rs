//! Comparisons that never fail quietly on unlike things.
//!
//! minijinja orders any two values, so that `none < 10` is true, and finds `7 == "7"` false. A
//! reward should depend on neither: ordering unlike things is an error, and a number equals a text
//! that spells it. The operators cannot be replaced, so each is rewritten as a call.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Error, State, Value};

use super::batch::BatchList;
use super::functions::{describe, invalid};
use super::lists::{as_number, items};
use super::number::numeral;
use super::size::charge;

pub(super) const FUNCTION: &str = "compare_";
pub(super) const OPERAND: &str = "operand_";

/// Refuses a text that was meant as a number, where `*` would repeat it or `+` join it to another.
pub(super) fn operand(operator: &str, value: Value) -> Result<Value, Error> {
    let is_number =
        |text: &str| numeral(text).is_some() && (operator == "*" || text.contains(['.', ',']));
    match value.as_str().is_some_and(is_number) {
        true => Err(invalid(format!(
            "`{operator}` was given {}; for arithmetic, write number(...)",
            describe(&value)
        ))),
        false => Ok(value),
    }
}

/// The number or the boolean that a text spells.
pub(super) fn spelt(text: &Value) -> Option<Value> {
    let text = text.as_str()?.trim();
    let mut booleans = [true, false].into_iter();
    let boolean = booleans.find(|value| text.eq_ignore_ascii_case(&value.to_string()));
    boolean.map(Value::from).or_else(|| numeral(text))
}

pub(super) fn equal(left: &Value, right: &Value) -> bool {
    let spells = |text: &Value, value: &Value| {
        matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
            && spelt(text).is_some_and(|spelt| spelt.kind() == value.kind() && spelt == *value)
    };
    left == right || spells(left, right) || spells(right, left)
}

pub(super) fn compare(state: &State, chain: Rest<Value>) -> Result<bool, Error> {
    for link in chain.windows(3).step_by(2) {
        let (left, operator, right) = (&link[0], link[1].as_str().unwrap_or_default(), &link[2]);
        let holds = match operator {
            _ if left.is_undefined() || right.is_undefined() => None,
            "==" | "!=" => Some(equal(left, right) == (operator == "==")),
            "in" | "notin" => {
                contains(state, right, left)?.map(|found| found == (operator == "in"))
            }
            _ => ordered(left, operator, right),
        };
        let unlike = || {
            let (operator, left, right) = (
                operator.trim_start_matches("not"),
                describe(left),
                describe(right),
            );
            invalid(format!("`{operator}` cannot compare {left} with {right}"))
        };
        if !holds.ok_or_else(unlike)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn contains(state: &State, whole: &Value, part: &Value) -> Result<Option<bool>, Error> {
    if let Some(list) = whole.downcast_object_ref::<BatchList>() {
        return Ok(Some(list.count(part) > 0));
    }
    Ok(match (whole.kind(), whole.as_str()) {
        (_, Some(text)) => {
            state.consume_fuel(text.len() as u64 / 64)?;
            charge(state, [part])?;
            Some(!part.is_none() && text.contains(&part.to_string()))
        }
        (ValueKind::Map, _) => Some(whole.try_iter()?.any(|key| equal(&key, part))),
        (ValueKind::Seq | ValueKind::Iterable, _) => Some(
            items(state, "in", whole)?
                .iter()
                .any(|item| equal(item, part)),
        ),
        _ => None,
    })
}

fn ordered(left: &Value, operator: &str, right: &Value) -> Option<bool> {
    // Two texts that spell numbers are in the order of those, and not of their letters.
    let spelt = |value: &Value| as_number(&numeral(value.as_str()?)?);
    let numbers = spelt(left)
        .zip(spelt(right))
        .or(as_number(left).zip(as_number(right)));
    let order = match numbers {
        Some((left, right)) => left.partial_cmp(&right),
        _ if left.kind() == right.kind() && !left.is_none() => Some(left.cmp(right)),
        _ => return None,
    };
    Some(order.is_some_and(|order| match operator {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    }))
}
