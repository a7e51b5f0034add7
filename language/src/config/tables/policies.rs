//! The `[policies]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::setting::Setting;
use crate::config::values::{Betas, ClipRange, Expression, Folder};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PolicyConfig {
    /// The name of a model in `[models]`.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) model: Setting<String>,
    /// What is trained.
    #[schemars(extend("x-defaults" = {"a local model": "lora", "an endpoint": "frozen"}))]
    pub(crate) train: Setting<TrainMode>,
    /// What the policy gives for a text.
    #[schemars(extend("default" = "tokens", "x-record" = false))]
    pub(crate) head: Setting<Head>,
    /// The rank of the LoRA adapter. It cannot be set beside `adapter`, which has its own.
    #[schemars(range(min = 1, max = 4096), extend("default" = 8))]
    pub(crate) rank: Setting<usize>,
    /// The output of the LoRA adapter is scaled by `alpha / rank`. It cannot be set beside `adapter`,
    /// which has its own.
    #[schemars(extend("exclusiveMinimum" = 0, "x-default" = "twice `rank`"))]
    pub(crate) alpha: Setting<f64>,
    /// A PEFT folder that a LoRA or frozen policy starts from, such as one that `coevo export` wrote.
    pub(crate) adapter: Setting<Folder>,
    /// The learning rate. It may be an expression over `step` and `steps`, and must be 0 or more.
    #[schemars(extend("x-defaults" = {"lora": 1e-4, "full": 1e-6}))]
    pub(crate) lr: Setting<Expression>,
    /// The weight of the entropy bonus. It may be an expression over `step` and `steps`, and must be
    /// 0 or more.
    #[schemars(extend("default" = 0.0))]
    pub(crate) entropy: Setting<Expression>,
    /// The weight of the KL term. It may be an expression over `step` and `steps`, and must be 0 or
    /// more.
    #[schemars(extend("default" = 0.0))]
    pub(crate) kl: Setting<Expression>,
    /// The frozen policy or moving average, on the same model, that the KL term pulls toward. It needs a
    /// `kl` that is not 0.
    #[schemars(extend("x-default" = "the policy's own step 0"))]
    pub(crate) reference: Setting<String>,
    /// The share of its first and of its second moment that AdamW keeps at each update, each from 0 to
    /// below 1. A first share of 0 turns momentum off.
    #[schemars(extend("default" = [0.9, 0.999]))]
    pub(crate) betas: Setting<Betas>,
    /// The number of passes over each step's turns.
    #[schemars(range(min = 1, max = 1000), extend("default" = 1))]
    pub(crate) epochs: Setting<usize>,
    /// The number of updates in each pass. A minibatch holds consecutive turns of each role, in
    /// episode order.
    #[schemars(range(min = 1, max = 1000), extend("default" = 1))]
    pub(crate) minibatches: Setting<usize>,
    /// How far the probability ratio may move from 1. Write `[below, above]` for two different
    /// bounds, of which the second may exceed 1. With one update a step the ratio is always 1, so
    /// this key needs `epochs` or `minibatches` above 1.
    #[schemars(extend("default" = 0.2))]
    pub(crate) clip: Setting<ClipRange>,
    /// Which probability ratio is clipped. This key needs `epochs` or `minibatches` above 1.
    #[schemars(extend("default" = "token"))]
    pub(crate) ratio: Setting<Ratio>,
    /// What the loss is the mean over.
    #[schemars(extend("default" = "roles"))]
    pub(crate) average: Setting<Average>,
    /// Whether groups whose rewards are all equal are left out of the loss and its divisor. Only
    /// `train.refill` replaces them. The groups are those of the role's first advantage term.
    #[schemars(extend("default" = false))]
    pub(crate) drop_equal_groups: Setting<bool>,
    /// The share of each role's groups that is trained on, rounded up. The most varied groups come
    /// first. It must be above 0.
    #[schemars(range(min = 0, max = 1), extend("default" = 1.0))]
    pub(crate) keep_groups: Setting<f64>,
    /// Before step 0, the policy is trained on the `examples` of all of its roles, equally weighted,
    /// with a separate optimizer. The result is step 0, so evaluations, snapshots and the KL term
    /// start from it.
    pub(crate) warm_up: Setting<WarmUpConfig>,
    /// Makes this policy a moving average of the weights of a trained policy on the same model. It then
    /// takes only `model` and `decay`.
    pub(crate) average_of: Setting<String>,
    /// The share of a moving average that each step keeps, from 0 to 1. It may be an expression over
    /// `step` and `steps`.
    #[schemars(extend("default" = 0.99))]
    pub(crate) decay: Setting<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "kind of training", rename_all = "kebab-case")]
pub(crate) enum TrainMode {
    /// A LoRA adapter on every linear layer of every block is trained.
    Lora,
    /// A copy of all the weights is trained.
    Full,
    /// Nothing is trained.
    Frozen,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "head", rename_all = "kebab-case")]
pub(crate) enum Head {
    /// It gives the next token, and so can play a role.
    Tokens,
    /// It gives the return that it expects, and so can be an advantage's `critic`. It takes only `model`,
    /// `rank`, `alpha`, `lr`, `betas`, `epochs` and `minibatches`.
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "ratio", rename_all = "kebab-case")]
pub(crate) enum Ratio {
    /// Each token has its own ratio.
    Token,
    /// Each turn has one ratio, the geometric mean of its tokens' ratios, which costs a forward pass
    /// before each update.
    Sequence,
}

/// What a policy's loss is the mean over.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "average", rename_all = "kebab-case")]
pub enum Average {
    /// The loss is averaged over each role's tokens, and then over the roles.
    Roles,
    /// The loss is averaged over all tokens.
    Tokens,
    /// The loss is averaged over each turn's tokens, and then over the turns.
    Turns,
    /// The summed loss is divided by the sum of the turns' `max_tokens`.
    MaxTokens,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WarmUpConfig {
    /// The number of updates.
    #[schemars(range(max = 1_000_000_000), extend("default" = 20))]
    pub(crate) steps: Setting<u64>,
    /// The learning rate of these updates. It may be an expression over `step` and `steps`.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) lr: Setting<Expression>,
}
