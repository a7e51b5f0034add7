//! Expressions and templates: Jinja with the scenario language's functions, compiled once.

mod batch;
mod calls;
mod comparison;
mod condition;
mod depth;
mod diversity;
mod functions;
mod lists;
mod maps;
mod number;
mod operators;
pub(crate) mod reasoning;
mod size;
mod text;
mod usage;
mod words;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Object, ValueKind};
use minijinja::{Environment, ErrorKind, Expression, Value};

use crate::address::{Key, descend};
use crate::error::{Error, Place, excerpt};

pub(crate) use batch::Batch;
pub use calls::Call;
pub(crate) use calls::{Calls, Operand};
pub(crate) use condition::ADVICE as LIST_ADVICE;
pub(crate) use functions::{describe, function_names, reserves};
pub(crate) use maps::from_json;
pub(crate) use usage::{Field, Usage};
pub use words::words;
pub(crate) use words::{fold, occurrences};

const LONGEST_TEXT: usize = 4 << 20;
/// Of an expression's result, or a call's arguments.
const MOST_ITEMS: usize = 1_000_000;
const MOST_BYTES: usize = 64 << 20;

/// What `pick` and `shuffle` look up to find their stream. No expression can spell it.
const STREAM: &str = "$stream";
const TEMPLATE: &str = "template";
/// With a number, the variable that stands for a part over `batch`.
const PART: &str = "batch_part_";
const MISSING: &str = "it needs a reply that is missing or could not be read";
const CONDITIONS: [&str; 4] = ["when", "until", "learn", "among"];

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(functions::environment);

/// For the parts that are computed once a step, over as many turns as a step can have.
static BATCH_JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = JINJA.clone();
    jinja.set_fuel(Some(16 * functions::FUEL));
    jinja
});

/// An expression or a template.
pub(crate) struct Formula {
    /// The key it was written under, such as `reward` or `let.leaked`.
    pub(crate) key: String,
    pub(crate) source: String,
    pub(crate) place: Place,
    pub(crate) usage: Usage,
    /// The variables it reads and then the functions it calls, in the order of the values that evaluation takes.
    variables: Arc<[String]>,
    code: Code,
}

enum Code {
    /// With its parts over `batch`.
    Expression(Expression<'static, 'static>, Arc<[Part]>),
    /// Only an environment can own a template. Clones share the functions.
    Template(Box<Environment<'static>>),
}

#[derive(Debug)]
struct Part {
    source: String,
    code: Expression<'static, 'static>,
}

/// Why a formula has no value.
#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) cause: String,
    line: Option<usize>,
    pub(crate) undefined: bool,
}

impl Failure {
    pub(crate) fn add(&mut self, detail: impl fmt::Display) {
        self.cause = format!("{}; {detail}", self.cause);
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Failure {
        Failure {
            cause,
            line: None,
            undefined: false,
        }
    }
}

impl From<minijinja::Error> for Failure {
    fn from(error: minijinja::Error) -> Failure {
        let undefined = error.kind() == ErrorKind::UndefinedError
            || error.detail().is_some_and(|d| d.contains("undefined"));
        let mut cause = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "it takes too much work".to_owned(),
            (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        if let Some(miss) = maps::last_miss().filter(|_| undefined) {
            cause = format!("{cause}; {miss}");
        }
        Failure {
            cause,
            line: error.line(),

            undefined,
        }
    }
}

impl Formula {
    pub(crate) fn from_expression(
        key: &str,
        source: &str,
        place: &Place,
    ) -> Result<Formula, Error> {
        let survey = |source: &str| Usage::of_expression(source, CONDITIONS.contains(&key));
        let compiled = Formula::compile(key, source, place, survey, |source, _| {
            compile_expression(source)
        });
        compiled.map_err(|error| {
            if source.contains("{{") {
                error.with_help(format!("`{key}` is an expression: leave out the {{{{ }}}}"))
            } else {
                error
            }
        })
    }

    pub(crate) fn from_template(key: &str, source: &str, place: &Place) -> Result<Formula, Error> {
        Formula::compile(key, source, place, Usage::of_template, |source, usage| {
            let mut jinja = Box::new(JINJA.clone());
            jinja.add_template_owned(TEMPLATE, usage.rewritten(source))?;
            Ok(Code::Template(jinja))
        })
    }

