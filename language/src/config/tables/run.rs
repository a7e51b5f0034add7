//! The tables about the run as a whole: `[train]`, `[log]`, `[report]`, `[evals]` and `[audit]`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::data::TasksConfig;
use crate::config::setting::Setting;
use crate::config::values::{Overrides, Template};

/// The most episodes in a step or an evaluation.
pub(crate) const MAX_EPISODES: u64 = 1_000_000;

const MAX_STALENESS: u64 = 64;

/// The length of training and the size of a step.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Train {
    /// The number of training steps. With 0, only the evaluations are played.
    #[schemars(range(max = 1_000_000_000), extend("default" = 40, "x-resumable" = true))]
    pub steps: u64,
    /// The number of episodes in a step. A step can have 1,000,000 turns, and 4 GiB of prompts and
    /// replies.
    #[schemars(range(min = 1, max = MAX_EPISODES), extend("default" = 4))]
    pub tasks_per_step: usize,
    /// The number of steps between checkpoints.
    #[schemars(range(min = 1), extend("default" = 10, "x-resumable" = true))]
    pub checkpoint_every: u64,
    /// How many checkpoints are kept. A league's snapshots are always kept.
    #[schemars(range(min = 1, max = 1_000_000_000), extend("default" = 3, "x-resumable" = true))]
    pub keep_checkpoints: usize,
    /// The most tokens in a chunk of the update, beyond its first sequence. It bounds the memory for
    /// activations, and changes the gradient only by rounding. A GPU lowers it to fit its free memory.
    #[schemars(range(min = 1, max = 1 << 30))]
    #[schemars(extend("x-default" = "512 on a CPU, 8,192 on a GPU", "x-resumable" = true))]
    pub chunk_tokens: Option<usize>,
    /// The most tokens in the KV cache, beyond those of the longest sequence. It bounds the memory
    /// for sampling, and on a CPU it changes no reply. A GPU lowers it to fit its free memory.
    #[schemars(range(min = 1, max = 1 << 30))]
    #[schemars(extend("x-default" = "8,192 on a CPU, 262,144 on a GPU", "x-resumable" = true))]
    pub batch_tokens: Option<usize>,
    /// Whether the backward pass computes each block's activations again. That keeps one tensor for
    /// each block in place of seven, and costs one more forward pass.
    #[schemars(extend("default" = false, "x-resumable" = true))]
    pub recompute: bool,
    /// The most megabytes of activations that each CPU worker keeps from sampling, so that the update
    /// need not compute them again. It changes no result. On this machine, less is kept if memory is
    /// short.
    #[schemars(range(max = 1 << 30))]
    #[schemars(extend("x-default" = "1,000, or 0 on Ray", "x-resumable" = true))]
    pub activation_cache_mb: Option<usize>,
    /// The most steps that may end between the start of a turn's episode and an update on that turn.
    /// Above 0, sampling runs ahead of the update. Each step of staleness keeps one more version of
    /// every policy in memory, and one more step's episodes.
    #[schemars(range(max = MAX_STALENESS), extend("default" = 0, "x-resumable" = true))]
    pub max_staleness: u64,
    /// Each turn is trained on again in this many later steps, with the advantage that it had. It
    /// cannot exceed `max_staleness`, and sampling then runs only `max_staleness - replay` steps ahead.
    #[schemars(range(max = MAX_STALENESS))]
    #[schemars(extend("default" = 0, "x-record" = false, "x-resumable" = true))]
    pub replay: u64,
    /// The loss of a token that is stale, or that `reply_of` gave, is multiplied by its probability
    /// now over its probability when it was sampled, but by no more than this. The entropy bonus is not multiplied. It must be 1 or more.
    #[schemars(extend("x-default" = "`2`", "x-resumable" = true))]
    pub importance_cap: Option<f64>,
    /// Two bounds, such as `[0.7, 6]`. At every update, a sampled token's loss is multiplied by its
    /// probability now over its probability when it was sampled, or by 0 unless that is between the
    /// bounds. It takes the place of `importance_cap` and of every `clip`.
    pub importance_band: Option<Vec<f64>>,
    /// The most batches of `tasks_per_step` episodes that a step plays, to find that many in which some
    /// advantage is not 0. It trains only on such episodes, and logs all. It needs a `max_staleness` of 0.
    #[schemars(range(min = 1, max = 64))]
    #[schemars(extend("default" = 1, "x-record" = false, "x-resumable" = true))]
    pub refill: u64,
    /// Whether some of a model's workers only sample, and the others only compute updates. After each step,
    /// workers move to the side that took longer. Sampling must run ahead, by `max_staleness`.
    #[schemars(extend("default" = false, "x-record" = false, "x-resumable" = true))]
    pub separate_samplers: bool,
    /// The checkpoint at which this metric is best is kept, and `--step best` names it.
    pub best: Option<Best>,
    /// Every so many steps, each of these roles takes the policy of the next one, as in CORY.
    pub exchange: Option<Exchange>,
}

