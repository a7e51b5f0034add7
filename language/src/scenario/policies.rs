//! Policies, and the hyperparameters of those that are trained.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::models::ModelEntry;
use super::moving_average::MovingAverage;
use super::names::require_metric_prefix;
use super::scalar_expr::ScalarExpr;
use crate::config::{
    Average, Head, Named, PolicyConfig, Ratio, Setting, TrainMode, WarmUpConfig, forbid,
};
use crate::error::{Error, unknown};
use crate::source::Source;

pub(super) const BAND_REPLACES_CLIP: &str = "`train.importance_band` takes the place of clipping";

/// A named set of parameters on a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// A key of the scenario's `models`.
    pub model: String,
    /// Whether its weights are here, and not behind an endpoint.
    pub local: bool,
    /// What is trained.
    pub train: Training,
    /// Whether it has a value head, and so gives values and not tokens.
    pub is_critic: bool,
    /// Set for a moving average, whose `train` is that of the policy that it follows.
    pub average_of: Option<MovingAverage>,
    /// `None` for a frozen policy or a moving average.
    pub hyperparameters: Option<Hyperparameters>,
    /// The absolute path of a PEFT folder to start from. Its own rank and alpha are used, and
    /// not those in `train`.
    pub adapter: Option<PathBuf>,
}

/// What a policy trains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Training {
    /// An adapter on every linear layer of every block.
    Lora {
        /// The adapter's rank.
        rank: usize,
        /// The adapter's output is scaled by `alpha / rank`.
        alpha: f64,
    },
    /// A copy of all the weights.
    Full,
    /// Nothing.
    Frozen,
}

/// How a policy is trained.
#[derive(Clone, Debug, PartialEq)]
pub struct Hyperparameters {
    lr: ScalarExpr,
    entropy: ScalarExpr,
    kl: ScalarExpr,
    /// The policy that the KL term pulls toward; `None` is this one's own step 0.
    pub reference: Option<String>,
    /// What AdamW keeps of its two moments at each update.
    pub betas: [f64; 2],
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

/// A [`Hyperparameters`] at one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScheduleValues {
    /// The learning rate.
    pub lr: f64,
    /// The weight of the entropy bonus.
    pub entropy: f64,
    /// The weight of the KL term.
    pub kl: f64,
}

impl Hyperparameters {
    /// The value of each schedule at `step` of a training that has `steps` in all.
    pub fn at(&self, step: u64, steps: u64) -> Result<ScheduleValues, Error> {
        Ok(ScheduleValues {
            lr: self.lr.at_step(step, steps)?,
            entropy: self.entropy.at_step(step, steps)?,
            kl: self.kl.at_step(step, steps)?,
        })
    }
}

pub(super) fn compile(
    name: &str,
    table: &Setting<PolicyConfig>,
    models: &IndexMap<String, ModelEntry>,
    has_band: bool,
    source: &Source,
) -> Result<Policy, Error> {
    require_metric_prefix("a policy", name, &table.key_place())?;
    let mut policy = table.get()?;
    let model = policy.model.reference("model", models)?;
    let local = models[&model].is_local();
    if let Some(average) = MovingAverage::compile(table, &policy)? {
        return Ok(Policy {
            model,
            local,
            train: Training::Frozen,
            is_critic: false,
            average_of: Some(average),
            hyperparameters: None,
            adapter: None,
        });
    }
    let is_critic = policy.head.get()? == Head::Value;
    if is_critic && !local {
        return Err(policy
            .head
            .error("a critic's model cannot be behind an endpoint"));
    }
    if has_band {
        forbid(&[&policy.clip, &policy.ratio], BAND_REPLACES_CLIP)?;
    }
    let mode = if is_critic {
        restrict_to_critic(table, &mut policy)?;
        TrainMode::Lora
    } else {
        train_mode(&policy, local)?
    };
    let clips = !is_critic && !has_band;
    let (train, hyperparameters) = match mode {
        TrainMode::Lora => (
            lora(&policy)?,
            Some(hyperparameters(&policy, "lora", clips)?),
        ),
        TrainMode::Full if models[&model].quantize.is_some() => {
            let cause = format!(
                "quantized weights cannot be trained: write train = \"lora\", or remove \
                 `models.{model}.quantize`"
            );
            return Err(policy.train.error(cause));
        }
        TrainMode::Full => {
            forbid(
                &[&policy.rank, &policy.alpha, &policy.adapter],
                "a policy with train = \"full\" has no adapter",
            )?;
            (
                Training::Full,
                Some(hyperparameters(&policy, "full", clips)?),
            )
        }
        TrainMode::Frozen => {
            table.forbid_all_but(
                &[&policy.model, &policy.train, &policy.adapter],
                "a frozen policy is not trained",
            )?;
            (Training::Frozen, None)
        }
    };
    let adapter = policy.adapter.written().map(|folder| folder.locate(source));
    Ok(Policy {
        model,
        local,
        train,
        is_critic,
        average_of: None,
        hyperparameters,
        adapter: adapter.transpose()?,
    })
}

/// Gives each moving average the form of the policy that it follows.
pub(super) fn link_averages(
    tables: &Setting<Named<PolicyConfig>>,
    policies: &mut IndexMap<String, Policy>,
) -> Result<(), Error> {
    for index in 0..policies.len() {
        let (name, policy) = policies.get_index(index).expect("the index is in range");
        if policy.average_of.is_none() {
            continue;
        }
        let setting = tables.entry(name).get()?.average_of;
        let followed = setting.reference("policy", policies)?;
        let other = &policies[&followed];
        if other.model != policy.model || other.hyperparameters.is_none() || other.is_critic {
            let model = &policy.model;
            let cause =
                format!("`{followed}` must be a trained policy on model `{model}`, and no critic");
            return Err(setting.error(cause));
        }
        policies[index].train = other.train;
    }
    Ok(())
}

