//! The names that turns define, and what each means where it is used.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;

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
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Reference {
    Task,
    Step,
    /// The nearest binding on the path, or `none`.
    Up(Name),
    /// The list of the bindings under this point, in tree order.
    Down(Name),
    /// A map from each name to the list of its bindings in the whole step.
    Batch,
    Game(Fact),
    /// The same wherever this turn is played: its seat, role or team.
    Constant(Value),
    /// A template sets it itself.
    Local,
}

/// What a game tells the formulas of its episode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fact {
    View,
    Legal,
    Rules,
    Returns,
    Illegal,
}

/// Each with whether it is known before a move, as against once the game is over.
const FACTS: [(&str, Fact, bool); 5] = [
    ("view", Fact::View, true),
    ("legal", Fact::Legal, true),
    ("rules", Fact::Rules, true),
    ("returns", Fact::Returns, false),
    ("illegal", Fact::Illegal, false),
];

/// The moment at which a formula is evaluated, which limits what it can see.
#[derive(Clone, Copy)]
pub(crate) enum Moment<'a> {
    /// Before the turn with this index is played: `when`, `system`, `prompt`, `script`.
    Before(usize),
    /// Once it has its text: `let`.
    After(usize),
    /// At that turn, once the tree is complete: `reward`.
    Complete(usize),
    /// The same, in an advantage term, which also sees the turn's role and team.
    Credit(usize, &'a str, &'a str),
    /// At the root, once the tree is complete: metrics and the payoff.
    Root,
}

/// A formula, and a reference for each of its variables. A role's templates are bound once for
/// each turn of the role.
pub(crate) struct Bound {
    pub(crate) formula: Arc<Formula>,
    pub(crate) references: Vec<Reference>,
}

pub(crate) struct Names {
    defined: IndexMap<String, Definition>,
    /// Whether the turns are the seats of a game.
    seated: bool,
}

struct Definition {
    turn: usize,
    place: Place,
}

impl Names {
    pub(crate) fn new(seated: bool) -> Names {
        let defined = IndexMap::new();
        Names { defined, seated }
    }

    /// In the order of their [`Name`]s.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.defined.keys().map(String::as_str)
    }

    pub(crate) fn len(&self) -> usize {
        self.defined.len()
    }

    pub(crate) fn define(&mut self, name: &str, turn: usize, place: &Place) -> Result<Name, Error> {
        let mut reserved = RESERVED
            .into_iter()
            .chain(JINJA_WORDS)
            .chain(function_names());
        let cause = if reserved.any(|word| word == name) {
            format!("the name `{name}` is reserved")
        } else if let Some(first) = self.defined.get(name) {
            format!("the name `{name}` is already defined, at {}", first.place)
        } else {
            let place = place.clone();
            self.defined
                .insert(name.to_owned(), Definition { turn, place });
            return Ok(Name(self.defined.len() - 1));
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
        let whole = usage
            .variables
            .iter()
            .filter(|(name, _)| *name == formula.source.trim());
        for (name, span) in whole.chain(usage.singles.iter().map(|(name, span)| (name, span))) {
            if let (Ok(Reference::Down(_)), false) =
                (self.resolve(name, moment), usage.locals.contains(name))
            {
                let key = &formula.key;
                let cause = format!(
                    "in `{key}`: `{name}` belongs to a later turn, so it is a list here; take its mean(...)"
                );
                return Err(formula
                    .place
                    .within(&formula.source, span.clone())
                    .error(cause));
            }
        }
        for (name, span) in &usage.batched {
            if !self.defined.contains_key(name) {
                let cause = format!(
                    "in `{}`: {}",
                    formula.key,
                    unknown("name", name, self.words())
                );
                return Err(formula
                    .place
                    .within(&formula.source, span.clone())
                    .error(cause));
            }
        }
        Ok(Bound {
            references: references.collect::<Result<_, _>>()?,
            formula: formula.clone(),
        })
    }

    fn resolve(&self, word: &str, moment: Moment) -> Result<Reference, String> {
        let playing = matches!(moment, Moment::Before(_) | Moment::After(_));
        let facts = FACTS
            .into_iter()
            .filter(|&(.., early)| self.seated && early == playing);
        let fact = facts.clone().find(|&(name, ..)| name == word);
        match (word, moment, fact) {
            (.., Some((_, fact, _))) => return Ok(Reference::Game(fact)),
            ("task", ..) => return Ok(Reference::Task),
            ("step", ..) => return Ok(Reference::Step),
            ("batch", ..) if playing => {
                return Err("`batch` is known only once the step's trees are complete".to_owned());
            }
            ("batch", ..) => return Ok(Reference::Batch),
            ("role", Moment::Credit(_, name, _), _) | ("team", Moment::Credit(_, _, name), _) => {
                return Ok(Reference::Constant(name.into()));
            }
            (
                "seat",
                Moment::Before(seat) | Moment::Complete(seat) | Moment::Credit(seat, ..),
                _,
            ) if self.seated => {
                return Ok(Reference::Constant(seat.into()));
            }
            _ => {}
        }
        let Some((index, _, &Definition { turn, .. })) = self.defined.get_full(word) else {
            let known = self
                .words()
                .chain(["task", "step"])
                .chain(facts.map(|(name, ..)| name));
            return Err(unknown("name", word, known));
        };
        if self.seated && playing {
            return Err(format!(
                "a seat sees the game only through `view`, and not `{word}`"
            ));
        }
        let name = Name(index);
        match moment {
            Moment::Before(here) if turn < here => Ok(Reference::Up(name)),
            Moment::After(here) | Moment::Complete(here) | Moment::Credit(here, ..)
                if turn <= here =>
            {
                Ok(Reference::Up(name))
            }
            Moment::Complete(_) | Moment::Credit(..) | Moment::Root => Ok(Reference::Down(name)),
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
