//! What a scored turn brings to each advantage term.

use std::collections::HashMap;
use std::fmt::Write;

use super::outcome::{Scoring, all};
use super::tree::Kind;
use super::{Halt, Turn};
use crate::scenario::{By, Membership};

/// A turn's place in one [`Term`](crate::Term).
#[derive(Clone, Debug, PartialEq)]
pub struct AdvantageInput {
    /// The term's index in the scenario.
    pub term: usize,
    /// Equal for the step's turns that agree on the term's `by` keys.
    pub group: String,
    /// The reward, or what the term takes in its place.
    pub value: f64,
    /// Whether it supplies the group's mean and deviation.
    pub among: bool,
    /// The term's weight for this turn.
    pub weight: f64,
}

impl Scoring<'_, '_> {
    /// Gives their claims to the turns, which are those of `nodes`.
    pub(super) fn claim(&self, turns: &mut [Turn], nodes: &[usize]) -> Result<(), Halt> {
        let (scenario, tree) = (self.episode.scenario, &self.episode.tree);
        let mut values = Vec::new();
        for (index, (turn, &node)) in turns
            .iter()
            .zip(nodes)
            .enumerate()
            .filter(|(_, (turn, _))| turn.reward.is_some())
        {
            for membership in &scenario.rules.turns[tree.nodes[node].at.turn].memberships {
                // A turn that is not trained still adds to the returns of those before it.
                if turn.learn || scenario.terms[membership.term].discount > 0.0 {
                    let value = membership
                        .of
                        .as_ref()
                        .map_or(Ok(turn.reward), |of| self.number(of, node));
                    values.push(value.map(|value| value.map(|value| (index, membership, value))));
                }
            }
        }
        let mut values: Vec<_> = all(values.into_iter())?
            .ok_or(Halt::Wait)?
            .into_iter()
            .flatten()
            .collect();
        if scenario.terms.iter().any(|term| term.discount > 0.0) {
            let mut series: HashMap<_, HashMap<_, _>> = HashMap::new();
            for (index, membership, value) in &mut values {
                series
                    .entry((membership.term, &turns[*index].role))
                    .or_default()
                    .insert(nodes[*index], value);
            }
            series.into_iter().for_each(|((term, _), values)| {
                self.discount(scenario.terms[term].discount, values)
            });
        }
        let claims = values
            .into_iter()
            .filter(|(index, ..)| turns[*index].learn)
            .map(|(index, membership, value)| {
                Ok((
                    index,
                    self.place(&turns[index], nodes[index], membership, value)?,
                ))
            });
        for (index, claim) in all(claims)?.ok_or(Halt::Wait)? {
            turns[index].claims.push(claim);
        }
        Ok(())
    }

    /// Turns one role's values, by node, into returns: each gains `discount` times the return of the
    /// role's next turn, averaged over the branches that go on from it.
    fn discount(&self, discount: f64, mut values: HashMap<usize, &mut f64>) {
        let tree = &self.episode.tree;
        let mut returns = vec![0.0; tree.nodes.len()];
        for &index in self.layout.order.iter().rev() {
            let node = &tree.nodes[index];
            let mut next: Vec<_> = node
                .children
                .iter()
                .copied()
                .filter(|&child| !tree.nodes[child].dropped)
                .collect();
            match node.kind {
                // The join is reached through the passes.
                Kind::Gate { .. } if next.len() > 1 => drop(next.pop()),
                _ if next.is_empty() => next.extend(tree.join_after(index)),
                _ => {}
            }
            returns[index] =
                next.iter().map(|&next| returns[next]).sum::<f64>() / next.len().max(1) as f64;
            if let Some(value) = values.get_mut(&index) {
                **value += discount * returns[index];
                returns[index] = **value;
            }
        }
    }

    fn place(
        &self,
        turn: &Turn,
        node: usize,
        membership: &Membership,
        value: f64,
    ) -> Result<AdvantageInput, Halt> {
        let (index, tree) = (self.index, &self.episode.tree);
        let mut group = String::new();
        for by in &membership.by {
            // Debug quotes text, so that no two lists of keys spell the same group.
            let _ = match by {
                By::Fork => write!(group, "{:?} ", turn.fork.map(|fork| (index, fork))),
                By::Episode => write!(group, "{index} "),
                By::Task => write!(group, "{:?} ", self.episode.task.fields),
                By::State => write!(group, "{:?} ", turn.messages),
                By::Turn => {
                    let passes = tree.passes(tree.nodes[node].at).map(|pass| pass.index);
                    write!(group, "{:?} {:?} ", turn.id, passes.collect::<Vec<_>>())
                }
                By::Fixed(name) => write!(group, "{name:?} "),
                By::Value(bound) => write!(group, "{:?} ", self.value(bound, node)?),
            };
        }
        let among = membership
            .among
            .as_ref()
            .map(|among| self.holds(among, node))
            .transpose()?;
        let weight = membership
            .weight
            .as_ref()
            .map_or(Ok(Some(1.0)), |weight| self.number(weight, node))?;
        Ok(AdvantageInput {
            term: membership.term,
            group,
            value,
            among: among.unwrap_or(true),
            weight: weight.unwrap_or(0.0),
        })
    }
}
