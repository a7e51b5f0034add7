//! Finds the steps and episodes in a log of turns, which can be far larger than memory.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::bytes::Regex;

use super::jsonl::{JsonlReader, Position};
use crate::error::Error;
use crate::folder::TurnRecord;

/// A quote inside a JSON string is escaped, so a reply cannot match this.
static MARK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""ending": ?"\w+"|"(past_)?breach": ?true"#).expect("the pattern is valid")
});

pub struct TurnLog {
    reader: JsonlReader,
}

/// The turns of one training step, or of one play of an evaluation.
pub struct LoggedStep {
    pub evaluation: Option<String>,
    pub step: u64,
    pub episodes: usize,
    pub has_breach: bool,
    pub lines: Range<Position>,
}

pub struct LoggedEpisode {
    pub lines: Range<Position>,
    pub turns: usize,
    /// Whether it is its step's first with a breach, or with some unusual ending.
    pub is_notable: bool,
}

/// The fields that start a line.
struct Head<'a> {
    step: u64,
    evaluation: Option<Cow<'a, str>>,
    episode: usize,
}

impl LoggedStep {
    fn holds(&self, head: &Head) -> bool {
        self.step == head.step && self.evaluation.as_deref() == head.evaluation.as_deref()
    }
}

impl TurnLog {
    /// Returns `None` if there is no such file. The logs are the bulk of a run folder, so a copy of
    /// the folder often lacks them.
    pub fn open(path: &Path) -> Result<Option<Self>, Error> {
        let reader = path.exists().then(|| JsonlReader::open(path));
        Ok(reader.transpose()?.map(|reader| Self { reader }))
    }

    /// Steps after `last_complete` were still being written, so one of them is listed only if there
    /// is no other.
    pub fn steps(&mut self, last_complete: u64) -> Result<Vec<LoggedStep>, Error> {
        let reader = &mut self.reader;
        let mut steps: Vec<LoggedStep> = Vec::new();
        let mut episode = None;
        while reader.advance()? {
            let Some(head) = read_head(reader) else {
                continue;
            };
            let mut same_step = steps
                .iter()
                .rev()
                .take_while(|known| known.step == head.step);
            let is_new = !same_step.any(|known| known.holds(&head))
                && steps
                    .last()
                    .is_none_or(|last| (last.step..=last_complete).contains(&head.step));
            // A corrupt line can start with any number, so only a valid turn starts a step.
            if is_new && reader.parse::<TurnRecord>().is_some() {
                episode = None;
                steps.push(LoggedStep {
                    evaluation: head.evaluation.as_deref().map(str::to_owned),
                    step: head.step,
                    episodes: 0,
                    has_breach: false,
                    lines: reader.line_range(),
                });
            }
            if let Some(last) = steps.last_mut().filter(|last| last.holds(&head)) {
                last.lines.end = reader.line_range().end;
                last.episodes += usize::from(episode.replace(head.episode) != Some(head.episode));
                last.has_breach = last.has_breach || parse_breach(reader).is_some();
            }
        }
        Ok(steps)
    }

    /// The episodes of a step, by their numbers.
    pub fn episodes(&mut self, step: &LoggedStep) -> Result<IndexMap<usize, LoggedEpisode>, Error> {
        let mut episodes = IndexMap::new();
        let mut marks = Vec::new();
        self.scan(step, &step.lines, |reader, number| {
            let episode = episodes.entry(number).or_insert(LoggedEpisode {
                lines: reader.line_range(),
                turns: 0,
                is_notable: false,
            });
            episode.lines.end = reader.line_range().end;
            episode.turns += 1;
            for mark in MARK.find_iter(reader.bytes()) {
                if !marks.contains(&mark.as_bytes().to_vec()) {
                    marks.push(mark.as_bytes().to_vec());
                    episode.is_notable = true;
                }
            }
        })?;
        Ok(episodes)
    }

    /// An episode's turns, as far as the one that reaches `max_bytes`, and the bytes that they took.
    pub fn turns(
        &mut self,
        step: &LoggedStep,
        number: usize,
        lines: &Range<Position>,
        max_bytes: usize,
    ) -> Result<(Vec<TurnRecord<'static>>, usize), Error> {
        let mut turns = Vec::new();
        let mut bytes = 0;
        self.scan(step, lines, |reader, episode| {
            if episode == number && bytes < max_bytes {
                bytes += reader.bytes().len();
                turns.extend(reader.parse());
            }
        })?;
        Ok((turns, bytes))
    }

    /// Calls `visit` with each turn of a step that is a breach of the latest weights.
    pub fn for_each_breach(
        &mut self,
        step: &LoggedStep,
        mut visit: impl FnMut(TurnRecord<'static>),
    ) -> Result<(), Error> {
        self.scan(step, &step.lines, |reader, _| {
            if let Some(turn) = parse_breach(reader) {
                visit(turn);
            }
        })
    }

    /// Calls `visit` at each of the `lines` that belongs to `step`, with its episode's number.
    fn scan(
        &mut self,
        step: &LoggedStep,
        lines: &Range<Position>,
        mut visit: impl FnMut(&JsonlReader, usize),
    ) -> Result<(), Error> {
        let reader = &mut self.reader;
        reader.seek(lines.start)?;
        while reader.advance()? && reader.line_range().start < lines.end {
            if let Some(head) = read_head(reader).filter(|head| step.holds(head)) {
                visit(reader, head.episode);
            }
        }
        Ok(())
    }
}

/// Only the start of the line is read, unless another program has reformatted it.
fn read_head(reader: &JsonlReader) -> Option<Head<'_>> {
    peek_head(reader.bytes()).or_else(|| {
        let turn: TurnRecord = reader.parse()?;
        Some(Head {
            step: turn.step,
            evaluation: turn.evaluation,
            episode: turn.episode,
        })
    })
}

fn peek_head(line: &[u8]) -> Option<Head<'_>> {
    let (step, mut rest) = text_between(line, b"{\"step\":", b',')?;
    let mut evaluation = None;
    if let Some((name, after)) = text_between(rest, b"\"evaluation\":\"", b'"') {
        evaluation = Some(Some(name).filter(|name| !name.contains('\\'))?.into());
        rest = after.strip_prefix(b",")?;
    }
    let (episode, _) = text_between(rest, b"\"episode\":", b',')?;
    Some(Head {
        step: step.parse().ok()?,
        evaluation,
        episode: episode.parse().ok()?,
    })
}

/// The text from `prefix` to `end`, and the bytes that follow it.
fn text_between<'a>(bytes: &'a [u8], prefix: &[u8], end: u8) -> Option<(&'a str, &'a [u8])> {
    let rest = bytes.strip_prefix(prefix)?;
    let length = rest.iter().position(|&byte| byte == end)?;
    Some((str::from_utf8(&rest[..length]).ok()?, &rest[length + 1..]))
}

/// The current line's turn, if it is a breach. Most lines are ruled out by their end, unparsed.
fn parse_breach(reader: &JsonlReader) -> Option<TurnRecord<'static>> {
    if !reader.bytes().ends_with(b"true}") {
        return None;
    }
    reader.parse().filter(|turn: &TurnRecord| turn.breach)
}