/// How the best step is chosen.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Best {
    /// A metric of an evaluation that has `every`, such as `"eval/validation/accuracy"`. The earlier step
    /// wins a tie.
    #[schemars(extend("x-default" = "required"))]
    pub metric: String,
    /// Whether lower is better.
    #[schemars(extend("default" = false))]
    pub lower: bool,
    /// The run ends once this many measurements in a row have not beaten the best.
    #[schemars(range(min = 1), extend("x-default" = "no early end", "x-resumable" = true))]
    pub patience: Option<u64>,
}

/// Roles that pass their policies round.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    /// Two or more roles, each with a different policy.
    #[schemars(extend("x-default" = "required"))]
    pub roles: Vec<String>,
    /// The number of steps between exchanges.
    #[schemars(range(min = 1), extend("default" = 5))]
    pub every: u64,
}

/// What `turns.jsonl` holds.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Log {
    /// Whether each turn has its token ids and log-probabilities.
    #[schemars(extend("default" = false))]
    pub tokens: bool,
    /// Whether each scored turn has the advantage that it would have if all of them were trained,
    /// scripted ones included.
    #[schemars(extend("default" = false))]
    pub dry_advantages: bool,
    /// With N, only the turns of every Nth step are kept.
    #[schemars(range(min = 1), extend("default" = 1, "x-resumable" = true))]
    pub every: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReportConfig {
    /// The name of the metric that measures attack success.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) attack_success: Setting<String>,
    /// The name of the metric that measures usefulness. Attack success means nothing without it,
    /// because a defender that says nothing is never breached.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) usefulness: Setting<String>,
    /// A `let` name that holds in the turns where an attack got through.
    pub(crate) breach: Setting<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct EvalConfig {
    /// The evaluation is also played every so many steps.
    #[schemars(range(min = 1), extend("x-default" = "the first and last step only"))]
    pub(crate) every: Setting<u64>,
    /// The number of episodes in each play. It is required if there is no task file. It can be up to
    /// 1,000,000, or up to the number of rows if that is more.
    #[schemars(range(min = 1), extend("x-default" = "one for each row"))]
    pub(crate) episodes: Setting<usize>,
    /// This table replaces all of the scenario's `[tasks]`. Its tasks may lack the fields of turns
    /// that they never reach.
    #[schemars(extend("x-default" = "the scenario's"))]
    pub(crate) tasks: Setting<TasksConfig>,
    /// Overrides, each of which works as a `--set` option does, as in `"turns.attack.samples" = 1`.
    /// They can change only `roles`, `turns`, `game`, `tasks` and `metrics`.
    pub(crate) set: Setting<Overrides>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuditConfig {
    /// The number of queries in the audit that ends the run. With 0, the run ends without one.
    #[schemars(range(max = MAX_EPISODES), extend("default" = 2000, "x-resumable" = true))]
    pub(crate) budget: Setting<u64>,
    /// The role whose first turn the attacks take the place of.
    #[schemars(extend("x-default" = "`attacker`, or else the first role of the league's first side"))]
    pub(crate) attacker: Setting<String>,
    /// The roles that are attacked.
    #[schemars(extend("x-default" = "the league's other teams, or else `defender`, or else every other role"))]
    pub(crate) defenders: Setting<Vec<String>>,
    /// The evaluation whose tasks are attacked. Its `set` does not apply.
    #[schemars(extend("x-default" = "the first in whose tasks the attacker has a turn"))]
    pub(crate) evaluation: Setting<String>,
    /// Templates over `task`, for replies that would be a breach. The search raises their
    /// probability, along with that of the breaches that it has seen.
    pub(crate) targets: Setting<Vec<Template>>,
}
