//! Running a few short tasks at once, on the calling thread and rayon's.
//!
//! A token takes hundreds of parallel steps of some microseconds each. With rayon's own joins the
//! threads fall asleep between them, which costs a seventh of a training step. Here a helper stays
//! awake for a moment after each job. The caller waits only for tasks that a helper has begun, so
//! on a busy machine it does the work itself, where candle's barrier pool would stall.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam::atomic::AtomicCell;
use crossbeam::queue::SegQueue;
use crossbeam::utils::Backoff;

/// How long a helper waits for another job before it goes back to rayon.
const LINGER: Duration = Duration::from_micros(500);

/// A job stands here once for each helper that it could use.
static OFFERS: SegQueue<Arc<Job>> = SegQueue::new();
static HELPERS: AtomicUsize = AtomicUsize::new(0);

struct Job {
    /// Valid until `done` reaches `count`.
    task: *const (dyn Fn(usize) + Sync),
    count: usize,
    next: AtomicUsize,
    done: AtomicUsize,
    panic: AtomicCell<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the pointer is to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    fn work(&self) {
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.count {
                return;
            }
            // SAFETY: this task is not done yet, so `each` has not returned.
            let task = unsafe { &*self.task };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(index))) {
                self.panic.store(Some(panic));
            }
            self.done.fetch_add(1, Ordering::Release);
        }
    }
}

fn help() {
    let (mut idle_since, backoff) = (Instant::now(), Backoff::new());
    while idle_since.elapsed() < LINGER {
        if let Some(job) = OFFERS.pop() {
            job.work();
            idle_since = Instant::now();
            backoff.reset();
        } else {
            backoff.snooze();
        }
    }
    HELPERS.fetch_sub(1, Ordering::Relaxed);
}

/// Calls `task` once for each of `0..count`, and returns when all calls have.
pub(super) fn each(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let wanted = count.min(rayon::current_num_threads()).saturating_sub(1);
    if wanted == 0 {
        return (0..count).for_each(task);
    }
    let job = Arc::new(Job {
        // SAFETY: only the lifetime changes, and nothing below returns or unwinds before every
        // call of `task` has ended.
        task: unsafe {
            std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(task)
        },
        count,
        next: AtomicUsize::new(0),
        done: AtomicUsize::new(0),
        panic: AtomicCell::new(None),
    });
    for _ in HELPERS.load(Ordering::Relaxed)..wanted {
        HELPERS.fetch_add(1, Ordering::Relaxed);
        rayon::spawn(help);
    }
    for _ in 0..wanted {
        OFFERS.push(job.clone());
    }
    job.work();
    let backoff = Backoff::new();
    while job.done.load(Ordering::Acquire) < count {
        backoff.snooze();
    }
    if let Some(panic) = job.panic.take() {
        resume_unwind(panic);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_even_if_one_panics() {
        for count in [2, 3, 50] {
            let calls: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
            let outcome = catch_unwind(|| {
                each(count, &|index| {
                    calls[index].fetch_add(1, Ordering::Relaxed);
                    assert!(index + 1 < count, "the last task fails");
                });
            });
            assert!(outcome.is_err());
            assert!(calls.iter().all(|calls| calls.load(Ordering::Relaxed) == 1));
        }
    }
}
