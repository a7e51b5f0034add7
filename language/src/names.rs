//! The names that turns define, and what each means where it is used.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;

use crate::error::{Error, Place, unknown};
use crate::expr::{Formula, LIST_ADVICE, function_names, reserves};

/// Words of the scenario language.
const RESERVED: [&str; 9] = [
    "task", "step", "role", "team", "pools", "path", "below", "final", "batch",
];
const JINJA_WORDS: [&str; 15] = [
    "and", "else", "false", "False", "if", "in", "is", "loop", "none", "None", "not", "or", "self",
    "true", "True",
];

/// A turn's id, or a `let` or `score` name.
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
    /// A prefix, as a map from the names that follow it to their lists.
    Lists(Prefix, Vec<(String, Name)>),
    /// `reasoning`, as a map from the names that follow it to the replies that they mean.
    Reasoning(Vec<(String, Reference)>),
    Pools,
    /// One of the scenario's own functions.
    Function(usize),
    /// In a script, which of the turn's samples it is writing.
    Sample,
    Game(Fact),
    /// The same wherever this turn is played: its seat, role or team.
    Constant(Value),
    /// Jinja finds it: a built-in function, or a variable that a template sets.
    Local,
}

/// Which bindings of a name a list holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefix {
    Path,
    Below,
    Final,
    Batch,
}

const PREFIXES: [(&str, Prefix); 4] = [
    ("path", Prefix::Path),
    ("below", Prefix::Below),
    ("final", Prefix::Final),
    ("batch", Prefix::Batch),
];

/// What a game tells the formulas of its episode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fact {
    View,
    Legal,
    Rules,
    Returns,
    Illegal,
    Figures,
}

/// Each with whether it is known before a move, as against once the game is over.
const FACTS: [(&str, Fact, bool); 6] = [
    ("view", Fact::View, true),
    ("legal", Fact::Legal, true),
    ("rules", Fact::Rules, true),
    ("returns", Fact::Returns, false),
    ("illegal", Fact::Illegal, false),
    ("figures", Fact::Figures, false),
];

/// The moment at which a formula is evaluated, which limits what it can see.
#[derive(Clone, Copy)]
pub(crate) enum Moment<'a> {
    /// Before the turn with this index is played: `when`, `system`, `prompt`.
    Before(usize),
    /// The same, once for each sample.
    Script(usize),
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

