//! A limit on how deeply a formula can nest.
//!
//! minijinja parses and compiles by recursion, with one level for each `+` in `a + b + c` and for
//! each `elif`, so a deep formula would overflow the stack. Counting tokens needs no recursion.

use minijinja::Error;

use super::token::{SpannedToken, Token};
use crate::expr::value::invalid;

const MAX_OPERATORS: usize = 256;
const MAX_BRACKET_DEPTH: usize = 32;
const MAX_TAG_DEPTH: usize = 64;

pub(super) fn check<'a>(
    tokens: impl Iterator<Item = Result<SpannedToken<'a>, Error>>,
) -> Result<(), Error> {
    let mut operators = 0;
    let mut bracket_depth = 0_usize;
    // The depth that each open tag adds: one for itself, and one for each of its `elif`s.
    let mut open_tags: Vec<usize> = Vec::new();
    let mut starts_tag = false;
    // `{% set x %}` has a body and an end tag, and `{% set x = ... %}` has neither.
    let mut is_set_block = false;
    for token in tokens {
        let (token, _) = token?;
        match token {
            Token::Ident(keyword) if starts_tag => match keyword {
                "else" | "do" | "break" | "continue" => {}
                "elif" => {
                    if let Some(depth) = open_tags.last_mut() {
                        *depth += 1;
                    }
                }
                "set" => is_set_block = true,
                _ if keyword.starts_with("end") => drop(open_tags.pop()),
                _ => open_tags.push(1),
            },
            Token::Assign if bracket_depth == 0 => is_set_block = false,
            Token::BlockEnd if std::mem::take(&mut is_set_block) => open_tags.push(1),
            Token::VariableStart | Token::BlockStart => operators = 0,
            Token::Open(_) => {
                operators += 1;
                bracket_depth += 1;
            }
            Token::Close(_) => bracket_depth = bracket_depth.saturating_sub(1),
            Token::Ident("and" | "or" | "not" | "if" | "in" | "is") => operators += 1,
            Token::Ident(_) | Token::String | Token::Number | Token::TemplateData => {}
            Token::Comma | Token::Colon | Token::VariableEnd | Token::BlockEnd => {}
            _ => operators += 1,
        }
        starts_tag = token == Token::BlockStart;
        if operators > MAX_OPERATORS || bracket_depth > MAX_BRACKET_DEPTH {
            return Err(invalid(format!(
                "an expression can have {MAX_OPERATORS} operators and nest {MAX_BRACKET_DEPTH} \
                 deep; split it with `let`"
            )));
        }
        if open_tags.iter().sum::<usize>() > MAX_TAG_DEPTH {
            let cause = format!("tags can nest {MAX_TAG_DEPTH} deep, counting each `elif`");
            return Err(invalid(cause));
        }
    }
    Ok(())
}
