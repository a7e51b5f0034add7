//! Rewrites operators as calls of the functions in `builtins::operators`.
//!
//! | Written | Compiled |
//! |---|---|
//! | `a < b == c` | `compare_(a, '<', b, '==', c)` |
//! | `a ~ b` | `concat_(a, '~', b)` |
//! | `x if a else y` | `x if check_(a) else y` |
//! | `a * 2` | `operand_('*', a) * 2` |
//! | `-a` | `(0-(a))` |
//! | `{% set ns.x = a %}` | `{% set ns.x = store_((a)) %}` |

use std::mem;
use std::ops::Range;

use super::token::{SpannedToken, Token};
use crate::expr::builtins::operators::{CHECK_CONDITION, CHECK_OPERAND, COMPARE, CONCAT, STORE};

/// A change to the source. Edits are applied in sorted order, so the order of these fields matters:
/// insertions at one place are ordered by their text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edit {
    start: usize,
    end: usize,
    text: String,
}

impl Edit {
    fn replace(Range { start, end }: Range<usize>, text: impl Into<String>) -> Edit {
        let text = text.into();
        Edit { start, end, text }
    }

    fn insert(at: usize, text: impl Into<String>) -> Edit {
        Edit::replace(at..at, text)
    }
}

pub(super) fn apply(source: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_unstable();
    let mut edited = String::new();
    let mut copied = 0;
    for edit in edits {
        edited.extend([&source[copied..edit.start], &edit.text]);
        copied = edit.end;
    }
    edited + &source[copied..]
}

/// A boolean counts as 0 or 1. minijinja will subtract one but not negate it, so a negation becomes a
/// subtraction. The span starts at the minus sign.
pub(super) fn negation_edits(span: Range<usize>) -> [Edit; 2] {
    [
        Edit::replace(span.start..span.start + 1, "(0-("),
        Edit::insert(span.end, "))"),
    ]
}

/// Has the operand at `span` checked before `operator` takes it.
pub(super) fn operand_edits(operator: &str, span: Range<usize>) -> [Edit; 2] {
    [
        Edit::insert(span.start, format!(" {CHECK_OPERAND}('{operator}',")),
        Edit::insert(span.end, ")"),
    ]
}

/// The edits for conditions, comparisons, `~` and assignments to namespaces.
pub(super) fn operator_edits(source: &str, tokens: &[SpannedToken]) -> Vec<Edit> {
    let mut edits = namespace_edits(tokens);
    for segment in segments(tokens, Precedence::Comparison) {
        if !segment.operators.is_empty() {
            segment.rewrite_chain(COMPARE, source, &mut edits);
        } else if let Some(span) = segment.span
            && segment.is_condition
        {
            // A comparison needs no such check, since it is a boolean already.
            edits.extend(call_edits(CHECK_CONDITION, span));
        }
    }
    for segment in segments(tokens, Precedence::Concat) {
        if !segment.operators.is_empty() {
            segment.rewrite_chain(CONCAT, source, &mut edits);
        }
    }
    edits
}

fn call_edits(function: &str, arguments: Range<usize>) -> [Edit; 2] {
    [
        Edit::insert(arguments.start, format!(" {function}(")),
        Edit::insert(arguments.end, ")"),
    ]
}

/// Wraps the value of each `{% set namespace.name = value %}`.
fn namespace_edits(tokens: &[SpannedToken]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for tag in tokens.split(|(token, _)| matches!(token, Token::BlockStart | Token::BlockEnd)) {
        if let [(Token::Ident("set"), _), .., (_, last)] = tag
            && let Some(assign) = tag.iter().position(|(token, _)| *token == Token::Assign)
            && tag[..assign].iter().any(|(token, _)| *token == Token::Dot)
        {
            // The inner brackets keep `a, b` one value.
            edits.push(Edit::replace(tag[assign].1.clone(), format!("= {STORE}((")));
            edits.push(Edit::insert(last.end, "))"));
        }
    }
    edits
}

/// Which operators a [`Segment`] is made of.
#[derive(Clone, Copy, PartialEq)]
enum Precedence {
    Comparison,
    Concat,
}

