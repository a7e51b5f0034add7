//! Picks a few episodes out of `turns.jsonl`, which can be far larger than memory.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use crate::lines::{Lines, Position};
use crate::{Error, TurnRecord};

const MIN_EPISODES: usize = 2;
const MAX_EPISODES: usize = 4;

/// Some whole episodes of one step.
pub struct Sample {
    pub step: u64,
    pub episodes: BTreeMap<usize, Vec<TurnRecord<'static>>>,
}

/// Samples the first and the last logged step. Turns after `last_complete` belong to a step that
/// was still being written, and are used only if there are no others.
pub fn early_and_late(path: &Path, last_complete: u64) -> Result<Vec<Sample>, Error> {
    // The file is the bulk of a run folder, and so the first thing left out of a copy.
    if !path.exists() {
        return Ok(Vec::new());
    }
    let mut lines = Lines::open(path)?;
    let mut ends: Vec<(u64, Position)> = Vec::new();
    while lines.advance()? {
        let step = step_of(&lines)?;
        let is_later = |&(latest, _): &(u64, Position)| latest < step && step <= last_complete;
        if ends.last().is_none_or(is_later) {
            ends.truncate(1);
            ends.push((step, lines.position()));
        }
    }
    let sample = |(step, start)| sample(&mut lines, step, start);
    ends.into_iter().map(sample).collect()
}

#[derive(Deserialize)]
#[serde(expecting = "a turn")]
struct Head<'a> {
    step: u64,
    episode: usize,
    #[serde(borrow)]
    id: Cow<'a, str>,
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
