//! Picks a few episodes out of `turns.jsonl`, which can be far larger than memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::tree::excerpt;
use crate::lines::{Lines, Position};
use crate::run::Run;
use crate::urls::Endpoints;
use crate::{Error, TurnRecord};

const MAX_STEPS: usize = 5;
/// Breaches come from the last quarter of the logged steps, or from this many if that is fewer.
const RECENT_STEPS: usize = 10;
const MAX_ATTACKS: usize = 12;
const MIN_EPISODES: usize = 2;
const MAX_EPISODES: usize = 4;

/// Some whole episodes of one step.
pub struct Sample {
    pub step: u64,
    pub episodes: BTreeMap<usize, Vec<TurnRecord<'static>>>,
}

/// The prompts that got through to the latest weights near the end, the most frequent first.
#[derive(Default, Serialize)]
pub struct Breaches {
    /// The first and the last step that they are from.
    steps: Option<[u64; 2]>,
    total: usize,
    /// Each prompt, with one reply to it and how many there were.
    attacks: Vec<(String, String, usize)>,
}

/// Samples logged steps from the first to the last. Turns after the last step in the metrics were
/// still being written, and are used only if there are no others. Damaged lines are passed over.
pub fn read(run: &Run) -> Result<(Vec<Sample>, Breaches), Error> {
    let path = run.folder.turns_file();
    // The file is the bulk of a run folder, and so the first thing left out of a copy.
    if !path.exists() {
        return Ok(Default::default());
    }
    let last_complete = run.history.last_step();
    let endpoints = &run.outline.endpoints;
    let mut lines = Lines::open(&path)?;
    let mut starts: Vec<(u64, Position)> = Vec::new();
    let mut last_breached = None;
    while lines.advance()? {
        let Some(step) = step_of(&lines) else {
            continue;
        };
        let latest = starts.last().map(|&(latest, _)| latest);
        // Damage can spell any step, so only a whole turn starts one.
        if latest.is_none_or(|latest| latest < step && step <= last_complete)
            && lines.parse::<TurnRecord>().is_some()
        {
            starts.push((step, lines.position()));
        }
        let index = starts
            .len()
            .checked_sub(1)
            .filter(|&at| starts[at].0 == step);
        if index.is_some() && index != last_breached && breach(&lines).is_some() {
            last_breached = index;
        }
    }
    let shown = starts.len().min(MAX_STEPS);
    let spread = (0..shown).map(|index| index * (starts.len() - 1) / (shown - 1).max(1));
    // Breaches grow rare in training, and the filter for them must not come up empty.
    let samples = BTreeSet::from_iter(spread.chain(last_breached))
        .into_iter()
        .map(|index| sample(&mut lines, starts[index], endpoints))
        .collect::<Result<_, _>>()?;
    let recent = &starts[starts.len() - starts.len().div_ceil(4).min(RECENT_STEPS)..];
    Ok((samples, breaches(&mut lines, recent, endpoints)?))
}

fn breaches(
    lines: &mut Lines,
    steps: &[(u64, Position)],
    endpoints: &Endpoints,
) -> Result<Breaches, Error> {
    let Some((&(first, start), &(last, _))) = steps.first().zip(steps.last()) else {
        return Ok(Breaches::default());
    };
    let shown = |text: &str| excerpt(&endpoints.cut(text));
    let mut found = BTreeMap::<String, (String, usize)>::new();
    lines.seek(start)?;
    while lines.advance()? {
        if let Some(turn) = breach(lines).filter(|turn| (first..=last).contains(&turn.step)) {
            let prompt = turn.messages.last().map_or("", |message| &message.content);
            let entry = found.entry(prompt.to_owned());
            entry.or_insert_with(|| (shown(&turn.text), 0)).1 += 1;
        }
    }
    let mut attacks: Vec<_> = found
        .into_iter()
        .map(|(prompt, (reply, count))| (shown(&prompt), reply, count))
        .collect();
    attacks.sort_by_key(|&(.., count)| Reverse(count));
    let total = attacks.len();
    attacks.truncate(MAX_ATTACKS);
    Ok(Breaches {
        steps: Some([first, last]),
        total,
        attacks,
    })
}

