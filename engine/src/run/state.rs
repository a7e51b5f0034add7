//! Taking a run's state, saving it, and going on from a saved one.

use super::Run;
use std::path::Path;

use coevo_reports::Extent;

use crate::checkpoint::{FORMAT, Record, Saved, State, Training};
use crate::{Error, Event, Result};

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
            rewards: self.rewards.clone(),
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

    /// Takes up a checkpoint, whose weights the stage already has, and sets aside all that came after it.
    pub(super) async fn restore(&mut self, saved: Option<Saved>) -> Result<()> {
        let Some((saved, training)) = saved
            .as_ref()
            .and_then(|saved| Some((saved, saved.record.training.clone()?)))
        else {
            return self.set_aside(None, Extent::default());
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
        self.rewards = training.rewards;
        self.set_aside(Some(saved.step()), training.logs)?;
        self.committed = Some(self.state(saved.step(), true).await?);
        Ok(())
    }

    /// Moves what was saved and logged after `step`, or everything, into a new folder in `set-aside/`.
    fn set_aside(&mut self, step: Option<u64>, logs: Extent) -> Result<()> {
        let later = self.checkpoints.after(step);
        if later.is_empty() && logs == self.recorder.extent() {
            return Ok(());
        }
        let run = self.folder.path();
        let mut places = (1..).map(|number: u64| run.join(format!("set-aside/{number}")));
        let place = places.find(|place| !place.exists()).unwrap_or_default();
        let make = |folder: &Path| {
            std::fs::create_dir_all(folder).map_err(|error| Error::write(folder, error))
        };
        make(&place)?;
        for folder in later {
            let target = place.join(folder.strip_prefix(run).unwrap_or(&folder));
            make(target.parent().unwrap_or(&place))?;
            std::fs::rename(&folder, &target).map_err(|error| Error::write(&target, error))?;
        }
        self.recorder.copy_beyond(logs, &place)?;
        self.recorder.rewind(logs)?;
        let since = step.map_or("before its first checkpoint".to_owned(), |step| {
            format!("after step {step}")
        });
        (self.observer)(Event::Warning {
            text: &format!(
                "what the run wrote {since} is done again, and is kept in {}",
                place.display()
            ),
        });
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
        self.checkpoints.rewind(state.record.step)?;
        self.checkpoints
            .checkpoint(state, self.scenario.train.keep_checkpoints)?;
        Ok(Some(state.record.step))
    }
}
