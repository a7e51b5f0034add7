//! The agents' turns that are under way in one batch of episodes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use coevo_language::{Agent, RequestId};

use super::recorder::Finished;
use super::run::AgentRun;
use crate::players::Player;

#[derive(Default)]
pub(in crate::rollout) struct AgentTurns {
    /// By episode and request.
    turns: HashMap<(usize, RequestId), Turn>,
    /// By the name of an outside agent.
    programs: HashMap<String, Queue>,
}

struct Turn {
    agent: Arc<Agent>,
    player: Player,
    /// By sample.
    finished: Vec<Option<Finished>>,
    unfinished: usize,
}

/// Runs wait here, and not as futures, because on a GPU nothing is sampled while any future waits.
#[derive(Default)]
struct Queue {
    running: usize,
    waiting: VecDeque<Box<AgentRun>>,
}

impl AgentTurns {
    /// Adds one sample of a turn. Returns it if it can start now.
    pub fn add(&mut self, run: Box<AgentRun>) -> Option<Box<AgentRun>> {
        let samples = run.request.seeds.len();
        let turn = self.turns.entry((run.episode, run.request.request_id));
        turn.or_insert_with(|| Turn {
            agent: run.agent.clone(),
            player: run.player.clone(),
            finished: (0..samples).map(|_| None).collect(),
            unfinished: samples,
        });
        if let Some(program) = run.agent.program() {
            let queue = self.programs.entry(program.name.clone()).or_default();
            if queue.running == program.processes {
                queue.waiting.push_back(run);
                return None;
            }
            queue.running += 1;
        }
        Some(run)
    }

    /// Records a sample's end, and returns the run that was waiting for its place.
    pub fn finish(
        &mut self,
        turn: (usize, RequestId),
        sample: usize,
        finished: Finished,
    ) -> Option<Box<AgentRun>> {
        let turn = self.turns.get_mut(&turn)?;
        turn.finished[sample] = Some(finished);
        turn.unfinished -= 1;
        let queue = self.programs.get_mut(&turn.agent.program()?.name)?;
        let next = queue.waiting.pop_front();
        queue.running -= usize::from(next.is_none());
        next
    }

    /// A turn's player and its samples, if all have ended.
    pub fn take_if_complete(
        &mut self,
        turn: (usize, RequestId),
    ) -> Option<(Player, Vec<Finished>)> {
        if self.turns.get(&turn)?.unfinished > 0 {
            return None;
        }
        let Turn {
            player, finished, ..
        } = self.turns.remove(&turn)?;
        Some((player, finished.into_iter().flatten().collect()))
    }
}
