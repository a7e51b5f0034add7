//! The functions of lists.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use minijinja::value::{Rest, ValueKind};
use minijinja::{Error, State, Value};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::batch::BatchList;
use super::comparison::equal;
use super::condition::truth;
use super::functions::{invalid, wrong_argument};
use super::size::charge;
use super::{STREAM, present};

/// Ends the text of an error, since only an error can leave the whole expression at once.
const NOTHING_LEFT: &str = "of no items is none, which cannot be printed";

pub(super) fn is_nothing_left(error: &Error) -> bool {
    error
        .detail()
        .is_some_and(|detail| detail.ends_with(NOTHING_LEFT))
}

fn nothing_left(function: &str) -> Error {
    invalid(format!("`{function}` {NOTHING_LEFT}"))
}

pub(super) fn as_number(value: &Value) -> Option<f64> {
    match value.kind() {
        ValueKind::Bool => Some(value.is_true().into()),
        ValueKind::Number => f64::try_from(value.clone()).ok(),
        _ => None,
    }
}

pub(super) fn items(state: &State, function: &str, list: &Value) -> Result<Vec<Value>, Error> {
    if !matches!(list.kind(), ValueKind::Seq | ValueKind::Iterable) {
        return Err(wrong_argument(function, "a list", list));
    }
    let defined = |item: Result<Value, Error>| {
        state.consume_fuel(1)?;
        match item? {
            item if item.is_undefined() => Err(wrong_argument(function, "values", &item)),
            item => Ok(item),
        }
    };
    present(list)?.map(defined).collect()
}

/// Reduces the items that are not `none`. With nothing left, the result is the second argument,
/// which may itself be `none`; hence `Rest`, as `Option` could not tell that from no argument.
fn reduce(
    state: &State,
    function: &str,
    arguments: &[Value],
    reduce: impl FnOnce(Vec<Value>) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let ([list] | [list, _]) = arguments else {
        let cause = format!("`{function}` takes a list and an optional default");
        return Err(invalid(cause));
    };
    let mut items = items(state, function, list)?;
    items.retain(|item| !item.is_none());
    if !items.is_empty() {
        return reduce(items);
    }
    let default = arguments.get(1).cloned();
    default.ok_or_else(|| nothing_left(function))
}

fn numbers(function: &str, items: &[Value]) -> Result<Vec<f64>, Error> {
    let number = |item| {
        let number = as_number(item).filter(|number| !number.is_nan());
        number.ok_or_else(|| wrong_argument(function, "numbers or booleans", item))
    };
    items.iter().map(number).collect()
}

pub(super) fn mean(state: &State, arguments: Rest<Value>) -> Result<Value, Error> {
    reduce(state, "mean", &arguments, |items| {
        let total: f64 = numbers("mean", &items)?.iter().sum();
        Ok((total / items.len() as f64).into())
    })
}

pub(super) fn sum(state: &State, mut arguments: Rest<Value>) -> Result<Value, Error> {
    if arguments.len() == 1 {
        arguments.push(0.into());
    }
    reduce(state, "sum", &arguments, |items| {
        let total: f64 = numbers("sum", &items)?.iter().sum();
        // A count should print as `3` and index a list, which `3.0` would not.
        let whole = items.iter().try_fold(0_i64, |total, item| {
            let exact = item.is_integer() || item.kind() == ValueKind::Bool;
            total.checked_add(item.as_i64().filter(|_| exact)?)
        });
        Ok(whole.map_or(total.into(), Value::from))
    })
}

pub(super) fn min(state: &State, arguments: Rest<Value>) -> Result<Value, Error> {
    extreme(state, "min", &arguments, |a, b| a < b)
}

pub(super) fn max(state: &State, arguments: Rest<Value>) -> Result<Value, Error> {
    extreme(state, "max", &arguments, |a, b| a > b)
}

