//! Expressions and templates: Jinja with the scenario language's functions, compiled once.

mod calls;
mod comparison;
mod depth;
mod diversity;
mod functions;
mod lists;
mod operators;
mod size;
mod text;
mod usage;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Object, ValueKind};
use minijinja::{Environment, ErrorKind, Expression, Value};

use crate::address::{Key, descend};
use crate::document::Node;
use crate::error::{Error, Place, excerpt};

pub use calls::Call;
pub(crate) use calls::Calls;
pub(crate) use functions::{describe, function_names};
pub(crate) use text::from_json;
pub(crate) use usage::{Field, Usage};

const LONGEST_TEXT: usize = 4 << 20;
/// Of an expression's result, or a call's arguments.
const MOST_ITEMS: usize = 1_000_000;
const MOST_BYTES: usize = 64 << 20;

/// What `pick` and `shuffle` look up to find their stream. No expression can spell it.
const STREAM: &str = "$stream";
const TEMPLATE: &str = "template";

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(functions::environment);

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
    Expression(Expression<'static, 'static>),
    /// Only an environment can own a template. Clones share the functions.
    Template(Box<Environment<'static>>),
}

/// Why a formula has no value.
pub(crate) struct Failure {
    cause: String,
    line: Option<usize>,
    pub(crate) undefined: bool,
    /// It called a function whose answer has yet to come.
    pub(crate) waiting: bool,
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
            waiting: false,
        }
    }
}

impl From<minijinja::Error> for Failure {
    fn from(error: minijinja::Error) -> Failure {
        let undefined = error.kind() == ErrorKind::UndefinedError
            || error.detail().is_some_and(|d| d.contains("undefined"));
        let cause = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "it takes too much work".to_owned(),
            (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        Failure {
            cause,
            line: error.line(),
            waiting: calls::is_waiting(&error),
            undefined,
        }
    }
}

impl Formula {
    pub(crate) fn expression(key: &str, node: &Node) -> Result<Formula, Error> {
        let compiled = Formula::compile(key, node, Usage::of_expression, |source| {
            JINJA.compile_expression_owned(source).map(Code::Expression)
        });
        compiled.map_err(|error| match node.text(key) {
            Ok(source) if source.contains("{{") => {
                error.with_help(format!("`{key}` is an expression: leave out the {{{{ }}}}"))
            }
            _ => error,
        })
    }

    pub(crate) fn template(key: &str, node: &Node) -> Result<Formula, Error> {
        Formula::compile(key, node, Usage::of_template, |source| {
            let mut jinja = Box::new(JINJA.clone());
            jinja.add_template_owned(TEMPLATE, source)?;
            Ok(Code::Template(jinja))
        })
    }

    fn compile(
        key: &str,
        node: &Node,
        survey: fn(&str) -> Result<Usage, minijinja::Error>,
        compile: impl FnOnce(String) -> Result<Code, minijinja::Error>,
    ) -> Result<Formula, Error> {
        let (source, place) = (node.formula(key)?, node.place.clone());
        let invalid = |error: minijinja::Error| report(key, &source, &place, error.into());
        let usage = survey(&source).map_err(invalid)?;
        if let Some((part, cause)) = &usage.fault {
            let place = place.within(&source, part.clone());
            return Err(place.error(format!("in `{key}`: {cause}")));
        }
        Ok(Formula {
            code: compile(usage.rewritten(&source)).map_err(invalid)?,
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
        match &self.code {
            Code::Expression(code) => match code.eval(self.scope(values, stream)) {
                Ok(value) => Ok(require_usable(&value).map(|()| value)?),
                Err(error) if lists::is_nothing_left(&error) => Ok(Value::from(())),
                Err(error) => Err(error.into()),
            },
            Code::Template(jinja) => {
                let template = jinja.get_template(TEMPLATE)?;
                let text = template.render(self.scope(values, stream))?;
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
            stream: stream.map(|key| descend(key, &self.key, u64::MAX)),
        })
    }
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
        None if value.is_none() => Ok(None),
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

#[derive(Debug)]
struct Scope {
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
            None => None,
        }
    }
}
