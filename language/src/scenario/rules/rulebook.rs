//! All of a scenario's turns and metrics, and what can be told from them before any play.

use indexmap::IndexMap;
use minijinja::Value;

use super::size;
use super::turn::{GroupBy, TurnRule};
use crate::config::MAX_TURNS_PER_EPISODE;
use crate::data::Task;
use crate::expr::not_yet_known;
use crate::scenario::names::{Bound, Name, Names, Reference};

pub(crate) struct Rules {
    pub(crate) names: Names,
    /// In file order, a block before the turns in it.
    pub(crate) turns: Vec<TurnRule>,
    /// The `score` names, in dependency order.
    pub(crate) scores: Vec<Name>,
    pub(crate) metrics: IndexMap<String, Bound>,
}

impl Rules {
    /// The formulas of the advantage terms, once for each turn that they apply to.
    pub(crate) fn advantage_formulas(&self) -> impl Iterator<Item = &Bound> {
        let memberships = self.turns.iter().flat_map(|turn| &turn.memberships);
        memberships.flat_map(|term| {
            let keys = term.by.iter().filter_map(|by| match by {
                GroupBy::Value(bound) => Some(bound),
                _ => None,
            });
            [
                &term.of,
                &term.among,
                &term.weight,
                &term.lambda,
                &term.sees,
            ]
            .into_iter()
            .flatten()
            .chain(keys)
        })
    }

    /// The most replies in an episode, and whether the file alone decides that number.
    pub(crate) fn max_replies(&self) -> (u64, bool) {
        size::worst_case(&self.turns).unwrap_or((MAX_TURNS_PER_EPISODE, false))
    }

    /// For each turn, whether it is sure to be skipped, judged before any play.
    pub(crate) fn skipped(&self, task: &Task, step: Option<u64>) -> Vec<bool> {
        let mut may_have_value = vec![false; self.names.len()];
        let mut skipped = Vec::new();
        while let Some(turn) = self.turns.get(skipped.len()) {
            let ruled_out = turn.when.as_ref().is_some_and(|when| {
                let values = when.references.iter().map(|reference| match reference {
                    Reference::Task => task.fields.clone(),
                    Reference::Step => step.map_or_else(not_yet_known, Value::from),
                    Reference::Up(name) if !may_have_value[name.0] => Value::from(()),
                    Reference::Local => Value::UNDEFINED,
                    _ => not_yet_known(),
                });
                let condition = when.formula.evaluate(values.collect(), None);
                condition.is_ok_and(|condition| !condition.is_true())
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
                may_have_value[name.0] = true;
            }
            skipped.push(false);
        }
        skipped
    }
}
