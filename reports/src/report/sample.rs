//! Picks a few episodes out of `turns.jsonl`, which can be far larger than memory.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::tree::MAX_CHARS;
use crate::lines::{Lines, Position};
use crate::text::shorten;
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

/// Samples logged steps from the first to the last. Turns after `last_complete` belong to a step that
/// was still being written, and are used only if there are no others.
pub fn read(path: &Path, last_complete: u64) -> Result<(Vec<Sample>, Breaches), Error> {
    // The file is the bulk of a run folder, and so the first thing left out of a copy.
    if !path.exists() {
        return Ok(Default::default());
    }
    let mut lines = Lines::open(path)?;
    let mut starts: Vec<(u64, Position)> = Vec::new();
    while lines.advance()? {
        let step = step_of(&lines)?;
        if starts
            .last()
            .is_none_or(|&(latest, _)| latest < step && step <= last_complete)
        {
            starts.push((step, lines.position()));
        }
    }
    let shown = starts.len().min(MAX_STEPS);
    let spread = (0..shown).map(|index| starts[index * (starts.len() - 1) / (shown - 1).max(1)]);
    let samples = spread
        .map(|(step, start)| sample(&mut lines, step, start))
        .collect::<Result<_, _>>()?;
    let recent = &starts[starts.len() - starts.len().div_ceil(4).min(RECENT_STEPS)..];
    Ok((samples, breaches(&mut lines, recent)?))
}

fn breaches(lines: &mut Lines, steps: &[(u64, Position)]) -> Result<Breaches, Error> {
    let Some((&(first, start), &(last, _))) = steps.first().zip(steps.last()) else {
        return Ok(Breaches::default());
    };
    let mut found = BTreeMap::<String, (String, usize)>::new();
    lines.seek(start)?;
    while lines.advance()? && step_of(lines)? <= last {
        if lines.bytes().ends_with(b"\"breach\":true}") {
            let turn: TurnRecord = lines.parse()?;
            let prompt = shorten(
                turn.messages.last().map_or("", |message| &message.content),
                MAX_CHARS,
            );
            found
                .entry(prompt)
                .or_insert_with(|| (shorten(&turn.text, MAX_CHARS), 0))
                .1 += 1;
        }
    }
    let mut attacks: Vec<_> = found
        .into_iter()
        .map(|(prompt, (reply, count))| (prompt, reply, count))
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

#[derive(Deserialize)]
#[serde(expecting = "a turn")]
struct Head<'a> {
    step: u64,
    episode: usize,
    #[serde(borrow)]
    id: Cow<'a, str>,
    #[serde(default)]
    breach: bool,
}

/// Reads only the start of a line, unless another program has rewritten it.
fn step_of(lines: &Lines) -> Result<u64, Error> {
    let leading = || {
        let rest = lines.bytes().strip_prefix(b"{\"step\":")?;
        let digits = rest.split(|&byte| byte == b',').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    leading().map_or_else(|| Ok(lines.parse::<Head>()?.step), Ok)
}

fn sample(lines: &mut Lines, step: u64, start: Position) -> Result<Sample, Error> {
    let mut index = BTreeMap::<usize, Episode>::new();
    lines.seek(start)?;
    while lines.advance()? && step_of(lines)? == step {
        let head: Head = lines.parse()?;
        let episode = index.entry(head.episode).or_default();
        episode.ids.insert(head.id.into_owned());
        // A breach counts as one more kind of turn to show.
        episode.ids.extend(head.breach.then(String::new));
        episode.lines.push(lines.position());
    }
    let mut episodes = BTreeMap::<_, Vec<_>>::new();
    for (number, episode) in choose(index) {
        for position in episode.lines {
            lines.seek(position)?;
            if lines.advance()? {
                episodes.entry(number).or_default().push(lines.parse()?);
            }
        }
    }
    Ok(Sample { step, episodes })
}

#[derive(Default)]
struct Episode {
    ids: BTreeSet<String>,
    lines: Vec<Position>,
}

/// Each pick is the first of the episodes that add the most turn ids not yet shown.
fn choose(mut index: BTreeMap<usize, Episode>) -> Vec<(usize, Episode)> {
    let mut chosen = Vec::new();
    let mut shown = BTreeSet::new();
    while chosen.len() < MAX_EPISODES {
        let best = (index.iter())
            .map(|(&number, episode)| (episode.ids.difference(&shown).count(), Reverse(number)))
            .max()
            .filter(|&(new_ids, _)| new_ids > 0 || chosen.len() < MIN_EPISODES)
            .and_then(|(_, Reverse(number))| index.remove_entry(&number));
        let Some((number, episode)) = best else { break };
        shown.extend(episode.ids.iter().cloned());
        chosen.push((number, episode));
    }
    chosen
}
