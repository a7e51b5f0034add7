//! Compiling and evaluating one expression or template.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use minijinja::value::Object;
use minijinja::{Environment, Expression, Value};

use super::builtins::{JINJA, SEED_VARIABLE, function_names, is_empty_list_error};
use super::rendered::RenderedCache;
use super::syntax::{SourceKind, Usage, analyze, batch_subexpressions};
use super::value::{
    Batch, FUEL, Failure, check_result, clear_absent_key, is_missing_error, missing,
};
use crate::address::{Key, child_key};
use crate::error::{Error, Place, excerpt};

/// The scenario keys whose expressions are conditions.
const CONDITION_KEYS: [&str; 4] = ["when", "until", "learn", "among"];
const MAX_TEMPLATE_OUTPUT_BYTES: usize = 4 << 20;
const TEMPLATE_NAME: &str = "template";
/// A subexpression over `batch` is replaced by a variable with this name and its index.
const BATCH_VARIABLE_PREFIX: &str = "batch_part_";

/// Subexpressions over `batch` get more fuel, since they run once over all the turns of a step.
static BATCH_JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = JINJA.clone();
    jinja.set_fuel(Some(16 * FUEL));
    jinja
});

/// A compiled expression or template.
pub(crate) struct Formula {
    /// The scenario key that it was written under, such as `reward` or `let.leaked`.
    pub(crate) key: String,
    pub(crate) source: String,
    pub(crate) place: Place,
    pub(crate) usage: Usage,
    /// The variables that it reads and then the functions that it calls.
    names: Arc<[String]>,
    code: Code,
}

enum Code {
    Expression(Expression<'static, 'static>, Arc<[BatchSubexpression]>),
    /// Only an environment can own a template. Its clones share their functions.
    Template(Box<Environment<'static>>, RenderedCache),
}

/// A part of an expression that reads only `batch`. It is compiled by itself, so that its value can
/// be cached for the step.
#[derive(Debug)]
struct BatchSubexpression {
    source: String,
    code: Expression<'static, 'static>,
}

impl Formula {
    pub(crate) fn from_expression(
        key: &str,
        source: &str,
        place: &Place,
    ) -> Result<Formula, Error> {
        let kind = if CONDITION_KEYS.contains(&key) {
            SourceKind::Condition
        } else {
            SourceKind::Expression
        };
        Formula::compile(key, source, place, kind).map_err(|error| {
            if source.contains("{{") {
                error.with_help(format!("`{key}` is an expression: leave out the {{{{ }}}}"))
            } else {
                error
            }
        })
    }

    pub(crate) fn from_template(key: &str, source: &str, place: &Place) -> Result<Formula, Error> {
        Formula::compile(key, source, place, SourceKind::Template)
    }

    fn compile(key: &str, source: &str, place: &Place, kind: SourceKind) -> Result<Formula, Error> {
        let syntax_error = |error: minijinja::Error| locate(key, source, place, error.into());
        let analysis = analyze(source, kind).map_err(syntax_error)?;
        if let Some((span, cause)) = analysis.error {
            return Err(place
                .within(source, span)
                .error(format!("in `{key}`: {cause}")));
        }
        let code = match kind {
            SourceKind::Template => compile_template(analysis.rewrite(source)),
            _ => compile_expression(source),
        };
        let usage = analysis.usage;
        Ok(Formula {
            key: key.to_owned(),
            source: source.to_owned(),
            place: place.clone(),
            names: usage
                .variables
                .keys()
                .chain(usage.called.keys())
                .cloned()
                .collect(),
            usage,
            code: code.map_err(syntax_error)?,
        })
    }

    /// The expression's value or the template's text.
    ///
    /// `values` has one item for each of `usage.variables`, and may go on with one for each of
    /// `usage.called`. `seed` is the key of the place in the episode; without it, a random draw fails.
    pub(crate) fn evaluate(
        &self,
        values: Vec<Value>,
        seed: Option<&Key>,
    ) -> Result<Value, Failure> {
        match &self.code {
            Code::Template(_, cache) if !self.usage.is_random => {
                cache.get_or_render(values, |values| self.run(values, None))
            }
            _ => self.run(values, seed),
        }
    }

    fn run(&self, values: Vec<Value>, seed: Option<&Key>) -> Result<Value, Failure> {
        clear_absent_key();
        let context = self.context(values, seed);
        let result = match &self.code {
            Code::Expression(code, _) => evaluate_expression(code, context),
            Code::Template(jinja, _) => match jinja.get_template(TEMPLATE_NAME)?.render(context) {
                Ok(text) if text.len() > MAX_TEMPLATE_OUTPUT_BYTES => {
                    let limit = MAX_TEMPLATE_OUTPUT_BYTES >> 20;
                    return Err(format!("its text is longer than {limit} MiB").into());
                }
                text => text.map(Value::from),
            },
        };
        match result {
            Err(error) if is_missing_error(&error) => Ok(missing()),
            result => Ok(result?),
        }
    }

    /// Its value, if that is the same wherever it is evaluated.
    pub(crate) fn constant(&self) -> Option<Value> {
        if !self.usage.variables.is_empty() {
            return None;
        }
        self.evaluate(Vec::new(), None).ok()
    }

