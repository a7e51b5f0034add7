//! One turn or block, compiled.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::error::Place;
use crate::scenario::agent::Agent;
use crate::scenario::names::{Bound, Name};
use crate::scenario::teacher::TeacherRule;

/// A turn or a block. Each formula is the compiled form of the key with the same name.
pub(crate) struct TurnRule {
    /// Empty for a turn with no role and no `id`.
    pub(crate) id: String,
    pub(crate) name: Option<Name>,
    pub(crate) place: Place,
    /// How many blocks it is in.
    pub(crate) depth: usize,
    /// The index of the first turn that comes after it and after everything inside it.
    pub(crate) end: usize,
    pub(crate) role: Option<String>,
    pub(crate) block: Option<Block>,
    pub(crate) samples: Option<Bound>,
    pub(crate) when: Option<Bound>,
    pub(crate) chat_formulas: ChatFormulas,
    pub(crate) history: History,
    /// From `tools` or `agent`.
    pub(crate) agent: Option<Arc<Agent>>,
    pub(crate) script: Option<Bound>,
    /// The script of each fixed opponent that has one for this turn's role.
    pub(crate) opponent_scripts: IndexMap<String, Bound>,
    pub(crate) choices: Option<Bound>,
    pub(crate) reply: Option<Bound>,
    pub(crate) end_token: bool,
    pub(crate) reply_of: Option<String>,
    /// In dependency order.
    pub(crate) lets: Vec<(Name, Bound)>,
    pub(crate) keep: Option<Bound>,
    pub(crate) scores: Vec<(Name, Bound)>,
    pub(crate) reward: Option<Bound>,
    pub(crate) learn: Option<Bound>,
    pub(crate) teacher: Option<TeacherRule>,
    pub(crate) clip: Option<Bound>,
    /// For each entry of `add`, the index of its pool and the expression for the item.
    pub(crate) pool_additions: Vec<(usize, Bound)>,
    /// The advantage terms whose groups can hold it.
    pub(crate) memberships: Vec<Membership>,
}

pub(crate) struct Block {
    pub(crate) each: Option<Bound>,
    pub(crate) until: Option<Bound>,
    pub(crate) parallel: bool,
}

/// The formulas that a chat is made from, in the order in which they appear in it.
pub(crate) struct ChatFormulas {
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

/// Something that the members of an advantage group agree on.
pub(crate) enum GroupBy {
    Fork,
    Episode,
    Task,
    State,
    Turn,
    /// A role or a team, which the file alone decides.
    Fixed(String),
    Value(Bound),
}

/// An advantage term as it applies to one turn of the file.
pub(crate) struct Membership {
    /// An index into the scenario's `terms`.
    pub(crate) term: usize,
    pub(crate) by: Vec<GroupBy>,
    pub(crate) of: Option<Bound>,
    pub(crate) among: Option<Bound>,
    /// Only the turns of the term's own role have a weight.
    pub(crate) weight: Option<Bound>,
    /// A term with a critic has this.
    pub(crate) lambda: Option<Bound>,
    pub(crate) sees: Option<Bound>,
}

impl TurnRule {
    pub(crate) fn is_played_by(&self, role: &str) -> bool {
        self.role.as_deref() == Some(role)
    }

    /// Whether it can be trained without a reward.
    pub(crate) fn distils(&self) -> bool {
        self.teacher
            .as_ref()
            .is_some_and(|teacher| teacher.distil.is_some())
    }

    pub(crate) fn is_given(&self) -> bool {
        self.reply.is_some() || self.reply_of.is_some()
    }

    /// The names that it gives a value during play.
    pub(super) fn binds(&self) -> impl Iterator<Item = Name> {
        self.name
            .into_iter()
            .chain(self.lets.iter().map(|(name, _)| *name))
    }

    /// The formulas that are evaluated only if the turn is played.
    pub(crate) fn body(&self) -> impl Iterator<Item = &Bound> {
        let ChatFormulas {
            system,
            messages,
            prompt,
        } = &self.chat_formulas;
        let single = [
            system,
            messages,
            prompt,
            &self.samples,
            &self.script,
            &self.choices,
            &self.reply,
            &self.keep,
        ];
        let block = self
            .block
            .iter()
            .flat_map(|block| [&block.each, &block.until]);
        (single.into_iter().chain(block).flatten())
            .chain(self.lets.iter().map(|(_, bound)| bound))
            .chain(self.scoring())
            .chain(self.opponent_scripts.values())
    }

    /// Those of its formulas that are evaluated once the episode is over.
    pub(crate) fn scoring(&self) -> impl Iterator<Item = &Bound> {
        (self.reward.iter().chain(&self.learn).chain(&self.clip))
            .chain(self.teacher.iter().flat_map(TeacherRule::formulas))
            .chain(self.scores.iter().map(|(_, bound)| bound))
            .chain(self.pool_additions.iter().map(|(_, bound)| bound))
    }
}
