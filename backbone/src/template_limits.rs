//! Limits on what a chat template, which comes with a model from anyone, may make.
//!
//! minijinja's fuel bounds the steps and the bytes. It does not bound how deep a value nests, nor the
//! text of a list that holds one value many times, so every value is checked as it is made.

use minijinja::machinery::{CodeGenerator, Instruction, Instructions, Token, parse, tokenize};
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// A unit is a step, or 64 bytes. It is enough for thousands of messages.
const FUEL: u64 = 5_000_000;
const VALUE_BYTES: usize = 16 << 20;
/// What a number or a list's slot counts as.
const ITEM_BYTES: usize = 16;
const DEEPEST: usize = 64;
/// minijinja parses `a + b + c` and `elif` by recursion.
const TAG_TOKENS: usize = 1024;
const MOST_ELIFS: usize = 256;

const CHECK: &str = "checked_value";
const CHECK_MEMBER: &str = "checked_member";

pub(crate) fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

fn too_large() -> Error {
    invalid(format!(
        "a value is larger than the limit of {} MB",
        VALUE_BYTES >> 20
    ))
}

pub(crate) fn install(environment: &mut Environment<'static>) {
    environment.set_fuel(Some(FUEL));
    // Its report of an error would print the template's variables.
    environment.set_debug(false);
    environment.add_filter(CHECK, |state: &State, value: Value| check(state, value, 0));
    environment.add_filter(CHECK_MEMBER, |state: &State, value: Value| {
        check(state, value, 1)
    });
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        if let ("format", Some(pattern)) = (method, value.as_str()) {
            limit_format(pattern, arguments)?;
        }
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
}

/// The template's instructions, with a check after each that makes a value.
pub(crate) fn compile<'s>(
    environment: &Environment,
    name: &'s str,
    source: &'s str,
) -> Result<Instructions<'s>, Error> {
    use Instruction::*;
    limit_tokens(environment, source)?;
    let mut generator = CodeGenerator::new(name, source);
    generator.compile_stmt(&parse(source, name, environment.syntax().clone())?);
    let (mut code, _) = generator.finish();
    // The checks go after the end, and each jumps back, so that no other jump has to change.
    let end = code.add(Jump(u32::MAX));
    let filter = |name| ApplyFilter(name, Some(1), !0);
    for place in 0..end {
        let checked = match code.get(place).cloned() {
            Some(set @ SetAttr(_)) => vec![Swap, filter(CHECK_MEMBER), Swap, set],
            Some(
                make @ (BuildList(_) | BuildTuple(_) | BuildMap(_) | Slice | Add | Mul
                | StringConcat | ApplyFilter(..) | CallFunction(..) | CallMethod(..)
                | CallObject(_)),
            ) => vec![make, filter(CHECK)],
            _ => continue,
        };
        let line = code.get_line(place).unwrap_or(0) as u16;
        let checked = checked.into_iter().chain([Jump(place + 1)]);
        let places: Vec<u32> = checked.map(|step| code.add_with_line(step, line)).collect();
        if let Some(original) = code.get_mut(place) {
            *original = Jump(places[0]);
        }
    }
    Ok(code)
}

fn limit_tokens(environment: &Environment, source: &str) -> Result<(), Error> {
    let mut in_tag = 0;
    let mut elifs = 0;
    for token in tokenize(source, false, environment.syntax().clone()) {
        in_tag += 1;
        match token?.0 {
            Token::VariableStart | Token::BlockStart => in_tag = 0,
            Token::Ident("elif") => elifs += 1,
            _ => {}
        }
        if in_tag > TAG_TOKENS || elifs > MOST_ELIFS {
            return Err(invalid(format!(
                "it is over the limit of {TAG_TOKENS} words and signs in a tag, or {MOST_ELIFS} `elif`s"
            )));
        }
    }
    Ok(())
}

fn check(state: &State, value: Value, depth: usize) -> Result<Value, Error> {
    let mut size = Size::default();
    size.add(&value, depth)?;
    state.consume_fuel(size.items as u64 / 4)?;
    // A lazy value keeps its source, out of sight of later checks.
    match value.kind() {
        ValueKind::Iterable => Ok(value.try_iter()?.collect()),
        _ => Ok(value),
    }
}

/// Of a value as text, in which a part that it holds twice counts twice.
#[derive(Default)]
struct Size {
    items: usize,
    bytes: usize,
    /// The spaces for each level, if it is indented.
    indent: usize,
}

impl Size {
    fn add(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.items += 1;
        let own = ITEM_BYTES + value.as_str().map_or(0, str::len);
        self.bytes = (self.bytes + own).saturating_add(self.indent.saturating_mul(depth));
        if self.bytes > VALUE_BYTES {
            return Err(too_large());
        }
        if depth > DEEPEST {
            return Err(invalid(format!(
                "a value nests deeper than the limit of {DEEPEST}"
            )));
        }
        let Some(object) = value.as_object() else {
            return Ok(());
        };
        // These can change, or hold values, after the value around them has been checked.
        let kind = object.type_name();
        if depth > 0 && (kind.ends_with("::Namespace") || kind.contains("::vm::")) {
            return Err(invalid(
                "a namespace, a loop or a macro cannot be kept in another value",
            ));
        }
        match value.kind() {
            ValueKind::Map => (object.try_iter_pairs().into_iter().flatten())
                .flat_map(|(key, item)| [key, item])
                .try_for_each(|part| self.add(&part, depth + 1)),
            ValueKind::Seq | ValueKind::Iterable => value
                .try_iter()?
                .try_for_each(|item| self.add(&item, depth + 1)),
            _ => Ok(()),
        }
    }
}

/// Refuses a value that would be too large with `indent` spaces for each level.
pub(crate) fn limit_indented(value: &Value, indent: usize) -> Result<(), Error> {
    let mut size = Size {
        indent,
        ..Size::default()
    };
    match indent > VALUE_BYTES {
        true => Err(too_large()),
        false => size.add(value, 0),
    }
}

/// Each field of `'{:10}'.format(…)` may be as long as its arguments, or as a number in it says.
fn limit_format(pattern: &str, arguments: &[Value]) -> Result<(), Error> {
    let mut size = Size::default();
    arguments
        .iter()
        .try_for_each(|argument| size.add(argument, 0))?;
    let mut total = 0_usize;
    for field in pattern.split('{').skip(1) {
        let field = field.split('}').next().unwrap_or_default();
        let numbers = field
            .split(|c: char| !c.is_ascii_digit())
            .filter(|n| !n.is_empty());
        let widths = numbers.map(|number| number.parse().unwrap_or(usize::MAX));
        total = widths
            .chain([size.bytes])
            .fold(total, usize::saturating_add);
    }
    match total > VALUE_BYTES {
        true => Err(too_large()),
        false => Ok(()),
    }
}
