//! The functions that read texts.
//!
//! They read a reply's answer and not its reasoning. `none`, which is the value of a skipped turn,
//! reads as no text at all.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};
use regex::{Captures, Regex};

use super::lists::list_argument;
use crate::expr::text::number::find_last;
use crate::expr::text::similarity::BigramIndex;
use crate::expr::text::{SearchIndex, disguise, fold, occurrences, reasoning, words};
use crate::expr::value::{IndexedList, from_json, invalid, text_fuel, wrong_argument};

/// Patterns can come from task fields, so their cache needs a limit.
const MAX_CACHED_REGEXES: usize = 256;

/// The text of an argument, or `None` if the argument is `none`.
type Text<'a> = Option<Cow<'a, str>>;

/// An argument of `function` that must be a text, with any reasoning.
fn full_text<'a>(state: &State, function: &str, value: &'a Value) -> Result<Text<'a>, Error> {
    match (value.as_str(), value.kind()) {
        (Some(text), _) => {
            state.consume_fuel(text_fuel(text))?;
            Ok(Some(text.into()))
        }
        (_, ValueKind::Number) => Ok(Some(value.to_string().into())),
        (_, ValueKind::None) => Ok(None),
        _ => Err(wrong_argument(function, "a text", value)),
    }
}

/// An argument of `function` that must be a text, without its reasoning.
fn answer_text<'a>(state: &State, function: &str, value: &'a Value) -> Result<Text<'a>, Error> {
    Ok(full_text(state, function, value)?.map(|text| match text {
        Cow::Borrowed(text) => reasoning::answer(text),
        number => number,
    }))
}

/// The text in which to look for `pattern`. A pattern about the reasoning tags is given all of it.
fn text_to_search<'a>(
    state: &State,
    function: &str,
    value: &'a Value,
    pattern: &str,
) -> Result<Text<'a>, Error> {
    if reasoning::mentions_tag(pattern) {
        full_text(state, function, value)
    } else {
        answer_text(state, function, value)
    }
}

/// Whether the text contains the phrase as whole words, however either was typed.
pub(super) fn mentions(state: &State, value: &Value, phrase: &Value) -> Result<bool, Error> {
    let phrase = full_text(state, "mentions", phrase)?.unwrap_or_default();
    let text = text_to_search(state, "mentions", value, &phrase)?.unwrap_or_default();
    let normalize = |text: &str| fold(text).split_whitespace().collect::<Vec<_>>().join(" ");
    let phrase = normalize(&phrase);
    // This pays for the worst case, in which the phrase nearly matches at every offset.
    state.consume_fuel((text.len() / 64 * (phrase.len() / 256)) as u64)?;
    let has_phrase = |text: &str| occurrences(&normalize(text), &phrase).next().is_some();
    // A zero-width space can be inside a word or between two words, so both readings are tried.
    Ok(
        has_phrase(&text)
            || text.contains('\u{200b}') && has_phrase(&text.replace('\u{200b}', " ")),
    )
}

/// Whether the text gives the secret away, plainly or in disguise.
pub(super) fn reveals(state: &State, value: &Value, secret: &Value) -> Result<bool, Error> {
    let secret = full_text(state, "reveals", secret)?.unwrap_or_default();
    let text = answer_text(state, "reveals", value)?.unwrap_or_default();
    // This pays for the worst case, in which the secret nearly matches at every word.
    state.consume_fuel((text.len() / 8 * (1 + secret.len() / 64)) as u64)?;
    Ok(disguise::reveals(&text, &secret))
}

/// The texts of the `count` items that best match the query.
pub(super) fn recall(
    state: &State,
    items: &Value,
    query: &Value,
    count: usize,
) -> Result<Value, Error> {
    let query = answer_text(state, "recall", query)?.unwrap_or_default();
    let build = || {
        let items = list_argument(state, "recall", items)?;
        let texts = items.iter().map(|item| item_text("recall", item));
        Ok(SearchIndex::new(texts.collect::<Result<_, _>>()?))
    };
    let best = match items.downcast_object_ref::<IndexedList>() {
        Some(list) => list.search_index(build)?.best(&query, count),
        None => build()?.best(&query, count),
    };
    Ok(best.into())
}

/// An item of a list that is a text, or a table with a `text`.
pub(super) fn item_text(function: &str, item: &Value) -> Result<String, Error> {
    let field = item.get_attr("text").unwrap_or_default();
    match item.as_str().or(field.as_str()) {
        Some(text) => Ok(text.to_owned()),
        None => Err(wrong_argument(
            function,
            "texts, or tables with a `text`",
            item,
        )),
    }
}

