//! `<`, `<=`, `>` and `>=` that refuse to compare unlike things.
//!
//! minijinja orders any two values, so that `none < 10` and `"3" > 5` are true. Python's Jinja
//! refuses both, and a reward should not quietly depend on them. The operators cannot be replaced,
//! so each comparison is rewritten as a call before it is compiled.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};
use minijinja::value::Rest;
use minijinja::{Error, Value};

use super::JINJA;
use super::functions::{describe, invalid};
use super::lists::as_number;

pub(super) const FUNCTION: &str = "ordered_";

/// Replaces this many bytes at this place with this text.
pub(super) type Edit = (usize, usize, String);

/// A run of tokens that binds at least as tightly as a comparison.
#[derive(Default)]
struct Run {
    span: Option<Range<usize>>,
    operators: Vec<Range<usize>>,
    /// Chained with `==`, `!=` or `in`, and so left as it is.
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
            edits.extend(operators.map(|at| (at.start, at.len(), format!(",'{}',", &source[at]))));
        }
    }
}

/// The edits that turn each `a < b <= c` into `ordered_(a, '<', b, '<=', c)`.
pub(super) fn edits(source: &str, is_expression: bool) -> Vec<Edit> {
    let (mut edits, mut outer, mut run) = (Vec::new(), Vec::new(), Run::default());
    let mut previous = Token::Comma;
    for (token, span) in tokenize(source, is_expression, JINJA.syntax().clone()).flatten() {
        let span = span.start_offset as usize..span.end_offset as usize;
        let separates = match (&previous, &token) {
            (Token::Dot | Token::Ident("is"), _) => false,
            (Token::BlockStart, _) | (_, Token::Ident("and" | "or" | "not" | "if" | "else")) => {
                true
            }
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
            // In `x is < 3` the operator is the name of a test.
            _ if matches!(previous, Token::Ident("is")) => {
                run.mixed |= !matches!(token, Token::Ident(_))
            }
            Token::Lt | Token::Lte | Token::Gt | Token::Gte => run.operators.push(span),
            Token::Eq | Token::Ne | Token::Ident("in") => run.mixed = true,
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

pub(super) fn ordered(chain: Rest<Value>) -> Result<bool, Error> {
    for link in chain.windows(3).step_by(2) {
        let (left, operator, right) = (&link[0], link[1].as_str().unwrap_or_default(), &link[2]);
        let order = match (as_number(left), as_number(right)) {
            (Some(left), Some(right)) => left.partial_cmp(&right),
            _ if left.kind() == right.kind() && !left.is_none() && !left.is_undefined() => {
                Some(left.cmp(right))
            }
            _ => {
                let (left, right) = (describe(left), describe(right));
                return Err(invalid(format!(
                    "`{operator}` cannot compare {left} with {right}"
                )));
            }
        };
        let holds = order.is_some_and(|order| match operator {
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            _ => order.is_ge(),
        });
        if !holds {
            return Ok(false);
        }
    }
    Ok(true)
}