fn extreme(
    state: &State,
    function: &str,
    arguments: &[Value],
    beats: fn(f64, f64) -> bool,
) -> Result<Value, Error> {
    if arguments.len() > 1 && as_number(&arguments[0]).is_some() {
        let cause = format!("`{function}` needs a list: write {function}([a, b])");
        return Err(invalid(cause));
    }
    reduce(state, function, arguments, |mut items| {
        let numbers = numbers(function, &items)?;
        let better = |best, i| {
            if beats(numbers[i], numbers[best]) {
                i
            } else {
                best
            }
        };
        Ok(items.swap_remove((0..numbers.len()).fold(0, better)))
    })
}

pub(super) fn any(state: &State, list: &Value) -> Result<bool, Error> {
    Ok(truths(state, "any", list)?.contains(&true))
}

pub(super) fn all(state: &State, list: &Value) -> Result<bool, Error> {
    Ok(!truths(state, "all", list)?.contains(&false))
}

fn truths(state: &State, function: &str, list: &Value) -> Result<Vec<bool>, Error> {
    let items = items(state, function, list)?;
    let known = items.iter().filter(|item| !item.is_none());
    known.map(truth).collect()
}

pub(super) fn majority(state: &State, arguments: Rest<Value>) -> Result<Value, Error> {
    reduce(state, "majority", &arguments, |items| {
        // Ordering, unlike hashing, agrees with `==` that true, 1 and 1.0 are one value.
        let mut votes = BTreeMap::new();
        for (index, item) in items.iter().enumerate() {
            votes.entry(item).or_insert((0, Reverse(index))).0 += 1;
        }
        let winner = votes.into_values().max();
        Ok(items[winner.map_or(0, |(_, Reverse(index))| index)].clone())
    })
}

pub(super) fn share(state: &State, list: &Value, wanted: &Value) -> Result<f64, Error> {
    if wanted.is_undefined() {
        return Err(wrong_argument("share", "a value to count", wanted));
    }
    if let Some(batch) = list
        .downcast_object_ref::<BatchList>()
        .filter(|batch| batch.present() > 0)
    {
        return Ok(batch.count(wanted) as f64 / batch.present() as f64);
    }
    let items = items(state, "share", list)?;
    if items.is_empty() {
        return Err(nothing_left("share"));
    }
    let like = items.iter().filter(|&item| equal(item, wanted)).count();
    Ok(like as f64 / items.len() as f64)
}

/// Unlike Jinja's, it leaves out `none`, and spends fuel on the text that it makes.
pub(super) fn join(state: &State, list: &Value, between: Option<&str>) -> Result<String, Error> {
    let mut joined = String::new();

    if list.is_undefined() {
        return Err(wrong_argument("join", "a list", list));
    }
    let items = present(list)?;
    let known = items.filter(|item| !item.as_ref().is_ok_and(Value::is_none));
    for (index, item) in known.enumerate() {
        let item = item?;
        charge(state, [&item])?;
        let part = format!(
            "{}{item}",
            between.filter(|_| index > 0).unwrap_or_default()
        );
        state.consume_fuel(1 + part.len() as u64 / 64)?;
        joined += &part;
    }
    Ok(joined)
}

pub(super) fn pick(state: &mut State, list: &Value) -> Result<Value, Error> {
    // A pool can be long, and need not be read through.
    if let (ValueKind::Seq, Some(length @ 1..)) = (list.kind(), list.len()) {
        return list.get_item_by_index(stream(state)?.random_range(0..length));
    }
    let items = items(state, "pick", list)?;
    Ok(items.choose(stream(state)?).cloned().into())
}

pub(super) fn shuffle(state: &mut State, list: &Value) -> Result<Value, Error> {
    let mut items = items(state, "shuffle", list)?;
    items.shuffle(stream(state)?);
    Ok(items.into())
}

fn stream<'a>(state: &'a mut State) -> Result<&'a mut ChaCha8Rng, Error> {
    let key = state.lookup(STREAM);
    let key = key.and_then(|key| key.as_bytes()?.try_into().ok());
    let key = key.ok_or_else(|| invalid("there is no random stream here"))?;
    Ok(state.get_or_insert_extension_with(|| ChaCha8Rng::from_seed(key)))
}
