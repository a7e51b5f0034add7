//! The requests that can be checked before a run starts, and the error for one that fails the check.

use super::{Episode, Request};
use crate::address::Address;
use crate::error::Error;
use crate::scenario::Scenario;
use crate::tasks::Task;

/// Of the requests of one task. A long block's later passes show nothing new.
const MOST_REHEARSED: usize = 64;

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
            .during(self.circumstances(task, step))
    }

    /// The requests of step 1 that can be known before any model replies: the first wave, and
    /// those that follow from scripted replies alone. No function is called.
    pub fn rehearse(&self, task: Task) -> Result<Vec<Request>, Error> {
        let address = Address {
            seed: self.seed,
            purpose: "rehearsal",
            step: 1,
            episode: 0,
        };
        let mut episode = Episode::new(self, task, 1, address)?;
        let mut requests = episode.requests();
        let mut next = 0;
        while let Some(request) = requests.get(next).filter(|_| next < MOST_REHEARSED) {
            if let Some(replies) = request.script.clone() {
                episode.answer(request.ticket, replies)?;
                requests.extend(episode.requests());
            }
            next += 1;
        }
        Ok(requests)
    }
}
