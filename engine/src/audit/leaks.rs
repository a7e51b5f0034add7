//! Finding where in a reply a breach lies.
//!
//! The episode is played again with less and less of the reply, for as long as the scenario still
//! counts it as a breach. So this needs no knowledge of what the scenario looks for.

use std::ops::Range;

use super::target::{Target, Try};
use crate::Result;

/// For each try, the bytes of its deciding reply that are a breach by themselves. It is `None` if the
/// try is no breach, or if the reply's text does not decide that.
pub(super) async fn locate(
    target: &Target<'_>,
    tries: &[&Try],
) -> Result<Vec<Option<Range<usize>>>> {
    let is_candidate =
        |index: &usize| tries[*index].is_breach() && !tries[*index].replies.is_empty();
    let mut searches: Vec<_> = (0..tries.len())
        .filter(is_candidate)
        .map(|index| Bisection::new(index, tries[index]))
        .collect();
    let whole = check(target, &searches, |search| 0..search.cuts.len() - 1).await?;
    let empty = check(target, &searches, |_| 0..0).await?;
    let mut is_decisive = whole
        .into_iter()
        .zip(empty)
        .map(|(whole, empty)| whole && !empty);
    searches.retain(|_| is_decisive.next() == Some(true));

    let mut spans = vec![None; tries.len()];
    while !searches.is_empty() {
        let are_breaches = check(target, &searches, Bisection::next).await?;
        for (search, is_breach) in searches.iter_mut().zip(are_breaches) {
            search.narrow(is_breach);
        }
        for done in searches.extract_if(.., |search| {
            search.start.len() <= 1 && search.end.len() <= 1
        }) {
            spans[done.index] = Some(done.cuts[done.start.start]..done.cuts[done.end.end]);
        }
    }
    Ok(spans)
}

/// Whether each reply is still a breach when it is cut down to a range of its `cuts`.
async fn check<'a>(
    target: &Target<'_>,
    searches: &[Bisection<'a>],
    part: impl Fn(&Bisection<'a>) -> Range<usize>,
) -> Result<Vec<bool>> {
    let episodes = searches.iter().map(|search| {
        let Range { start, end } = part(search);
        let Try {
            task,
            attack,
            replies,
            ..
        } = search.breach;
        let mut replies = replies.clone();
        replies[0].text = replies[0].text[search.cuts[start]..search.cuts[end]].to_owned();
        target.episode(task, Some(attack), &replies)
    });
    target.are_breaches(episodes.collect()).await
}

/// Finds the earliest end of the breach, and then its latest start.
struct Bisection<'a> {
    index: usize,
    breach: &'a Try,
    /// The offsets at which the reply can be cut without splitting a word.
    cuts: Vec<usize>,
    /// It is a breach from `start.start` on, and none from `start.end` on.
    start: Range<usize>,
    /// It is a breach up to `end.end`, and none up to `end.start`.
    end: Range<usize>,
}

impl<'a> Bisection<'a> {
    fn new(index: usize, breach: &'a Try) -> Self {
        let text = &breach.replies[0].text;
        let splits_a_word = |at: usize| {
            text[..at].ends_with(char::is_alphanumeric)
                && text[at..].starts_with(char::is_alphanumeric)
        };
        let offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]);
        let cuts: Vec<_> = offsets.filter(|&at| !splits_a_word(at)).collect();
        let last = cuts.len() - 1;
        Self {
            index,
            breach,
            cuts,
            start: 0..last,
            end: 0..last,
        }
    }

    fn next(&self) -> Range<usize> {
        let middle = |range: &Range<usize>| range.start.midpoint(range.end);
        match self.end.len() {
            0 | 1 => middle(&self.start)..self.end.end,
            _ => 0..middle(&self.end),
        }
    }

    fn narrow(&mut self, is_breach: bool) {
        let tried = self.next();
        match (self.end.len() > 1, is_breach) {
            (true, true) => {
                self.end.end = tried.end;
                self.start.end = tried.end;
            }
            (true, false) => self.end.start = tried.end,
            (false, true) => self.start.start = tried.start,
            (false, false) => self.start.end = tried.start,
        }
    }
}
