//! Adds up the time in which at least one job is under way.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

#[derive(Default)]
pub(super) struct BusyClock(Mutex<Busy>);

#[derive(Default)]
struct Busy {
    jobs: usize,
    since: Option<Instant>,
    seconds: f64,
}

/// The clock runs until this is dropped.
pub(super) struct Running<'c>(&'c BusyClock);

impl BusyClock {
    pub fn start(&self) -> Running<'_> {
        self.settled().jobs += 1;
        Running(self)
    }

    /// The seconds since this was last called.
    pub fn take(&self) -> f64 {
        std::mem::take(&mut self.settled().seconds)
    }

    fn settled(&self) -> MutexGuard<'_, Busy> {
        let mut busy = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let since = busy.since.replace(Instant::now());
        if let Some(since) = since.filter(|_| busy.jobs > 0) {
            busy.seconds += since.elapsed().as_secs_f64();
        }
        busy
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.settled().jobs -= 1;
    }
}
