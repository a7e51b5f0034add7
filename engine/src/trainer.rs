//! One training step: play, assign credit, update, publish.

use std::time::Instant;

use coevo_agents::{Learner, Rates, Seat};
use coevo_games::Tuning;

use crate::Result;
use crate::cast::{Cast, Fixtures, Played, Settlements};
use crate::credit::{self, Advantages, Baselines};
use crate::metrics::Figures;
use crate::stage::Stage;

pub(crate) struct Trainer<'s> {
    pub cast: Cast<'s>,
    pub learners: Vec<(Learner, &'s Tuning)>,
    pub baselines: Baselines,
    /// The length of the training, which schedules can refer to.
    steps: u64,
}

/// All that happened in a step.
pub(crate) struct Stepped<'s> {
    pub played: Vec<Played>,
    pub advantages: Advantages,
    pub settlements: Settlements<'s>,
    /// Of the policies and the clock.
    pub figures: Figures,
}

impl<'s> Trainer<'s> {
    /// Each policy comes with the one whose step 0 it started from, and with its tuning.
    pub fn new(
        cast: Cast<'s>,
        policies: impl Iterator<Item = (&'s str, &'s str, &'s Tuning)>,
        steps: u64,
    ) -> Self {
        let learners = policies.map(|(policy, origin, tuning)| {
            let reference = tuning
                .reference
                .as_deref()
                .map_or(Seat::snapshot(origin, 0), Seat::latest);
            (Learner::new(policy, reference), tuning)
        });
        Self {
            cast,
            learners: learners.collect(),
            baselines: Baselines::default(),
            steps,
        }
    }

    pub async fn step(&mut self, stage: &Stage, fixtures: Fixtures<'_>) -> Result<Stepped<'s>> {
        let (start, step) = (Instant::now(), fixtures.stream);
        let played = self.cast.play(stage, fixtures).await?;
        let sampled = start.elapsed();

        let terms = &self.cast.lineup.training.terms;
        let advantages = credit::advantages(terms, &played, &mut self.baselines);
        let mut settlements = self.cast.settle(&played, &advantages).await?;

        let mut figures = Figures::new();
        for (learner, tuning) in &mut self.learners {
            let policy = learner.policy().to_owned();
            let batches = settlements
                .values_mut()
                .filter_map(|role| role.batches.remove(policy.as_str()));
            let coevo_games::Rates { lr, entropy, kl } = tuning.at(step, self.steps)?;
            let rates = Rates { lr, entropy, kl };
            if let Some(update) = learner
                .update(&stage.registry, batches.collect(), rates)
                .await?
            {
                stage.registry.publish(&policy, step, update.weights)?;
                figures.insert(format!("{policy}/grad_norm"), update.grad_norm);
                figures.extend(update.kl.map(|kl| (format!("{policy}/kl"), kl)));
            }
        }
        let whole = start.elapsed();
        for (name, time) in [
            ("step", whole),
            ("sample", sampled),
            ("update", whole - sampled),
        ] {
            figures.insert(format!("{name}_seconds"), time.as_secs_f64());
        }
        Ok(Stepped {
            played,
            advantages,
            settlements,
            figures,
        })
    }
}
