//! The `[league]` table.

use schemars::JsonSchema;
use serde::Deserialize;

use super::run::MAX_EPISODES;
use crate::config::setting::{Named, Setting};
use crate::config::values::{Expression, Interval, Payoffs, Template};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LeagueConfig {
    /// The roles of the side NAME. There can be two to eight sides, and no role may be on two of them.
    /// Sides are named as models are.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) sides: Setting<Named<Vec<String>>>,
    /// The sides of the team NAME. They share one payoff, and each keeps its own pool of snapshots.
    #[schemars(extend("x-default" = "each side is a team of its own"))]
    pub(crate) teams: Setting<Named<Vec<String>>>,
    /// A table with each team's result, which sees what a metric sees. With two teams it can be one
    /// expression for the first side's team, and the other gets the rest of `range`. The payoff drives
    /// match-making, and never rewards.
    #[schemars(extend("x-default" = "required, unless a game supplies it"))]
    pub(crate) payoff: Setting<Payoffs>,
    /// The least and the greatest payoff. A payoff outside this range is an error. With a game, the
    /// default is the range of the game's returns.
    #[schemars(extend("default" = [0.0, 1.0]))]
    pub(crate) range: Setting<Interval>,
    /// The number of steps between snapshots. Step 0 is always a snapshot.
    #[schemars(range(min = 1), extend("default" = 10))]
    pub(crate) snapshot_every: Setting<u64>,
    /// The weight of the side NAME when an episode draws the side that learns. With `{ red = 4 }`, red
    /// is drawn four times as often as each other side. It cannot be used with `alternate`.
    pub(crate) learners: Setting<Named<LearnerWeight>>,
    /// The weights of the ways to draw the learning side's opponents. If you write this table, the
    /// weights that you leave out are 0. Their sum must be above 0, and need not be 1.
    #[schemars(extend("default" = {"latest": 0.5, "uniform": 0.0, "pfsp": 0.5, "nash": 0.0}))]
    pub(crate) opponents: Setting<Opponents>,
    /// How `opponents.pfsp` weighs an opponent, given the learner's win rate `w` against it.
    #[schemars(extend("default" = "squared", "x-record" = false))]
    pub(crate) pfsp: Setting<Weighting>,
    /// The most snapshots in a side's pool. Beyond it the oldest leave, but step 0, the newest and
    /// those in the Nash mixture stay. With three or more sides, the least weights of the mixture then
    /// leave too.
    #[schemars(range(min = 2), extend("x-default" = "no limit"))]
    pub(crate) pool: Setting<usize>,
    /// The number of episodes that each cell of the payoff table is brought up to.
    #[schemars(range(min = 1, max = MAX_EPISODES), extend("default" = 16))]
    pub(crate) cross_play: Setting<usize>,
    /// Whether the payoff table is completed and solved at each snapshot, which logs
    /// `league/exploitability`. `opponents.nash` and `pool` need it.
    #[schemars(extend("x-default" = "true if it is needed, or in a game that is solved exactly", "x-resumable" = true))]
    pub(crate) solve: Setting<bool>,
    /// A fixed opponent is in its side's pool from the start. The first name is the opponent's and the
    /// second is a role's. It must give a `policy` or a `script` for each role of one side.
    pub(crate) fixed: Setting<Named<Named<FixedPlayerConfig>>>,
    /// An exploiter is a policy that plays one side's roles and trains only to beat the other teams,
    /// which do not learn from those episodes. A copy of it then joins its side's pool.
    pub(crate) exploiters: Setting<Named<ExploiterConfig>>,
    /// With this table, one side learns at a time, in the order of `sides`. It needs `every`, or an
    /// `until` for the side that learns first.
    #[schemars(extend("x-default" = "all sides learn at every step"))]
    pub(crate) alternate: Setting<AlternateConfig>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("maximum" = 1_000_000, "default" = 1))]
pub(crate) struct LearnerWeight(pub(crate) usize);

