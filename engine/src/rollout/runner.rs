//! The entry point for playing episodes.

use actix::Addr;
use coevo_agents::{MAX_INSTANCES, Role};
use coevo_language::{Address, Episode, EpisodeOptions, MAX_TURNS_PER_STEP, Task};

use super::batch::{EpisodeBatch, EpisodeSpec};
use super::participants::{Participants, Person};
use super::scheduler::RolloutScheduler;
use super::trajectory::Trajectory;
use crate::Result;
use crate::players::{Match, RoleAssignment};
use crate::runtime::Runtime;
use crate::setup::{EVAL_BATCH_EPISODES, purpose};

/// The most episodes that are evaluated at once if each has a function's state of its own.
const EVAL_BATCH_EPISODES_WITH_STATE: usize = 32;

/// Plays one scenario. Its role actors live as long as it does, which in training is the whole run.
pub(crate) struct RolloutRunner<'s> {
    participants: Participants<'s>,
}

impl<'s> RolloutRunner<'s> {
    pub fn new(assignment: RoleAssignment<'s>, runtime: &'s Runtime) -> Result<Self> {
        let participants = Participants::start(assignment, runtime)?;
        Ok(Self { participants })
    }

    /// Lets a person watch, and play `role` if there is one.
    pub fn with_person(mut self, person: &'s dyn Person, role: Option<&'s str>) -> Self {
        self.participants.person = Some(person);
        self.participants.persons_role = role;
        self
    }

    pub fn assignment(&self) -> &RoleAssignment<'s> {
        &self.participants.assignment
    }

    pub fn runtime(&self) -> &'s Runtime {
        self.participants.runtime
    }

    pub fn role(&self, name: &str) -> &Addr<Role> {
        &self.participants.roles[name]
    }

    /// Plays the episodes to their ends and scores them. They see the weights and the pools as they are
    /// when this is called, however much later the future is polled.
    pub fn play<'a>(
        &'a self,
        batch: EpisodeBatch<'a>,
    ) -> impl Future<Output = Result<Vec<Trajectory>>> + 'a {
        let scenario = self.assignment().scenario;
        let runtime = self.runtime();
        let versions = runtime.registry.pin_latest();
        let pools = runtime.pools.borrow().clone();
        async move {
            let mut episodes = Vec::new();
            for (episode, spec) in (batch.first..).zip(batch.episodes) {
                let EpisodeSpec {
                    task,
                    matchup,
                    intervention,
                } = spec;
                let options = EpisodeOptions {
                    step: batch.step,
                    address: Address {
                        seed: scenario.seed,
                        purpose: batch.purpose,
                        step: batch.stream,
                        episode,
                    },
                    fixed_opponents: matchup.entrants(),
                    pools: &pools,
                    single_sample: self.participants.person.is_some(),
                    intervention,
                    stop: Some(&runtime.stop),
                };
                episodes.push((Episode::start(scenario, task, options)?, matchup));
            }
            let is_training = batch.purpose == purpose::TRAINING;
            RolloutScheduler::new(
                &self.participants,
                versions,
                batch.step,
                is_training,
                episodes,
            )
            .run()
            .await
        }
    }

    /// How many episodes of this many replies are played at once outside training.
    pub fn batch_size(&self, replies: u64) -> usize {
        let replies = replies.max(1) as usize;
        match self.assignment().scenario.keeps_state() {
            // One more state is the one above the samples.
            true => (MAX_INSTANCES / (replies + 1)).clamp(1, EVAL_BATCH_EPISODES_WITH_STATE),
            false => EVAL_BATCH_EPISODES.min(MAX_TURNS_PER_STEP as usize / replies),
        }
    }

    /// Plays one match on each task, a bounded number at a time, and passes each trajectory to `each`.
    /// The random streams are the same at every step and for every match, so only the weights differ.
    pub async fn play_each(
        &self,
        purpose: &str,
        step: u64,
        matchup: &Match,
        tasks: impl Iterator<Item = Result<Task>>,
        mut each: impl FnMut(&Trajectory),
    ) -> Result<()> {
        let batch_size = self.batch_size(self.assignment().scenario.max_replies().unwrap_or(1));
        let mut specs = tasks.map(|task| {
            Ok(EpisodeSpec {
                matchup: matchup.clone(),
                ..EpisodeSpec::self_play(task?)
            })
        });
        for first in (0..).step_by(batch_size) {
            let episodes = specs
                .by_ref()
                .take(batch_size)
                .collect::<Result<Vec<_>>>()?;
            if episodes.is_empty() {
                break;
            }
            let batch = EpisodeBatch {
                purpose,
                stream: 0,
                step,
                first,
                episodes,
            };
            self.play(batch).await?.iter().for_each(&mut each);
        }
        Ok(())
    }
}
