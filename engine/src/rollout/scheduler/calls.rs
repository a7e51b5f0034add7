//! The scheduler's calls of functions and of a game that is not built in.

use futures_util::future::join_all;

use super::{Arrival, RolloutScheduler};
use crate::Result;
use crate::rollout::participants::Participants;

impl RolloutScheduler<'_, '_> {
    pub(super) fn call_functions(&mut self, episode: usize) {
        let Participants {
            runtime, person, ..
        } = self.participants;
        let scenario = self.scenario;
        for call in self.episodes[episode].take_calls() {
            let session = self.progress[episode]
                .sessions
                .get(call.function, &call.branch);
            self.progress[episode].outstanding += 1;
            self.in_flight.push(Box::pin(async move {
                let result = runtime
                    .functions
                    .call(scenario, call.function, &call.arguments, &session)
                    .await?;
                if let Some(person) = person {
                    let name = &scenario.functions.keys()[call.function];
                    person.called(name, &call.arguments, &result.to_string());
                }
                Ok(Arrival::FunctionResult {
                    episode,
                    call,
                    result,
                })
            }));
        }
    }

    /// Asks a game that is not built in for the position that the episode is waiting for.
    pub(super) fn call_game(&mut self, episode: usize) {
        let Some(question) = self.episodes[episode].take_game_request() else {
            return;
        };
        let Participants { runtime, game, .. } = self.participants;
        self.progress[episode].outstanding += 1;
        self.in_flight.push(Box::pin(async move {
            let line = match (game, &runtime.native_game) {
                (Some(program), _) => program.call(&question).await?.to_string(),
                (None, Some(native)) => native(&question).unwrap_or_default(),
                (None, None) => String::new(),
            };
            Ok(Arrival::GamePosition { episode, line })
        }));
    }

    pub(super) async fn close_sessions(&self) -> Result<()> {
        let functions = &self.participants.runtime.functions;
        let sessions = self
            .progress
            .iter()
            .flat_map(|progress| progress.sessions.iter());
        let sessions =
            sessions.filter(|(function, _)| self.scenario.functions[*function].keeps_state());
        let closing =
            sessions.map(|(function, session)| functions.close(self.scenario, function, session));
        join_all(closing).await.into_iter().collect()
    }
}
