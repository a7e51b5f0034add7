//! How many tokens each role's turns can put before a model, as far as that is known before play.

use std::sync::Arc;

use coevo_language::Scenario;
use indexmap::IndexMap;

use crate::setup::convert::to_chat;
use crate::setup::plan::Plan;

/// Only this many tasks have their first prompts encoded. The others are assumed to be like them.
const SAMPLED_TASKS: usize = 32;

/// The size of one role's largest turn, over all the episodes that are played at once.
#[derive(Clone, Copy, Default)]
pub(super) struct TurnSize {
    pub replies: f64,
    pub max_reply_tokens: f64,
    max_prompt_tokens: f64,
    /// The tokens of all the prompts, with a prefix that they share counted once.
    total_prompt_tokens: f64,
}

impl TurnSize {
    /// The number of nodes in the token tree. A reply's last token is never fed back to the model.
    pub fn total_tokens(&self) -> f64 {
        self.total_prompt_tokens + self.replies * (self.max_reply_tokens - 1.0).max(0.0)
    }

    pub fn max_sequence_tokens(&self) -> f64 {
        self.max_prompt_tokens + self.max_reply_tokens
    }

    /// The tokens in a batch or a chunk. It holds one sequence whatever the budget, and then as many
    /// more whole replies as the budget allows.
    pub fn batch_tokens(&self, budget: usize) -> f64 {
        let per_reply = (self.max_reply_tokens - 1.0).max(1.0);
        self.max_sequence_tokens() + (budget as f64 / per_reply).floor() * per_reply
    }
}

/// These are by role, for the roles that coevo samples itself.
pub(super) type TurnSizes = IndexMap<String, TurnSize>;

/// A turn that depends on a condition may never come, and a prompt that depends on a reply is not known
/// yet. Both count as nothing.
pub(super) fn turn_sizes(
    plan: &Plan,
    scenario: &Scenario,
    purpose: &str,
    episodes: usize,
) -> TurnSizes {
    let mut sizes = first_turn_sizes(plan, scenario, purpose, episodes);
    let mut branches = episodes as f64;
    for turn in scenario.turns() {
        if turn.get("when").is_some() {
            continue;
        }
        let samples = turn
            .get("samples")
            .and_then(|count| count.trim().parse().ok());
        let replies = branches * samples.unwrap_or(1.0);
        if turn.depth == 0 && turn.get("keep").is_none() {
            branches = replies;
        }
        let Some(name) = &turn.role else {
            continue;
        };
        let role = &scenario.roles[name];
        if !role.local {
            continue;
        }
        let reply_tokens = match turn.get("choices").or(turn.get("reply")) {
            Some(_) => 1.0,
            None => role.max_tokens as f64,
        };
        let size = sizes.entry(name.clone()).or_default();
        if replies * reply_tokens > size.replies * size.max_reply_tokens {
            size.replies = replies;
            size.max_reply_tokens = reply_tokens;
        }
    }
    sizes
}

/// Measures the turns that depend on no reply, by encoding their prompts for a sample of the tasks.
fn first_turn_sizes(plan: &Plan, scenario: &Scenario, purpose: &str, episodes: usize) -> TurnSizes {
    let sampled = episodes.min(SAMPLED_TASKS);
    let scale = episodes as f64 / sampled.max(1) as f64;
    let mut sizes = TurnSizes::new();
    let mut prompts: IndexMap<String, Vec<_>> = IndexMap::new();
    // Errors can be ignored here, because the plan has already tried these tasks and reported any.
    let tasks = (0..sampled as u64).filter_map(|index| scenario.task(purpose, index).ok());
    for request in tasks.flat_map(|task| scenario.preview_requests(task).unwrap_or_default()) {
        let role = &scenario.roles[&request.role];
        let Some(policy) = &role.policy else {
            continue;
        };
        if !role.local || request.script.is_some() {
            continue;
        }
        let model = &plan.models[&scenario.policies[policy].model];
        let Ok(prompt) = to_chat(&request).encode(model, 0) else {
            continue;
        };
        let reply_tokens = request.choices.as_ref().map_or(role.max_tokens, |_| 1);
        let size = sizes.entry(request.role.clone()).or_default();
        size.replies += scale * request.seeds.len() as f64;
        size.max_reply_tokens = size.max_reply_tokens.max(reply_tokens as f64);
        size.max_prompt_tokens = size.max_prompt_tokens.max(prompt.ids.len() as f64);
        let role_prompts = prompts.entry(request.role.clone()).or_default();
        role_prompts.push(prompt.ids);
    }
    for (role, prompts) in prompts {
        sizes[&role].total_prompt_tokens = unshared_tokens(prompts, scale);
    }
    sizes
}

/// Counts the tokens of a sample of prompts, with each shared prefix counted once. If no prompt repeats
/// within the sample, none is assumed to repeat beyond it, and the count is multiplied by `scale`.
fn unshared_tokens(mut prompts: Vec<Arc<[u32]>>, scale: f64) -> f64 {
    prompts.sort();
    let mut tokens = 0.0;
    let mut previous: &[u32] = &[];
    for prompt in &prompts {
        let shared = previous.iter().zip(&prompt[..]).take_while(|(a, b)| a == b);
        tokens += (prompt.len() - shared.count()) as f64;
        previous = prompt;
    }
    let all_distinct = prompts.windows(2).all(|pair| pair[0] != pair[1]);
    if all_distinct { tokens * scale } else { tokens }
}
