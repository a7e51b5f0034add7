//! The largest tree that the turns can make, worked out before any play.

use super::turn::TurnRule;
use crate::config::MAX_TURNS_PER_EPISODE;
use crate::error::Error;
use crate::scenario::names::Bound;

/// The most turns on one path. Looking up a name walks the path, so the work of an episode grows
/// with the square of its length.
pub(crate) const MAX_PATH_LENGTH: usize = 20_000;

/// The number of replies if no turn is skipped and no block ends early, and whether that number is
/// exact. A count that depends on play is taken as 1 here, and is checked when it is played.
pub(super) fn worst_case(turns: &[TurnRule]) -> Result<(u64, bool), Error> {
    let mut counts = Vec::new();
    for turn in turns {
        let each = turn.block.as_ref().and_then(|block| block.each.as_ref());
        let constant = |bound: &Bound| {
            let value = bound.formula.constant()?;
            each.map_or(value.as_usize(), |_| value.len())
        };
        if let Some(bound) = &turn.samples
            && bound.formula.constant().is_some()
            && constant(bound).is_none_or(|samples| samples == 0)
        {
            return Err(bound
                .formula
                .error("it must be a whole number, 1 or more".to_owned().into()));
        }
        counts.push(each.or(turn.samples.as_ref()).map_or(Some(1), constant));
    }
    let mut size = Size {
        turns,
        counts: &counts,
        all: 0,
        replies: 0,
    };
    size.add(0, turns.len(), 1)?;
    Ok((size.replies, counts.iter().all(Option::is_some)))
}

struct Size<'a> {
    turns: &'a [TurnRule],
    /// Each turn's samples or passes.
    counts: &'a [Option<usize>],
    /// The turns and passes counted so far.
    all: u64,
    replies: u64,
}

impl Size<'_> {
    /// Counts the turns from `index` to `end`, and returns how many branches come out of them.
    fn add(&mut self, mut index: usize, end: usize, mut branches: u64) -> Result<u64, Error> {
        while index < end {
            let turn = &self.turns[index];
            let count = self.counts[index].unwrap_or(1).max(1) as u64;
            if let Some(block) = &turn.block {
                for _ in 0..count {
                    self.grow(index, branches)?;
                    let after = self.add(index + 1, turn.end, branches)?;
                    branches = if block.parallel { branches } else { after };
                }
            } else {
                let played = branches.saturating_mul(count);
                self.grow(index, played)?;
                self.replies += turn.role.as_ref().map_or(0, |_| played);
                branches = turn.keep.as_ref().map_or(played, |_| branches);
            }
            index = turn.end;
        }
        Ok(branches)
    }

    /// Counts `played` more turns. Over the limit, the error points to the largest `samples`.
    fn grow(&mut self, index: usize, played: u64) -> Result<(), Error> {
        self.all = self.all.saturating_add(played);
        if self.all <= MAX_TURNS_PER_EPISODE {
            return Ok(());
        }
        let total = self.all;
        let turn = &self.turns[index];
        let forks = self
            .turns
            .iter()
            .zip(self.counts)
            .filter_map(|(turn, count)| Some((turn.samples.as_ref()?, count)));
        let widest = forks.max_by_key(|(_, count)| **count);
        let cause = format!(
            "an episode could reach {total} turns by `{}`; the limit is {MAX_TURNS_PER_EPISODE}",
            turn.id
        );
        let help = "`samples` multiply, since later turns and passes run under each sample";
        Err(widest
            .map_or(&turn.place, |(bound, _)| &bound.formula.place)
            .error(cause)
            .with_help(help))
    }
}
