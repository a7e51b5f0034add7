//! An outside program that answers each line that it is sent with one line of JSON.
//!
//! A line does not say which call it answers. A stray line, such as a debugging print, could therefore
//! pass for an answer, and every later answer would then go to the wrong call. To prevent this, a call
//! ends only when the program is seen to wait for its next line, and all that it wrote until then
//! belongs to that call.
//!
//! Some programs cannot be seen to wait. With those, a stray line leaves the last real answer unread,
//! and [`Program::check_for_stray_lines`] listens for it before any answer is trained on.

mod environment;
mod process;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{ProcessConfig, Result};
pub(super) use environment::ProgramEnvironment;
use process::Process;

/// A pool of processes that run the same program. They are started as they are needed, and killed when
/// the pool is dropped.
pub struct Program {
    config: ProcessConfig,
    max_processes: u32,
    /// Each call holds one permit.
    permits: Semaphore,
    idle: Mutex<Vec<Process>>,
    /// Whether a process that cannot be seen to wait has answered since the last check.
    needs_check: AtomicBool,
}

impl Program {
    /// Starts the first process.
    pub fn start(config: ProcessConfig, max_processes: usize) -> Result<Self> {
        Ok(Self {
            idle: Mutex::new(vec![Process::start(&config)?]),
            permits: Semaphore::new(max_processes),
            max_processes: max_processes as u32,
            needs_check: AtomicBool::new(false),
            config,
        })
    }

    /// Sends one line, and returns the answer.
    pub async fn call(&self, request: &str) -> Result<Value> {
        let _permit = self.permits.acquire().await;
        let idle = self.idle().pop();
        let mut process = match idle {
            Some(process) => process,
            None => Process::start(&self.config)?,
        };
        let answer = match process.call(request, &self.config).await {
            Ok(answer) => answer,
            Err(cause) => return Err(process.into_error(&cause).await),
        };
        if !process.is_observable() {
            self.needs_check.store(true, Ordering::Relaxed);
        }
        self.idle().push(process);
        Ok(answer)
    }

    /// Fails if some answer so far was a stray line.
    pub async fn check_for_stray_lines(&self) -> Result<()> {
        if !self.needs_check.load(Ordering::Relaxed) {
            return Ok(());
        }
        let _permits = self.permits.acquire_many(self.max_processes).await;
        self.needs_check.store(false, Ordering::Relaxed);
        let processes = std::mem::take(&mut *self.idle());
        for mut process in processes {
            if let Err(cause) = process.check_for_unread_answer().await {
                return Err(process.into_error(&cause).await);
            }
            self.idle().push(process);
        }
        Ok(())
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Process>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
