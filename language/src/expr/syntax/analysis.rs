//! What is known about a formula from its source alone.

use std::collections::BTreeSet;
use std::ops::Range;

use indexmap::IndexMap;
use minijinja::Value;

use super::rewrite::{self, Edit};
use crate::error::{nearest, unknown};
use crate::expr::builtins::{JINJA, function_names, is_random_function, is_reserved_function};

/// minijinja cannot list its filters or its tests. These two lists only serve to suggest a spelling.
const COMMON_FILTERS: &str = "abs batch bool capitalize default dictsort first float format \
    groupby indent int items join last length lines list lower map max min reject rejectattr \
    replace reverse round select selectattr slice sort split string sum title tojson trim unique \
    upper zip";
const COMMON_TESTS: &str = "boolean defined divisibleby endingwith even false float integer \
    iterable lower mapping none number odd sequence startingwith string true undefined upper";

/// The methods of minijinja-contrib's `pycompat`, and those of Jinja's `loop`.
const METHODS: &str = "capitalize changed count cycle endswith find format get isalnum isalpha \
    isascii isdigit islower isnumeric isspace isupper items join keys lower lstrip replace rfind \
    rstrip split splitlines startswith strip title upper values";

/// The names that a formula uses, and how it uses them. Each range is a span of its source.
#[derive(Default)]
pub(crate) struct Usage {
    /// The variables that it reads, each with its first use.
    pub(crate) variables: IndexMap<String, Range<usize>>,
    /// The functions that it calls, each with its first use.
    pub(crate) called: IndexMap<String, Range<usize>>,
    /// The variables that a template sets for itself.
    pub(crate) locals: BTreeSet<String>,
    /// Each use of `VARIABLE.NAME`.
    pub(crate) attributes: Vec<(String, String, Range<usize>)>,
    /// The variables that are also used without a `.NAME`.
    pub(crate) whole: IndexMap<String, Range<usize>>,
    /// Each use of a task's field.
    pub(crate) fields: Vec<Field>,
    /// The task fields whose absence it handles, as with `is defined` or `| default`.
    pub(crate) guarded: BTreeSet<String>,
    /// The variables for which it handles `none`, as with `is none` or `or ''`.
    pub(crate) handles_none: BTreeSet<String>,
    /// The variables that are used where a list makes no sense: negated, or compared with a number.
    pub(crate) scalar_uses: Vec<(String, Range<usize>)>,
    /// Each `NAME` or `VARIABLE.NAME` that is used as a condition.
    pub(crate) tested: Vec<ConditionUse>,
    /// Whether it spells a reasoning tag such as `<think>`. It then sees replies with their reasoning.
    pub(crate) mentions_reasoning_tag: bool,
    /// Whether the condition of an `if` expression reads `step`.
    pub(crate) branches_on_step: bool,
    /// Whether it calls a function that draws at random.
    pub(crate) is_random: bool,
}

/// A use of `task.NAME` or `task['NAME']`.
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) span: Range<usize>,
    /// Whether it is reached only under some condition.
    pub(crate) conditional: bool,
}

/// A use of `NAME` or `OWNER.NAME` as a condition.
pub(crate) struct ConditionUse {
    pub(crate) owner: Option<String>,
    pub(crate) name: String,
    pub(crate) span: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Analysis {
    pub(crate) usage: Usage,
    /// The span and the cause of the first thing in the formula that can never work.
    pub(crate) error: Option<(Range<usize>, String)>,
    pub(super) edits: Vec<Edit>,
}

impl Analysis {
    /// The source as minijinja should compile it.
    pub(crate) fn rewrite(&self, source: &str) -> String {
        rewrite::apply(source, self.edits.clone())
    }

    pub(super) fn report(&mut self, span: Range<usize>, cause: String) {
        self.error.get_or_insert((span, cause));
    }

    pub(super) fn use_variable(&mut self, name: &str, span: Range<usize>) {
        if is_reserved_function(name) && !self.usage.locals.contains(name) {
            self.report(
                span,
                format!("`{name}` is a function: call it, as in {name}(...)"),
            );
        } else {
            self.usage.variables.entry(name.to_owned()).or_insert(span);
        }
    }

    pub(super) fn use_function(&mut self, name: &str, span: Range<usize>) {
        self.usage.called.entry(name.to_owned()).or_insert(span);
        self.usage.is_random |= is_random_function(name);
    }

    pub(super) fn check_method(&mut self, name: &str, span: Range<usize>) {
        if !METHODS.split(' ').any(|method| method == name) {
            self.report(span, unknown("method", name, METHODS.split(' ')));
        }
    }

    pub(super) fn check_filter(&mut self, name: &str, span: Range<usize>) {
        self.check_exists("filter", name, COMMON_FILTERS, span);
    }

    pub(super) fn check_test(&mut self, name: &str, span: Range<usize>) {
        self.check_exists("test", name, COMMON_TESTS, span);
    }

    fn check_exists(&mut self, kind: &str, name: &str, suggestions: &str, span: Range<usize>) {
        // Jinja's tests `is filter` and `is test` tell whether one of that name exists.
        let exists = JINJA.empty_state().perform_test(kind, &[Value::from(name)]);
        if exists.unwrap_or(false) {
            return;
        }
        let suggestions: Vec<_> = suggestions.split(' ').collect();
        let advice = if function_names().any(|function| function == name) {
            format!("; it is a function: write {name}(...)")
        } else if let Some(near) = nearest(name, &suggestions) {
            format!("; did you mean `{near}`?")
        } else {
            String::new()
        };
        self.report(span, format!("unknown {kind} `{name}`{advice}"));
    }
}
