//! How many tokens a scenario's episodes can put before a model, as far as that is known before play.

use coevo_language::Scenario;
use indexmap::IndexMap;

use crate::setup::convert::to_chat;
use crate::setup::plan::Plan;

type Prompts = Vec<std::sync::Arc<[u32]>>;

/// The tasks whose first prompts are encoded. The others are taken to be like them.
const SAMPLED_TASKS: usize = 32;

/// One role's widest turn, over all the episodes that are played at once.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    pub replies: f64,
    /// The most tokens in one reply.
    pub reply: f64,
    /// The most tokens in one prompt.
    pub prompt: f64,
    /// Of all the prompts, with what they share counted once.
    prompts: f64,
}

impl Reach {
    /// The nodes of the token tree.
    pub fn tokens(&self) -> f64 {
        self.prompts + self.replies * (self.reply - 1.0).max(0.0)
    }

    pub fn longest(&self) -> f64 {
        self.prompt + self.reply
    }
}

/// By role, for those whose weights are here. A turn that depends on a condition, and a prompt that
/// depends on a reply, may never come, and count as nothing.
pub(super) fn reach(
    plan: &Plan,
    scenario: &Scenario,
    purpose: &str,
    episodes: usize,
) -> IndexMap<String, Reach> {
    let mut all = first_turns(plan, scenario, purpose, episodes);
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
        let Some(name) = turn
            .role
            .as_ref()
            .filter(|role| scenario.roles[*role].local)
        else {
            continue;
        };
        let reply = match turn.get("choices") {
            Some(_) => 1.0,
            None => scenario.roles[name].max_tokens as f64,
        };
        let own = all.entry(name.clone()).or_default();
        if replies * reply > own.replies * own.reply {
            own.replies = replies;
            own.reply = reply;
        }
    }
    all
}

fn first_turns(
    plan: &Plan,
    scenario: &Scenario,
    purpose: &str,
    episodes: usize,
) -> IndexMap<String, Reach> {
    let sampled = episodes.min(SAMPLED_TASKS);
    let scale = episodes as f64 / sampled.max(1) as f64;
    let mut roles: IndexMap<String, (Reach, Vec<_>)> = IndexMap::new();
    // The plan has rehearsed these tasks, and has reported any that fail.
    let tasks = (0..sampled as u64).filter_map(|index| scenario.task(purpose, index).ok());
    for request in tasks.flat_map(|task| scenario.rehearse(task).unwrap_or_default()) {
        let role = &scenario.roles[&request.role];
        let policy = role
            .policy
            .as_ref()
            .filter(|_| role.local && request.script.is_none());
        let model = policy.map(|policy| &plan.models[&scenario.policies[policy].model]);
        let Some(Ok(encoded)) = model.map(|model| to_chat(&request).encode(model, 0)) else {
            continue;
        };
        let reply = request.choices.as_ref().map_or(role.max_tokens, |_| 1);
        let (reach, prompts) = roles.entry(request.role.clone()).or_default();
        reach.replies += scale * request.seeds.len() as f64;
        reach.reply = reach.reply.max(reply as f64);
        reach.prompt = reach.prompt.max(encoded.ids.len() as f64);
        prompts.push(encoded.ids);
    }
    let total = |(name, (mut reach, mut prompts)): (String, (Reach, Prompts))| {
        prompts.sort();
        let mut before: &[u32] = &[];
        for prompt in &prompts {
            let shared = before.iter().zip(&prompt[..]).take_while(|(a, b)| a == b);
            reach.prompts += (prompt.len() - shared.count()) as f64;
            before = prompt;
        }
        // Prompts that do not repeat in the sample are taken not to repeat beyond it.
        if prompts.windows(2).all(|pair| pair[0] != pair[1]) {
            reach.prompts *= scale;
        }
        (name, reach)
    };
    roles.into_iter().map(total).collect()
}
