//! Limits on the time and memory of a chat template, which may come from anyone.
//!
//! minijinja's fuel limits the steps and the bytes. It does not limit how deeply a value nests, or
//! the printed size of a list that holds one value many times. So every value is checked as it is
//! made. That needs minijinja's unstable `machinery`, which only this file uses.

use std::collections::BTreeMap;

use minijinja::machinery::{
    CodeGenerator, Instruction, Instructions, Token, eval, make_string_output, parse, tokenize,
};
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

/// One unit pays for one step or for 64 bytes. This is enough for thousands of messages.
const FUEL: u64 = 5_000_000;
const MAX_VALUE_BYTES: usize = 16 << 20;
/// The size that is counted for a number, or for a slot in a list.
const ITEM_BYTES: usize = 16;
const MAX_DEPTH: usize = 64;
/// minijinja parses `a + b + c` and `elif` by recursion, so these two limits protect the stack.
const MAX_TAG_TOKENS: usize = 1024;
const MAX_ELIFS: usize = 256;

const CHECK: &str = "checked_value";
const CHECK_MEMBER: &str = "checked_member";

pub(super) fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

fn too_large() -> Error {
    invalid(format!(
        "a value is larger than the limit of {} MB",
        MAX_VALUE_BYTES >> 20
    ))
}

pub(super) fn install(environment: &mut Environment<'static>) {
    environment.set_fuel(Some(FUEL));
    // In debug mode, an error message would print the template's variables.
    environment.set_debug(false);
    environment.add_filter(CHECK, |state: &State, value: Value| {
        check_value(state, value, 0)
    });
    environment.add_filter(CHECK_MEMBER, |state: &State, value: Value| {
        check_value(state, value, 1)
    });
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        if let ("format", Some(pattern)) = (method, value.as_str()) {
            check_format_size(pattern, arguments)?;
        }
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
}

/// A compiled template, with a check after each instruction that makes a value.
pub(super) struct CheckedTemplate(Instructions<'static>);

impl CheckedTemplate {
    pub fn compile(environment: &Environment, source: &'static str) -> Result<Self, Error> {
        const NAME: &str = "chat template";
        check_token_counts(environment, source)?;
        let mut generator = CodeGenerator::new(NAME, source);
        generator.compile_stmt(&parse(source, NAME, environment.syntax().clone())?);
        let (mut code, _) = generator.finish();
        insert_checks(&mut code);
        Ok(Self(code))
    }

    pub fn source(&self) -> &str {
        self.0.source()
    }

    pub fn render(
        &self,
        environment: &Environment<'static>,
        context: Value,
    ) -> Result<String, Error> {
        let mut text = String::new();
        eval(
            environment,
            &self.0,
            context,
            &BTreeMap::new(),
            &mut make_string_output(&mut text),
            AutoEscape::None,
        )?;
        Ok(text)
    }
}

fn insert_checks(code: &mut Instructions) {
    use Instruction::*;
    // An instruction is replaced by a jump to its checked copy after the end of the program, which
    // then jumps back. That way no existing jump has to change.
    let end = code.add(Jump(u32::MAX));
    let filter = |name| ApplyFilter(name, Some(1), !0);
    for address in 0..end {
        let checked = match code.get(address).cloned() {
            Some(set @ SetAttr(_)) => vec![Swap, filter(CHECK_MEMBER), Swap, set],
            Some(
                make @ (BuildList(_) | BuildTuple(_) | BuildMap(_) | Slice | Add | Mul
                | StringConcat | ApplyFilter(..) | CallFunction(..) | CallMethod(..)
                | CallObject(_)),
            ) => vec![make, filter(CHECK)],
            _ => continue,
        };
        let line = code.get_line(address).unwrap_or(0) as u16;
        let checked = checked.into_iter().chain([Jump(address + 1)]);
        let addresses: Vec<u32> = checked.map(|step| code.add_with_line(step, line)).collect();
        if let Some(original) = code.get_mut(address) {
            *original = Jump(addresses[0]);
        }
    }
}

fn check_token_counts(environment: &Environment, source: &str) -> Result<(), Error> {
    let mut in_tag = 0;
    let mut elifs = 0;
    for token in tokenize(source, false, environment.syntax().clone()) {
        in_tag += 1;
        match token?.0 {
            Token::VariableStart | Token::BlockStart => in_tag = 0,
            Token::Ident("elif") => elifs += 1,
            _ => {}
        }
        if in_tag > MAX_TAG_TOKENS || elifs > MAX_ELIFS {
            return Err(invalid(format!(
                "it is over the limit of {MAX_TAG_TOKENS} words and signs in a tag, or \
                 {MAX_ELIFS} `elif`s"
            )));
        }
    }
    Ok(())
}

fn check_value(state: &State, value: Value, depth: usize) -> Result<Value, Error> {
    let mut size = Size::default();
    size.add(&value, depth)?;
    state.consume_fuel(size.items as u64 / 4)?;
    // A lazy value holds on to its source, where later checks could not see it, so evaluate it.
    match value.kind() {
        ValueKind::Iterable => Ok(value.try_iter()?.collect()),
        _ => Ok(value),
    }
}

/// The size of a value when printed. A part that the value holds twice is counted twice.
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
        if self.bytes > MAX_VALUE_BYTES {
            return Err(too_large());
        }
        if depth > MAX_DEPTH {
            return Err(invalid(format!(
                "a value nests deeper than the limit of {MAX_DEPTH}"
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
pub(super) fn check_indented_size(value: &Value, indent: usize) -> Result<(), Error> {
    let mut size = Size {
        indent,
        ..Size::default()
    };
    if indent > MAX_VALUE_BYTES {
        return Err(too_large());
    }
    size.add(value, 0)
}

/// Refuses a call such as `'{:10}'.format(…)` if its result could be too large. Each field may be
/// as long as all the arguments, or as any width that it names.
fn check_format_size(pattern: &str, arguments: &[Value]) -> Result<(), Error> {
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
    if total > MAX_VALUE_BYTES {
        return Err(too_large());
    }
    Ok(())
}