impl Bound {
    /// Refuses a list of later values as a condition, which would hold even if all were false.
    /// `are_texts` tells the names whose lists can be tested for being empty.
    pub(crate) fn check_conditions(&self, are_texts: impl Fn(Name) -> bool) -> Result<(), Error> {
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
            if listed.is_some_and(|name| !are_texts(name)) {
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

    /// The turns' names that it reads, in any direction.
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

/// Turns are numbered in file order, a block before the turns in it.
#[derive(Clone, Default)]
pub(crate) struct Names {
    defined: IndexMap<String, Definition>,
    /// The turns of each block that is in no other.
    pub(crate) blocks: Vec<Range<usize>>,
    functions: Vec<String>,
    pub(crate) pools: Vec<String>,
    /// Whether the turns are the seats of a game.
    pub(crate) seated: bool,
}

#[derive(Clone)]
struct Definition {
    /// Those that bind it, in order.
    turns: Vec<usize>,
    /// Whether it is a `score`, which has no value during play.
    late: bool,
    place: Place,
}

impl Names {
    pub(crate) fn new(functions: Vec<String>, pools: Vec<String>) -> Names {
        Names {
            functions,
            pools,
            ..Names::default()
        }
    }

    /// In the order of their [`Name`]s.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.defined.keys().map(String::as_str)
    }

    pub(crate) fn len(&self) -> usize {
        self.defined.len()
    }

    pub(crate) fn define(
        &mut self,
        name: &str,
        turn: usize,
        late: bool,
        place: &Place,
    ) -> Result<Name, Error> {
        let refuse = |cause: String| {
            let help = "choose another name; a turn without an `id` takes its role's name";
            Err(place.error(cause).with_help(help))
        };
        if is_reserved(name) || reserves(name) {
            return refuse(format!("the name `{name}` is reserved"));
        }
        if self.functions.iter().any(|word| word == name) {
            return refuse(format!("`{name}` already names a function"));
        }
        let entry = self.defined.entry(name.to_owned());
        let index = entry.index();
        let first = entry.or_insert_with(|| Definition {
            turns: Vec::new(),
            late,
            place: place.clone(),
        });
        if first.turns.contains(&turn) {
            return refuse(format!("this turn defines `{name}` twice"));
        }
        if first.late != late {
            let first = &first.place;
            return refuse(format!(
                "`{name}` cannot be both a `score` and a value of play; see {first}"
            ));
        }
        first.turns.push(turn);
        Ok(Name(index))
    }

    /// The names that any of `turns` binds.
    pub(crate) fn within(&self, turns: Range<usize>, late: bool) -> Vec<Name> {
        let names = self.defined.values().enumerate();
        let inside = names.filter(|(_, name)| {
            name.late == late && name.turns.iter().any(|turn| turns.contains(turn))
        });
        inside.map(|(index, _)| Name(index)).collect()
    }

    /// Whether `name` can already have a value when `turn` is reached: from an earlier turn, or
    /// from an earlier pass of a block around it.
    pub(crate) fn precedes(&self, name: Name, turn: usize) -> bool {
        let block = self
            .blocks
            .iter()
            .find(|block| block.start < turn && turn < block.end);
        self.defined[name.0].turns[0] < block.map_or(turn, |block| block.end)
    }

    pub(crate) fn bind(&self, formula: &Arc<Formula>, moment: Moment) -> Result<Bound, Error> {
        let usage = &formula.usage;
        let mut references = Vec::new();
        for (word, span) in &usage.variables {
            references.push(match self.resolve(word, moment) {
                Ok(Reference::Lists(..) | Reference::Reasoning(_)) | Err(_)
                    if usage.locals.contains(word) =>
                {
                    Reference::Local
                }
                Ok(Reference::Lists(prefix, _)) => {
                    Reference::Lists(prefix, self.listed(formula, word, moment)?)
                }
                Ok(Reference::Reasoning(_)) => {
                    let replies =
                        self.listed(formula, word, moment)?
                            .into_iter()
                            .map(|(word, _)| {
                                let reply = self.resolve(&word, moment);
                                Ok((word, reply.map_err(|cause| formula.error_at(span, cause))?))
                            });
                    Reference::Reasoning(replies.collect::<Result<_, Error>>()?)
                }
                Ok(reference) => reference,
                Err(cause) => return Err(formula.error_at(span, cause)),
            });
        }
        for (word, span) in &usage.called {
            references.push(match self.functions.iter().position(|own| own == word) {
                Some(index) => Reference::Function(index),
                None if function_names().any(|known| known == word) => Reference::Local,
                None => {
                    let known = self
                        .functions
                        .iter()
                        .cloned()
                        .chain(function_names().map(str::to_owned));
                    return Err(formula.error_at(span, unknown("function", word, known)));
                }
            });
        }
        for (_, pool, span) in usage
            .attributes
            .iter()
            .filter(|(owner, ..)| owner == "pools")
        {
            if !self.pools.contains(pool) {
                return Err(formula.error_at(span, unknown("pool", pool, &self.pools)));
            }
        }
        let whole = usage
            .variables
            .iter()
            .filter(|(name, _)| *name == formula.source.trim());
        for (name, span) in whole.chain(usage.singles.iter().map(|(name, span)| (name, span))) {
            // A `score` may well be a list.
            if matches!(self.resolve(name, moment), Ok(Reference::Down(_)))
                && !usage.locals.contains(name)
                && !formula.key.starts_with("score.")
            {
                let cause = format!(
                    "`{name}` belongs to a later turn, so it is a list here; take its mean(...), any(...) or all(...)"
                );
                return Err(formula.error_at(span, cause));
            }
        }
        Ok(Bound {
            references,
            formula: formula.clone(),
        })
    }

    /// The names that follow `prefix` in a formula.
    fn listed(
        &self,
        formula: &Formula,
        prefix: &str,
        moment: Moment,
    ) -> Result<Vec<(String, Name)>, Error> {
        if let Some(span) = formula.usage.whole.get(prefix) {
            return Err(formula.error_at(
                span,
                format!("`{prefix}` needs a name, as in {prefix}.NAME"),
            ));
        }
        let uses = formula
            .usage
            .attributes
            .iter()
            .filter(|(owner, ..)| owner == prefix);
        uses.map(|(_, word, span)| {
            let name = self
                .find(word, moment)
                .ok_or_else(|| unknown("name", word, self.words()));
            let name = name
                .flatten()
                .map_err(|cause| formula.error_at(span, cause))?;
            Ok((word.clone(), name))
        })
        .collect()
    }

    /// `None` if no turn defines `word`, and an error if it cannot be seen at `moment`.
    fn find(&self, word: &str, moment: Moment) -> Option<Result<Name, String>> {
        let (index, _, definition) = self.defined.get_full(word)?;
        Some(match moment.in_play() {
            true if self.seated => Err(format!(
                "a seat sees the game only through `view`, and not `{word}`"
            )),
            true if definition.late => Err(format!(
                "`{word}` is a `score`, known only once the step's trees are complete"
            )),
            _ => Ok(Name(index)),
        })
    }

    fn resolve(&self, word: &str, moment: Moment) -> Result<Reference, String> {
        let facts = FACTS
            .into_iter()
            .filter(|&(.., early)| self.seated && early == moment.in_play());
        // A role may be called `figures`.
        let fact = facts.clone().find(|&(name, fact, _)| {
            name == word && !(fact == Fact::Figures && self.defined.contains_key(word))
        });
        if let Some((_, fact, _)) = fact {
            return Ok(Reference::Game(fact));
        }
        if let Some((_, prefix)) = PREFIXES.into_iter().find(|&(name, _)| name == word) {
            if moment.in_play() && prefix != Prefix::Path {
                return Err(format!(
                    "`{word}` is known only once the step's trees are complete"
                ));
            }
            return Ok(Reference::Lists(prefix, Vec::new()));
        }
        let Some(name) = self.find(word, moment).transpose()? else {
            return match (word, moment, moment.turn()) {
                ("task", ..) => Ok(Reference::Task),
                ("step", ..) => Ok(Reference::Step),
                ("pools", ..) => Ok(Reference::Pools),
                ("reasoning", ..) => Ok(Reference::Reasoning(Vec::new())),
                ("sample", Moment::Script(_), _) => Ok(Reference::Sample),
                ("role", Moment::Credit(_, name, _), _)
                | ("team", Moment::Credit(_, _, name), _) => Ok(Reference::Constant(name.into())),
                ("seat", _, Some(seat)) if self.seated => Ok(Reference::Constant(seat.into())),
                _ if self.functions.iter().any(|own| own == word) => Err(format!(
                    "`{word}` is a function: call it, as in {word}(...)"
                )),
                _ => {
                    let known = self
                        .words()
                        .chain(["task", "step"])
                        .chain(facts.map(|(name, ..)| name));
                    Err(unknown("name", word, known))
                }
            };
        };
        let Some(here) = moment.turn() else {
            return Ok(Reference::Down(name));
        };
        let own = self.defined[name.0].turns.contains(&here);
        // A block's `let` is evaluated in each pass, and so can see the pass before.
        let looped =
            self.blocks.iter().any(|block| block.start == here) && self.precedes(name, here + 1);
        match moment {
            _ if self.precedes(name, here) => Ok(Reference::Up(name)),
            Moment::Before(_) | Moment::Script(_) if own => Err(format!(
                "`{word}` has no value until this turn has been played"
            )),
            _ if own => Ok(Reference::Up(name)),
            Moment::After(_) if looped => Ok(Reference::Up(name)),
            _ if moment.in_play() => Err(format!(
                "`{word}` belongs to a later turn, and only rewards and metrics can look down"
            )),
            _ => Ok(Reference::Down(name)),
        }
    }
}

impl Moment<'_> {
    fn in_play(self) -> bool {
        matches!(self, Self::Before(_) | Self::Script(_) | Self::After(_))
    }

    fn turn(self) -> Option<usize> {
        match self {
            Self::Before(turn)
            | Self::Script(turn)
            | Self::After(turn)
            | Self::Complete(turn)
            | Self::Credit(turn, ..) => Some(turn),
            Self::Root => None,
        }
    }
}

pub(crate) fn is_reserved(name: &str) -> bool {
    RESERVED.contains(&name) || JINJA_WORDS.contains(&name)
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
