//! The functions that read a text. `none`, a skipped turn's text, reads as no text at all.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};
use regex::{Captures, Regex};

use super::functions::{invalid, wrong_argument};
use super::maps::from_json;
use super::reasoning::{answer, names_a_tag};
use super::words::{fold, occurrences, words};

/// Patterns can come from task fields, so the cache needs a bound.
const CACHED_PATTERNS: usize = 256;

/// A text without its reasoning.
pub(super) fn text<'a>(
    state: &State,
    function: &str,
    value: &'a Value,
) -> Result<Option<Cow<'a, str>>, Error> {
    Ok(whole_text(state, function, value)?.map(|text| match text {
        Cow::Borrowed(text) => answer(text),
        number => number,
    }))
}

/// The text in which to look for `sought`: all of it, if that is a tag of the reasoning.
fn searched<'a>(
    state: &State,
    function: &str,
    within: &'a Value,
    sought: &str,
) -> Result<Option<Cow<'a, str>>, Error> {
    match names_a_tag(sought) {
        true => whole_text(state, function, within),
        false => text(state, function, within),
    }
}

fn whole_text<'a>(
    state: &State,
    function: &str,
    value: &'a Value,
) -> Result<Option<Cow<'a, str>>, Error> {
    match (value.as_str(), value.kind()) {
        (Some(text), _) => {
            state.consume_fuel(text.len() as u64 / 64)?;
            Ok(Some(text.into()))
        }
        (_, ValueKind::Number) => Ok(Some(value.to_string().into())),
        (_, ValueKind::None) => Ok(None),
        _ => Err(wrong_argument(function, "a text", value)),
    }
}

pub(super) fn mentions(state: &State, within: &Value, phrase: &Value) -> Result<bool, Error> {
    let phrase = whole_text(state, "mentions", phrase)?.unwrap_or_default();
    let text = searched(state, "mentions", within, &phrase)?.unwrap_or_default();
    let plain = |text: &str| fold(text).split_whitespace().collect::<Vec<_>>().join(" ");
    let phrase = plain(&phrase);
    // The most that the search can cost, where every place nearly matches.
    state.consume_fuel((text.len() / 64 * (phrase.len() / 256)) as u64)?;
    let has_it = |text: &str| occurrences(&plain(text), &phrase).next().is_some();
    // A space of no width can lie inside a word, or between two.
    Ok(has_it(&text) || text.contains('\u{200b}') && has_it(&text.replace('\u{200b}', " ")))
}

/// The F1 of a text's words against a reference's, ignoring case and punctuation.
pub(super) fn word_f1(state: &State, within: &Value, reference: &Value) -> Result<f64, Error> {
    let found = words(&text(state, "word_f1", within)?.unwrap_or_default());
    let wanted = words(&text(state, "word_f1", reference)?.unwrap_or_default());
    let mut unmatched = HashMap::<_, usize>::new();
    for word in &wanted {
        *unmatched.entry(word).or_default() += 1;
    }
    let mut common = 0;
    for word in &found {
        if let Some(left @ 1..) = unmatched.get_mut(word) {
            *left -= 1;
            common += 1;
        }
    }
    Ok(2.0 * f64::from(common) / (found.len() + wanted.len()).max(1) as f64)
}

pub(super) fn number(state: &State, within: &Value) -> Result<Value, Error> {
    let text = text(state, "number", within)?.unwrap_or_default();
    Ok(super::number::last(&text).into())
}

pub(super) fn pattern(source: &str) -> Result<Rc<Regex>, String> {
    thread_local! {
        static CACHE: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
    }
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(source) {
            return Ok(regex.clone());
        }
        if source.contains('\u{8}') {
            return Err(r"a Jinja string reads \b as a backspace; double the backslash".to_owned());
        }
        let regex = Rc::new(Regex::new(source).map_err(|error| {
            // The lines before the last draw the pattern and a caret.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default();
            let cause = cause.trim_start_matches("error: ");
            format!("invalid regular expression `{source}`: {cause}")
        })?);
        if cache.len() == CACHED_PATTERNS {
            cache.clear();
        }
        cache.insert(source.to_owned(), regex.clone());
        Ok(regex)
    })
}

fn matches(
    state: &State,
    function: &str,
    [within, regex]: [&Value; 2],
    most: usize,
) -> Result<Vec<Value>, Error> {
    let source = regex.as_str();
    let source = source.ok_or_else(|| wrong_argument(function, "a regular expression", regex))?;
    let regex = pattern(source).map_err(invalid)?;
    let Some(text) = searched(state, function, within, source)? else {
        return Ok(Vec::new());
    };
    let group = usize::from(regex.captures_len() > 1);
    let first_group = |found: Captures| {
        state.consume_fuel(1)?;
        Ok(found.get(group).map(|group| group.as_str()).into())
    };
    let found = regex.captures_iter(&text).take(most);
    found.map(first_group).collect()
}

pub(super) fn find(state: &State, within: &Value, regex: &Value) -> Result<Value, Error> {
    Ok(matches(state, "find", [within, regex], 1)?.pop().into())
}

pub(super) fn findall(state: &State, within: &Value, regex: &Value) -> Result<Value, Error> {
    Ok(matches(state, "findall", [within, regex], usize::MAX)?.into())
}

/// The whole text as JSON, or else the first object or array in it: models like to add a
/// greeting or a code fence.
pub(super) fn json(state: &State, within: &Value) -> Result<Value, Error> {
    let text = text(state, "json", within)?.unwrap_or_default();
    if let Ok(whole) = serde_json::from_str(&text) {
        return Ok(from_json(whole));
    }
    let mut rest = &text[..];
    while let Some(start) = rest.find(['{', '[']) {
        state.consume_fuel(1)?;
        rest = &rest[start..];
        let error = match serde_json::Deserializer::from_str(rest).into_iter().next() {
            Some(Ok(value)) => return Ok(from_json(value)),
            Some(Err(error)) if !error.is_eof() => error,
            _ => break,
        };
        // Going on from the fault keeps the inside of a broken object from passing for it.
        let lines = rest.split_inclusive('\n');
        let before: usize = lines
            .take(error.line().saturating_sub(1))
            .map(str::len)
            .sum();
        let fault = before + error.column().saturating_sub(1);
        rest = &rest[rest.ceil_char_boundary(fault.max(1))..];
    }
    Ok(().into())
}
