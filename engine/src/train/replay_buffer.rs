//! The trainable turns of the current step and of the steps that `train.replay` uses again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use coevo_agents::{TurnBatch, TurnLoss};

use crate::advantage::Advantages;
use crate::rollout::{RolloutStart, Trajectory};
use crate::store::StoredStep;

/// What one policy is to be trained on.
#[derive(Default)]
pub(super) struct Replayed {
    pub by_role: BTreeMap<String, TurnBatch>,
    /// The mean over the turns of how many updates old their weights are. It is `None` without turns.
    pub staleness: Option<f64>,
}

/// The oldest step comes first.
#[derive(Default)]
pub(super) struct ReplayBuffer(pub Vec<Arc<StoredStep>>);

impl ReplayBuffer {
    /// Stores each turn that local weights sampled and that has an advantage, and what the critics learn from.
    pub fn add(
        &mut self,
        start: RolloutStart,
        trajectories: &[Trajectory],
        advantages: &Advantages,
        cap: f64,
    ) {
        // When the other side starts learning, this side must stop, so its replays are dropped.
        self.0
            .retain(|older| older.start.learning_side == start.learning_side);
        let mut turns = BTreeMap::<_, BTreeMap<_, TurnBatch>>::new();
        for (episode, trajectory) in trajectories.iter().enumerate() {
            for (node, turn) in trajectory.outcome.turns.iter().enumerate() {
                if let Some(advantage) = advantages.values[episode][node]
                    && !trajectory.samples(turn).is_empty()
                    && let Some(policy) = &trajectory.player(turn).policy
                {
                    let by_role = turns.entry(policy.name.clone()).or_default();
                    let batch = by_role.entry(turn.role.clone()).or_default();
                    let mut tokens = advantages.tokens.get((episode, node));
                    // Each call of an agent is a sequence of its own, with the whole turn's advantage.
                    for sample in trajectory.samples(turn) {
                        let token_advantages = tokens
                            .as_mut()
                            .and_then(|rest| rest.split_off(..sample.tokens.len()));
                        batch.push(
                            sample,
                            TurnLoss {
                                advantage,
                                token_advantages,
                                clip: turn.clip,
                                cap,
                            },
                        );
                    }
                }
            }
        }
        for batch in &advantages.critic_batches {
            let by_role = turns.entry(batch.policy.as_str().into()).or_default();
            by_role
                .entry(batch.role.clone())
                .or_default()
                .append(batch.turns.clone());
        }
        self.0.push(Arc::new(StoredStep { start, turns }));
    }

    /// Drops all but the last `steps` steps.
    pub fn keep_last(&mut self, steps: usize) {
        self.0.drain(..self.0.len().saturating_sub(steps));
    }

    /// A policy's turns. `since_reset` runs from the policy's last reset to the step that will train on
    /// the turns. Turns from before a reset were played by what is in effect another policy.
    pub fn turns_of(&self, policy: &str, since_reset: Range<u64>, cap: f64) -> Replayed {
        let mut by_role = BTreeMap::<_, TurnBatch>::new();
        let mut count = 0;
        let mut total_staleness = 0;
        for StoredStep { start, turns } in self.0.iter().map(Arc::as_ref) {
            if !since_reset.contains(&start.after_step) {
                continue;
            }
            let staleness = (since_reset.end - 1 - start.after_step) as usize;
            for (role, mut batch) in turns.get(policy).cloned().unwrap_or_default() {
                count += batch.turns();
                total_staleness += staleness * batch.turns();
                if staleness > 0 {
                    batch.mark_stale(cap);
                }
                by_role.entry(role).or_default().append(batch);
            }
        }
        Replayed {
            by_role,
            staleness: (count > 0).then(|| total_staleness as f64 / count as f64),
        }
    }
}
