//! The functions that draw at random.

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::lists::list_argument;
use super::strings::item_text;
use crate::expr::text;
use crate::expr::value::{invalid, text_fuel};

/// The variable that holds an evaluation's random seed. No formula can spell this name.
pub(crate) const SEED_VARIABLE: &str = "$stream";

pub(crate) fn is_random_function(name: &str) -> bool {
    matches!(name, "pick" | "shuffle" | "mutate")
}

pub(super) fn pick(state: &mut State, list: &Value) -> Result<Value, Error> {
    // A pool can be long, so a list of known length is not read through.
    if let (ValueKind::Seq, Some(length @ 1..)) = (list.kind(), list.len()) {
        return list.get_item_by_index(rng(state)?.random_range(0..length));
    }
    let items = list_argument(state, "pick", list)?;
    Ok(items.choose(rng(state)?).cloned().into())
}

pub(super) fn shuffle(state: &mut State, list: &Value) -> Result<Value, Error> {
    let mut items = list_argument(state, "shuffle", list)?;
    items.shuffle(rng(state)?);
    Ok(items.into())
}

/// One random edit of a text, with words from one of `others`.
pub(super) fn mutate(state: &mut State, value: &Value, others: &Value) -> Result<String, Error> {
    let own = item_text("mutate", value)?;
    let other = match pick(state, others)? {
        other if other.is_none() => own.clone(),
        other => item_text("mutate", &other)?,
    };
    state.consume_fuel(text_fuel(&own) + text_fuel(&other))?;
    Ok(text::mutate(&own, &other, rng(state)?))
}

/// The generator that all draws of one evaluation share.
fn rng<'a>(state: &'a mut State) -> Result<&'a mut ChaCha8Rng, Error> {
    let seed = state
        .lookup(SEED_VARIABLE)
        .and_then(|seed| seed.as_bytes()?.try_into().ok())
        .ok_or_else(|| invalid("there is no random stream here"))?;
    Ok(state.get_or_insert_extension_with(|| ChaCha8Rng::from_seed(seed)))
}
