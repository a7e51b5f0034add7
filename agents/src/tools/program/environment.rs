//! A program that keeps state. A process holds one session's, until it is sent `["close"]`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use serde_json::Value;
use tokio::process::ChildStdout;

use super::process::Process;
use crate::process::{Child, EXIT_TIMEOUT};
use crate::tools::session::{Attempt, Stateful};
use crate::{Error, ProcessConfig, Result};

const CLOSE: &str = r#"["close"]"#;

/// The processes that have been told to end, each with the output that it may still write to.
type Exiting = Rc<RefCell<Vec<(Child, ChildStdout)>>>;

pub(in crate::tools) struct ProgramEnvironment {
    config: ProcessConfig,
    exiting: Exiting,
}

pub(in crate::tools) struct EnvironmentProcess {
    /// This is `None` once it has failed.
    process: Option<Process>,
    is_open: bool,
    exiting: Exiting,
}

impl ProgramEnvironment {
    pub fn new(config: ProcessConfig) -> Self {
        Self {
            config,
            exiting: Rc::default(),
        }
    }

    async fn exchange(&self, instance: &mut EnvironmentProcess, request: &str) -> Result<Value> {
        let failed = || Error::Failure("the program has failed".to_owned());
        let process = instance.process.as_mut().ok_or_else(failed)?;
        let mut answer = process.call_once(request, &self.config).await;
        if request == CLOSE && answer.is_ok() && !process.is_observable() {
            answer = process.check_for_unread_answer().await.and(answer);
        }
        if request == CLOSE {
            answer = answer.map_err(|cause| {
                format!("{cause}. The call was {CLOSE}, which needs an answer too")
            });
        }
        match answer {
            Ok(answer) => Ok(answer),
            Err(cause) => Err(instance
                .process
                .take()
                .ok_or_else(failed)?
                .into_error(&cause)
                .await),
        }
    }
}

impl Stateful for ProgramEnvironment {
    type Instance = EnvironmentProcess;
    const IS_ENVIRONMENT: bool = true;

    async fn start(&self) -> Attempt<EnvironmentProcess> {
        let mut process = Process::start(&self.config)?;
        // Starts queue for the cores, and most of a start is spent after this returns, on imports.
        process.wait_until_ready(self.config.timeout).await;
        Ok(EnvironmentProcess {
            process: Some(process),
            is_open: false,
            exiting: self.exiting.clone(),
        })
    }

    async fn call(&self, instance: &mut EnvironmentProcess, arguments: &str) -> Attempt<Value> {
        instance.is_open = arguments != CLOSE;
        Ok(self.exchange(instance, arguments).await?)
    }

    async fn close(&self, mut instance: EnvironmentProcess) -> Result<Option<EnvironmentProcess>> {
        if std::mem::take(&mut instance.is_open) {
            self.exchange(&mut instance, CLOSE).await?;
        }
        Ok(Some(instance))
    }
}

/// An environment is closed even if its step was interrupted, when nothing can be awaited.
impl Drop for EnvironmentProcess {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            let exiting = process.hang_up(self.is_open.then_some(CLOSE));
            self.exiting.borrow_mut().push(exiting);
        }
    }
}

impl Drop for ProgramEnvironment {
    fn drop(&mut self) {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        for (mut child, _stdout) in self.exiting.take() {
            while !child.has_exited() && Instant::now() < deadline {
                std::thread::sleep(EXIT_TIMEOUT / 400);
            }
        }
    }
}
