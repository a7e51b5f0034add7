//! The functions that stand in for Jinja's operators.
//!
//! minijinja orders any two values, so that `none < 10` is true, and it finds `7 == "7"` false. A
//! reward should depend on neither. Here, ordering values of different kinds is an error, and a
//! number equals a text that spells it. minijinja's operators cannot be replaced, so `syntax::rewrite`
//! turns them into calls of these functions.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Error, State, Value};

use super::lists::list_argument;
use crate::expr::text::number;
use crate::expr::value::{
    IndexedList, as_number, cannot_print_none, charge_for_printing, describe, equal, fuel_cost,
    invalid, is_list, text_fuel, to_bool, walk,
};

// Where several calls start at one place in a formula, they nest in the alphabetical order of their
// names. These four must therefore stay in that order, from the outermost to the innermost.
pub(crate) const CHECK_CONDITION: &str = "check_";
pub(crate) const COMPARE: &str = "compare_";
pub(crate) const CONCAT: &str = "concat_";
pub(crate) const CHECK_OPERAND: &str = "operand_";

pub(crate) const STORE: &str = "store_";

/// Each comparison operator, followed by the other Jinja tests that mean the same.
const COMPARISON_TESTS: [&[&str]; 7] = [
    &["==", "eq", "equalto"],
    &["!=", "ne"],
    &["<", "lt", "lessthan"],
    &["<=", "le"],
    &[">", "gt", "greaterthan"],
    &[">=", "ge"],
    &["in"],
];

pub(super) fn register(jinja: &mut Environment<'static>) {
    jinja.add_function(CHECK_CONDITION, check_condition);
    jinja.add_function(COMPARE, compare_chain);
    jinja.add_function(CONCAT, concat);
    jinja.add_function(CHECK_OPERAND, check_operand);
    jinja.add_function(STORE, store);
    for names in COMPARISON_TESTS {
        for &name in names {
            jinja.add_test(name, move |state: &State, left: Value, right: Value| {
                compare(state, &left, names[0], &right)
            });
        }
    }
}

/// Returns the value unchanged, if it can be a condition.
fn check_condition(value: Value) -> Result<Value, Error> {
    to_bool(&value)?;
    Ok(value)
}

/// Returns the value unchanged, unless it is a text that was meant as a number. `*` would repeat
/// such a text, and `+` would join it to another.
fn check_operand(operator: &str, value: Value) -> Result<Value, Error> {
    if let Some(text) = value.as_str()
        && number::parse(text).is_some()
        && (operator == "*" || text.contains(['.', ',']))
    {
        let found = describe(&value);
        return Err(invalid(format!(
            "`{operator}` was given {found}; for arithmetic, write number(...)"
        )));
    }
    Ok(value)
}

/// `a < b == c`, rewritten as `compare_(a, '<', b, '==', c)`.
fn compare_chain(state: &State, chain: Rest<Value>) -> Result<bool, Error> {
    for link in chain.windows(3).step_by(2) {
        let operator = link[1].as_str().unwrap_or_default();
        if !compare(state, &link[0], operator, &link[2])? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn compare(state: &State, left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    let result = match operator {
        _ if left.is_undefined() || right.is_undefined() => None,
        "==" => Some(equal(left, right)),
        "!=" => Some(!equal(left, right)),
        "in" => contains(state, right, left)?,
        "notin" => contains(state, right, left)?.map(|found| !found),
        _ => compare_order(left, operator, right),
    };
    result.ok_or_else(|| {
        let operator = operator.trim_start_matches("not");
        let left = describe(left);
        let right = describe(right);
        invalid(format!("`{operator}` cannot compare {left} with {right}"))
    })
}

/// `None` if `container` is of a kind that contains nothing.
fn contains(state: &State, container: &Value, item: &Value) -> Result<Option<bool>, Error> {
    let found = if let Some(list) = container.downcast_object_ref::<IndexedList>() {
        list.count_equal(item) > 0
    } else if let Some(text) = container.as_str() {
        state.consume_fuel(text_fuel(text))?;
        charge_for_printing(state, [item])?;
        !item.is_none() && text.contains(&item.to_string())
    } else if container.kind() == ValueKind::Map {
        container.try_iter()?.any(|key| equal(&key, item))
    } else if is_list(container) {
        let items = list_argument(state, "in", container)?;
        items.iter().any(|other| equal(other, item))
    } else {
        return Ok(None);
    };
    Ok(Some(found))
}

/// `None` if the two values have no order.
fn compare_order(left: &Value, operator: &str, right: &Value) -> Option<bool> {
    // Two texts that both spell numbers are ordered as numbers, and not by their letters.
    let parse = |value: &Value| as_number(&number::parse(value.as_str()?)?);
    let numbers = parse(left)
        .zip(parse(right))
        .or(as_number(left).zip(as_number(right)));
    let order = match numbers {
        Some((left, right)) => left.partial_cmp(&right),
        None if left.kind() == right.kind() && !left.is_none() => Some(left.cmp(right)),
        None => return None,
    };
    Some(order.is_some_and(|order| match operator {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    }))
}

/// `a ~ b ~ c`, rewritten as `concat_(a, '~', b, '~', c)`.
fn concat(state: &State, chain: Rest<Value>) -> Result<String, Error> {
    charge_for_printing(state, chain.iter())?;
    let print = |value: &Value| match value.kind() {
        ValueKind::Undefined => Err(invalid("undefined value")),
        ValueKind::None => Err(cannot_print_none()),
        _ => {
            state.consume_fuel(fuel_cost(value))?;
            Ok(value.to_string())
        }
    };
    chain.iter().step_by(2).map(print).collect()
}

/// Checks a value that a template assigns to a namespace. Such a value outlives one pass of a loop,
/// so a loop could otherwise nest it without end.
fn store(state: &State, value: Value) -> Result<Value, Error> {
    let mut parts = 0;
    walk(&value, |part| {
        parts += 1;
        match part.as_object() {
            Some(object) if object.type_name().ends_with("Namespace") => {
                Err(invalid("a namespace cannot hold another"))
            }
            _ => state.consume_fuel(u64::from(parts % 16 == 0)),
        }
    })?;
    // A slice or a chain refers to the list that it was made from, so it is copied.
    if is_list(&value) {
        return value.try_iter()?.checked().collect();
    }
    Ok(value)
}
