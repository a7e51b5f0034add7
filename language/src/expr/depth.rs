//! A bound on the depth of a formula.
//!
//! minijinja parses and compiles by recursion, with a level for each link of `a + b + c` and for
//! each `elif`, and would overflow the stack. Tokens can be counted without recursion.

use minijinja::Error;
use minijinja::machinery::{Token, tokenize};

use super::JINJA;
use super::functions::invalid;

const MOST_OPERATORS: usize = 256;
const DEEPEST_BRACKETS: usize = 32;
const DEEPEST_TAGS: usize = 64;

pub(super) fn limit(source: &str, is_expression: bool) -> Result<(), Error> {
    let (mut operators, mut brackets) = (0, 0_usize);
    // For each open tag, the levels it holds: its own, and one for each `elif`.
    let mut tags: Vec<usize> = Vec::new();
    let (mut starts_tag, mut in_set) = (false, false);
    for token in tokenize(source, is_expression, JINJA.syntax().clone()) {
        let (token, _) = token?;
        match token {
            Token::Ident(word) if starts_tag => match word {
                "else" | "do" | "break" | "continue" => {}
                "elif" => tags.last_mut().into_iter().for_each(|levels| *levels += 1),
                _ if word.starts_with("end") => drop(tags.pop()),
                "set" => in_set = true,
                _ => tags.push(1),
            },
            // Only a `set` without `=` has a body, and so an end.
            Token::Assign if brackets == 0 => in_set = false,
            Token::BlockEnd if std::mem::take(&mut in_set) => tags.push(1),
            Token::VariableStart | Token::BlockStart => operators = 0,
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                operators += 1;
                brackets += 1;
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                brackets = brackets.saturating_sub(1);
            }
            Token::Ident("and" | "or" | "not" | "if" | "in" | "is") => operators += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Int(_) => {}
            Token::Float(_) | Token::Comma | Token::Colon | Token::TemplateData(_) => {}
            Token::VariableEnd | Token::BlockEnd => {}
            _ => operators += 1,
        }
        starts_tag = matches!(token, Token::BlockStart);
        if operators > MOST_OPERATORS || brackets > DEEPEST_BRACKETS {
            return Err(invalid(format!(
                "an expression can have {MOST_OPERATORS} operators and nest {DEEPEST_BRACKETS} \
                 deep; split it with `let`"
            )));
        }
        if tags.iter().sum::<usize>() > DEEPEST_TAGS {
            let cause = format!("tags can nest {DEEPEST_TAGS} deep, counting each `elif`");
            return Err(invalid(cause));
        }
    }
    Ok(())
}
