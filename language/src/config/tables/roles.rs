//! The `[roles]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use super::models::MAX_TOKENS;
use crate::config::setting::{Named, Setting};
use crate::config::values::{AnyValue, DataFiles, Expression, StopStrings, Template};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RoleConfig {
    /// The name of the policy that plays the role. Roles that name the same policy share its weights.
    #[schemars(extend("x-default" = "required, unless there is `script`"))]
    pub(crate) policy: Setting<String>,
    /// A template whose text is the reply, in place of a policy. It also sees `sample`, which counts
    /// the turn's samples from 0.
    pub(crate) script: Setting<Template>,
    /// A template for the system prompt.
    pub(crate) system: Setting<Template>,
    /// The role's advantage is the weighted sum of these terms. Their expressions see what `reward`
    /// sees, and also the turn's `role` and `team`. Some turn of the role must have a reward.
    #[schemars(extend("default" = [{}], "x-record" = false))]
    #[schemars(extend("x-default" = "one term, with every default"))]
    pub(crate) advantage: Setting<Vec<AdvantageConfig>>,
    /// Examples are replies that the role is trained to give, without a reward. They need a trained
    /// policy, and either a `weight` here or a `warm_up` in that policy.
    pub(crate) examples: Setting<ExamplesConfig>,
    /// With `true`, the role plays its policy's weights of step 0 and is not trained after the warm-up,
    /// even if other roles train that policy. Use it to see what the role's training is worth.
    #[schemars(extend("default" = false, "x-record" = false))]
    pub(crate) frozen: Setting<bool>,
    /// The sampling temperature. At 0 the role is greedy and is never trained. Any other value must
    /// be from 0.001 to 1,000.
    #[schemars(range(min = 0), extend("default" = 1.0))]
    pub(crate) temperature: Setting<f64>,
    /// The most tokens in a reply.
    #[schemars(range(min = 1, max = MAX_TOKENS), extend("default" = 64))]
    pub(crate) max_tokens: Setting<usize>,
    /// The fewest tokens in a reply. It cannot exceed `max_tokens`.
    #[schemars(range(max = MAX_TOKENS), extend("default" = 0))]
    pub(crate) min_tokens: Setting<usize>,
    /// Any of these strings ends a reply, once the reply has `min_tokens`. The text is cut before the
    /// string, but the string's tokens are still trained.
    #[schemars(extend("default" = []))]
    pub(crate) stop: Setting<StopStrings>,
    /// Each token is drawn from only this many of the likeliest tokens, after the temperature is
    /// applied. It is then trained among the same tokens.
    #[schemars(range(min = 1, max = MAX_TOKENS), extend("x-default" = "all tokens"))]
    pub(crate) top_k: Setting<usize>,
    /// Each token is drawn from the smallest set of likeliest tokens that has this much probability,
    /// after the temperature is applied. It is then trained among the same tokens.
    #[schemars(range(min = 0, max = 1), extend("default" = 1.0))]
    pub(crate) top_p: Setting<f64>,
}

