//! The episodes of later steps, which are played while an earlier step is being trained on.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};

use crate::Result;
use crate::rollout::{RolloutStart, Trajectory};
use crate::store::StartedRollout;

type Rollout<'s> = MaybeDone<LocalBoxFuture<'s, Result<Vec<Trajectory>>>>;
type Queue<'s> = VecDeque<(Arc<StartedRollout>, Rollout<'s>)>;

/// A queue of rollouts, one for each step that has been started. Clones share the queue.
#[derive(Clone)]
pub(super) struct Prefetch<'s> {
    queue: Rc<RefCell<Queue<'s>>>,
    /// How many steps beyond the current one may be playing. It is 0 in a synchronous run.
    lead: u64,
    last_step: u64,
}

impl<'s> Prefetch<'s> {
    pub fn new(lead: u64, last_step: u64) -> Self {
        Self {
            queue: Rc::default(),
            lead,
            last_step,
        }
    }

    /// The steps whose episodes should be started before `step` is trained.
    pub fn steps_to_start(&self, step: u64) -> RangeInclusive<u64> {
        step + self.queue.borrow().len() as u64..=self.last_step.min(step + self.lead)
    }

    pub fn started(&self) -> Vec<Arc<StartedRollout>> {
        self.queue
            .borrow()
            .iter()
            .map(|(started, _)| started.clone())
            .collect()
    }

    /// An error in drawing a step's episodes is kept until that step's turn, so that the steps before
    /// it are still trained and saved.
    pub fn push(
        &self,
        started: Arc<StartedRollout>,
        rollout: Result<impl Future<Output = Result<Vec<Trajectory>>> + 's>,
    ) {
        let rollout: Rollout = maybe_done(Box::pin(async { rollout?.await }));
        self.queue.borrow_mut().push_back((started, rollout));
    }

    /// Waits for the oldest rollout to finish.
    pub async fn next(&self) -> Result<(RolloutStart, Vec<Trajectory>)> {
        let oldest = self.queue.borrow_mut().pop_front();
        let (started, mut rollout) =
            oldest.expect("a step's episodes are started before it is trained");
        (&mut rollout).await;
        let trajectories = Pin::new(&mut rollout).take_output();
        Ok((
            started.start,
            trajectories.expect("the rollout has just finished")?,
        ))
    }

    /// Drops the rollouts that are under way, which ends their programs and frees their memory.
    pub fn cancel(&self) {
        self.queue.take();
    }

    /// Runs `work`, and lets the queued rollouts make progress whenever it waits.
    pub async fn run_beside<W: Future>(&self, work: W) -> W::Output {
        let mut work = pin!(work);
        poll_fn(|context| {
            let done = work.as_mut().poll(context);
            for (_, rollout) in self.queue.borrow_mut().iter_mut() {
                let _ = Pin::new(rollout).poll(context);
            }
            done
        })
        .await
    }
}
