//! Values over `batch`, which are computed once in a step and not once for each of its turns.
//!
//! Each largest part of an expression that reads nothing else, such as `mean(batch.v)`, is cut
//! out and compiled by itself. The step's [`Batch`] remembers what it came to.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use minijinja::machinery::{Token, tokenize};
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, Value};

use super::comparison::spelt;
use super::diversity::Index;
use super::reasoning::answer;
use super::{JINJA, function_names, present};

/// What `batch` is in a formula.
#[derive(Debug)]
pub(crate) struct Batch {
    lists: HashMap<String, Value>,
    /// By the source of a part.
    known: Mutex<HashMap<String, Value>>,
}

impl Batch {
    pub(crate) fn value(lists: HashMap<String, Value>) -> Value {
        let known = Mutex::default();
        Value::from_object(Batch { lists, known })
    }

    /// The value of a part. An error is a value too, which fails when it is read.
    pub(super) fn once(
        &self,
        source: &str,
        compute: impl FnOnce() -> Result<Value, Error>,
    ) -> Value {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let value = known.entry(source.to_owned()).or_insert_with(|| {
            let value = compute().and_then(|value| match value.kind() {
                ValueKind::Seq | ValueKind::Iterable => Ok(Value::from_object(BatchList {
                    items: value.try_iter()?.collect(),
                    present: present(&value)?.collect::<Result<_, _>>()?,
                    ..BatchList::default()
                })),
                _ => Ok(value),
            });
            value.unwrap_or_else(Value::from)
        });
        value.clone()
    }
}

impl Object for Batch {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.lists.get(key.as_str()?).cloned()
    }
}

/// A list that every turn of the step may search, and so is indexed on first use.
#[derive(Debug, Default)]
pub(super) struct BatchList {
    items: Vec<Value>,
    /// Those that are not missing.
    present: Vec<Value>,
    index: OnceLock<Option<Index>>,
    counts: OnceLock<Counts>,
}

/// Each value is keyed with whether it is a boolean, since no text spells both `true` and `1`.
#[derive(Debug, Default)]
struct Counts {
    items: BTreeMap<(bool, Value), usize>,
    /// What the texts among the items spell.
    spelt: BTreeMap<(bool, Value), usize>,
}

fn keyed(value: Value) -> (bool, Value) {
    (value.kind() == ValueKind::Bool, value)
}

impl BatchList {
    /// `None` unless every item is a text or `none`.
    pub(super) fn index(&self) -> Option<&Index> {
        let index = self.index.get_or_init(|| {
            let texts = self.present.iter().filter(|item| !item.is_none());
            let texts: Option<Vec<_>> = texts.map(Value::as_str).collect();
            Some(Index::new(texts?.into_iter().map(answer)))
        });
        index.as_ref()
    }

    pub(super) fn present(&self) -> usize {
        self.present.len()
    }

    /// How many items equal `wanted`.
    pub(super) fn count(&self, wanted: &Value) -> usize {
        let counts = self.counts.get_or_init(|| {
            let mut counts = Counts::default();
            for item in &self.present {
                *counts.items.entry(keyed(item.clone())).or_default() += 1;
                if let Some(value) = spelt(item) {
                    *counts.spelt.entry(keyed(value)).or_default() += 1;
                }
            }
            counts
        });
        let found = [
            counts.items.get(&(false, wanted.clone())),
            counts.items.get(&(true, wanted.clone())),
            counts.spelt.get(&keyed(wanted.clone())),
            spelt(wanted).and_then(|value| counts.items.get(&keyed(value))),
        ];
        found.into_iter().flatten().sum()
    }
}

impl Object for BatchList {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.items.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items.len())
    }
}

/// The places in an expression of its largest parts that read only `batch`. A part is a name or
/// a call, with the fields, indices, calls and filters that follow it.
pub(super) fn parts(source: &str) -> Vec<Range<usize>> {
    let tokens = tokenize(source, true, JINJA.syntax().clone()).flatten();
    let (tokens, spans): (Vec<_>, Vec<_>) = tokens.unzip();
    let before = |at: usize| at.checked_sub(1).map(|at| &tokens[at]);
    let is_name = |at: usize| {
        matches!(tokens[at], Token::Ident(_))
            && !matches!(
                before(at),
                Some(Token::Dot | Token::Pipe | Token::Ident("is"))
            )
            && !matches!(tokens.get(at + 1), Some(Token::Assign))
    };
    let is_function = |word: &str| {
        !matches!(word, "pick" | "shuffle") && function_names().any(|known| known == word)
    };
    let varies = |at: usize| match tokens[at] {
        Token::Ident("batch" | "step" | "true" | "false" | "none" | "True" | "False" | "None") => {
            false
        }
        Token::Ident("and" | "or" | "not" | "if" | "else" | "in" | "is") => false,
        Token::Ident(word) if is_name(at) => {
            !(is_function(word) && matches!(tokens.get(at + 1), Some(Token::ParenOpen)))
        }
        _ => false,
    };
    // Where the field, the brackets or the filter at `at` ends.
    let link = |at: usize| match tokens.get(at)? {
        Token::Dot | Token::Pipe if matches!(tokens.get(at + 2), Some(Token::ParenOpen)) => {
            closing(&tokens, at + 2)
        }
        Token::Dot | Token::Pipe => Some(at + 2),
        Token::ParenOpen | Token::BracketOpen => closing(&tokens, at),
        _ => None,
    };
    let mut parts = Vec::new();
    let mut start = 0;
    while start < tokens.len() {
        let mut end = start + 1;
        if matches!(tokens[start], Token::Ident(word) if word == "batch" || is_function(word))
            && is_name(start)
            && !varies(start)
        {
            // A sign binds more tightly than a filter does.
            let signed = matches!(before(start), Some(Token::Minus))
                && !before(start - 1).is_some_and(ends_a_value);
            while let Some(next) = link(end).filter(|&next| !(end..next).any(varies))
                && !(signed && matches!(tokens[end], Token::Pipe))
            {
                end = next;
            }
        }
        let reads_batch = |at| is_name(at) && matches!(tokens[at], Token::Ident("batch"));
        if end > start + 1 && (start..end).any(reads_batch) {
            parts.push(spans[start].start_offset as usize..spans[end - 1].end_offset as usize);
        }
        start = end;
    }
    parts
}

/// The token after the bracket that closes the one at `open`.
fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    let length = tokens[open..].iter().position(|token| {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
            _ => {}
        }
        depth == 0
    })?;
    Some(open + length + 1)
}

fn ends_a_value(token: &Token) -> bool {
    match token {
        Token::Ident("and" | "or" | "not" | "if" | "else" | "in") => false,
        Token::Ident(_) | Token::Int(_) | Token::Float(_) => true,
        token => matches!(token, Token::ParenClose | Token::BracketClose),
    }
}
