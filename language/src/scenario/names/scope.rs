//! The names that turns define, and which of them a formula can see.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

use super::bound::{Bound, GameVariable, Name, Prefix, Reference};
use super::identifier::is_reserved;
use crate::error::{Error, Place, unknown};
use crate::expr::{Formula, function_names, is_reserved_function};

const PREFIXES: [(&str, Prefix); 4] = [
    ("path", Prefix::Path),
    ("below", Prefix::Below),
    ("final", Prefix::Final),
    ("batch", Prefix::Batch),
];

/// The fields of `this`.
pub(crate) const TOKEN_FIGURES: [&str; 6] = [
    "tokens",
    "cut_off",
    "logprob",
    "entropy",
    "calls",
    "tool_calls",
];

/// What a game's formulas can see before each move.
const FACTS_IN_PLAY: [(&str, GameVariable); 3] = [
    ("view", GameVariable::View),
    ("legal", GameVariable::Legal),
    ("rules", GameVariable::Rules),
];

/// What they can see once the game is over.
const FACTS_AT_END: [(&str, GameVariable); 3] = [
    ("returns", GameVariable::Returns),
    ("illegal", GameVariable::Illegal),
    ("figures", GameVariable::Figures),
];

/// The moment at which a formula is evaluated, which limits what it can see.
#[derive(Clone, Copy)]
pub(crate) enum Moment<'a> {
    /// Before the turn with this index is played: `when`, `system`, `prompt`.
    Before(usize),
    /// The same, once for each sample.
    Script(usize),
    /// Once that turn has its text: `let`.
    After(usize),
    /// At that turn, once the tree is complete: `reward`.
    Complete(usize),
    /// The same, in an advantage term, which also sees the turn's role and team.
    Advantage(usize, &'a str, &'a str),
    /// At the root, once the tree is complete: metrics and the payoff.
    Root,
}

/// A scenario's symbol table. Turns are numbered in file order, a block before the turns in it.
#[derive(Clone, Default)]
pub(crate) struct Names {
    defined: IndexMap<String, Definition>,
    /// The turns of each outermost block.
    pub(crate) blocks: Vec<Range<usize>>,
    functions: Vec<String>,
    pub(crate) pools: Vec<String>,
    /// Whether the turns are the seats of a game.
    seated: bool,
}

#[derive(Clone)]
struct Definition {
    /// The turns that give it a value, in order.
    turns: Vec<usize>,
    /// A `score` has no value during play.
    is_score: bool,
    place: Place,
}

impl Names {
    pub(crate) fn new(functions: Vec<String>, pools: Vec<String>, seated: bool) -> Names {
        Names {
            functions,
            pools,
            seated,
            ..Names::default()
        }
    }

