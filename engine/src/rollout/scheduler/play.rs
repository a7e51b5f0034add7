//! The scheduler's loop: send, wait and receive until every episode is scored.

use std::time::Duration;

use coevo_language::{Episode, Outcome};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::state::{Arrival, RolloutScheduler};
use crate::Result;
use crate::rollout::participants::Participants;
use crate::rollout::trajectory::Trajectory;

/// How long prompts wait for calls that may bring more. A small batch takes nearly as long as a large
/// one, so quick calls are worth waiting for.
const BATCH_WINDOW: Duration = Duration::from_millis(50);

impl RolloutScheduler<'_, '_> {
    pub async fn run(mut self) -> Result<Vec<Trajectory>> {
        let outcomes = self.play().await;
        // After an error, calls that are still under way hold the sessions that are to be closed.
        self.in_flight.clear();
        let closed = self.close_sessions().await;
        let finished = outcomes?.into_iter().zip(self.progress);
        closed?;
        Ok(finished
            .map(|(outcome, progress)| Trajectory {
                outcome,
                matchup: progress.matchup,
                responses: progress.responses,
            })
            .collect())
    }

    async fn close_sessions(&self) -> Result<()> {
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

    async fn play(&mut self) -> Result<Vec<Outcome>> {
        if self.waits_for_calls {
            // Rounding depends on what is cached too, and a resumed run starts with nothing.
            for workers in self.participants.runtime.on_gpus() {
                workers.empty_caches().await?;
            }
        }
        let outcomes = loop {
            while !self.ready.is_empty() || !self.agent_calls.is_empty() {
                self.send_requests().await?;
            }
            let mut next = self.next_arrival().await;
            if next.is_none() {
                // Every turn is played. Scoring can call functions too, and is then tried again.
                match Episode::score(&mut self.episodes)? {
                    Some(outcomes) => break outcomes,
                    None => self.ready = (0..self.episodes.len()).collect(),
                }
            }
            while let Some(arrival) = next {
                self.receive(arrival?)?;
                next = self.in_flight.next().now_or_never().flatten();
            }
        };
        let Participants { runtime, game, .. } = self.participants;
        runtime
            .functions
            .check_for_stray_lines(self.scenario)
            .await?;
        if let Some(game) = game {
            game.check_for_stray_lines().await?;
        }
        self.participants
            .agent_programs
            .check(self.step, &runtime.logs)?;
        Ok(outcomes)
    }

    /// Waits for something to arrive, and meanwhile starts the next batch when it is due.
    async fn next_arrival(&mut self) -> Option<Result<Arrival>> {
        let has_prompts = !self.queued.is_empty();
        if self.in_flight.is_empty() {
            self.flush();
        } else if has_prompts && !self.sampling && !self.waits_for_calls {
            let due = *self.batch_due.get_or_insert(Instant::now() + BATCH_WINDOW);
            match timeout_at(due, self.in_flight.next()).await {
                Ok(arrival) => return arrival,
                Err(_) => self.flush(),
            }
        }
        self.in_flight.next().await
    }
}
