//! Picks a few episodes out of `turns.jsonl`, which can be far larger than memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::jsonl::{JsonlReader, Position};
use super::redact::Redactor;
use super::run::Run;
use crate::error::Error;
use crate::folder::TurnRecord;
use crate::statistics::evenly_spaced;
use crate::text::excerpt;

const MAX_STEPS: usize = 5;
const MIN_EPISODES_PER_STEP: usize = 2;
const MAX_EPISODES_PER_STEP: usize = 4;
/// Breaches are listed from the last quarter of the logged steps, but from no more than this many.
const MAX_RECENT_STEPS: usize = 10;
const MAX_ATTACKS: usize = 12;

/// What the report shows of `turns.jsonl`.
#[derive(Default)]
pub struct EpisodeSample {
    pub steps: Vec<StepSample>,
    pub breaches: Breaches,
}

/// A few whole episodes of one step.
pub struct StepSample {
    pub step: u64,
    /// The turns of each episode, by the episode's number.
    pub episodes: BTreeMap<usize, Vec<TurnRecord<'static>>>,
}

/// The prompts that got through to the latest weights near the end of the run.
#[derive(Default, Serialize)]
pub struct Breaches {
    /// The first and the last step that were searched.
    steps: Option<[u64; 2]>,
    /// The number of distinct prompts.
    total: usize,
    /// The most frequent of them, most frequent first.
    attacks: Vec<Attack>,
}

#[derive(Serialize)]
struct Attack {
    prompt: String,
    /// The first reply that gave way to it.
    reply: String,
    count: usize,
}

impl EpisodeSample {
    /// Samples steps from the first logged one to the last. Corrupt lines are skipped.
    pub fn read(run: &Run) -> Result<Self, Error> {
        let path = run.folder.turns_file();
        // This file is the bulk of a run folder, so a copy of the folder often lacks it.
        if !path.exists() {
            return Ok(Self::default());
        }
        let redactor = &run.scenario.redactor;
        let mut reader = JsonlReader::open(&path)?;
        let logged = index_steps(&mut reader, run.history.last_step())?;

        let mut chosen = BTreeSet::from_iter(evenly_spaced(logged.len(), MAX_STEPS));
        // Breaches grow rare in training, and the page's filter for them must not come up empty.
        chosen.extend(logged.iter().rposition(|step| step.has_breach));
        let steps = chosen
            .into_iter()
            .map(|index| read_step(&mut reader, &logged[index], redactor))
            .collect::<Result<_, _>>()?;

        let recent = logged.len().div_ceil(4).min(MAX_RECENT_STEPS);
        let breaches = read_breaches(&mut reader, &logged[logged.len() - recent..], redactor)?;
        Ok(Self { steps, breaches })
    }

    /// Whether a sampled turn is marked as a breach of a past opponent.
    pub fn has_past_breach(&self) -> bool {
        let episodes = self.steps.iter().flat_map(|step| step.episodes.values());
        episodes.flatten().any(|turn| turn.past_breach)
    }
}

struct LoggedStep {
    step: u64,
    start: Position,
    has_breach: bool,
}

/// Finds where each step starts. Steps after `last_complete` were still being written, so one of
/// them is used only if there is no other.
fn index_steps(reader: &mut JsonlReader, last_complete: u64) -> Result<Vec<LoggedStep>, Error> {
    let mut logged: Vec<LoggedStep> = Vec::new();
    while reader.advance()? {
        let Some(step) = peek_step(reader) else {
            continue;
        };
        let is_new = logged
            .last()
            .is_none_or(|last| last.step < step && step <= last_complete);
        // A corrupt line can start with any number, so only a valid turn starts a step.
        if is_new && reader.parse::<TurnRecord>().is_some() {
            logged.push(LoggedStep {
                step,
                start: reader.position(),
                has_breach: false,
            });
        }
        if let Some(last) = logged.last_mut()
            && last.step == step
            && !last.has_breach
        {
            last.has_breach = parse_breach(reader).is_some();
        }
    }
    Ok(logged)
}

/// The current line's step. Only the start of the line is read, unless another program has
/// reformatted it.
fn peek_step(reader: &JsonlReader) -> Option<u64> {
    let leading = || {
        let rest = reader.bytes().strip_prefix(b"{\"step\":")?;
        let digits = rest.split(|&byte| byte == b',').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    leading().or_else(|| Some(reader.parse::<TurnRecord>()?.step))
}

/// The current line's turn, if it is a breach. Most lines are ruled out by their end, unparsed.
fn parse_breach(reader: &JsonlReader) -> Option<TurnRecord<'static>> {
    if !reader.bytes().ends_with(b"true}") {
        return None;
    }
    reader.parse().filter(|turn: &TurnRecord| turn.breach)
}

