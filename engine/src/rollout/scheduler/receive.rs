//! Gives the episodes what has arrived for them.

use coevo_agents::{Generation, Sample};
use coevo_language::{Episode, Reply, RequestId};
use tokio::time::Instant;

use super::state::{Arrival, Asker, RolloutScheduler, Sent};
use crate::rollout::agent::{Finished, Next};
use crate::rollout::trajectory::Response;
use crate::setup::to_reply;
use crate::{Error, Result};

impl<'s> RolloutScheduler<'_, 's> {
    pub(super) fn receive(&mut self, arrival: Arrival) -> Result<()> {
        match arrival {
            Arrival::FunctionResult {
                episode,
                call,
                result,
            } => self.wake(episode).resolve_call(&call, result)?,
            Arrival::GamePosition { episode, line } => {
                self.wake(episode).add_game_response(&line)?
            }
            // The context is full. An agent can go on, and for a plain turn it is the server's failure.
            Arrival::EndpointReplies(asker, Err(coevo_agents::Error::Input(cause))) => {
                match asker {
                    Asker::Agent(_) => self.reject(asker, cause)?,
                    Asker::Episode(..) => return Err(Error::Failure(cause)),
                }
            }
            Arrival::EndpointReplies(asker, generation) => self.answer_with(asker, generation?)?,
            Arrival::Agent(Next::Call(run, call)) => self.agent_calls.push((run, call)),
            Arrival::Agent(Next::Done {
                episode,
                request_id,
                sample,
                finished,
            }) => self.finish_agent((episode, request_id), sample, finished)?,
            Arrival::SampledBatch { ended, paused } => {
                self.sampling = false;
                if !paused.is_empty() {
                    // What calls bring later can join at the next pause.
                    self.batch_due = Some(Instant::now());
                    self.queued.extend(paused);
                }
                for (asker, generation) in ended {
                    self.answer_with(asker, generation)?;
                }
            }
        }
        Ok(())
    }

    fn answer_with(&mut self, asker: Asker, generation: Generation) -> Result<()> {
        let sent = match asker {
            Asker::Episode(sent, _) => sent,
            Asker::Agent(run) => {
                self.wait_for_agent(run.resume(Ok(generation), self.agent_context()));
                return Ok(());
            }
        };
        let samples = Vec::from_iter(generation.samples.into_iter().map(|sample| vec![sample]));
        let completions = generation.completions.into_iter().enumerate();
        let replies = completions.map(|(index, completion)| {
            to_reply(completion, samples.get(index).map_or(&[], Vec::as_slice))
        });
        self.answer(sent, replies.collect(), samples)
    }

    fn finish_agent(
        &mut self,
        turn: (usize, RequestId),
        sample: usize,
        finished: Finished,
    ) -> Result<()> {
        if let Some(waiting) = self.agent_turns.finish(turn, sample, finished) {
            self.wait_for_agent(waiting.start(self.agent_context()));
        }
        let Some((player, finished)) = self.agent_turns.take_if_complete(turn) else {
            return Ok(());
        };
        let (episode, request_id) = turn;
        let (replies, samples) = finished
            .into_iter()
            .map(|each| (each.reply, each.samples))
            .unzip();
        self.answer(
            Sent {
                episode,
                request_id,
                player,
            },
            replies,
            samples,
        )
    }

    /// A prompt that a model cannot take is a mistake in the scenario, unless an agent wrote it.
    pub(super) fn reject(&mut self, asker: Asker, cause: String) -> Result<()> {
        let error = match asker {
            Asker::Episode(sent, request) => {
                self.episodes[sent.episode].prompt_error(&request, cause)
            }
            Asker::Agent(run) if run.is_at_its_prompt() => {
                self.episodes[run.episode].prompt_error(&run.request, cause)
            }
            Asker::Agent(run) => {
                self.wait_for_agent(run.resume(Err(cause), self.agent_context()));
                return Ok(());
            }
        };
        Err(error.into())
    }

    pub(super) fn answer(
        &mut self,
        sent: Sent,
        replies: Vec<Reply>,
        samples: Vec<Vec<Sample>>,
    ) -> Result<()> {
        let Sent {
            episode,
            request_id,
            player,
        } = sent;
        let transcripts = replies.iter().flat_map(|reply| &reply.transcript);
        let messages = transcripts.flat_map(|transcript| &transcript.messages);
        let texts = replies.iter().map(|reply| &reply.text);
        self.check_limits(
            0,
            texts
                .chain(messages.map(|message| &message.content))
                .map(String::len)
                .sum(),
        )?;
        let is_remote = self.is_remote(&player);
        self.progress[episode].responses.insert(
            request_id,
            Response {
                player,
                samples,
                is_remote,
            },
        );
        Ok(self.wake(episode).add_replies(request_id, replies)?)
    }

    /// Returns an episode that is about to be given one of the things that it is waiting for.
    fn wake(&mut self, episode: usize) -> &mut Episode<'s> {
        self.ready.push(episode);
        self.progress[episode].outstanding -= 1;
        &mut self.episodes[episode]
    }
}
