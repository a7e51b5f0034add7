//! The learner actors of all the trained policies, and the batches that each is sent.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use actix::{Actor, Addr};
use coevo_agents::{
    Example, GetOptimizer, Learner, Normalization, Objective, Optimizer, PolicyRef, Registry,
    Reset, RoleBatch, SetOptimizer, TurnBatch, Update, ask,
};
use coevo_language::{Average, Examples, Hyperparameters, Scenario, ScheduleValues};

use super::replay_buffer::ReplayBuffer;
use crate::advantage::Advantages;
use crate::metrics::{Means, Metrics};
use crate::rollout::{RolloutStart, Trajectory};
use crate::setup::{encode_example, purpose};
use crate::store::UnderWay;
use crate::{Event, Observer, Result};

/// The default of `train.importance_cap`.
const IMPORTANCE_CAP: f64 = 2.0;

#[derive(Clone, Copy)]
pub(crate) struct TrainedPolicy<'s> {
    pub name: &'s str,
    /// The policy whose weights of step 0 it starts from, which is usually itself.
    pub origin: &'s str,
    pub hyperparameters: &'s Hyperparameters,
}

struct Entry<'s> {
    policy: TrainedPolicy<'s>,
    learner: Addr<Learner>,
    /// The step after which the policy last went back to its first weights.
    last_reset: u64,
}

pub(super) struct Learners<'s> {
    scenario: &'s Scenario,
    registry: Rc<Registry>,
    entries: Vec<Entry<'s>>,
    replay_buffer: ReplayBuffer,
    /// The length of the training, which a schedule can refer to as `steps`.
    steps: u64,
}