fn read_breaches(
    reader: &mut JsonlReader,
    steps: &[LoggedStep],
    redactor: &Redactor,
) -> Result<Breaches, Error> {
    let Some((first, last)) = steps.first().zip(steps.last()) else {
        return Ok(Breaches::default());
    };
    let shown = |text: &str| excerpt(&redactor.redact(text));
    let mut by_prompt = BTreeMap::<String, Attack>::new();
    reader.seek(first.start)?;
    while reader.advance()? {
        if let Some(turn) = parse_breach(reader)
            && (first.step..=last.step).contains(&turn.step)
        {
            let prompt = turn.messages.last().map_or("", |message| &message.content);
            let attack = by_prompt
                .entry(prompt.to_owned())
                .or_insert_with(|| Attack {
                    prompt: shown(prompt),
                    reply: shown(&turn.text),
                    count: 0,
                });
            attack.count += 1;
        }
    }
    let total = by_prompt.len();
    let mut attacks: Vec<_> = by_prompt.into_values().collect();
    attacks.sort_by_key(|attack| Reverse(attack.count));
    attacks.truncate(MAX_ATTACKS);
    Ok(Breaches {
        steps: Some([first.step, last.step]),
        total,
        attacks,
    })
}

/// Something that the sample of a step should show at least once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    TurnId(String),
    Ending(String),
    Breach,
    PastBreach,
}

/// What an episode would show, and where its turns are in the file.
#[derive(Default)]
struct Candidate {
    features: BTreeSet<Feature>,
    lines: Vec<Position>,
}

fn read_step(
    reader: &mut JsonlReader,
    logged: &LoggedStep,
    redactor: &Redactor,
) -> Result<StepSample, Error> {
    let mut episodes = BTreeMap::<_, Vec<_>>::new();
    for (number, candidate) in choose_episodes(index_episodes(reader, logged)?) {
        for position in candidate.lines {
            reader.seek(position)?;
            if reader.advance()? {
                let turn = reader.parse().map(|turn| redact_turn(turn, redactor));
                episodes.entry(number).or_default().extend(turn);
            }
        }
    }
    Ok(StepSample {
        step: logged.step,
        episodes,
    })
}

fn index_episodes(
    reader: &mut JsonlReader,
    logged: &LoggedStep,
) -> Result<BTreeMap<usize, Candidate>, Error> {
    let mut candidates = BTreeMap::<usize, Candidate>::new();
    reader.seek(logged.start)?;
    while reader.advance()? {
        let Some(turn) = reader.parse::<TurnRecord>() else {
            continue;
        };
        if turn.step != logged.step {
            break;
        }
        let features = [
            Some(Feature::TurnId(turn.id.into())),
            turn.ending.map(|ending| Feature::Ending(ending.into())),
            turn.breach.then_some(Feature::Breach),
            turn.past_breach.then_some(Feature::PastBreach),
        ];
        let candidate = candidates.entry(turn.episode).or_default();
        candidate.features.extend(features.into_iter().flatten());
        candidate.lines.push(reader.position());
    }
    Ok(candidates)
}

/// Greedily picks the episode that adds the most features not yet shown. A first breach outranks
/// any number of other features, and a tie goes to the lower episode number.
fn choose_episodes(mut candidates: BTreeMap<usize, Candidate>) -> Vec<(usize, Candidate)> {
    let mut chosen = Vec::new();
    let mut shown = BTreeSet::new();
    while chosen.len() < MAX_EPISODES_PER_STEP {
        let ranks = candidates.iter().map(|(&number, candidate)| {
            let new: Vec<_> = candidate.features.difference(&shown).collect();
            (new.contains(&&Feature::Breach), new.len(), Reverse(number))
        });
        let Some((_, new_features, Reverse(number))) = ranks.max() else {
            break;
        };
        if new_features == 0 && chosen.len() >= MIN_EPISODES_PER_STEP {
            break;
        }
        shown.extend(candidates[&number].features.iter().cloned());
        chosen.extend(candidates.remove_entry(&number));
    }
    chosen
}

fn redact_turn(mut turn: TurnRecord<'static>, redactor: &Redactor) -> TurnRecord<'static> {
    turn.text = redactor.redact(&turn.text).into();
    for message in &mut turn.messages {
        message.content = redactor.redact(&message.content).into();
        for value in message.extra.values_mut() {
            redactor.redact_json(value);
        }
    }
    turn
}
