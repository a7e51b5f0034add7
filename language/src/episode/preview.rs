//! Episodes that are played without any model, to check and to show a scenario's prompts.

use indexmap::IndexMap;

use super::reply::{Reply, TokenFigures};
use super::request::Request;
use super::state::EpisodeOptions;
use super::state_machine::Episode;
use crate::address::Address;
use crate::data::Task;
use crate::error::Error;
use crate::scenario::Scenario;

/// How many of one task's requests are followed. A long block's later passes show nothing new.
const MAX_PREVIEWED_REQUESTS: usize = 64;
/// How many episodes are played to find a request for each role, and how many rounds of replies each
/// one gets.
const EXAMPLE_EPISODES: u64 = 32;
const EXAMPLE_ROUNDS: usize = 32;
const PLACEHOLDER_FIGURES: TokenFigures = TokenFigures {
    tokens: 1,
    logprob: -1.0,
    entropy: 1.0,
};

#[doc(hidden)]
impl Scenario {
    /// The requests of step 1 that are known before any model replies: the first ones, and those that
    /// follow from scripted replies alone. No function is called.
    pub fn preview_requests(&self, task: Task) -> Result<Vec<Request>, Error> {
        let address = Address {
            seed: self.seed,
            purpose: "rehearsal",
            step: 1,
            episode: 0,
        };
        let mut episode = Episode::new(self, task, 1, address)?;
        let mut requests = episode.take_requests();
        for index in 0..MAX_PREVIEWED_REQUESTS {
            let Some(request) = requests.get(index) else {
                break;
            };
            // What follows a given reply may depend on its figures, which only a model can give.
            if let Some(replies) = request.script.clone().filter(|_| request.given.is_none()) {
                episode.add_replies(request.request_id, replies)?;
                requests.extend(episode.take_requests());
            }
        }
        Ok(requests)
    }

    /// The first request to each role that a few episodes reach, with placeholders for the models'
    /// replies and the functions' results.
    pub fn example_requests(&self) -> IndexMap<String, Request> {
        let mut examples = IndexMap::new();
        for index in 0..EXAMPLE_EPISODES {
            // A formula may well fail on a placeholder. The episode has then shown what it can.
            let _ = play_with_placeholders(self, index, &mut examples);
        }
        examples
    }
}

/// Plays one episode, and adds a request to `examples` for each role that has none yet.
fn play_with_placeholders(
    scenario: &Scenario,
    index: u64,
    examples: &mut IndexMap<String, Request>,
) -> Result<(), Error> {
    let address = Address {
        seed: scenario.seed,
        purpose: "example",
        step: 1,
        episode: index,
    };
    let options = EpisodeOptions {
        single_sample: true,
        ..EpisodeOptions::new(scenario, 1, address)
    };
    let mut episode = Episode::start(scenario, scenario.task(address.purpose, index)?, options)?;
    for _ in 0..EXAMPLE_ROUNDS {
        for call in episode.take_calls() {
            let name = &scenario.functions.keys()[call.function];
            episode.resolve_call(&call, format!("<the result of {name}>").into())?;
        }
        for request in episode.take_requests() {
            let replies = match (&request.script, &request.choices) {
                (Some(script), _) => script.clone(),
                // Each episode takes another choice, so that every branch is tried.
                (_, Some(choices)) => vec![choices[index as usize % choices.len()].clone()],
                _ => vec![format!("<{}'s reply>", request.role)],
            };
            let replies = replies.into_iter().map(|text| Reply {
                figures: Some(PLACEHOLDER_FIGURES),
                ..Reply::from(text)
            });
            let request_id = request.request_id;
            examples.entry(request.role.clone()).or_insert(request);
            episode.add_replies(request_id, replies.collect())?;
        }
    }
    Ok(())
}
