//! The episodes of later steps, which are played while an earlier one is trained on.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};

use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};

/// Futures, each with a label, that are taken in the order in which they came.
pub(crate) struct Ahead<'a, L, T>(VecDeque<(L, MaybeDone<LocalBoxFuture<'a, T>>)>);

impl<'a, L, T: 'a> Ahead<'a, L, T> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn labels(&self) -> impl Iterator<Item = &L> {
        self.0.iter().map(|(label, _)| label)
    }

    pub fn push(&mut self, label: L, future: impl Future<Output = T> + 'a) {
        self.0.push_back((label, maybe_done(Box::pin(future))));
    }

    /// The oldest, with whatever progress it has made.
    pub fn pop(&mut self) -> Option<(L, LocalBoxFuture<'a, T>)> {
        let (label, future) = self.0.pop_front()?;
        Some((
            label,
            match future {
                MaybeDone::Future(future) => future,
                MaybeDone::Done(value) => Box::pin(async { value }),
                MaybeDone::Gone => return None,
            },
        ))
    }

    /// Does `work`, while the others go on.
    pub async fn beside<W: Future>(&mut self, work: W) -> W::Output {
        let mut work = pin!(work);
        poll_fn(|context| {
            let done = work.as_mut().poll(context);
            self.0.iter_mut().for_each(|(_, future)| {
                let _ = Pin::new(future).poll(context);
            });
            done
        })
        .await
    }
}
