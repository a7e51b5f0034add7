//! Picks as many episodes of training and of the evaluations as a report has room for.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};

use super::breaches::Breaches;
use super::run::Run;
use super::turn_log::{LoggedEpisode, LoggedStep, TurnLog};
use super::turn_text::edit_texts;
use crate::error::Error;
use crate::folder::TurnRecord;

/// The most bytes of the logs, and the most turns, that are read for one report.
const MAX_BYTES: usize = 16 << 20;
const MAX_TURNS: usize = 20_000;
const MAX_EPISODE_BYTES: usize = 2 << 20;
const MAX_TRAINING_STEPS: usize = 100;
const MAX_EVALUATION_STEPS: usize = 16;
const MAX_EPISODES_PER_STEP: usize = 500;
/// The first and the last step get this many episodes for each one of another step.
const WEIGHT_OF_ENDS: usize = 8;

#[derive(Default)]
pub struct EpisodeSample {
    /// Training, and then each evaluation, as far as they were logged.
    pub sources: Vec<Source>,
    /// In order of priority, so that any number of them from the start is a fair sample.
    pub episodes: Vec<Episode>,
    pub breaches: Option<Breaches>,
}

/// Training, or one evaluation.
pub struct Source {
    pub evaluation: Option<String>,
    pub steps: Vec<LoggedStep>,
}

pub struct Episode {
    /// Its index in `sources`.
    pub source: usize,
    pub step: u64,
    pub number: usize,
    /// Episodes of one source that played the same task have the same number here.
    pub task: Option<usize>,
    /// A huge episode has more turns than were read.
    pub total_turns: usize,
    pub turns: Vec<TurnRecord<'static>>,
}

/// An episode that may be read.
struct Candidate {
    /// The lowest is read first.
    priority: (usize, Reverse<u32>),
    log: usize,
    source: usize,
    step: usize,
    number: usize,
    episode: LoggedEpisode,
}

impl EpisodeSample {
    /// `samples` is the number of samples that share the report. Corrupt lines are skipped.
    pub fn read(run: &Run, samples: usize) -> Result<Self, Error> {
        let mut sample = Self::default();
        let mut logs = Vec::new();
        let mut candidates = Vec::new();
        for path in [
            run.folder.turns_file(),
            run.folder.path().join("eval_turns.jsonl"),
        ] {
            let Some(mut log) = TurnLog::open(&path)? else {
                continue;
            };
            let mut by_evaluation = IndexMap::<_, Vec<_>>::new();
            for step in log.steps(run.history.last_step())? {
                let steps = by_evaluation.entry(step.evaluation.clone()).or_default();
                steps.push(step);
            }
            for (evaluation, steps) in by_evaluation {
                if evaluation.is_none() && run.scenario.text(&["report", "breach"]).is_some() {
                    sample.breaches = Breaches::read(&mut log, &steps)?;
                }
                let source = Source { evaluation, steps };
                candidates.extend(source.candidates(&mut log, logs.len(), sample.sources.len())?);
                sample.sources.push(source);
            }
            logs.push(log);
        }

        candidates.sort_by_key(|candidate| candidate.priority);
        let mut bytes_read = 0;
        let mut turns_read = 0;
        let mut tasks = IndexSet::new();
        for candidate in candidates {
            if bytes_read > MAX_BYTES / samples || turns_read > MAX_TURNS / samples {
                break;
            }
            let step = &sample.sources[candidate.source].steps[candidate.step];
            let lines = &candidate.episode.lines;
            let (turns, bytes) =
                logs[candidate.log].turns(step, candidate.number, lines, MAX_EPISODE_BYTES)?;
            bytes_read += bytes;
            turns_read += turns.len();
            let task = match step.evaluation {
                // An evaluation plays the same tasks in the same order each time.
                Some(_) => Some(candidate.number),
                None => (turns
                    .iter()
                    .find_map(|turn| turn.task.as_ref()?.as_object()))
                .filter(|fields| !fields.is_empty())
                .map(|fields| tasks.insert_full(fields.clone()).0),
            };
            sample
                .episodes
                .extend((!turns.is_empty()).then_some(Episode {
                    source: candidate.source,
                    step: step.step,
                    number: candidate.number,
                    task,
                    total_turns: candidate.episode.turns,
                    turns,
                }));
        }

        let redactor = &run.scenario.redactor;
        if redactor.has_endpoints() {
            for turn in sample.turns_by_episode().flatten() {
                edit_texts(turn, &mut |text| redactor.redact(text));
            }
        }
        Ok(sample)
    }

    /// Every turn that was read.
    pub fn turns_by_episode(&mut self) -> impl Iterator<Item = &mut Vec<TurnRecord<'static>>> {
        let attacks = self.breaches.iter_mut().flat_map(|all| &mut all.attacks);
        let episodes = self.episodes.iter_mut().map(|episode| &mut episode.turns);
        episodes.chain(attacks.map(|attack| &mut attack.turns))
    }
}

impl Source {
    /// The indices of the steps to sample. They are a power of two apart, so that a live report keeps
    /// showing the same steps as the run grows.
    fn sampled_steps(&self) -> BTreeSet<usize> {
        let max = match self.evaluation {
            Some(_) => MAX_EVALUATION_STEPS,
            None => MAX_TRAINING_STEPS,
        };
        let count = self.steps.len();
        let stride = count.div_ceil(max).next_power_of_two();
        // Breaches grow rare in training, and the page's filter for them must not come up empty.
        let last_breach = self.steps.iter().rposition(|step| step.has_breach);
        let regular = (stride - 1..count).step_by(stride);
        regular.chain([0, count - 1]).chain(last_breach).collect()
    }

    fn candidates(
        &self,
        log: &mut TurnLog,
        log_index: usize,
        source: usize,
    ) -> Result<Vec<Candidate>, Error> {
        let mut sampled = Vec::new();
        for index in self.sampled_steps().into_iter().rev() {
            sampled.push((index, log.episodes(&self.steps[index])?));
        }
        // An evaluation's steps must show the same tasks, so they all favour the same episodes.
        let all = sampled.iter().flat_map(|(_, episodes)| episodes);
        let notable = all.filter(|(_, episode)| episode.is_notable && self.evaluation.is_some());
        let notable = BTreeSet::from_iter(notable.map(|(&number, _)| number));

        let mut candidates = Vec::new();
        for (index, mut episodes) in sampled {
            episodes
                .sort_by_key(|number, episode| !episode.is_notable && !notable.contains(number));
            let is_end = index == 0 || index == self.steps.len() - 1;
            for (rank, (number, episode)) in (0..MAX_EPISODES_PER_STEP).zip(episodes) {
                candidates.push(Candidate {
                    // Within a round, rounder steps come first, which spreads them over the run.
                    priority: if is_end {
                        (rank, Reverse(u32::MAX))
                    } else {
                        (
                            rank * WEIGHT_OF_ENDS + 1,
                            Reverse((index + 1).trailing_zeros()),
                        )
                    },
                    log: log_index,
                    source,
                    step: index,
                    number,
                    episode,
                });
            }
        }
        Ok(candidates)
    }
}
