//! A formula whose variables have been resolved.

use std::sync::Arc;

use minijinja::Value;

use crate::data::Task;
use crate::error::{Error, list};
use crate::expr::{Failure, Formula, LIST_ADVICE};

/// A turn's id, or a `let` or `score` name, as an index among all such names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name(pub(crate) usize);

/// Where a variable's value comes from.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Reference {
    Task,
    Step,
    /// The nearest value of the name on the path from the root, or `none`.
    Up(Name),
    /// The list of the name's values below this point, in tree order.
    Down(Name),
    /// A prefix such as `path`, with each name that the formula writes after it.
    Lists(Prefix, Vec<(String, Name)>),
    /// `reasoning`, with each name that the formula writes after it and the reply that it means.
    Reasoning(Vec<(String, Reference)>),
    Pools,
    /// The token figures of the turn's own reply.
    This,
    /// One of the scenario's own functions.
    Function(usize),
    /// In a script, which of the turn's samples it is writing.
    Sample,
    Game(GameVariable),
    /// A value that is the same whenever this turn is played: its seat, role or team.
    Constant(Value),
    /// Something that Jinja finds by itself: a built-in function, or a variable that a template sets.
    Local,
}

/// Which of a name's values a list holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefix {
    Path,
    Below,
    Final,
    Batch,
}

/// What a game tells the formulas of its episode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GameVariable {
    View,
    Legal,
    Rules,
    Returns,
    Illegal,
    Figures,
}

/// A formula, and a reference for each of its variables. A role's templates are bound once for
/// each turn of the role.
pub(crate) struct Bound {
    pub(crate) formula: Arc<Formula>,
    pub(crate) references: Vec<Reference>,
}

impl Bound {
    /// Refuses a list of later values as a condition, because it would hold even if all of them were
    /// false. A list of replies is allowed, since testing whether it is empty makes sense;
    /// `is_reply` says which names those are.
    pub(crate) fn check_conditions(&self, is_reply: impl Fn(Name) -> bool) -> Result<(), Error> {
        let usage = &self.formula.usage;
        for tested in &usage.tested {
            let variable = tested.owner.as_ref().unwrap_or(&tested.name);
            let index = usage
                .variables
                .get_index_of(variable)
                .filter(|_| !usage.locals.contains(variable));
            let listed = match (index.map(|index| &self.references[index]), &tested.owner) {
                (Some(Reference::Down(name)), None) => Some(*name),
                (Some(Reference::Lists(_, names)), Some(_)) => names
                    .iter()
                    .find(|(word, _)| *word == tested.name)
                    .map(|(_, name)| *name),
                _ => None,
            };
            if listed.is_some_and(|name| !is_reply(name)) {
                let written = self
                    .formula
                    .source
                    .get(tested.span.clone())
                    .unwrap_or(&tested.name);
                let cause = format!(
                    "`{written}` is a list here, and a list cannot be a condition; {LIST_ADVICE}"
                );
                return Err(self.formula.error_at(&tested.span, cause));
            }
        }
        Ok(())
    }

    /// The names that it reads, whether of earlier or of later turns.
    pub(crate) fn names(&self) -> impl Iterator<Item = Name> {
        self.references
            .iter()
            .flat_map(|reference| match reference {
                Reference::Up(name) | Reference::Down(name) => vec![*name],
                Reference::Lists(_, names) => names.iter().map(|(_, name)| *name).collect(),
                _ => Vec::new(),
            })
    }
}

impl Task {
    /// The error of a formula that failed on this task. If a value was undefined, it lists the
    /// fields that the task does have.
    pub(crate) fn error(&self, bound: &Bound, mut failure: Failure) -> Error {
        let usage = &bound.formula.usage;
        if failure.undefined && bound.references.contains(&Reference::Task) {
            let names = self.fields.try_iter().into_iter().flatten();
            let present: Vec<_> = names.map(|name| name.to_string()).collect();
            let mut used = usage.fields.iter().map(|field| &field.name);
            let absent = used.find(|f| !present.contains(f) && !usage.guarded.contains(*f));
            let lack = absent.map_or(String::new(), |field| format!(" no field `{field}`, only"));
            failure.add(format_args!("this task has{lack} [{}]", list(&present)));
        }
        bound.formula.error(failure)
    }
}
