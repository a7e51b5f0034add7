//! A trained policy's numbers, each of which may be a schedule over the step.

use super::gauge::Gauge;
use crate::document::{Data, Section};
use crate::error::Error;

pub(super) const KEYS: [&str; 4] = ["lr", "entropy", "kl", "reference"];

/// How a policy is trained.
#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    schedules: [Gauge; 3],
    /// The policy that the KL term pulls toward; `None` is this one's own step 0.
    pub reference: Option<String>,
}

/// A [`Tuning`] at one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// The learning rate.
    pub lr: f64,
    /// The weight of the entropy bonus.
    pub entropy: f64,
    /// The weight of the KL term.
    pub kl: f64,
}

impl Tuning {
    pub(super) fn read(policy: &mut Section, lr: f64) -> Result<Tuning, Error> {
        let mut read = |key, default| {
            Gauge::read(
                key,
                policy.or(key, Data::Float(default)),
                &["step", "steps"],
            )
        };
        let schedules = [read("lr", lr)?, read("entropy", 0.0)?, read("kl", 0.0)?];
        if policy.require("kl")?.number("kl").is_ok_and(|kl| kl == 0.0) {
            policy.forbid(&["reference"], "`kl` is 0")?;
        }
        let reference = policy.get("reference").map(|node| node.text("reference"));
        Ok(Tuning {
            schedules,
            reference: reference.transpose()?.map(str::to_owned),
        })
    }

    /// The numbers at `step` of a training that has `steps` in all.
    pub fn at(&self, step: u64, steps: u64) -> Result<Rates, Error> {
        let [lr, entropy, kl] = self.schedules.each_ref().map(|s| s.setting(step, steps));
        Ok(Rates {
            lr: lr?,
            entropy: entropy?,
            kl: kl?,
        })
    }
}
