//! What an episode asks of a role.

use std::sync::Arc;

use crate::data::Task;
use crate::error::Error;
use crate::scenario::{Agent, Message, Scenario};

/// Identifies a [`Request`] within its episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) usize);

/// A prompt for one role, which needs one reply for each of the turn's samples.
#[derive(Clone, Debug)]
pub struct Request {
    /// What to pass to [`Episode::add_replies`](crate::Episode::add_replies) with the replies.
    pub request_id: RequestId,
    /// The turn's id.
    pub id: String,
    /// The role that is asked.
    pub role: String,
    /// All that the role sees. A scripted turn may have no messages.
    pub messages: Arc<[Message]>,
    /// A random seed for each sample, which depends only on the sample's path in the tree.
    pub seeds: Vec<[u8; 32]>,
    /// If the role is scripted or the replies are given, the reply for each sample.
    pub script: Option<Vec<String>>,
    /// Set if the replies are given, so that the role's policy is to score them.
    pub given: Option<Given>,
    /// If the turn has choices, the only replies that are allowed: one or more, all different.
    pub choices: Option<Vec<String>>,
    /// Set if each reply takes several calls of the role's model.
    pub agent: Option<Arc<Agent>>,
    /// The branch that the turn is on, as in a [`Call`](crate::Call). If it has several samples, each
    /// one's branch is this and then its seed.
    pub branch: Vec<[u8; 32]>,
}

/// Where a turn's given replies come from.
#[derive(Clone, Copy, Debug)]
pub enum Given {
    /// They are texts.
    Text {
        /// Whether each is followed by the end token.
        end_token: bool,
    },
    /// The one reply is that of an earlier request.
    ReplyOf {
        /// That request.
        request_id: RequestId,
        /// The reply's index among its replies.
        sample: usize,
        /// Whether it reached its limit on tokens.
        cut_off: bool,
    },
}

/// How an audit plays an episode. It follows a single path, in which each turn has one sample, and it
/// computes no rewards and adds nothing to the pools.
#[derive(Clone, Debug)]
pub struct Intervention {
    /// Replies that take the place of whatever their turns would have.
    pub injections: Vec<Injection>,
    /// The turns from this index on are not played, and their names are missing.
    pub end: usize,
}

/// A reply that comes from outside the scenario.
#[derive(Clone, Debug)]
pub struct Injection {
    /// The id of the turns that get it.
    pub turn: String,
    /// The reply.
    pub text: String,
    /// Whether the role's policy scores it, as it would a given reply.
    pub scored: bool,
    /// Whether only the first of those turns gets it.
    pub once: bool,
}

#[doc(hidden)]
impl Scenario {
    /// The error for a request, made on `task` at `step`, that its role's player cannot take.
    pub fn prompt_error(&self, task: &Task, step: u64, request: &Request, cause: String) -> Error {
        let cause = format!("turn `{}`: {cause}", request.id);
        let key: &[&str] = match self.game {
            Some(_) => &["game", "prompt"],
            None => &["turns", &request.id, "prompt"],
        };
        self.error_at(key, cause)
            .during(self.error_context(task, step))
    }
}