/// A run of tokens in which nothing outside brackets binds less tightly than some [`Precedence`].
/// At that of comparisons, `a < b + 1 and c` has the segments `a < b + 1` and `c`.
#[derive(Default)]
struct Segment {
    /// `None` while it has no tokens.
    span: Option<Range<usize>>,
    /// The spans of its operators of that precedence.
    operators: Vec<Range<usize>>,
    /// Whether the word `is` is followed by something other than the name of a test. Such a segment
    /// is left as it is.
    has_stray_is: bool,
    /// Whether its value is used as true or false.
    is_condition: bool,
}

impl Segment {
    /// Makes it one call, whose arguments are its operands and, as strings, its operators.
    fn rewrite_chain(self, function: &str, source: &str, edits: &mut Vec<Edit>) {
        let Some(span) = self.span.filter(|_| !self.has_stray_is) else {
            return;
        };
        edits.extend(call_edits(function, span));
        for span in self.operators {
            // `not in` becomes `notin`.
            let operator: String = source[span.clone()].split_whitespace().collect();
            edits.push(Edit::replace(span, format!(",'{operator}',")));
        }
    }
}

/// Cuts the tokens into segments. The inside of a bracket has segments of its own, and the bracket as
/// a whole belongs to the segment around it.
fn segments(tokens: &[SpannedToken], precedence: Precedence) -> Vec<Segment> {
    let mut finished = Vec::new();
    let mut enclosing = Vec::new();
    let mut current = Segment::default();
    let mut previous = Token::Comma;
    // The first `in` of a `for` tag is not an operator.
    let mut awaits_for_in = false;
    let mut tokens = tokens.iter().cloned().peekable();
    while let Some((mut token, mut span)) = tokens.next() {
        if token == Token::Ident("not")
            && let Some((next, next_span)) = tokens.next_if(|(next, _)| *next == Token::Ident("in"))
        {
            token = next;
            span.end = next_span.end;
        }
        let is_separator = match (previous, token) {
            // This is the name of a field or a test, whatever it looks like.
            (Token::Dot | Token::Ident("is"), _) => false,
            (Token::BlockStart, _) => {
                awaits_for_in = token == Token::Ident("for");
                true
            }
            (_, Token::Ident("in")) if precedence == Precedence::Comparison => {
                mem::take(&mut awaits_for_in)
            }
            (_, Token::Comparison | Token::Ident("in")) => precedence == Precedence::Concat,
            (_, Token::Plus | Token::Minus) => {
                let is_sign = current.span.is_none()
                    || matches!(
                        previous,
                        Token::Tilde | Token::Multiplicative | Token::Minus
                    );
                precedence == Precedence::Concat && !is_sign
            }
            _ => always_separates(token),
        };

        if let Token::Close(_) = token {
            let outer = enclosing.pop().unwrap_or_default();
            finished.push(mem::replace(&mut current, outer));
        }
        if is_separator {
            // The left side of `and` or `or` is always a condition. The right side is one if the
            // whole is, as in `if a and b`.
            let is_logical = matches!(token, Token::Ident("and" | "or"));
            let next = Segment {
                is_condition: matches!(token, Token::Ident("not" | "if" | "elif"))
                    || is_logical && current.is_condition,
                ..Segment::default()
            };
            current.is_condition |= is_logical;
            finished.push(mem::replace(&mut current, next));
        } else {
            current.span.get_or_insert(span.clone()).end = span.end;
        }

        match token {
            _ if previous == Token::Ident("is") => {
                current.has_stray_is |= !matches!(token, Token::Ident(_));
            }
            _ if is_separator || previous == Token::Dot => {}
            Token::Tilde if precedence == Precedence::Concat => current.operators.push(span),
            Token::Comparison | Token::Ident("in") => current.operators.push(span),
            Token::Open(_) => enclosing.push(mem::take(&mut current)),
            _ => {}
        }
        // In `task.is < 3`, the word is a field's name and must not be taken for the keyword.
        previous = match (previous, token) {
            (Token::Dot, Token::Ident("is")) => Token::String,
            _ => token,
        };
    }
    finished.push(current);
    finished
}

fn always_separates(token: Token) -> bool {
    matches!(
        token,
        Token::Ident("and" | "or" | "not" | "if" | "else")
            | Token::Comma
            | Token::Colon
            | Token::Assign
            | Token::TemplateData
            | Token::VariableStart
            | Token::VariableEnd
            | Token::BlockStart
            | Token::BlockEnd
    )
}
