//! A turn's `teacher` table.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::setting::Setting;
use crate::config::values::{Expression, Template};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TeacherConfig {
    /// A template for the name of the policy that scores the reply, so that a task can choose it. Its model
    /// must be local, and have the same tokenizer.
    #[schemars(extend("x-default" = "the policy that replied"))]
    pub(crate) policy: Setting<Template>,
    /// A template for what the teacher is shown in place of the turn's last message. The role never sees it.
    #[schemars(extend("x-default" = "the role's own prompt, token for token"))]
    pub(crate) prompt: Setting<Template>,
    /// Each token's advantage gains this much of Δ, which is the teacher's log-probability minus the
    /// policy's. The turn is then trained even without a reward.
    #[schemars(extend("x-default" = "`0`"))]
    pub(crate) distil: Setting<Expression>,
    /// From 0 to 1. This share of each token's advantage A is multiplied by `exp(sign(A) * Δ)`, which is
    /// kept between 0.8 and 1.2. It needs a `reward`.
    #[schemars(extend("x-default" = "`0`"))]
    pub(crate) reweight: Setting<Expression>,
    /// A regular expression. The teacher affects only the tokens that overlap one of its matches.
    #[schemars(extend("x-default" = "the whole reply"))]
    pub(crate) span: Setting<String>,
}
