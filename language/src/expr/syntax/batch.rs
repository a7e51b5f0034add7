//! Finds the subexpressions that read only `batch`, and so have one value for a whole step.

use std::ops::Range;

use super::token::{Bracket, SpannedToken, Token};
use crate::expr::builtins::{function_names, is_random_function};

/// The spans of the largest such subexpressions. Each is a name or a call, together with the fields,
/// indices, calls and filters that follow it.
pub(super) fn subexpressions<'a>(
    tokens: impl Iterator<Item = SpannedToken<'a>>,
) -> Vec<Range<usize>> {
    let (tokens, spans): (Vec<_>, Vec<_>) = tokens.unzip();
    let tokens = Tokens(tokens);
    let mut found = Vec::new();
    let mut start = 0;
    while start < spans.len() {
        let end = tokens.invariant_end(start);
        let reads_batch = (start..end).any(|at| tokens.name(at) == Some("batch"));
        if end > start + 1 && reads_batch {
            found.push(spans[start].start..spans[end - 1].end);
        }
        start = end;
    }
    found
}

struct Tokens<'a>(Vec<Token<'a>>);

impl<'a> Tokens<'a> {
    fn get(&self, at: usize) -> Option<Token<'a>> {
        self.0.get(at).copied()
    }

    fn before(&self, at: usize) -> Option<Token<'a>> {
        self.get(at.checked_sub(1)?)
    }

    /// The word at `at`, unless it names a field, a filter, a test or a keyword argument.
    fn name(&self, at: usize) -> Option<&'a str> {
        match (self.before(at), self.get(at)?, self.get(at + 1)) {
            (Some(Token::Dot | Token::Pipe | Token::Ident("is")), _, _) => None,
            (_, _, Some(Token::Assign)) => None,
            (_, Token::Ident(word), _) => Some(word),
            _ => None,
        }
    }

    /// Whether the token's value can differ between the turns of a step.
    fn varies(&self, at: usize) -> bool {
        match self.name(at) {
            None | Some("batch" | "step") => false,
            Some("true" | "false" | "none" | "True" | "False" | "None") => false,
            Some("and" | "or" | "not" | "if" | "else" | "in" | "is") => false,
            Some(word) => {
                let is_called = self.get(at + 1) == Some(Token::Open(Bracket::Round));
                !(is_called && is_pure_function(word))
            }
        }
    }

    /// The end of the longest subexpression at `start` that is the same in every turn. If there is
    /// none, this is `start + 1`.
    fn invariant_end(&self, start: usize) -> usize {
        let mut end = start + 1;
        let can_start = |name| name == "batch" || is_pure_function(name);
        if !self.name(start).is_some_and(can_start) || self.varies(start) {
            return end;
        }
        // A minus sign binds more tightly than a filter, so `-x | abs` cannot be cut around `x | abs`.
        let is_negated = self.before(start) == Some(Token::Minus)
            && !self.before(start - 1).is_some_and(ends_a_value);
        while let Some(next) = self.postfix_end(end)
            && !(end..next).any(|at| self.varies(at))
            && !(is_negated && self.get(end) == Some(Token::Pipe))
        {
            end = next;
        }
        end
    }

    /// The end of the field, index, call or filter that starts at `at`, if one does.
    fn postfix_end(&self, at: usize) -> Option<usize> {
        match self.get(at)? {
            Token::Dot | Token::Pipe => match self.get(at + 2) {
                Some(Token::Open(Bracket::Round)) => self.brackets_end(at + 2),
                _ => Some(at + 2),
            },
            Token::Open(Bracket::Round | Bracket::Square) => self.brackets_end(at),
            _ => None,
        }
    }

    /// The position after the bracket that closes the one at `open`.
    fn brackets_end(&self, open: usize) -> Option<usize> {
        let mut depth = 0;
        let length = self.0[open..].iter().position(|token| {
            match token {
                Token::Open(_) => depth += 1,
                Token::Close(_) => depth -= 1,
                _ => {}
            }
            depth == 0
        })?;
        Some(open + length + 1)
    }
}

fn is_pure_function(name: &str) -> bool {
    !is_random_function(name) && function_names().any(|function| function == name)
}

/// Whether a minus after this token is a subtraction, and not a sign.
fn ends_a_value(token: Token) -> bool {
    match token {
        Token::Ident("and" | "or" | "not" | "if" | "else" | "in") => false,
        Token::Ident(_) | Token::Number | Token::Close(Bracket::Round | Bracket::Square) => true,
        _ => false,
    }
}
