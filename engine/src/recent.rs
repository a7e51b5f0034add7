//! The trainable turns of a step and of those that it replays.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use coevo_agents::Batch;

use crate::trainer::Launch;

const IMPORTANCE_CAP: f64 = 2.0;

/// By role, and then by policy.
type Batches<'s> = BTreeMap<&'s str, BTreeMap<Arc<str>, Batch>>;

/// Oldest first.
#[derive(Default)]
pub(crate) struct Recent<'s>(VecDeque<(Launch, Batches<'s>)>);

impl<'s> Recent<'s> {
    pub fn add(&mut self, launch: Launch, batches: Batches<'s>) {
        // A side must not go on learning from replays once its spell is over.
        self.0.retain(|(older, _)| older.side == launch.side);
        self.0.push_back((launch, batches));
    }

    pub fn keep(&mut self, steps: usize) {
        self.0.drain(..self.0.len().saturating_sub(steps));
    }

    /// By role, a policy's turns; and their mean staleness, if there are any. `life` runs from the
    /// policy's last reset, before which its turns were another's, to the step that trains on them.
    pub fn gather(
        &self,
        policy: &str,
        life: Range<u64>,
        cap: Option<f64>,
    ) -> (BTreeMap<&'s str, Batch>, Option<f64>) {
        let (mut all, mut turns, mut total) = (BTreeMap::<_, Batch>::new(), 0, 0);
        for (launch, batches) in self
            .0
            .iter()
            .filter(|(launch, _)| life.contains(&launch.begun))
        {
            let staleness = life.end - 1 - launch.begun;
            for (&role, mut batch) in batches
                .iter()
                .filter_map(|(role, own)| Some((role, own.get(policy)?.clone())))
            {
                (turns, total) = (
                    turns + batch.turns(),
                    total + staleness as usize * batch.turns(),
                );
                if staleness > 0 {
                    batch.age(cap.unwrap_or(IMPORTANCE_CAP));
                }
                match all.get_mut(role) {
                    Some(older) => older.append(batch),
                    None => drop(all.insert(role, batch)),
                }
            }
        }
        (all, (turns > 0).then(|| total as f64 / turns as f64))
    }
}