/// The weights of the ways to draw an opponent.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Opponents {
    /// The weight of meeting the other sides' latest weights. All sides then train.
    #[schemars(range(min = 0), extend("default" = 0.0))]
    pub latest: f64,
    /// The weight of meeting any member of each other side's pool, with equal chances.
    #[schemars(range(min = 0), extend("default" = 0.0))]
    pub uniform: f64,
    /// The weight of meeting a member that is drawn by the learner's win rate against it
    /// (prioritised fictitious self-play). Teammates are drawn with equal chances.
    #[schemars(range(min = 0), extend("default" = 0.0))]
    pub pfsp: f64,
    /// The weight of meeting a member that is drawn from the Nash mixture of the payoff table (PSRO).
    #[schemars(range(min = 0), extend("default" = 0.0))]
    pub nash: f64,
}

/// An opponent's weight, given the learner's win rate `w` against it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "weighting", rename_all = "kebab-case")]
pub enum Weighting {
    /// The weight is `(1 - w)^2`.
    Squared,
    /// The weight is `w (1 - w)`.
    Variance,
    /// The weight is `1 - w`.
    Linear,
    /// The weight is `min(0.5, 1 - w)`.
    Capped,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FixedPlayerConfig {
    /// The name of a frozen policy that plays this role, with the role's sampling settings.
    #[schemars(extend("x-default" = "required, unless there is `script`"))]
    pub(crate) policy: Setting<String>,
    /// A template whose text is this role's reply.
    pub(crate) script: Setting<Template>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExploiterConfig {
    /// The name of the side whose roles it plays.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) side: Setting<String>,
    /// The name of a trained policy that no role and no other exploiter uses.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) policy: Setting<String>,
    /// Whom it meets.
    #[schemars(extend("default" = "latest"))]
    pub(crate) against: Setting<Against>,
    /// Its share of the episodes in which all sides play. The shares of all exploiters can add up to
    /// at most 1.
    #[schemars(range(min = 0, max = 1), extend("default" = 0.25))]
    pub(crate) share: Setting<f64>,
    /// It joins the pool after this many steps.
    #[schemars(range(min = 1), extend("default" = 20))]
    pub(crate) every: Setting<u64>,
    /// If its win rate is above this, it can join the pool after half of `every` steps.
    #[schemars(range(min = 0, max = 1), extend("default" = 0.7))]
    pub(crate) win: Setting<f64>,
    /// The chance that it starts afresh when it joins the pool. The default depends on `against`, as
    /// it does for AlphaStar's main and league exploiters.
    #[schemars(range(min = 0, max = 1), extend("x-defaults" = {"latest": 1.0, "pool": 0.25}))]
    pub(crate) reset: Setting<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "opponent", rename_all = "kebab-case")]
pub(crate) enum Against {
    /// It meets each rival side's latest weights, or that side's snapshots while it wins 10% or less.
    Latest,
    /// It meets each rival side's whole pool, drawn by capped PFSP.
    Pool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AlternateConfig {
    /// The name of the side that learns first.
    #[schemars(extend("x-default" = "the first side that can learn"))]
    pub(crate) first: Setting<String>,
    /// The most steps for which a side learns before it hands over.
    #[schemars(range(min = 1), extend("x-default" = "no limit"))]
    pub(crate) every: Setting<u64>,
    /// A test of the metrics, such as `"attack_success < 0.1"`. The side NAME hands over once it holds.
    #[schemars(extend("default" = {}))]
    pub(crate) until: Setting<Named<Expression>>,
    /// `until` sees each metric's mean over this many of the side's latest learning steps. It cannot
    /// exceed `every`, and a smaller `every` lowers the default too.
    #[schemars(range(min = 1, max = AlternateConfig::MAX_WINDOW), extend("default" = 3))]
    pub(crate) window: Setting<u64>,
}

impl AlternateConfig {
    pub(crate) const MAX_WINDOW: u64 = 1_000_000;
}
