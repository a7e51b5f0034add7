//! Limits on the work and the memory that a formula can use.
//!
//! minijinja counts work as *fuel*. A list can hold one long text many times over at no cost, and
//! minijinja charges for printing it only afterwards, when the memory has already been spent.
//! Everything that can print a list therefore calls [`charge_for_printing`] first.

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use super::error::invalid;

/// The fuel of one evaluation. A unit pays for an instruction, a list item or 64 bytes of text.
pub(crate) const FUEL: u64 = 1_000_000;

/// Lists and maps are printed, compared and dropped by recursion, so their nesting needs a limit.
const MAX_NESTING: usize = 128;
const MAX_RESULT_ITEMS: usize = 1_000_000;
const MAX_RESULT_BYTES: usize = 64 << 20;

/// Calls `visit` on the value and on everything inside it, and stops at the first error.
pub(crate) fn walk(
    value: &Value,
    mut visit: impl FnMut(&Value) -> Result<(), Error>,
) -> Result<(), Error> {
    visit(value)?;
    let mut stack = Vec::new();
    let mut next = Some((value.clone(), 0));
    while let Some((value, depth)) = next {
        if depth > MAX_NESTING {
            return Err(invalid(format!(
                "lists and maps can nest {MAX_NESTING} deep"
            )));
        }
        if let kind @ (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) = value.kind() {
            for item in value.try_iter()?.checked() {
                let item = item?;
                // A map's items are its keys.
                let entry = (kind == ValueKind::Map)
                    .then(|| value.get_item(&item))
                    .transpose()?;
                for part in [item].into_iter().chain(entry) {
                    visit(&part)?;
                    if part.as_object().is_some() {
                        stack.push((part, depth + 1));
                    }
                }
            }
        }
        next = stack.pop();
    }
    Ok(())
}

/// The fuel for reading or writing a text.
pub(crate) fn text_fuel(text: &str) -> u64 {
    text.len() as u64 / 64
}

/// The fuel for printing a value, without what is inside it.
pub(crate) fn fuel_cost(value: &Value) -> u64 {
    1 + value.as_str().map_or(0, text_fuel)
}

/// Charges for printing the lists and maps among `values`. A text by itself is free, because it was
/// paid for when it was made.
pub(crate) fn charge_for_printing<'a>(
    state: &State,
    values: impl IntoIterator<Item = &'a Value>,
) -> Result<(), Error> {
    values
        .into_iter()
        .filter(|value| value.as_object().is_some())
        .try_for_each(|value| walk(value, |part| state.consume_fuel(fuel_cost(part))))
}

/// Checks a value that leaves a formula: an expression's result, or the arguments of a call. `name`
/// says which in the error.
///
/// Jinja lets a list or a map hold undefined values, which would surface far from their cause. It
/// also lets them hold any amount of text, which would fill the memory when it is written out.
pub(crate) fn check_result(value: &Value, name: &str) -> Result<(), Error> {
    let mut items = 0;
    let mut bytes = 0;
    walk(value, |part| {
        bytes += part.as_str().map_or(0, str::len);
        let problem = if part.is_undefined() {
            "is undefined".to_owned()
        } else if items > MAX_RESULT_ITEMS {
            format!("has over {MAX_RESULT_ITEMS} items")
        } else if bytes > MAX_RESULT_BYTES {
            format!("has over {} MiB of text", MAX_RESULT_BYTES >> 20)
        } else {
            items += 1;
            return Ok(());
        };
        Err(invalid(format!("{name} {problem}")))
    })
}
