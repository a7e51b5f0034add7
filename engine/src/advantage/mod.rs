//! From rewards to advantages.
//!
//! `terms.rs` compares each turn with the others in its group, and `groups.rs` drops the groups that
//! a policy should not train on. Both are pure functions, apart from the moving baselines. In between,
//! `critics.rs` and `teachers.rs` have models read the replies, and give each token its own advantage.

mod critics;
mod groups;
mod teachers;
mod terms;
mod tokens;

use std::collections::HashMap;

use coevo_agents::Registry;
use coevo_language::{Hyperparameters, Scenario};

use crate::Result;
use crate::metrics::{Means, Metrics};
use crate::rollout::Trajectory;
use critics::CriticBatch;
pub(crate) use terms::Baselines;
use terms::TurnAdvantages;
use tokens::TokenAdvantages;

pub(crate) struct Advantages {
    /// Where a turn's tokens have their own, this is their mean.
    pub values: TurnAdvantages,
    pub tokens: TokenAdvantages,
    pub critic_batches: Vec<CriticBatch>,
    /// What each turn would get if it were trainable. Only `log.dry_advantages` asks for these.
    pub dry: Option<TurnAdvantages>,
    /// Each role's share of groups that carry no learning signal, and the figures of critics and teachers.
    pub metrics: Metrics,
}

pub(crate) struct AdvantageEstimator<'s> {
    scenario: &'s Scenario,
    /// The settings of each policy that is being trained.
    hyperparameters: HashMap<&'s str, &'s Hyperparameters>,
    /// The baselines of training, and those of the dry advantages.
    pub baselines: [Baselines; 2],
}

impl<'s> AdvantageEstimator<'s> {
    pub fn new(
        scenario: &'s Scenario,
        hyperparameters: HashMap<&'s str, &'s Hyperparameters>,
    ) -> Self {
        Self {
            scenario,
            hyperparameters,
            baselines: Default::default(),
        }
    }

    /// Whether each episode has a turn whose advantage would not be 0.
    pub fn has_signal(&self, trajectories: &[Trajectory]) -> Vec<bool> {
        let baselines = &mut self.baselines[0].clone();
        let episodes = terms::advantages(&self.scenario.terms, trajectories, baselines, false);
        let any = |turns: Vec<Option<f64>>| {
            turns
                .into_iter()
                .flatten()
                .any(|advantage| advantage != 0.0)
        };
        episodes.into_iter().map(any).collect()
    }

    pub async fn assign(
        &mut self,
        trajectories: &[Trajectory],
        registry: &Registry,
    ) -> Result<Advantages> {
        let terms = &self.scenario.terms;
        let [baselines, dry_baselines] = &mut self.baselines;
        let mut values = terms::advantages(terms, trajectories, baselines, false);
        let dry = self
            .scenario
            .log
            .dry_advantages
            .then(|| terms::advantages(terms, trajectories, dry_baselines, true));
        let scenario = self.scenario;
        let (mut tokens, mut means) = (TokenAdvantages::default(), Means::default());
        let critic_batches = critics::apply(
            scenario,
            registry,
            trajectories,
            &values,
            &mut tokens,
            &mut means,
        )
        .await?;
        teachers::apply(
            scenario,
            registry,
            trajectories,
            &values,
            &mut tokens,
            &mut means,
        )
        .await?;
        tokens.write_means(&mut values);
        let mut metrics = groups::select(terms, &self.hyperparameters, trajectories, &mut values);
        metrics.extend(means.into_metrics());
        Ok(Advantages {
            values,
            tokens,
            critic_batches,
            dry,
            metrics,
        })
    }
}
