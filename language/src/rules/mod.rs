//! The rules of a game, compiled: its turns and its metrics.

mod draft;
mod order;
mod size;

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;

use crate::document::{Node, Section};
use crate::error::{Error, Place};
use crate::expr::{Formula, not_yet_known};
use crate::names::{Bound, Moment, Name, Names, Reference};
use crate::scenario::Membership;
use crate::tasks::Task;
use draft::Drafts;

pub(crate) use size::{LONGEST_PATH, MOST_TURNS_PLAYED};

pub(crate) struct Rules {
    pub(crate) names: Names,
    /// In file order, a block before the turns in it.
    pub(crate) turns: Vec<TurnRule>,
    /// The `score` names, in dependency order.
    pub(crate) scores: Vec<Name>,
    pub(crate) metrics: IndexMap<String, Bound>,
}

pub(crate) struct TurnRule {
    /// Empty for a turn with no role and no `id`.
    pub(crate) id: String,
    pub(crate) name: Option<Name>,
    pub(crate) place: Place,
    /// How many blocks it is in.
    pub(crate) depth: usize,
    /// The index of the first turn after it and all that it holds.
    pub(crate) end: usize,
    pub(crate) role: Option<String>,
    pub(crate) block: Option<Block>,
    pub(crate) samples: Option<Bound>,
    pub(crate) when: Option<Bound>,
    pub(crate) wording: Wording,
    pub(crate) history: History,
    pub(crate) script: Option<Bound>,
    /// The script of each fixed opponent that has one for this turn's role.
    pub(crate) stand_ins: IndexMap<String, Bound>,
    pub(crate) choices: Option<Bound>,
    /// In dependency order.
    pub(crate) lets: Vec<(Name, Bound)>,
    pub(crate) keep: Option<Bound>,
    pub(crate) scores: Vec<(Name, Bound)>,
    pub(crate) reward: Option<Bound>,
    pub(crate) learn: Option<Bound>,
    /// By the pool's index.
    pub(crate) additions: Vec<(usize, Bound)>,
    /// The advantage terms whose groups can hold it.
    pub(crate) memberships: Vec<Membership>,
}

pub(crate) struct Block {
    pub(crate) each: Option<Bound>,
    pub(crate) until: Option<Bound>,
    pub(crate) parallel: bool,
}

/// What a chat is made from, in this order.
pub(crate) struct Wording {
    pub(crate) system: Option<Bound>,
    pub(crate) messages: Option<Bound>,
    pub(crate) prompt: Option<Bound>,
}

/// Which of its role's earlier turns a turn is shown.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum History {
    None,
    Path,
    /// Those in the current pass of the block with this index.
    Pass(usize),
}

/// A role's templates, whose names get a meaning only at a turn.
pub(crate) struct Templates {
    pub(crate) system: Option<Arc<Formula>>,
    pub(crate) script: Option<Arc<Formula>>,
}

impl Rules {
    /// `seats` holds the turns that a game stands for, if there is one, and `names` the functions
    /// and the pools.
    pub(crate) fn read(
        root: &mut Section,
        mut seats: Option<Node>,
        roles: &IndexMap<String, Templates>,
        mut names: Names,
    ) -> Result<Rules, Error> {
        names.seated = seats.is_some();
        let node = match &mut seats {
            Some(seats) => seats,
            None => root.require("turns")?,
        };
        let (names, turns) = Drafts::read(node, roles, names)?;
        size::worst_case(&turns)?;
        let metrics = root.each("metrics", |name, node| {
            check_metric_name(name, &node.key)?;
            let formula = Formula::expression(&format!("metrics.{name}"), node)?;
            names.bind(&Arc::new(formula), Moment::Root)
        })?;
        Ok(Rules {
            scores: order::scores(&turns)?,
            names,
            turns,
            metrics,
        })
    }

    /// The most replies in an episode, and whether the file alone decides that number.
    pub(crate) fn most_replies(&self) -> (u64, bool) {
        size::worst_case(&self.turns).unwrap_or((MOST_TURNS_PLAYED, false))
    }

    /// For each turn, whether it is sure to be skipped, judged before any play.
    pub(crate) fn skipped(&self, task: &Task, step: Option<u64>) -> Vec<bool> {
        let (mut bound, mut skipped) = (vec![false; self.names.len()], Vec::new());
        while let Some(turn) = self.turns.get(skipped.len()) {
            let ruled_out = turn.when.as_ref().is_some_and(|when| {
                let values = when.references.iter().map(|reference| match reference {
                    Reference::Task => task.fields.clone(),
                    Reference::Step => step.map_or_else(not_yet_known, Value::from),
                    Reference::Up(name) if !bound[name.0] => Value::from(()),
                    Reference::Local => Value::UNDEFINED,
                    _ => not_yet_known(),
                });
                let verdict = when.formula.evaluate(values.collect(), None);
                verdict.is_ok_and(|verdict| !verdict.is_true())
            });
            if ruled_out {
                skipped.resize(turn.end, true);
                continue;
            }
            // In a block, any of its names may have a value from an earlier pass.
            for name in self.turns[skipped.len()..turn.end]
                .iter()
                .flat_map(TurnRule::binds)
            {
                bound[name.0] = true;
            }
            skipped.push(false);
        }
        skipped
    }
}

impl TurnRule {
    pub(crate) fn is_played_by(&self, role: &str) -> bool {
        self.role.as_deref() == Some(role)
    }

    /// The names that it binds during play.
    fn binds(&self) -> impl Iterator<Item = Name> {
        self.name
            .into_iter()
            .chain(self.lets.iter().map(|(name, _)| *name))
    }

    /// The formulas that are evaluated only if the turn is played.
    pub(crate) fn body(&self) -> impl Iterator<Item = &Bound> {
        let Wording {
            system,
            messages,
            prompt,
        } = &self.wording;
        let single = [
            system,
            messages,
            prompt,
            &self.samples,
            &self.script,
            &self.choices,
            &self.keep,
            &self.reward,
            &self.learn,
        ];
        let block = self
            .block
            .iter()
            .flat_map(|block| [&block.each, &block.until]);
        let named = self.lets.iter().chain(&self.scores).map(|(_, bound)| bound);
        (single.into_iter().chain(block).flatten())
            .chain(named)
            .chain(self.additions.iter().map(|(_, bound)| bound))
            .chain(self.stand_ins.values())
    }
}

/// Compiles the formula at `key`, if there is one.
pub(crate) fn compile(
    section: &Section,
    key: &str,
    compile: fn(&str, &Node) -> Result<Formula, Error>,
) -> Result<Option<Arc<Formula>>, Error> {
    let formula = section.get(key).map(|node| compile(key, node));
    Ok(formula.transpose()?.map(Arc::new))
}

fn check_metric_name(name: &str, place: &Place) -> Result<(), Error> {
    let reason = if name.is_empty() {
        "it is empty"
    } else if name == "step" {
        "that key holds the step's number"
    } else if name.contains('/') {
        "keys with `/` are the engine's"
    } else if name.ends_with("_seconds") || name.ends_with("_per_second") {
        "that ending marks clock readings"
    } else {
        return Ok(());
    };
    Err(place.error(format!(
        "`{name}` cannot name a metric in metrics.jsonl: {reason}"
    )))
}
