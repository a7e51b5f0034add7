//! Taking a run's state, saving it, and going on from a saved one.

use super::Run;
use crate::Result;
use crate::checkpoint::{FORMAT, Record, Saved, State, Training};

impl Run<'_> {
    /// The run as it stands; without `whole`, only what a snapshot holds.
    pub(super) async fn state(&self, step: u64, whole: bool) -> Result<State> {
        let latest = self.scenario.local_policies().map(|policy| {
            let (version, weights) = self.stage.registry.latest(policy)?;
            Ok(((policy.to_owned(), version), (policy.to_owned(), weights)))
        });
        let (versions, weights) = latest.collect::<Result<_>>()?;
        let league = match &self.league {
            Some(league) => Some(
                league
                    .visit(move |standings| standings.saved(whole))
                    .await?,
            ),
            None => None,
        };
        let training = whole.then(|| Training {
            logs: self.recorder.extent(),
            spell: self.spell.clone(),
            baselines: self.trainer.baselines.clone(),
            health: self.health.clone(),
        });
        let learners = self.trainer.learners.iter().filter(|_| whole);
        Ok(State {
            record: Record {
                format: FORMAT,
                step,
                versions,
                league,
                training,
            },
            optimizers: learners
                .map(|(learner, _)| (learner.policy().to_owned(), learner.optimizer.clone()))
                .collect(),
            pools: self.stage.pools.borrow().clone(),
            weights,
        })
    }

    /// Takes up a checkpoint, whose weights the stage already has, and drops all that came after it.
    pub(super) async fn restore(&mut self, saved: Option<Saved>) -> Result<()> {
        let Some((saved, training)) = saved
            .as_ref()
            .and_then(|saved| Some((saved, saved.record.training.clone()?)))
        else {
            self.checkpoints.rewind(None)?;
            return Ok(self.recorder.rewind(Default::default())?);
        };
        let registry = &self.stage.registry;
        self.checkpoints
            .lend(saved.step(), self.scenario, registry)?;
        for (policy, &version) in &saved.record.versions {
            registry.publish(policy, version, registry.latest(policy)?.1)?;
        }
        for (learner, _) in &mut self.trainer.learners {
            learner.optimizer = saved.optimizer(learner.policy())?;
        }
        if let Some((league, table)) = self.league.as_ref().zip(saved.record.league.clone()) {
            league.visit(|standings| standings.restore(table)).await?;
        }
        self.stage.pools.replace(saved.pools(self.scenario)?);
        (self.spell, self.trainer.baselines, self.health) =
            (training.spell, training.baselines, training.health);
        self.checkpoints.rewind(Some(saved.step()))?;
        self.recorder.rewind(training.logs)?;
        self.committed = Some(self.state(saved.step(), true).await?);
        Ok(())
    }

    /// Leaves the folder at the last complete step, with a checkpoint of it, and returns that step.
    pub(super) fn save(&mut self) -> Result<Option<u64>> {
        let Some((state, training)) = self
            .committed
            .as_ref()
            .and_then(|state| Some((state, state.record.training.as_ref()?)))
        else {
            return Ok(None);
        };
        // The logs first: a checkpoint must never be on the disk without them.
        self.recorder.rewind(training.logs)?;
        self.checkpoints.rewind(Some(state.record.step))?;
        self.checkpoints
            .checkpoint(state, self.scenario.train.keep_checkpoints)?;
        Ok(Some(state.record.step))
    }
}
