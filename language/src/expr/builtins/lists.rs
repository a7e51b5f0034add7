//! The functions that reduce a list to one value.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use minijinja::value::{Rest, ValueKind};
use minijinja::{Error, State, Value};

use crate::expr::value::{
    IndexedList, as_number, charge_for_printing, equal, invalid, is_list, present_items, text_fuel,
    to_bool, wrong_argument,
};

/// Reducing an empty list makes the whole expression `none`. Only an error can leave an expression at
/// once, so it is raised as one that ends in this text. In a template it stays an error.
const EMPTY_LIST: &str = "of no items is none, which cannot be printed";

pub(crate) fn is_empty_list_error(error: &Error) -> bool {
    error
        .detail()
        .is_some_and(|detail| detail.ends_with(EMPTY_LIST))
}

fn empty_list_error(function: &str) -> Error {
    invalid(format!("`{function}` {EMPTY_LIST}"))
}

/// The items of an argument of `function` that must be a list, without those that are missing.
pub(super) fn list_argument(
    state: &State,
    function: &str,
    list: &Value,
) -> Result<Vec<Value>, Error> {
    if !is_list(list) {
        return Err(wrong_argument(function, "a list", list));
    }
    let defined = |item: Result<Value, Error>| {
        state.consume_fuel(1)?;
        match item? {
            item if item.is_undefined() => Err(wrong_argument(function, "values", &item)),
            item => Ok(item),
        }
    };
    present_items(list)?.map(defined).collect()
}

/// Reduces the items that are not `none`. If there are no others, the result is the second argument.
/// That can itself be `none`, which an `Option` could not tell from no argument, so callers take `Rest`.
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
    let mut items = list_argument(state, function, list)?;
    items.retain(|item| !item.is_none());
    if !items.is_empty() {
        return reduce(items);
    }
    let default = arguments.get(1).cloned();
    default.ok_or_else(|| empty_list_error(function))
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
        let integer_total = items.iter().try_fold(0_i64, |total, item| {
            let is_integer = item.is_integer() || item.kind() == ValueKind::Bool;
            total.checked_add(item.as_i64().filter(|_| is_integer)?)
        });
        Ok(integer_total.map_or(total.into(), Value::from))
    })
}

pub(super) fn min(state: &State, arguments: Rest<Value>) -> Result<Value, Error> {
    extremum(state, "min", &arguments, |a, b| a < b)
}

pub(super) fn max(state: &State, arguments: Rest<Value>) -> Result<Value, Error> {
    extremum(state, "max", &arguments, |a, b| a > b)
}

fn extremum(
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
        let mut best = 0;
        for (index, &number) in numbers.iter().enumerate() {
            if beats(number, numbers[best]) {
                best = index;
            }
        }
        Ok(items.swap_remove(best))
    })
}

pub(super) fn any(state: &State, list: &Value) -> Result<bool, Error> {
    Ok(booleans(state, "any", list)?.contains(&true))
}

pub(super) fn all(state: &State, list: &Value) -> Result<bool, Error> {
    Ok(!booleans(state, "all", list)?.contains(&false))
}

fn booleans(state: &State, function: &str, list: &Value) -> Result<Vec<bool>, Error> {
    let items = list_argument(state, function, list)?;
    let known = items.iter().filter(|item| !item.is_none());
    known.map(to_bool).collect()
}

pub(super) fn majority(state: &State, arguments: Rest<Value>) -> Result<Value, Error> {
    reduce(state, "majority", &arguments, |items| {
        // The map is ordered because ordering agrees with `==` that true, 1 and 1.0 are one value, and
        // hashing does not. A tie goes to the value that came first.
        let mut votes = BTreeMap::new();
        for (index, item) in items.iter().enumerate() {
            votes.entry(item).or_insert((0, Reverse(index))).0 += 1;
        }
        let winner = votes.into_values().max();
        Ok(items[winner.map_or(0, |(_, Reverse(index))| index)].clone())
    })
}

/// The chance that some of `k` items holds, if they are drawn without replacement. That is the unbiased
/// estimate of pass@k, from Chen et al. (2021).
pub(super) fn pass_at(state: &State, list: &Value, k: i64) -> Result<f64, Error> {
    let passed = booleans(state, "pass_at", list)?;
    let count = passed.len() as i64;
    if count == 0 {
        return Err(empty_list_error("pass_at"));
    }
    if !(1..=count).contains(&k) {
        return Err(invalid(format!(
            "`pass_at` needs a k from 1 to the list's {count} items, and got {k}"
        )));
    }
    let failed = passed.iter().filter(|&&passed| !passed).count() as i64;
    let fails = |drawn: i64| (failed - drawn).max(0) as f64 / (count - drawn) as f64;
    Ok(1.0 - (0..k).map(fails).product::<f64>())
}

/// The fraction of the items that equal `target`.
pub(super) fn share(state: &State, list: &Value, target: &Value) -> Result<f64, Error> {
    if target.is_undefined() {
        return Err(wrong_argument("share", "a value to count", target));
    }
    if let Some(batch) = list
        .downcast_object_ref::<IndexedList>()
        .filter(|batch| batch.count_present() > 0)
    {
        return Ok(batch.count_equal(target) as f64 / batch.count_present() as f64);
    }
    let items = list_argument(state, "share", list)?;
    if items.is_empty() {
        return Err(empty_list_error("share"));
    }
    let matches = items.iter().filter(|&item| equal(item, target)).count();
    Ok(matches as f64 / items.len() as f64)
}

/// Unlike Jinja's own `join`, this leaves out `none` and spends fuel on the text that it makes.
pub(super) fn join(state: &State, list: &Value, separator: Option<&str>) -> Result<String, Error> {
    if list.is_undefined() {
        return Err(wrong_argument("join", "a list", list));
    }
    let mut joined = String::new();
    let items = present_items(list)?;
    let known = items.filter(|item| !item.as_ref().is_ok_and(Value::is_none));
    for (index, item) in known.enumerate() {
        let item = item?;
        charge_for_printing(state, [&item])?;
        let part = format!(
            "{}{item}",
            separator.filter(|_| index > 0).unwrap_or_default()
        );
        state.consume_fuel(1 + text_fuel(&part))?;
        joined += &part;
    }
    Ok(joined)
}
