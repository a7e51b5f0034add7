//! An episode whose tree is complete, together with what its scoring formulas can see.

use crate::episode::eval::{Scope, StepBindings};
use crate::episode::state::{EpisodeState, NodeKind, TreeIndex};
use crate::scenario::rules::TurnRule;

pub(super) struct CompleteEpisode<'a> {
    pub(super) state: &'a EpisodeState<'a>,
    pub(super) index: &'a TreeIndex,
    /// `None` while the rest of the step is still being played.
    step: Option<&'a StepBindings<'a>>,
}

impl<'a> CompleteEpisode<'a> {
    pub(super) fn all(
        states: &'a [&'a mut EpisodeState<'_>],
        indexes: &'a [TreeIndex],
        step: Option<&'a StepBindings<'a>>,
    ) -> impl Iterator<Item = Self> {
        let episodes = states.iter().zip(indexes);
        episodes.map(move |(state, index)| Self { state, index, step })
    }

    pub(super) fn scope(&self, node: usize) -> Scope<'a> {
        Scope::after_play(self.state, node, self.index, self.step)
    }

    pub(super) fn rule(&self, node: usize) -> &'a TurnRule {
        &self.state.scenario.rules.turns[self.state.tree.nodes[node].at.turn]
    }

    /// The node and the rule of each sample and each pass that was played, in depth-first order.
    pub(super) fn played(&self) -> impl Iterator<Item = (usize, &'a TurnRule)> {
        let was_played = |&node: &usize| {
            matches!(
                self.state.tree.nodes[node].kind,
                NodeKind::Reply { .. } | NodeKind::Roleless
            )
        };
        let nodes = self.index.order.iter().copied().filter(was_played);
        nodes.map(|node| (node, self.rule(node)))
    }
}
