//! Comparisons that never fail quietly on unlike things.
//!
//! minijinja orders any two values, so that `none < 10` is true, and finds `7 == "7"` false. A
//! reward should depend on neither: ordering unlike things is an error, and a number equals a text
//! that spells it. The operators cannot be replaced, so each is rewritten as a call.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};
use minijinja::value::{Rest, ValueKind};
use minijinja::{Error, State, Value};

use super::JINJA;
use super::functions::{describe, invalid};
use super::lists::{as_number, items};
use super::text::numeral;

pub(super) const FUNCTION: &str = "compare_";

/// Replaces this many bytes at this place with this text.
pub(super) type Edit = (usize, usize, String);

/// A run of tokens that binds at least as tightly as a comparison.
#[derive(Default)]
struct Run {
    span: Option<Range<usize>>,
    operators: Vec<Range<usize>>,
    /// It uses an operator as the name of a test, as in `x is < 3`, and is left as it is.
    mixed: bool,
}

impl Run {
    fn end(self, source: &str, edits: &mut Vec<Edit>) {
        if let Some(span) = self
            .span
            .filter(|_| !self.mixed && !self.operators.is_empty())
        {
            edits.extend([
                (span.start, 0, format!(" {FUNCTION}(")),
                (span.end, 0, ")".to_owned()),
            ]);
            let operators = self.operators.into_iter();
            edits.extend(operators.map(|at| {
                (
                    at.start,
                    at.len(),
                    format!(",'{}',", source[at].split_whitespace().collect::<String>()),
                )
            }));
        }
    }
}

/// The edits that turn each `a < b == c` into `compare_(a, '<', b, '==', c)`.
pub(super) fn edits(source: &str, is_expression: bool) -> Vec<Edit> {
    let (mut edits, mut outer, mut run) = (Vec::new(), Vec::new(), Run::default());
    let mut tokens = tokenize(source, is_expression, JINJA.syntax().clone())
        .flatten()
        .peekable();
    let (mut previous, mut in_for) = (Token::Comma, false);
    while let Some((mut token, span)) = tokens.next() {
        let mut span = span.start_offset as usize..span.end_offset as usize;
        if matches!(token, Token::Ident("not"))
            && let Some((next, end)) =
                tokens.next_if(|(next, _)| matches!(next, Token::Ident("in")))
        {
            (token, span.end) = (next, end.end_offset as usize);
        }
        let separates = match (&previous, &token) {
            (Token::Dot | Token::Ident("is"), _) => false,
            (Token::BlockStart, first) => {
                in_for = matches!(first, Token::Ident("for"));
                true
            }
            (_, Token::Ident("in")) => std::mem::take(&mut in_for),
            (_, Token::Ident("and" | "or" | "not" | "if" | "else")) => true,
            (_, Token::Comma | Token::Colon | Token::Assign | Token::TemplateData(_)) => true,
            (
                _,
                Token::VariableStart | Token::VariableEnd | Token::BlockStart | Token::BlockEnd,
            ) => true,
            _ => false,
        };
        if matches!(
            token,
            Token::ParenClose | Token::BracketClose | Token::BraceClose
        ) {
            std::mem::replace(&mut run, outer.pop().unwrap_or_default()).end(source, &mut edits);
        }
        if separates {
            std::mem::take(&mut run).end(source, &mut edits);
        } else {
            run.span.get_or_insert(span.clone()).end = span.end;
        }
        match token {
            _ if matches!(previous, Token::Ident("is")) => {
                run.mixed |= !matches!(token, Token::Ident(_))
            }
            _ if separates || matches!(previous, Token::Dot) => {}
            Token::Lt
            | Token::Lte
            | Token::Gt
            | Token::Gte
            | Token::Eq
            | Token::Ne
            | Token::Ident("in") => run.operators.push(span),
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                outer.push(std::mem::take(&mut run))
            }
            _ => {}
        }
        previous = token;
    }
    run.end(source, &mut edits);
    edits
}

pub(super) fn equal(left: &Value, right: &Value) -> bool {
    let spells = |text: &Value, value: &Value| match (text.as_str(), value.kind()) {
        (Some(text), ValueKind::Number) => numeral(text).is_some_and(|spelt| spelt == *value),
        (Some(text), ValueKind::Bool) => {
            text.trim()
                .eq_ignore_ascii_case(if value.is_true() { "true" } else { "false" })
        }
        _ => false,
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
    Ok(match (whole.kind(), whole.as_str()) {
        (_, Some(text)) => {
            state.consume_fuel(text.len() as u64 / 64)?;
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