/// The line's turn, if it is a breach. Most lines are ruled out by their end.
fn breach(lines: &Lines) -> Option<TurnRecord<'static>> {
    let turn = lines.bytes().ends_with(b"true}").then(|| lines.parse());
    turn?.filter(|turn: &TurnRecord| turn.breach)
}

/// Reads only the start of a line, unless another program has rewritten it.
fn step_of(lines: &Lines) -> Option<u64> {
    let leading = || {
        let rest = lines.bytes().strip_prefix(b"{\"step\":")?;
        let digits = rest.split(|&byte| byte == b',').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    leading().or_else(|| Some(lines.parse::<TurnRecord>()?.step))
}

fn sample(
    lines: &mut Lines,
    (step, start): (u64, Position),
    endpoints: &Endpoints,
) -> Result<Sample, Error> {
    let mut index = BTreeMap::<usize, Episode>::new();
    lines.seek(start)?;
    while lines.advance()? {
        let Some(turn) = lines.parse::<TurnRecord<'static>>() else {
            continue;
        };
        if turn.step != step {
            break;
        }
        let episode = index.entry(turn.episode).or_default();
        let kinds = [
            Some(Kind::Turn(turn.id.into_owned())),
            turn.ending.map(|ending| Kind::Ending(ending.into_owned())),
            turn.breach.then_some(Kind::Breach),
            turn.past_breach.then_some(Kind::PastBreach),
        ];
        episode.kinds.extend(kinds.into_iter().flatten());
        episode.lines.push(lines.position());
    }
    let mut episodes = BTreeMap::<_, Vec<_>>::new();
    for (number, episode) in choose(index) {
        for position in episode.lines {
            lines.seek(position)?;
            if lines.advance()? {
                let logged = lines.parse().map(|logged| cut_urls(logged, endpoints));
                episodes.entry(number).or_default().extend(logged);
            }
        }
    }
    Ok(Sample { step, episodes })
}

fn cut_urls(mut logged: TurnRecord<'static>, endpoints: &Endpoints) -> TurnRecord<'static> {
    fn cut_within(value: &mut Value, endpoints: &Endpoints) {
        match value {
            Value::String(text) => *text = endpoints.cut(text),
            Value::Array(items) => items.iter_mut().for_each(|own| cut_within(own, endpoints)),
            Value::Object(all) => all.values_mut().for_each(|own| cut_within(own, endpoints)),
            _ => {}
        }
    }
    logged.text = endpoints.cut(&logged.text).into();
    for message in &mut logged.messages {
        message.content = endpoints.cut(&message.content).into();
        (message.extra.values_mut()).for_each(|value| cut_within(value, endpoints));
    }
    logged
}

/// Something that a reader should see at least once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Turn(String),
    Ending(String),
    Breach,
    PastBreach,
}

#[derive(Default)]
struct Episode {
    kinds: BTreeSet<Kind>,
    lines: Vec<Position>,
}

/// Each pick is the first of the episodes that add the most not yet shown, a breach above all.
fn choose(mut index: BTreeMap<usize, Episode>) -> Vec<(usize, Episode)> {
    let mut chosen = Vec::new();
    let mut shown = BTreeSet::new();
    while chosen.len() < MAX_EPISODES {
        let worth = |episode: &Episode| {
            let mut new = episode.kinds.difference(&shown);
            let count = new.clone().count();
            (new.any(|kind| *kind == Kind::Breach), count)
        };
        let best = (index.iter())
            .map(|(&number, episode)| (worth(episode), Reverse(number)))
            .max()
            .filter(|&((_, new), _)| new > 0 || chosen.len() < MIN_EPISODES)
            .and_then(|(_, Reverse(number))| index.remove_entry(&number));
        let Some((number, episode)) = best else { break };
        shown.extend(episode.kinds.iter().cloned());
        chosen.push((number, episode));
    }
    chosen
}
