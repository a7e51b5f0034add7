//! A trained policy's numbers, each of which may be a schedule over the step.

use super::scalar_expr::ScalarExpr;
use crate::document::{Data, Node, Section};
use crate::error::Error;

pub(super) const KEYS: [&str; 12] = [
    "lr",
    "entropy",
    "kl",
    "reference",
    "epochs",
    "minibatches",
    "clip",
    "ratio",
    "average",
    "drop_equal_groups",
    "keep_groups",
    "warm_up",
];

/// How a policy is trained.
#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    schedules: [ScalarExpr; 3],
    /// The policy that the KL term pulls toward; `None` is this one's own step 0.
    pub reference: Option<String>,
    /// Passes over a step's turns.
    pub epochs: usize,
    /// Updates in each pass.
    pub minibatches: usize,
    /// How far the ratio may fall below 1, and rise above it.
    pub clip: [f64; 2],
    /// Whether a turn has one ratio, and not one for each token.
    pub sequence_ratio: bool,
    /// What the summed loss is divided by.
    pub average: Average,
    /// Whether groups whose rewards are all equal leave the loss and its divisor.
    pub drop_equal_groups: bool,
    /// The share of each role's groups that is trained on, the most varied first.
    pub keep_groups: f64,
    /// Updates on its roles' examples before step 0, and their learning rate.
    pub warm_up: Option<(u64, ScalarExpr)>,
}

/// What a policy's loss is the mean over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Average {
    /// Each role's tokens, and then the roles.
    Roles,
    /// All tokens.
    Tokens,
    /// Each turn's tokens, and then the turns.
    Turns,
    /// The turns, each counted as long as its role's `max_tokens`.
    MaxTokens,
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
            ScalarExpr::read(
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
        let reference = reference.transpose()?.map(str::to_owned);
        let (epochs, minibatches) = (
            policy.count("epochs", 1, 1..=1000)?,
            policy.count("minibatches", 1, 1..=1000)?,
        );
        let (mut clip, mut sequence_ratio) = ([0.2; 2], false);
        if epochs * minibatches == 1 {
            policy.forbid(
                &["clip", "ratio"],
                "with one update a step the ratio is always 1; raise `epochs` or `minibatches`",
            )?;
        } else {
            clip = read_clip(policy.or("clip", Data::Float(clip[0])))?;
            sequence_ratio = policy.word("ratio", &[("token", false), ("sequence", true)])?;
        }
        let averages = [
            ("roles", Average::Roles),
            ("tokens", Average::Tokens),
            ("turns", Average::Turns),
            ("max-tokens", Average::MaxTokens),
        ];
        let keep_groups = policy.fraction("keep_groups", 1.0)?;
        if keep_groups == 0.0 {
            return Err(policy.error("keep_groups", "`keep_groups` must be above 0"));
        }
        Ok(Tuning {
            average: policy.word("average", &averages)?,
            drop_equal_groups: policy.flag("drop_equal_groups", false)?,
            warm_up: policy.get_mut("warm_up").map(read_warm_up).transpose()?,
            schedules,
            reference,
            epochs,
            minibatches,
            clip,
            sequence_ratio,
            keep_groups,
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

fn read_clip(node: &Node) -> Result<[f64; 2], Error> {
    let bounds = match &node.data {
        Data::List(bounds) if bounds.len() == 2 => [&bounds[0], &bounds[1]],
        _ => [node; 2],
    };
    match bounds.map(|bound| bound.number("clip")) {
        [Ok(lower @ 0.0..=1.0), Ok(upper @ 0.0..)] => Ok([lower, upper]),
        _ => Err(node.expected(
            "clip",
            "a number from 0 to 1, or a lower and an upper one like [0.2, 0.28]",
        )),
    }
}

fn read_warm_up(node: &mut Node) -> Result<(u64, ScalarExpr), Error> {
    let mut section = node.section("warm_up", &["steps", "lr"])?;
    let (steps, lr) = (
        section.count::<u64>("steps", 20, 0..=1_000_000_000)?,
        section.require("lr")?,
    );
    let lr = ScalarExpr::read("lr", lr, &["step", "steps"])?;
    lr.setting(1, steps.max(1))?;
    Ok((steps, lr))
}
