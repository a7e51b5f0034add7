//! The names that turns define, and what each means where it is used.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::{Error, Place, unknown};
use crate::formula::{Formula, function_names};

/// Words of the scenario language, some of which have no value yet.
const RESERVED: [&str; 9] = [
    "task", "step", "role", "team", "pools", "path", "below", "final", "batch",
];
const JINJA_WORDS: [&str; 15] = [
    "and", "else", "false", "False", "if", "in", "is", "loop", "none", "None", "not", "or", "self",
    "true", "True",
];

/// A turn's id or a `let` name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name(pub(crate) usize);

/// Where a variable's value comes from. The file alone decides this, never the play.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reference {
    Task,
    Step,
    /// The nearest binding on the path, or `none`.
    Up(Name),
    /// The list of the bindings under this point, in tree order.
    Down(Name),
    /// A template sets it itself.
    Local,
}

/// The moment at which a formula is evaluated, which limits what it can see.
#[derive(Clone, Copy)]
pub(crate) enum Moment {
    /// Before the turn with this index is played: `when`, `system`, `prompt`, `script`.
    Before(usize),
    /// Once it has its text: `let`.
    After(usize),
    /// At that turn, once the tree is complete: `reward`.
    Complete(usize),
    /// At the root, once the tree is complete: metrics and the payoff.
    Root,
}

/// A formula, and a reference for each of its variables. A role's templates are bound once for
/// each turn of the role.
pub(crate) struct Bound {
    pub(crate) formula: Arc<Formula>,
    pub(crate) references: Vec<Reference>,
}

#[derive(Default)]
pub(crate) struct Names(IndexMap<String, Definition>);

struct Definition {
    turn: usize,
    place: Place,
}

impl Names {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn define(&mut self, name: &str, turn: usize, place: &Place) -> Result<Name, Error> {
        let mut reserved = RESERVED
            .into_iter()
            .chain(JINJA_WORDS)
            .chain(function_names());
        let cause = if reserved.any(|word| word == name) {
            format!("the name `{name}` is reserved")
        } else if let Some(first) = self.0.get(name) {
            format!("the name `{name}` is already defined, at {}", first.place)
        } else {
            let place = place.clone();
            self.0.insert(name.to_owned(), Definition { turn, place });
            return Ok(Name(self.0.len() - 1));
        };
        let help = "choose another name; a turn without an `id` takes its role's name";
        Err(place.error(cause).with_help(help))
    }

    pub(crate) fn bind(&self, formula: &Arc<Formula>, moment: Moment) -> Result<Bound, Error> {
        let usage = &formula.usage;
        let references = usage.variables.iter().map(|(name, span)| {
            self.resolve(name, moment).or_else(|cause| {
                if usage.locals.contains(name) {
                    return Ok(Reference::Local);
                }
                let place = formula.place.within(&formula.source, span.clone());
                Err(place.error(format!("in `{}`: {cause}", formula.key)))
            })
        });
        Ok(Bound {
            references: references.collect::<Result<_, _>>()?,
            formula: formula.clone(),
        })
    }

    fn resolve(&self, word: &str, moment: Moment) -> Result<Reference, String> {
        let Some((index, _, &Definition { turn, .. })) = self.0.get_full(word) else {
            let known = self.0.keys().map(String::as_str).chain(["task", "step"]);
            return match word {
                "task" => Ok(Reference::Task),
                "step" => Ok(Reference::Step),
                _ => Err(unknown("name", word, known)),
            };
        };
        let name = Name(index);
        match moment {
            Moment::Before(here) if turn < here => Ok(Reference::Up(name)),
            Moment::After(here) | Moment::Complete(here) if turn <= here => Ok(Reference::Up(name)),
            Moment::Complete(_) | Moment::Root => Ok(Reference::Down(name)),
            Moment::Before(here) if turn == here => Err(format!(
                "`{word}` has no value until this turn has been played"
            )),
            Moment::Before(_) | Moment::After(_) => Err(format!(
                "`{word}` belongs to a later turn, and only rewards and metrics can look down"
            )),
        }
    }
}

/// Refuses a name that no expression could spell.
pub(crate) fn require_identifier(name: &str, place: &Place) -> Result<(), Error> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(word) {
        return Ok(());
    }
    Err(place.error(format!(
        "expressions cannot spell the name `{name}`: use a-z, A-Z, 0-9 and _, and no digit first"
    )))
}
