//! Runs a few short tasks in parallel, on the calling thread and on rayon's.
//!
//! One token takes hundreds of parallel steps of a few microseconds each. With rayon's own joins,
//! the threads fall asleep between those steps, which costs a seventh of a training step. So a
//! helper thread here spins for a moment after each step. The caller waits only for tasks that a
//! helper has already begun. On a busy machine it therefore does the work itself, whereas candle's
//! pool would stall at its barrier.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam::atomic::AtomicCell;
use crossbeam::queue::SegQueue;
use crossbeam::utils::Backoff;

/// How long a helper waits for more tasks before it returns its thread to rayon.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// Holds each set of tasks once for every helper that it could use.
static QUEUE: SegQueue<Arc<TaskSet>> = SegQueue::new();
static HELPERS: AtomicUsize = AtomicUsize::new(0);

struct TaskSet {
    /// Borrowed from the caller of [`run_tasks`], and valid until `done` reaches `count`.
    task: *const (dyn Fn(usize) + Sync),
    count: usize,
    next: AtomicUsize,
    done: AtomicUsize,
    panic: AtomicCell<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the pointer is to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for TaskSet {}
// SAFETY: threads only call the closure, which is `Sync`, and the other fields are `Sync` too.
unsafe impl Sync for TaskSet {}

impl TaskSet {
    /// Claims and runs tasks until none is left.
    fn run(&self) {
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.count {
                return;
            }
            // SAFETY: this task is not done yet, so `run_tasks` has not returned.
            let task = unsafe { &*self.task };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(index))) {
                self.panic.store(Some(panic));
            }
            self.done.fetch_add(1, Ordering::Release);
        }
    }
}

fn run_helper() {
    let mut idle_since = Instant::now();
    let backoff = Backoff::new();
    while idle_since.elapsed() < SPIN_TIME {
        if let Some(set) = QUEUE.pop() {
            set.run();
            idle_since = Instant::now();
            backoff.reset();
        } else {
            backoff.snooze();
        }
    }
    HELPERS.fetch_sub(1, Ordering::Relaxed);
}

/// Calls `task` once for each of `0..count`, and returns when all the calls have finished.
pub(super) fn run_tasks(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let helpers = count.min(rayon::current_num_threads()).saturating_sub(1);
    if helpers == 0 {
        return (0..count).for_each(task);
    }
    let set = Arc::new(TaskSet {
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
    for _ in HELPERS.load(Ordering::Relaxed)..helpers {
        HELPERS.fetch_add(1, Ordering::Relaxed);
        rayon::spawn(run_helper);
    }
    for _ in 0..helpers {
        QUEUE.push(set.clone());
    }
    set.run();
    let backoff = Backoff::new();
    while set.done.load(Ordering::Acquire) < count {
        backoff.snooze();
    }
    if let Some(panic) = set.panic.take() {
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
                run_tasks(count, &|index| {
                    calls[index].fetch_add(1, Ordering::Relaxed);
                    assert!(index + 1 < count, "the last task fails");
                });
            });
            assert!(outcome.is_err());
            assert!(calls.iter().all(|calls| calls.load(Ordering::Relaxed) == 1));
        }
    }
}
