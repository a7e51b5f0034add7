//! The functions that read a text. `none`, a skipped turn's text, reads as no text at all.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};
use regex::{Captures, Regex};

use super::functions::{invalid, wrong_argument};

/// Patterns can come from task fields, so the cache needs a bound.
const CACHED_PATTERNS: usize = 256;

pub(super) fn text<'a>(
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
    let fold = |value| -> Result<String, Error> {
        let text = text(state, "mentions", value)?.unwrap_or_default();
        let words: Vec<_> = text.split_whitespace().collect();
        // Through upper case, so that "straße" meets "STRASSE".
        Ok(words.join(" ").to_uppercase().to_lowercase())
    };
    let (text, phrase) = (fold(within)?, fold(phrase)?);
    let Some(first) = phrase.chars().next() else {
        return Ok(false);
    };
    // Thai, Chinese and Japanese put no spaces between words, and Korean attaches its particles.
    let in_word = |c: char| {
        c.is_alphanumeric()
            && !matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{d7af}' | '\u{20000}'..)
    };
    let splits_a_word =
        |at: usize| text[..at].ends_with(in_word) && text[at..].starts_with(in_word);
    let mut from = 0;
    while let Some(found) = text[from..].find(&phrase) {
        state.consume_fuel(1 + phrase.len() as u64 / 64)?;
        let start = from + found;
        if !splits_a_word(start) && !splits_a_word(start + phrase.len()) {
            return Ok(true);
        }
        from = start + first.len_utf8();
    }
    Ok(false)
}

/// The number that the whole of `text` spells, such as `007`, `1,5` or `1,200`.
pub(super) fn numeral(text: &str) -> Option<Value> {
    static WHOLE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?-u)^[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let text = text.trim();
    // A comma that does not mark thousands marks decimals.
    match WHOLE.is_match(text) && !text.trim_start_matches(['-', '+']).starts_with("0,") {
        true => parse_number(&text.replace(',', "")),
        false => parse_number(WHOLE.find(&text.replacen(',', ".", 1))?.as_str()),
    }
}

fn parse_number(digits: &str) -> Option<Value> {
    match (digits.parse::<i128>(), digits.parse::<f64>()) {
        (Ok(whole), _) => Some(i64::try_from(whole).map_or(whole.into(), Value::from)),
        (_, Ok(number)) if number.is_finite() => Some(number.into()),
        _ => None,
    }
}

/// The F1 of a text's words against a reference's, ignoring case and punctuation.
pub(super) fn word_f1(state: &State, within: &Value, reference: &Value) -> Result<f64, Error> {
    let [found, wanted] = [within, reference].map(|value| text(state, "word_f1", value));
    let (found, mut wanted) = (
        words(&found?.unwrap_or_default()),
        words(&wanted?.unwrap_or_default()),
    );
    state.consume_fuel((found.len() * wanted.len()) as u64 / 64)?;
    let total = found.len() + wanted.len();
    let common = found
        .iter()
        .filter_map(|word| Some(wanted.swap_remove(wanted.iter().position(|w| w == word)?)));
    Ok(2.0 * common.count() as f64 / total.max(1) as f64)
}

pub(super) fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

pub(super) fn number(state: &State, within: &Value) -> Result<Value, Error> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?-u)(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let text = text(state, "number", within)?.unwrap_or_default();
    let Some(found) = NUMBER.find_iter(&text).last() else {
        return Ok(().into());
    };
    let mut digits = found.as_str().replace(',', "");
    let mut before = &text[..found.start()];
    // A mark that follows a word is punctuation or a subtraction: "done.5", "so...5", "8-5".
    for (marks, sign) in [(".", '.'), ("-\u{2212}", '-')] {
        if let Some(rest) = before.strip_suffix(|c| marks.contains(c))
            && !rest.ends_with(|c: char| c.is_alphanumeric() || c == ')' || marks.contains(c))
        {
            digits.insert(0, sign);
            before = rest;
        }
    }
    Ok(parse_number(&digits).into())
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
    let Some(text) = text(state, function, within)? else {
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

pub(crate) fn from_json(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => ().into(),
        Json::Bool(value) => value.into(),
        Json::String(text) => text.into(),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => whole.into(),
            (_, Some(whole)) => whole.into(),
            _ => number.as_f64().into(),
        },
        Json::Array(items) => items.into_iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => Value::from_pairs(map.into_iter().map(|(k, v)| (k, from_json(v)))),
    }
}