impl<'s> Learners<'s> {
    pub fn start(
        scenario: &'s Scenario,
        registry: &Rc<Registry>,
        policies: &[TrainedPolicy<'s>],
        steps: u64,
    ) -> Self {
        let entries = policies.iter().map(|&policy| {
            let reference = match &policy.hyperparameters.reference {
                Some(other) if policy.name == policy.origin => PolicyRef::latest(other),
                // A fresh copy must not be pulled toward an average of what the original has learned.
                Some(other) => PolicyRef::snapshot(other, 0),
                None => PolicyRef::snapshot(policy.origin, 0),
            };
            Entry {
                policy,
                learner: Learner::new(policy.name, reference, registry.clone()).start(),
                last_reset: 0,
            }
        });
        Self {
            scenario,
            registry: registry.clone(),
            entries: entries.collect(),
            replay_buffer: ReplayBuffer::default(),
            steps,
        }
    }

    /// Trains each policy on its turns and its roles' examples. The policies take turns, because one's
    /// KL term can refer to another's latest weights.
    pub async fn update(
        &mut self,
        step: u64,
        start: RolloutStart,
        trajectories: &[Trajectory],
        advantages: &Advantages,
    ) -> Result<Metrics> {
        let train = &self.scenario.train;
        let mut metrics = Metrics::new();
        let cap = train.importance_cap.unwrap_or(IMPORTANCE_CAP);
        self.replay_buffer.add(start, trajectories, advantages, cap);
        for Entry {
            policy,
            learner,
            last_reset,
        } in &self.entries
        {
            let mut replayed = self
                .replay_buffer
                .turns_of(policy.name, *last_reset..step, cap);
            if let Some(staleness) = replayed.staleness {
                metrics.insert(format!("{}/staleness", policy.name), staleness);
            }
            let batches = self.scenario.roles.keys().map(|role| {
                let turns = replayed.by_role.remove(role).unwrap_or_default();
                self.role_batch(policy.name, role, turns, step)
            });
            let update = Update {
                step,
                batches: batches.collect::<Result<_>>()?,
                objective: objective(
                    policy.hyperparameters,
                    policy.hyperparameters.at(step, self.steps)?,
                    train.importance_band.as_deref(),
                ),
            };
            metrics.extend(Means::from_iter(ask(learner, update).await?).into_metrics());
        }
        self.replay_buffer.keep_last(train.replay as usize);
        self.move_averages(step)?;
        Ok(metrics)
    }

    /// Moves each average of a policy that is trained here. At step 0 it becomes a copy of that policy.
    fn move_averages(&self, step: u64) -> Result<()> {
        for (name, policy) in &self.scenario.policies {
            if let Some(average) = &policy.average_of
                && self
                    .entries
                    .iter()
                    .any(|each| each.policy.name == average.policy)
            {
                let decay = match step {
                    0 => 0.0,
                    _ => average.decay(step, self.steps)?,
                };
                self.registry
                    .move_average(name, &average.policy, decay, step)?;
            }
        }
        Ok(())
    }

    fn role_batch(
        &self,
        policy: &str,
        role: &str,
        turns: TurnBatch,
        step: u64,
    ) -> Result<RoleBatch> {
        let mut batch = RoleBatch {
            role: role.to_owned(),
            turns,
            examples: Vec::new(),
            example_weight: 0.0,
        };
        if let Some(examples) = self.scenario.examples.get(role)
            && self.scenario.policy_at(role, step) == Some(policy)
            && !self.scenario.roles[role].frozen
        {
            batch.example_weight = examples.weight(step, self.steps)?;
            if batch.example_weight > 0.0 {
                batch.examples = self.draw_examples(policy, examples, purpose::EXAMPLES, step)?;
            }
        }
        Ok(batch)
    }

    /// Trains on examples alone, and returns each role's last loss. The result becomes the weights of
    /// step 0, and training proper starts with a new optimizer.
    pub async fn warm_up(&self, observer: &Observer) -> Result<Metrics> {
        let clock = Instant::now();
        let mut metrics = Metrics::new();
        for Entry {
            policy, learner, ..
        } in &self.entries
        {
            let name = policy.name;
            let roles = self.scenario.examples.iter();
            let roles: Vec<_> = roles
                .filter(|(role, _)| self.scenario.policy_at(role, 1) == Some(name))
                .collect();
            let Some((steps, lr)) = policy
                .hyperparameters
                .warm_up
                .as_ref()
                .filter(|_| !roles.is_empty())
            else {
                continue;
            };
            for step in 1..=*steps {
                let what = &format!("warming up {name}: {step}/{steps}");
                observer(Event::Working { what });
                let batches = roles.iter().map(|&(role, examples)| {
                    Ok(RoleBatch {
                        role: role.clone(),
                        turns: TurnBatch::default(),
                        examples: self.draw_examples(name, examples, purpose::WARM_UP, step)?,
                        example_weight: 1.0 / roles.len() as f64,
                    })
                });
                let update = Update {
                    step: 0,
                    batches: batches.collect::<Result<_>>()?,
                    objective: Objective {
                        betas: policy.hyperparameters.betas,
                        ..Objective::single_update(lr.at_step(step, *steps)?)
                    },
                };
                let values = ask(learner, update).await?.into_iter();
                metrics.extend(values.filter(|(name, _)| name.ends_with("/example_loss")));
            }
            ask(learner, SetOptimizer(Optimizer::default())).await?;
        }
        self.move_averages(0)?;
        if !metrics.is_empty() {
            metrics.insert("warm_up_seconds".to_owned(), clock.elapsed().as_secs_f64());
        }
        Ok(metrics)
    }

    /// One step's examples for one role.
    fn draw_examples(
        &self,
        policy: &str,
        examples: &Examples,
        purpose: &str,
        step: u64,
    ) -> Result<Vec<Example>> {
        let model = self.registry.model(policy)?;
        let draw = |index| {
            Ok(examples.get(self.scenario.seed, purpose, index, |example| {
                encode_example(&model, example)
            })?)
        };
        ((step - 1) * examples.batch..step * examples.batch)
            .map(draw)
            .collect()
    }

    /// Puts a policy back to its weights of step 0.
    pub async fn reset(&mut self, policy: &str, step: u64) -> Result<()> {
        if let Some(entry) = self
            .entries
            .iter_mut()
            .find(|entry| entry.policy.name == policy)
        {
            entry.last_reset = step;
            ask(&entry.learner, Reset { step }).await?;
        }
        Ok(())
    }

    /// The policies that have been reset since episodes began after `step`.
    pub fn reset_after(&self, step: u64) -> Vec<String> {
        let entries = self.entries.iter().filter(|entry| entry.last_reset > step);
        entries.map(|entry| entry.policy.name.to_owned()).collect()
    }

    /// Each policy's optimizer, for a checkpoint.
    pub async fn optimizers(&self) -> Result<BTreeMap<String, Optimizer>> {
        let mut optimizers = BTreeMap::new();
        for Entry {
            policy, learner, ..
        } in &self.entries
        {
            optimizers.insert(policy.name.to_owned(), ask(learner, GetOptimizer).await?);
        }
        Ok(optimizers)
    }

    /// The learners' part of it, which has no rollouts.
    pub fn under_way(&self) -> UnderWay {
        let resets = self
            .entries
            .iter()
            .map(|entry| (entry.policy.name.to_owned(), entry.last_reset));
        UnderWay {
            limits: [
                self.scenario.train.max_staleness,
                self.scenario.train.replay,
            ],
            rollouts: Vec::new(),
            replays: self.replay_buffer.0.clone(),
            resets: resets.collect(),
        }
    }

    pub fn restore_replays(&mut self, saved: &UnderWay) {
        self.replay_buffer.0.clone_from(&saved.replays);
        for entry in &mut self.entries {
            entry.last_reset = saved.resets.get(entry.policy.name).copied().unwrap_or(0);
        }
    }

    pub async fn restore_optimizers(&self, load: impl Fn(&str) -> Result<Optimizer>) -> Result<()> {
        for Entry {
            policy, learner, ..
        } in &self.entries
        {
            ask(learner, SetOptimizer(load(policy.name)?)).await?;
        }
        Ok(())
    }
}

fn objective(
    hyperparameters: &Hyperparameters,
    ScheduleValues { lr, entropy, kl }: ScheduleValues,
    importance_band: Option<&[f64]>,
) -> Objective {
    Objective {
        lr,
        betas: hyperparameters.betas,
        entropy,
        kl,
        epochs: hyperparameters.epochs,
        minibatches: hyperparameters.minibatches,
        clip: hyperparameters.clip,
        importance_band: importance_band.and_then(|band| band.first_chunk().copied()),
        sequence_ratio: hyperparameters.sequence_ratio,
        normalization: match hyperparameters.average {
            Average::Roles => Normalization::Roles,
            Average::Tokens => Normalization::Tokens,
            Average::Turns => Normalization::Turns,
            Average::MaxTokens => Normalization::MaxTokens,
        },
    }
}