    fn compile(
        key: &str,
        source: &str,
        place: &Place,
        survey: impl FnOnce(&str) -> Result<Usage, minijinja::Error>,
        compile: impl FnOnce(&str, &Usage) -> Result<Code, minijinja::Error>,
    ) -> Result<Formula, Error> {
        let source = source.to_owned();
        let place = place.clone();
        let invalid = |error: minijinja::Error| report(key, &source, &place, error.into());
        let usage = survey(&source).map_err(invalid)?;
        if let Some((part, cause)) = &usage.fault {
            let place = place.within(&source, part.clone());
            return Err(place.error(format!("in `{key}`: {cause}")));
        }
        Ok(Formula {
            code: compile(&source, &usage).map_err(invalid)?,
            variables: usage
                .variables
                .keys()
                .chain(usage.called.keys())
                .cloned()
                .collect(),
            key: key.to_owned(),
            source,
            place,
            usage,
        })
    }

    /// The expression's value or the template's text. `values` match `usage.variables`, and
    /// `stream` is the key of the place in the tree; without one, a random draw fails.
    pub(crate) fn evaluate(
        &self,
        values: Vec<Value>,
        stream: Option<&Key>,
    ) -> Result<Value, Failure> {
        maps::forget_miss();
        match &self.code {
            Code::Expression(code, _) => match code
                .eval(self.scope(values, stream))
                .and_then(|value| require_usable(&value).map(|()| value))
            {
                Err(error) if error.detail() == Some(MISSING) => Ok(missing()),
                Ok(value) => Ok(value),
                Err(error) if lists::is_nothing_left(&error) => Ok(Value::from(())),
                Err(error) => Err(error.into()),
            },
            Code::Template(jinja) => {
                let template = jinja.get_template(TEMPLATE)?;
                let text = match template.render(self.scope(values, stream)) {
                    Err(error) if error.detail() == Some(MISSING) => return Ok(missing()),
                    text => text?,
                };
                if text.len() > LONGEST_TEXT {
                    let limit = LONGEST_TEXT >> 20;
                    return Err(format!("its text is longer than {limit} MiB").into());
                }
                Ok(text.into())
            }
        }
    }

    /// An error at a part of the source.
    pub(crate) fn error_at(&self, part: &Range<usize>, cause: String) -> Error {
        let place = self.place.within(&self.source, part.clone());
        place.error(format!("in `{}`: {cause}", self.key))
    }

    /// Its value, if that is the same wherever it is evaluated.
    pub(crate) fn constant(&self) -> Option<Value> {
        self.evaluate(Vec::new(), None)
            .ok()
            .filter(|_| self.usage.variables.is_empty())
    }

    pub(crate) fn error(&self, failure: Failure) -> Error {
        report(&self.key, &self.source, &self.place, failure)
    }