    /// The error for a failed evaluation, which points to the line that failed.
    pub(crate) fn error(&self, failure: Failure) -> Error {
        locate(&self.key, &self.source, &self.place, failure)
    }

    /// An error that points to a span of the source.
    pub(crate) fn error_at(&self, span: &Range<usize>, cause: String) -> Error {
        let place = self.place.within(&self.source, span.clone());
        place.error(format!("in `{}`: {cause}", self.key))
    }

    fn context(&self, values: Vec<Value>, seed: Option<&Key>) -> Value {
        // Each formula has its own random stream, so that adding a draw to one changes no other.
        let seed = seed.filter(|_| self.usage.is_random);
        Value::from_object(Context {
            names: self.names.clone(),
            values,
            batch_subexpressions: match &self.code {
                Code::Expression(_, subexpressions) => Some(subexpressions.clone()),
                Code::Template(..) => None,
            },
            seed: seed.map(|key| child_key(key, &self.key, u64::MAX)),
        })
    }
}

fn compile_template(source: String) -> Result<Code, minijinja::Error> {
    let mut jinja = Box::new(JINJA.clone());
    jinja.add_template_owned(TEMPLATE_NAME, source)?;
    Ok(Code::Template(jinja, RenderedCache::default()))
}

fn compile_expression(source: &str) -> Result<Code, minijinja::Error> {
    let rewrite = |source: &str| {
        analyze(source, SourceKind::Expression).map(|analysis| analysis.rewrite(source))
    };
    let mut remainder = source.to_owned();
    let mut subexpressions = Vec::new();
    // Replacing from the end keeps the earlier spans valid.
    for span in batch_subexpressions(source).into_iter().rev() {
        let source = source[span.clone()].to_owned();
        // The line breaks stay, so that errors give the right line.
        let line_breaks = "\n".repeat(source.matches('\n').count());
        let index = subexpressions.len();
        remainder.replace_range(
            span,
            &format!("{BATCH_VARIABLE_PREFIX}{index}{line_breaks}"),
        );
        let code = BATCH_JINJA.compile_expression_owned(rewrite(&source)?)?;
        subexpressions.push(BatchSubexpression { source, code });
    }
    let code = JINJA.compile_expression_owned(rewrite(&remainder)?)?;
    Ok(Code::Expression(code, subexpressions.into()))
}

fn evaluate_expression(
    code: &Expression<'static, 'static>,
    context: Value,
) -> Result<Value, minijinja::Error> {
    let result = code
        .eval(context)
        .and_then(|value| check_result(&value, "the result").map(|()| value));
    match result {
        // Something like `mean([])` makes the whole expression `none`.
        Err(error) if is_empty_list_error(&error) => Ok(Value::from(())),
        result => result,
    }
}

/// An error that quotes the line of `source` that failed, or all of it if the line is not known.
fn locate(key: &str, source: &str, place: &Place, failure: Failure) -> Error {
    let lines = || source.split_inclusive('\n');
    let failed_line = failure.line.and_then(|number| {
        let index = number.saturating_sub(1);
        Some((lines().take(index).map(str::len).sum(), lines().nth(index)?))
    });
    let (start, quoted) = failed_line.unwrap_or((0, source));
    let quoted = quoted.trim_end();
    let cause = format!("in {key} `{}`: {}", excerpt(quoted), failure.cause);
    place
        .within(source, start..start + quoted.len())
        .error(cause)
}

/// The variables of one evaluation, as Jinja looks them up.
#[derive(Debug)]
struct Context {
    names: Arc<[String]>,
    values: Vec<Value>,
    batch_subexpressions: Option<Arc<[BatchSubexpression]>>,
    seed: Option<Key>,
}

impl Context {
    fn batch_subexpression(self: &Arc<Self>, variable: &str) -> Option<Value> {
        let index: usize = variable.strip_prefix(BATCH_VARIABLE_PREFIX)?.parse().ok()?;
        let BatchSubexpression { source, code } = self.batch_subexpressions.as_ref()?.get(index)?;
        let compute = || code.eval(Value::from_dyn_object(self.clone()));
        let batch = self.get_value_by_str("batch")?;
        // One of the scenario's own functions can take a built-in one's name. Its results must not
        // be shared between turns.
        let overrides_builtin = self
            .names
            .iter()
            .filter(|name| function_names().any(|function| function == *name))
            .any(|name| self.get_value_by_str(name).is_some());
        Some(match batch.downcast_object_ref::<Batch>() {
            Some(batch) if !overrides_builtin => batch.get_or_compute(source, compute),
            _ => compute().unwrap_or_else(Value::from),
        })
    }
}

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match self.names.iter().position(|name| name == key) {
            // Where this gives no value, Jinja goes on to look among the built-in functions.
            Some(index) => self
                .values
                .get(index)
                .filter(|value| !value.is_undefined())
                .cloned(),
            None if key == SEED_VARIABLE => self.seed.map(|seed| Value::from_bytes(seed.to_vec())),
            None => self.batch_subexpression(key),
        }
    }
}
