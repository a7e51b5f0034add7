//! The `[[turns]]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use super::agent::{AgentConfig, MAX_CALLS};
use super::teacher::TeacherConfig;
use crate::config::setting::{Named, Setting};
use crate::config::values::{Expression, History, Template};

/// The most turns in an episode, counting those without a role and the passes of blocks.
pub(crate) const MAX_TURNS_PER_EPISODE: u64 = 100_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TurnConfig {
    /// The name by which expressions and templates refer to the turn's text. In a block, it names the
    /// current item of `each`.
    #[schemars(extend("x-default" = "the role's name"))]
    pub(crate) id: Setting<String>,
    /// The name of the role that replies. A turn without a role samples nothing, and is never trained
    /// or logged. Its text is its rendered `prompt`.
    pub(crate) role: Setting<String>,
    /// The turn is skipped on each branch where this does not hold.
    #[schemars(extend("x-default" = "`true`"))]
    pub(crate) when: Setting<Expression>,
    /// A template for the user's message. A turn that a policy plays needs this or `messages`.
    pub(crate) prompt: Setting<Template>,
    /// An expression that gives a list of chat messages. They come before the `prompt`, if there is
    /// one.
    pub(crate) messages: Setting<Expression>,
    /// With `true`, the role is sent its earlier prompts and replies on this path as chat messages.
    /// The id of an enclosing block limits them to that block's current pass. They are context only,
    /// and carry no loss.
    #[schemars(extend("default" = false, "x-record" = false))]
    pub(crate) history: Setting<History>,
    /// The number of replies, as a whole number or an expression. The rest of the episode is played
    /// under each of them.
    #[schemars(range(min = 1, max = MAX_TURNS_PER_EPISODE), extend("default" = 1))]
    pub(crate) samples: Setting<Expression>,
    /// A list of strings, of which the reply must be one. The role's `max_tokens`, `min_tokens` and
    /// `stop` do not then apply.
    #[schemars(extend("x-default" = "any reply"))]
    pub(crate) choices: Setting<Expression>,
    /// The names of functions that the role's model can call, in its family's own format. It is shown
    /// their results, and its first reply without a call is the turn's text.
    pub(crate) tools: Setting<Vec<String>>,
    /// With `tools`, the most times that the model is asked for a reply.
    #[schemars(range(min = 1, max = MAX_CALLS), extend("default" = 8, "x-record" = false))]
    pub(crate) calls: Setting<usize>,
    /// Your own program plays the turn, once for each sample. It reads the `prompt` on standard input,
    /// calls the role's policy at `OPENAI_BASE_URL`, and prints the turn's text.
    pub(crate) agent: Setting<AgentConfig>,
    /// A template for a reply that the role is given, and does not sample. Its policy scores the text
    /// and an end token at temperature 1, and trains on them if the turn has a reward. With several
    /// `samples`, the template sees `sample`, which counts from 0.
    pub(crate) reply: Setting<Template>,
    /// With `false`, a `reply` gets no end token, and so stands for every reply that begins with it.
    #[schemars(extend("default" = true, "x-record" = false))]
    pub(crate) end_token: Setting<bool>,
    /// The id of an earlier turn whose reply the role is given, token for token. In training, each
    /// token is weighted by its probability here over its probability there, up to
    /// `train.importance_cap`.
    pub(crate) reply_of: Setting<String>,
    /// A named value that is computed after each reply. It sees this turn and earlier ones.
    pub(crate) r#let: Setting<Named<Expression>>,
    /// A number that is computed for each sample. Only the sample with the highest goes on. The first
    /// wins a tie, and `none` is lowest. The others are still scored and trained, but finish no path.
    pub(crate) keep: Setting<Expression>,
    /// A named value like those of `let`, except that it is computed once the step's episodes are
    /// complete. It can therefore look at later turns.
    pub(crate) score: Setting<Named<Expression>>,
    /// The reward, which is computed once the episode is complete. It is a finite number, a boolean,
    /// or `none` for a turn that is not scored. It sees the names of later turns as lists.
    #[schemars(extend("x-default" = "`none`"))]
    pub(crate) reward: Setting<Expression>,
    /// Where this is false, the reward is logged but the turn is not trained. It needs a `reward` or
    /// a `teacher`.
    #[schemars(extend("x-default" = "`true`"))]
    pub(crate) learn: Setting<Expression>,
    /// A policy that scores the reply's tokens, and so gives each an advantage of its own. Its templates and
    /// expressions see what `reward` sees.
    pub(crate) teacher: Setting<TeacherConfig>,
    /// An expression for this reply's own `clip`: a number, or a list of two. It sees what `reward` sees.
    #[schemars(extend("x-default" = "the policy's"))]
    pub(crate) clip: Setting<Expression>,
    /// A value that is added to the pool NAME at the next step, or `none` to add nothing. It sees what
    /// `reward` sees.
    pub(crate) add: Setting<Named<Expression>>,
    /// The turns inside this one, which make it a block. They take the keys of this table, and blocks
    /// can nest 16 deep. A block itself takes only `id`, `when`, `let`, `score`, `add` and the keys
    /// below. Its `let`, `score` and `add` apply to each pass.
    pub(crate) turns: Setting<Vec<TurnConfig>>,
    /// A list. The block runs once for each item, in order and on the same path.
    #[schemars(extend("x-default" = "one pass"))]
    pub(crate) each: Setting<Expression>,
    /// This is tested after each pass, and ends the block if it holds. It needs `each`, and cannot be
    /// used with `parallel`.
    pub(crate) until: Setting<Expression>,
    /// With `true`, the block's passes all start from the same point and see nothing of each other.
    /// What follows the block runs once, and sees each of the block's names as a list.
    #[schemars(extend("default" = false))]
    pub(crate) parallel: Setting<bool>,
}