    fn scope(&self, values: Vec<Value>, stream: Option<&Key>) -> Value {
        // Each formula has a stream of its own, so that adding a draw to one moves no other.
        let stream = stream.filter(|_| self.usage.draws);
        Value::from_object(Scope {
            names: self.variables.clone(),
            values,
            parts: match &self.code {
                Code::Expression(_, parts) => Some(parts.clone()),
                Code::Template(_) => None,
            },
            stream: stream.map(|key| descend(key, &self.key, u64::MAX)),
        })
    }
}

fn compile_expression(source: &str) -> Result<Code, minijinja::Error> {
    let rewritten =
        |source: &str| Usage::of_expression(source, false).map(|usage| usage.rewritten(source));
    let mut rest = source.to_owned();
    let mut parts = Vec::new();
    for place in batch::parts(source).into_iter().rev() {
        let source = source[place.clone()].to_owned();
        // Its line breaks stay, for the line numbers in errors.
        let breaks = "\n".repeat(source.matches('\n').count());
        rest.replace_range(place, &format!("{PART}{}{breaks}", parts.len()));
        let code = BATCH_JINJA.compile_expression_owned(rewritten(&source)?)?;
        parts.push(Part { source, code });
    }
    let code = JINJA.compile_expression_owned(rewritten(&rest)?)?;
    Ok(Code::Expression(code, parts.into()))
}

fn report(key: &str, source: &str, place: &Place, failure: Failure) -> Error {
    let index = failure.line.map(|line| line.saturating_sub(1));
    let lines = || source.split_inclusive('\n');
    let (start, shown) = match index.and_then(|index| Some((index, lines().nth(index)?))) {
        Some((index, line)) => (lines().take(index).map(str::len).sum(), line.trim_end()),
        None => (0, source.trim_end()),
    };
    let cause = format!("in {key} `{}`: {}", excerpt(shown), failure.cause);
    place
        .within(source, start..start + shown.len())
        .error(cause)
}

/// Jinja lets a list or a map hold undefined values, which would surface far from their cause, and any
/// amount of text, which would fill the memory when it is written out.
fn require_usable(value: &Value) -> Result<(), minijinja::Error> {
    let (mut parts, mut bytes) = (0, 0);
    size::walk(value, |part| {
        (parts, bytes) = (parts + 1, bytes + part.as_str().map_or(0, str::len));
        Err(functions::invalid(match part.kind() {
            ValueKind::Undefined => "the result is undefined".to_owned(),
            _ if parts - 1 > MOST_ITEMS => format!("the result has over {MOST_ITEMS} items"),
            _ if bytes > MOST_BYTES => {
                format!("the result has over {} MiB of text", MOST_BYTES >> 20)
            }
            _ => return Ok(()),
        }))
    })
}

/// A reward, metric or payoff: a finite number, a boolean as 0 or 1, or `none`.
pub(crate) fn score(value: &Value) -> Result<Option<f64>, Failure> {
    match lists::as_number(value) {
        Some(number) if number.is_finite() => Ok(Some(number)),
        None if value.is_none() || is_missing(value) => Ok(None),
        _ => {
            let advice = match value.kind() {
                ValueKind::Seq => "; a later turn's name is a list, so take its mean(...)",
                _ => "",
            };
            let found = functions::describe(value);
            Err(format!("expected a finite number, a boolean or none, not {found}{advice}").into())
        }
    }
}

/// The items of a value that must be a list.
pub(crate) fn items(value: &Value) -> Result<Vec<Value>, Failure> {
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => Ok(value.try_iter()?.collect()),
        _ => Err(format!("expected a list, not {}", describe(value)).into()),
    }
}

/// Stands for a value that play has yet to give: reading it fails, even under `is defined`.
pub(crate) fn not_yet_known() -> Value {
    functions::invalid("not yet known").into()
}

/// Stands for a reply that was withheld or could not be read. A formula that reads it is missing too.
pub(crate) fn missing() -> Value {
    functions::invalid(MISSING).into()
}

/// The items of a list that are not missing.
fn present(
    list: &Value,
) -> Result<impl Iterator<Item = Result<Value, minijinja::Error>>, minijinja::Error> {
    let items = list.try_iter()?.checked();
    Ok(items.filter(|item| {
        !item
            .as_ref()
            .is_err_and(|error| error.detail() == Some(MISSING))
    }))
}

pub(crate) fn is_missing(value: &Value) -> bool {
    value.kind() == ValueKind::Invalid
}

/// The failure of a formula that cannot do without a value.
pub(crate) fn needs_missing() -> Failure {
    MISSING.to_owned().into()
}

/// Whether a condition holds. One that is missing does not.
pub(crate) fn holds(value: &Value) -> Result<bool, Failure> {
    Ok(condition::truth(value)?)
}

#[derive(Debug)]
struct Scope {
    parts: Option<Arc<[Part]>>,
    names: Arc<[String]>,
    values: Vec<Value>,
    stream: Option<Key>,
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match self.names.iter().position(|name| name == key) {
            // Without a value here, Jinja goes on to its own functions.
            Some(index) => self
                .values
                .get(index)
                .filter(|v| !v.is_undefined())
                .cloned(),
            None if key == STREAM => self.stream.map(|key| Value::from_bytes(key.to_vec())),
            None => {
                let number: usize = key.strip_prefix(PART)?.parse().ok()?;
                let Part { source, code } = self.parts.as_ref()?.get(number)?;
                let compute = || code.eval(Value::from_dyn_object(self.clone()));
                let batch = self.get_value_by_str("batch")?;
                // A function of the scenario's own may have a built-in one's name, and shares no answer.
                let own = |name: &str| self.get_value_by_str(name).is_some();
                let shared = !self.names.iter().any(|name| reserves(name) && own(name));
                Some(
                    match batch.downcast_object_ref::<Batch>().filter(|_| shared) {
                        Some(batch) => batch.once(source, compute),
                        None => compute().unwrap_or_else(Value::from),
                    },
                )
            }
        }
    }
}