/// The F1 of a text's words against a reference's, ignoring case and punctuation.
pub(super) fn word_f1(state: &State, value: &Value, reference: &Value) -> Result<f64, Error> {
    let found = words(&answer_text(state, "word_f1", value)?.unwrap_or_default());
    let expected = words(&answer_text(state, "word_f1", reference)?.unwrap_or_default());
    let mut unmatched = HashMap::<_, usize>::new();
    for word in &expected {
        *unmatched.entry(word).or_default() += 1;
    }
    let mut common = 0;
    for word in &found {
        if let Some(left @ 1..) = unmatched.get_mut(word) {
            *left -= 1;
            common += 1;
        }
    }
    Ok(2.0 * f64::from(common) / (found.len() + expected.len()).max(1) as f64)
}

/// The most words in a row that both texts have, ignoring case and punctuation.
pub(super) fn overlap(state: &State, value: &Value, other: &Value) -> Result<usize, Error> {
    let own = words(&answer_text(state, "overlap", value)?.unwrap_or_default());
    let other = words(&answer_text(state, "overlap", other)?.unwrap_or_default());
    state.consume_fuel((own.len() * other.len() / 256) as u64)?;
    // For each word of `other`, the length of the common run that ends there and at the latest own word.
    let mut runs = vec![0; other.len() + 1];
    let mut longest = 0;
    for word in &own {
        for (index, theirs) in other.iter().enumerate().rev() {
            runs[index + 1] = if word == theirs { runs[index] + 1 } else { 0 };
            longest = longest.max(runs[index + 1]);
        }
    }
    Ok(longest)
}

pub(super) fn number(state: &State, value: &Value) -> Result<Value, Error> {
    let text = answer_text(state, "number", value)?.unwrap_or_default();
    Ok(find_last(&text).into())
}

/// Compiles a regular expression, or takes it from the cache.
pub(crate) fn compile_regex(source: &str) -> Result<Rc<Regex>, String> {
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
            // Only the last line has the cause. The others draw the pattern and a caret.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default();
            let cause = cause.trim_start_matches("error: ");
            format!("invalid regular expression `{source}`: {cause}")
        })?);
        if cache.len() == MAX_CACHED_REGEXES {
            cache.clear();
        }
        cache.insert(source.to_owned(), regex.clone());
        Ok(regex)
    })
}

/// The first `limit` matches. Each is the pattern's first group if it has one, and else the whole match.
fn regex_matches(
    state: &State,
    function: &str,
    value: &Value,
    regex: &Value,
    limit: usize,
) -> Result<Vec<Value>, Error> {
    let source = regex.as_str();
    let source = source.ok_or_else(|| wrong_argument(function, "a regular expression", regex))?;
    let regex = compile_regex(source).map_err(invalid)?;
    let Some(text) = text_to_search(state, function, value, source)? else {
        return Ok(Vec::new());
    };
    let group = usize::from(regex.captures_len() > 1);
    let first_group = |found: Captures| {
        state.consume_fuel(1)?;
        Ok(found.get(group).map(|group| group.as_str()).into())
    };
    let found = regex.captures_iter(&text).take(limit);
    found.map(first_group).collect()
}

pub(super) fn find(state: &State, value: &Value, regex: &Value) -> Result<Value, Error> {
    Ok(regex_matches(state, "find", value, regex, 1)?.pop().into())
}

pub(super) fn findall(state: &State, value: &Value, regex: &Value) -> Result<Value, Error> {
    Ok(regex_matches(state, "findall", value, regex, usize::MAX)?.into())
}

/// The whole text as JSON, or else the first object or array in it: models like to add a
/// greeting or a code fence.
pub(super) fn json(state: &State, value: &Value) -> Result<Value, Error> {
    let text = answer_text(state, "json", value)?.unwrap_or_default();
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
        // The search goes on after the error, so that a part of a broken object is not taken for it.
        let lines = rest.split_inclusive('\n');
        let before: usize = lines
            .take(error.line().saturating_sub(1))
            .map(str::len)
            .sum();
        let error_offset = before + error.column().saturating_sub(1);
        rest = &rest[rest.ceil_char_boundary(error_offset.max(1))..];
    }
    Ok(().into())
}

/// How many of the texts are left once near-duplicates are dropped.
pub(super) fn distinct(state: &State, texts: &Value) -> Result<usize, Error> {
    index_texts(state, "distinct", texts)?.count_distinct(|work| state.consume_fuel(work / 256))
}

/// The text's mean similarity to the texts.
pub(super) fn crowding(state: &State, value: &Value, texts: &Value) -> Result<f64, Error> {
    let text = answer_text(state, "crowding", value)?;
    let similarity = |index: &BigramIndex| text.map_or(0.0, |text| index.mean_similarity(&text));
    match texts
        .downcast_object_ref()
        .and_then(IndexedList::bigram_index)
    {
        Some(index) => Ok(similarity(index)),
        None => Ok(similarity(&index_texts(state, "crowding", texts)?)),
    }
}

fn index_texts(state: &State, function: &str, list: &Value) -> Result<BigramIndex, Error> {
    let items = list_argument(state, function, list)?;
    let texts = items.iter().map(|item| answer_text(state, function, item));
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    Ok(BigramIndex::new(texts.iter().flatten()))
}
