//! Rewriting operators as calls, since minijinja's own cannot be replaced.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};

use super::{JINJA, comparison, condition, size};

/// Replaces this many bytes at this place with this text.
pub(super) type Edit = (usize, usize, String);

/// A run of tokens that binds at least as tightly as the operators.
#[derive(Default)]
struct Run {
    span: Option<Range<usize>>,
    operators: Vec<Range<usize>>,
    /// It uses an operator as the name of a test, as in `x is < 3`, and is left as it is.
    mixed: bool,
    /// It follows `not`, `if` or `elif`.
    tested: bool,
}

impl Run {
    fn end(self, function: &str, source: &str, edits: &mut Vec<Edit>) {
        if function == condition::FUNCTION {
            // A comparison is a boolean already.
            let tested = self
                .span
                .filter(|_| self.tested && self.operators.is_empty());
            edits.extend(tested.into_iter().flat_map(|span| call(function, span)));
        } else if let Some(span) = self
            .span
            .filter(|_| !self.mixed && !self.operators.is_empty())
        {
            edits.extend(call(function, span));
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

fn call(function: &str, argument: Range<usize>) -> [Edit; 2] {
    [
        (argument.start, 0, format!(" {function}(")),
        (argument.end, 0, ")".to_owned()),
    ]
}

/// The edits that turn each `a < b == c` into `compare_(a, '<', b, '==', c)`, and each `a ~ b` likewise.
/// Each condition is checked, and so is each value that outlives a pass of a loop.
/// Where several calls begin at one place, their names sort into the right order.
pub(super) fn edits(source: &str, is_expression: bool) -> Vec<Edit> {
    [condition::FUNCTION, comparison::FUNCTION, size::CONCAT]
        .into_iter()
        .flat_map(|function| calls(function, source, is_expression))
        .chain(stored(source, is_expression))
        .collect()
}

/// Wraps the value of each `{% set namespace.name = value %}`.
fn stored(source: &str, is_expression: bool) -> Vec<Edit> {
    let tokens: Vec<_> = tokenize(source, is_expression, JINJA.syntax().clone())
        .flatten()
        .collect();
    let mut edits = Vec::new();
    for tag in tokens.split(|(token, _)| matches!(token, Token::BlockStart | Token::BlockEnd)) {
        let assign = tag
            .iter()
            .position(|(token, _)| matches!(token, Token::Assign));
        if let (Some(assign), [(Token::Ident("set"), _), .., (_, last)]) = (assign, tag)
            && tag[..assign]
                .iter()
                .any(|(token, _)| matches!(token, Token::Dot))
        {
            let start = tag[assign].1.end_offset as usize;
            // The inner brackets keep `a, b` one value.
            edits.push((start - 1, 1, format!("= {}((", size::STORE)));
            edits.push((last.end_offset as usize, 0, "))".to_owned()));
        }
    }
    edits
}

fn compares(token: &Token) -> bool {
    matches!(
        token,
        Token::Lt
            | Token::Lte
            | Token::Gt
            | Token::Gte
            | Token::Eq
            | Token::Ne
            | Token::Ident("in")
    )
}

fn calls(function: &str, source: &str, is_expression: bool) -> Vec<Edit> {
    let concat = function == size::CONCAT;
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
            (_, token) if concat && compares(token) => true,
            // Unless it is a sign, which follows no value.
            (before, Token::Plus | Token::Minus) if concat => {
                run.span.is_some()
                    && !matches!(
                        before,
                        Token::Tilde
                            | Token::Mul
                            | Token::Div
                            | Token::FloorDiv
                            | Token::Mod
                            | Token::Pow
                            | Token::Minus
                    )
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
            std::mem::replace(&mut run, outer.pop().unwrap_or_default())
                .end(function, source, &mut edits);
        }
        if separates {
            // In `if a and b`, `b` is tested too.
            let continues = matches!(token, Token::Ident("and" | "or"));
            let next = Run {
                tested: matches!(token, Token::Ident("not" | "if" | "elif"))
                    || continues && run.tested,
                ..Run::default()
            };
            run.tested |= continues;
            std::mem::replace(&mut run, next).end(function, source, &mut edits);
        } else {
            run.span.get_or_insert(span.clone()).end = span.end;
        }
        match token {
            _ if matches!(previous, Token::Ident("is")) => {
                run.mixed |= !matches!(token, Token::Ident(_))
            }
            _ if separates || matches!(previous, Token::Dot) => {}
            Token::Tilde if concat => run.operators.push(span),
            _ if compares(&token) => run.operators.push(span),
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                outer.push(std::mem::take(&mut run))
            }
            _ => {}
        }
        previous = token;
    }
    run.end(function, source, &mut edits);
    edits
}