impl RoleConfig {
    /// The keys that mean nothing without a policy.
    pub(crate) const SAMPLING_KEYS: [&str; 7] = [
        "frozen",
        "temperature",
        "max_tokens",
        "min_tokens",
        "stop",
        "top_k",
        "top_p",
    ];
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AdvantageConfig {
    /// A group holds the step's trainable turns, of any role, that agree on every item of this list.
    /// An item is `"fork"`, `"episode"`, `"task"`, `"role"`, `"team"`, `"turn"`, `"state"` or an
    /// expression. The team is the league's, and a role on no side is a team of its own. `"turn"`
    /// means the id and the pass, and `"state"` means the messages that the role saw.
    #[schemars(extend("default" = ["fork", "role"]))]
    pub(crate) by: Setting<Vec<String>>,
    /// What is subtracted from each turn's value.
    #[schemars(extend("default" = "mean"))]
    pub(crate) baseline: Setting<BaselineKind>,
    /// What the difference is divided by. In a group whose values are all equal, the two mean
    /// baselines give 0 and the others go unscaled.
    #[schemars(extend("default" = "std"))]
    pub(crate) scale: Setting<Scale>,
    /// The weight of this term.
    #[schemars(extend("x-default" = "`1`"))]
    pub(crate) weight: Setting<Expression>,
    /// The value that is compared. Where it is `none`, the turn is left out of this term.
    #[schemars(extend("x-default" = "the reward"))]
    pub(crate) of: Setting<Expression>,
    /// Only the members for which this holds supply the group's mean and deviation. If there are
    /// none, the term is 0.
    #[schemars(extend("x-default" = "`true`"))]
    pub(crate) among: Setting<Expression>,
    /// The share of its old value that a moving baseline keeps at each step.
    #[schemars(range(min = 0, max = 1), extend("default" = 0.95))]
    pub(crate) decay: Setting<f64>,
    /// This turns the value into a return. The value gains this share of the return of the role's
    /// next turn, averaged over the branches.
    #[schemars(range(min = 0, max = 1), extend("default" = 0.0))]
    pub(crate) discount: Setting<f64>,
    /// A policy with `head = "value"` on the role's model. Its values take the place of groups and
    /// baselines, as in PPO, and it is trained on the returns. `scale` is then `"none"` by default, and
    /// `"std"` standardizes the term over the step.
    pub(crate) critic: Setting<String>,
    /// What the critic gives a value for.
    #[schemars(extend("default" = "token"))]
    pub(crate) per: Setting<Per>,
    /// The λ of generalized advantage estimation, from 0 to 1. At 1 an advantage is the return minus the
    /// critic's value. Lower values trust the critic's later values more, and the rewards less.
    #[schemars(extend("default" = 1.0))]
    pub(crate) lambda: Setting<Expression>,
    /// With `per = "turn"`, a template for what the critic is shown in place of the role's prompt. It is
    /// rendered before the turn, so it cannot see the reply.
    pub(crate) sees: Setting<Template>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "unit", rename_all = "kebab-case")]
pub(crate) enum Per {
    /// It gives one before each of the role's tokens.
    Token,
    /// It gives one before each of the role's turns.
    Turn,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "baseline", rename_all = "kebab-case")]
pub(crate) enum BaselineKind {
    /// It is the group's mean.
    Mean,
    /// It is the mean of the rest of the group.
    LeaveOneOut,
    /// It starts at 0, and after each use becomes `decay * old + (1 - decay) * mean`. The groups
    /// cannot then be by `"fork"` or `"episode"`.
    Moving,
    /// Nothing is subtracted.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "scale", rename_all = "kebab-case")]
pub(crate) enum Scale {
    /// It is divided by the group's standard deviation.
    Std,
    /// It is not divided.
    None,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExamplesConfig {
    /// The rows of examples, given as in `[tasks]`. The templates here see a row as `task`.
    pub(crate) file: Setting<DataFiles>,
    /// The values that a field is drawn from, as in `[tasks]`.
    pub(crate) draw: Setting<Named<Vec<AnyValue>>>,
    /// A template for the system prompt.
    #[schemars(extend("x-default" = "the role's"))]
    pub(crate) system: Setting<Template>,
    /// An expression that gives a list of chat messages, as in a turn.
    pub(crate) messages: Setting<Expression>,
    /// A template for the user's message, as in a turn.
    #[schemars(extend("x-default" = "required, unless there is `messages`"))]
    pub(crate) prompt: Setting<Template>,
    /// A template for the reply. Only the reply is trained. Without `messages`, it is required.
    #[schemars(extend("x-default" = "the last of `messages`"))]
    pub(crate) reply: Setting<Template>,
    /// The number of examples in each update that uses them.
    #[schemars(range(min = 1, max = 100_000), extend("default" = 8))]
    pub(crate) batch: Setting<u64>,
    /// The weight of the examples in the loss of each training step. It may be an expression over
    /// `step` and `steps`.
    #[schemars(extend("x-default" = "`0`"))]
    pub(crate) weight: Setting<Expression>,
}