    /// How each name is spelt, in the order of their [`Name`]s.
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.defined.keys().map(String::as_str)
    }

    pub(crate) fn len(&self) -> usize {
        self.defined.len()
    }

    /// Records that `turn` gives `name` a value. Several turns may define the same name.
    pub(crate) fn define(
        &mut self,
        name: &str,
        turn: usize,
        is_score: bool,
        place: &Place,
    ) -> Result<Name, Error> {
        let refuse = |cause: String| {
            let help = "choose another name; a turn without an `id` takes its role's name";
            Err(place.error(cause).with_help(help))
        };
        if is_reserved(name) || is_reserved_function(name) {
            return refuse(format!("the name `{name}` is reserved"));
        }
        if self.functions.iter().any(|word| word == name) {
            return refuse(format!("`{name}` already names a function"));
        }
        let entry = self.defined.entry(name.to_owned());
        let index = entry.index();
        let first = entry.or_insert_with(|| Definition {
            turns: Vec::new(),
            is_score,
            place: place.clone(),
        });
        if first.turns.contains(&turn) {
            return refuse(format!("this turn defines `{name}` twice"));
        }
        if first.is_score != is_score {
            let first = &first.place;
            return refuse(format!(
                "`{name}` cannot be both a `score` and a value of play; see {first}"
            ));
        }
        first.turns.push(turn);
        Ok(Name(index))
    }

    /// The `score` names, or else the other names, that any of `turns` defines.
    pub(crate) fn within(&self, turns: Range<usize>, is_score: bool) -> Vec<Name> {
        let names = self.defined.values().enumerate();
        let inside = names.filter(|(_, name)| {
            name.is_score == is_score && name.turns.iter().any(|turn| turns.contains(turn))
        });
        inside.map(|(index, _)| Name(index)).collect()
    }

    /// The index of the first turn that can play no part in the value of `name`. A `score` can look
    /// at any turn.
    pub(crate) fn settled_after(&self, name: Name) -> usize {
        let definition = &self.defined[name.0];
        let last = definition.turns.last().copied().unwrap_or(0);
        match self.blocks.iter().find(|block| block.contains(&last)) {
            _ if definition.is_score => usize::MAX,
            Some(block) => block.end,
            None => last + 1,
        }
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

    /// Resolves every variable and function that a formula uses at `moment`.
    pub(crate) fn bind(&self, formula: &Arc<Formula>, moment: Moment) -> Result<Bound, Error> {
        let mut references = Vec::new();
        for (word, span) in &formula.usage.variables {
            references.push(self.bind_variable(formula, word, span, moment)?);
        }
        for (word, span) in &formula.usage.called {
            let function = self.resolve_function(word);
            references.push(function.map_err(|cause| formula.error_at(span, cause))?);
        }
        for (owner, name, span) in &formula.usage.attributes {
            if owner == "pools" && !self.pools.contains(name) {
                return Err(formula.error_at(span, unknown("pool", name, &self.pools)));
            }
            let is_this = owner == "this" && references.contains(&Reference::This);
            if is_this && !TOKEN_FIGURES.contains(&name.as_str()) {
                return Err(formula.error_at(span, unknown("figure", name, TOKEN_FIGURES)));
            }
        }
        // A `score` may well be a list.
        if !formula.key.starts_with("score.") {
            self.check_single_values(formula, moment)?;
        }
        Ok(Bound {
            references,
            formula: formula.clone(),
        })
    }

    fn bind_variable(
        &self,
        formula: &Formula,
        word: &str,
        span: &Range<usize>,
        moment: Moment,
    ) -> Result<Reference, Error> {
        let error = |cause| formula.error_at(span, cause);
        let is_local = formula.usage.locals.contains(word);
        match self.resolve(word, moment) {
            Ok(Reference::Lists(..) | Reference::Reasoning(_) | Reference::This) | Err(_)
                if is_local =>
            {
                Ok(Reference::Local)
            }
            Ok(Reference::Lists(prefix, _)) => Ok(Reference::Lists(
                prefix,
                self.listed(formula, word, moment)?,
            )),
            Ok(Reference::Reasoning(_)) => {
                let mut replies = Vec::new();
                for (name, _) in self.listed(formula, word, moment)? {
                    let reply = self.resolve(&name, moment).map_err(error)?;
                    replies.push((name, reply));
                }
                Ok(Reference::Reasoning(replies))
            }
            resolved => resolved.map_err(error),
        }
    }

    fn resolve_function(&self, word: &str) -> Result<Reference, String> {
        if let Some(index) = self.functions.iter().position(|own| own == word) {
            return Ok(Reference::Function(index));
        }
        if function_names().any(|known| known == word) {
            return Ok(Reference::Local);
        }
        let built_in = function_names().map(str::to_owned);
        Err(unknown(
            "function",
            word,
            self.functions.iter().cloned().chain(built_in),
        ))
    }

    /// Refuses a later turn's name, which is a list, where the formula needs a single value.
    fn check_single_values(&self, formula: &Formula, moment: Moment) -> Result<(), Error> {
        let usage = &formula.usage;
        let whole = usage
            .variables
            .iter()
            .filter(|(name, _)| *name == formula.source.trim());
        for (name, span) in whole.chain(usage.scalar_uses.iter().map(|(name, span)| (name, span))) {
            if matches!(self.resolve(name, moment), Ok(Reference::Down(_)))
                && !usage.locals.contains(name)
            {
                let cause = format!(
                    "`{name}` belongs to a later turn, so it is a list here; take its mean(...), any(...) or all(...)"
                );
                return Err(formula.error_at(span, cause));
            }
        }
        Ok(())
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
            true if definition.is_score => Err(format!(
                "`{word}` is a `score`, known only once the step's trees are complete"
            )),
            _ => Ok(Name(index)),
        })
    }

    /// What a variable means at `moment`, or why it means nothing there.
    fn resolve(&self, word: &str, moment: Moment) -> Result<Reference, String> {
        let fact = self.facts(moment).iter().find(|(name, _)| *name == word);
        // A role may be called `figures`, and its turn then has that name.
        if let Some(&(_, fact)) = fact
            && !(fact == GameVariable::Figures && self.defined.contains_key(word))
        {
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
        match self.find(word, moment) {
            Some(name) => self.resolve_defined(word, name?, moment),
            None => self.resolve_built_in(word, moment),
        }
    }

    fn facts(&self, moment: Moment) -> &'static [(&'static str, GameVariable)] {
        match (self.seated, moment.in_play()) {
            (false, _) => &[],
            (true, true) => &FACTS_IN_PLAY,
            (true, false) => &FACTS_AT_END,
        }
    }

    fn resolve_built_in(&self, word: &str, moment: Moment) -> Result<Reference, String> {
        match (word, moment, moment.turn()) {
            ("task", ..) => Ok(Reference::Task),
            ("step", ..) => Ok(Reference::Step),
            ("pools", ..) => Ok(Reference::Pools),
            ("reasoning", ..) => Ok(Reference::Reasoning(Vec::new())),
            ("this", Moment::After(_) | Moment::Complete(_) | Moment::Advantage(..), _) => Ok(Reference::This),
            ("this", ..) => Err("`this` is known only in a turn that has its reply; give the figure a name there with `let`".to_owned()),
            ("sample", Moment::Script(_), _) => Ok(Reference::Sample),
            ("role", Moment::Advantage(_, name, _), _)
            | ("team", Moment::Advantage(_, _, name), _) => Ok(Reference::Constant(name.into())),
            ("seat", _, Some(seat)) if self.seated => Ok(Reference::Constant(seat.into())),
            _ if self.functions.iter().any(|own| own == word) => Err(format!(
                "`{word}` is a function: call it, as in {word}(...)"
            )),
            _ => {
                let facts = self.facts(moment).iter().map(|&(name, _)| name);
                let known = self.words().chain(["task", "step"]).chain(facts);
                Err(unknown("name", word, known))
            }
        }
    }

    /// Decides whether a name that some turn defines is looked for up the tree or down it.
    fn resolve_defined(&self, word: &str, name: Name, moment: Moment) -> Result<Reference, String> {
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
            | Self::Advantage(turn, ..) => Some(turn),
            Self::Root => None,
        }
    }
}