/// Refuses the keys that mean nothing to a critic, and keeps their defaults out of the run folder.
fn restrict_to_critic(
    table: &Setting<PolicyConfig>,
    policy: &mut PolicyConfig,
) -> Result<(), Error> {
    let PolicyConfig {
        model,
        head,
        rank,
        alpha,
        lr,
        betas,
        epochs,
        minibatches,
        ..
    } = &*policy;
    table.forbid_all_but(
        &[model, head, rank, alpha, lr, betas, epochs, minibatches],
        "a critic is an adapter that is fitted to returns",
    )?;
    policy.entropy = policy.entropy.unrecorded();
    policy.kl = policy.kl.unrecorded();
    policy.average = policy.average.unrecorded();
    policy.drop_equal_groups = policy.drop_equal_groups.unrecorded();
    policy.keep_groups = policy.keep_groups.unrecorded();
    Ok(())
}

fn train_mode(policy: &PolicyConfig, local: bool) -> Result<TrainMode, Error> {
    if !local {
        forbid(&[&policy.adapter], "the model is behind an endpoint")?;
    }
    let case = if local {
        "a local model"
    } else {
        "an endpoint"
    };
    let train = policy.train.with_default_for(case);
    if train.text()? != "frozen" && !local {
        let cause = "a model behind an endpoint cannot be trained: write train = \"frozen\"";
        return Err(train.error(cause));
    }
    train.get()
}

fn lora(policy: &PolicyConfig) -> Result<Training, Error> {
    let default_alpha = |rank: usize| 2.0 * rank as f64;
    if policy.adapter.is_set() {
        forbid(
            &[&policy.rank, &policy.alpha],
            "the `adapter` folder decides it",
        )?;
        let rank = policy.rank.unrecorded().get()?;
        let alpha = default_alpha(rank);
        return Ok(Training::Lora { rank, alpha });
    }
    let rank = policy.rank.get()?;
    let alpha = policy.alpha.or(default_alpha(rank)).get()?;
    Ok(Training::Lora { rank, alpha })
}

/// `mode` chooses the default learning rate.
fn hyperparameters(
    policy: &PolicyConfig,
    mode: &str,
    clips: bool,
) -> Result<Hyperparameters, Error> {
    let lr = ScalarExpr::schedule(policy.lr.with_default_for(mode).get()?)?;
    let entropy = ScalarExpr::schedule(policy.entropy.get()?)?;
    let kl = ScalarExpr::schedule(policy.kl.get()?)?;
    if policy.kl.node()?.as_number() == Some(0.0) {
        forbid(&[&policy.reference], "`kl` is 0")?;
    }
    let reference = policy.reference.optional()?;
    let epochs = policy.epochs.get()?;
    let minibatches = policy.minibatches.get()?;
    let (clip, ratio) = if epochs * minibatches == 1 || !clips {
        forbid(
            &[&policy.clip, &policy.ratio],
            "with one update a step the ratio is always 1; raise `epochs` or `minibatches`",
        )?;
        (policy.clip.unrecorded().get()?, Ratio::Token)
    } else {
        (policy.clip.get()?, policy.ratio.get()?)
    };
    let keep_groups = policy.keep_groups.get()?;
    if keep_groups == 0.0 {
        return Err(policy.keep_groups.error("`keep_groups` must be above 0"));
    }
    Ok(Hyperparameters {
        lr,
        entropy,
        kl,
        reference,
        betas: policy.betas.unrecorded().get()?,
        epochs,
        minibatches,
        clip,
        sequence_ratio: ratio == Ratio::Sequence,
        keep_groups,
        average: policy.average.get()?,
        drop_equal_groups: policy.drop_equal_groups.get()?,
        warm_up: policy.warm_up.optional()?.map(warm_up).transpose()?,
    })
}

fn warm_up(config: WarmUpConfig) -> Result<(u64, ScalarExpr), Error> {
    let steps = config.steps.get()?;
    let lr = ScalarExpr::schedule(config.lr.get()?)?;
    lr.at_step(1, steps.max(1))?;
    Ok((steps, lr))
}

/// Tries each schedule at the first and the last of `steps`, and checks that each KL reference
/// can score the same tokens as its policy.
pub(super) fn check_tunings(
    tables: &Setting<Named<PolicyConfig>>,
    policies: &IndexMap<String, Policy>,
    steps: u64,
) -> Result<(), Error> {
    let steps = steps.max(1);
    for (name, policy) in policies {
        for step in [1, steps] {
            policy
                .average_of
                .as_ref()
                .map(|average| average.decay(step, steps))
                .transpose()?;
        }
        let Some(hyperparameters) = &policy.hyperparameters else {
            continue;
        };
        hyperparameters.at(1, steps)?;
        hyperparameters.at(steps, steps)?;
        let Some(reference) = &hyperparameters.reference else {
            continue;
        };
        let setting = tables.entry(name).get()?.reference;
        let Some(other) = policies.get(reference) else {
            return Err(setting.error(unknown("policy", reference, policies.keys())));
        };
        if other.model != policy.model || other.hyperparameters.is_some() {
            let model = &policy.model;
            let cause = format!(
                "`{reference}` must be a frozen policy or a moving average on model `{model}`"
            );
            return Err(setting.error(cause));
        }
    }
    Ok(())
}
