//! The turns, as `coevo check` describes them.

use super::Scenario;
use crate::rules::TurnRule;

/// A turn or a block.
#[derive(Clone, Debug, PartialEq)]
pub struct TurnPlan {
    /// The name of its text, or of a block's item; it may be empty.
    pub id: String,
    /// The role that plays it, if any.
    pub role: Option<String>,
    /// How many blocks it is in.
    pub depth: usize,
    /// For a block, whether it is parallel.
    pub block: Option<bool>,
    /// The source of each of `samples`, `when`, `each`, `until`, `choices`, `keep`, `reward` and
    /// `learn` that it has.
    pub formulas: Vec<(String, String)>,
}

impl TurnPlan {
    /// The source of one of its formulas.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.formulas
            .iter()
            .find(|(own, _)| own == key)
            .map(|(_, source)| source.as_str())
    }
}

impl Scenario {
    /// In file order, a block before the turns in it.
    pub fn turns(&self) -> Vec<TurnPlan> {
        let plan = |turn: &TurnRule| {
            let block = turn
                .block
                .iter()
                .flat_map(|block| [&block.each, &block.until]);
            let own = [
                &turn.samples,
                &turn.choices,
                &turn.keep,
                &turn.reward,
                &turn.learn,
            ];
            let formulas = [&turn.when].into_iter().chain(block).chain(own).flatten();
            TurnPlan {
                id: turn.id.clone(),
                role: turn.role.clone(),
                depth: turn.depth,
                block: turn.block.as_ref().map(|block| block.parallel),
                formulas: formulas
                    .map(|bound| (bound.formula.key.clone(), bound.formula.source.clone()))
                    .collect(),
            }
        };
        self.rules.turns.iter().map(plan).collect()
    }

    /// The most replies in an episode of `[[turns]]`, if the file alone decides that.
    pub fn most_replies(&self) -> Option<u64> {
        let (replies, known) = self.rules.most_replies();
        (known && self.game.is_none()).then_some(replies)
    }
}
