//! A policy whose weights are a moving average of another's.

use super::scalar_expr::ScalarExpr;
use crate::config::{PolicyConfig, Setting, forbid};
use crate::error::Error;

/// How a policy follows another.
#[derive(Clone, Debug, PartialEq)]
pub struct MovingAverage {
    /// The trained policy that it follows.
    pub policy: String,
    decay: ScalarExpr,
}

impl MovingAverage {
    pub(super) fn compile(
        table: &Setting<PolicyConfig>,
        config: &PolicyConfig,
    ) -> Result<Option<Self>, Error> {
        let Some(policy) = config.average_of.optional()? else {
            forbid(&[&config.decay], "the policy has no `average_of`")?;
            return Ok(None);
        };
        table.forbid_all_but(
            &[&config.model, &config.average_of, &config.decay],
            "a moving average is not trained",
        )?;
        let decay = ScalarExpr::schedule(config.decay.get()?)?;
        Ok(Some(Self { policy, decay }))
    }

    /// The share of the average that `step` keeps.
    pub fn decay(&self, step: u64, steps: u64) -> Result<f64, Error> {
        self.decay.share_at_step(step, steps)
    }
}
