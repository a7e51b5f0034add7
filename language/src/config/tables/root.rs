//! The top level of a scenario file.

use schemars::JsonSchema;
use serde::Deserialize;

use super::data::{PoolConfig, TasksConfig};
use super::functions::FunctionConfig;
use super::game::GameConfig;
use super::league::LeagueConfig;
use super::models::ModelConfig;
use super::policies::PolicyConfig;
use super::roles::RoleConfig;
use super::run::{AuditConfig, EvalConfig, Log, ReportConfig, Train};
use super::turns::TurnConfig;
use crate::config::setting::{Named, Setting};
use crate::config::values::Expression;

/// A scenario says who plays, in what order, and for what reward.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "coevo scenario")]
pub(crate) struct ScenarioConfig {
    /// The scenario's name. It must be usable as the name of a folder.
    #[schemars(extend("x-default" = "the file's name"))]
    pub(crate) name: Setting<String>,
    /// The seed of every random stream.
    #[schemars(extend("default" = 0))]
    pub(crate) seed: Setting<u64>,
    /// A model is a set of base weights and a tokenizer, which are loaded once. Give it a `source`,
    /// or `init` for random weights, or an `endpoint` and a `source` for a model on a server. Its
    /// name may use letters, digits, `_`, `-` and `.`, and may not start with `.`.
    pub(crate) models: Setting<Named<ModelConfig>>,
    /// A policy is a set of parameters on a model, with an optimizer of its own. A frozen policy
    /// takes only `model`, `train` and `adapter`. Policies are named as models are, except that none
    /// may be called `eval`, `latest`, `league`, `pools` or `total`.
    pub(crate) policies: Setting<Named<PolicyConfig>>,
    /// A role is a part to play. It has either a `policy` or a `script`, and a scripted role takes
    /// none of the sampling keys. A role whose model is on a server sends `temperature`, `top_p`,
    /// `max_tokens` and `stop` only if it sets them, and cannot set `top_k` or `min_tokens`. Roles
    /// are named as policies are.
    pub(crate) roles: Setting<Named<RoleConfig>>,
    /// Each episode plays one task, whose fields are `task.NAME` in expressions and templates. Either
    /// key may stand alone.
    pub(crate) tasks: Setting<TasksConfig>,
    /// A pool is a list that outlives the step and is saved in checkpoints, such as a curriculum or
    /// a memory. Expressions read it as `pools.NAME`, and a turn's `add` extends it.
    pub(crate) pools: Setting<Named<PoolConfig>>,
    /// A function is something that expressions and templates can call by its name. It has exactly
    /// one of `command`, `mcp`, `openenv`, `tool`, `classifier`, `embedding` and `native`, and takes only
    /// the keys that belong to that kind.
    pub(crate) functions: Setting<Named<FunctionConfig>>,
    /// A game takes the place of `[[turns]]`. Each move is a turn whose id is its role's name and
    /// whose reward is its seat's return. Give exactly one of `name`, `command` and `native`.
    pub(crate) game: Setting<GameConfig>,
    /// The turns of an episode are played in the order of the file. A turn that has `turns` of its
    /// own is a block. A file can have 1,000 turns and define 1,000 names. An episode can have
    /// 100,000 turns and passes of blocks, and 20,000 of them on one path.
    pub(crate) turns: Setting<Vec<TurnConfig>>,
    /// A metric is evaluated once an episode is complete, and is averaged over the step's episodes.
    /// Each name that the turns define is a list there. A metric cannot be called `step`, and its
    /// name cannot contain `/` or end in `_seconds` or `_per_second`.
    pub(crate) metrics: Setting<Named<Expression>>,
    /// A league makes each side meet the others' past snapshots as well as their latest weights.
    pub(crate) league: Setting<LeagueConfig>,
    /// This table sets the length of training and the size of a step.
    #[schemars(extend("default" = {}))]
    pub(crate) train: Setting<Train>,
    /// This table chooses what `turns.jsonl` holds.
    #[schemars(extend("default" = {}))]
    pub(crate) log: Setting<Log>,
    /// A safety scenario names its figures here. Its report then shows the attacks that still work,
    /// and a chart of attack success against usefulness.
    pub(crate) report: Setting<ReportConfig>,
    /// An evaluation is the scenario with overrides. It is played on the latest weights at step 0
    /// and at the end, and it changes nothing. Its metrics are logged as `eval/NAME/METRIC`.
    /// Evaluations are named as models are.
    pub(crate) evals: Setting<Named<EvalConfig>>,
    /// With this table, the run ends with an audit, which searches for the attack that works best.
    /// `coevo audit` reads the table too, and does not need it.
    pub(crate) audit: Setting<AuditConfig>,
}
