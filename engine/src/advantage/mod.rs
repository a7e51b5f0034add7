//! From rewards to advantages.
//!
//! `terms.rs` compares each turn with the others in its group, and `groups.rs` drops the groups that
//! a policy should not train on. Both are pure functions, apart from the moving baselines.

mod groups;
mod terms;

use std::collections::HashMap;

use coevo_language::{Hyperparameters, Scenario};

use crate::metrics::Metrics;
use crate::rollout::Trajectory;
pub(crate) use terms::Baselines;
use terms::TurnAdvantages;

pub(crate) struct Advantages {
    pub values: TurnAdvantages,
    /// What each turn would get if it were trainable. Only `log.dry_advantages` asks for these.
    pub dry: Option<TurnAdvantages>,
    /// Each role's share of groups that carry no learning signal.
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

    pub fn assign(&mut self, trajectories: &[Trajectory]) -> Advantages {
        let terms = &self.scenario.terms;
        let [baselines, dry_baselines] = &mut self.baselines;
        let mut values = terms::advantages(terms, trajectories, baselines, false);
        let dry = self
            .scenario
            .log
            .dry_advantages
            .then(|| terms::advantages(terms, trajectories, dry_baselines, true));
        let metrics = groups::select(terms, &self.hyperparameters, trajectories, &mut values);
        Advantages {
            values,
            dry,
            metrics,
        }
    }
}
