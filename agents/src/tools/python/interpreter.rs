//! Running one piece of code within limits on its time, its memory and its output.

use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;

use super::sandbox::{MAX_SCRATCH_BYTES, Sandbox};
use crate::process::{Child, inherited_env, with_timeout};
use crate::tools::output::ToolOutput;
use crate::{Error, Result};

/// The code is passed as one argument of a command, and Linux allows 128 KiB for that.
const MAX_CODE_BYTES: usize = 100_000;
const MAX_OPEN_FILES: u64 = 32;
/// The time limit for the program that checks whether the interpreter works.
const SELF_TEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Sets the resource limits and runs the code, all of which it takes as arguments. The limit on
/// processor time ends code that outlives coevo.
const BOOTSTRAP: &str = "
def start():
    import resource, site, sys
    site.setquit()
    sys.stdin = open('/dev/null')
    code = sys.argv.pop()
    for name in ('AS', 'CPU', 'FSIZE', 'NOFILE', 'CORE'):
        resource.setrlimit(getattr(resource, 'RLIMIT_' + name), (int(sys.argv.pop(1)),) * 2)
    del globals()['start']
    return compile(code, 'code', 'exec')
exec(start())";

const PRINT_PATHS: &str = "import os, sys; print(os.path.realpath(sys.executable)); print(os.path.realpath(sys.base_prefix))";

#[derive(Clone, Copy)]
pub struct PythonLimits {
    pub timeout: Duration,
    /// The address space, in MiB.
    pub memory_mib: u64,
    /// How many bytes the code may print.
    pub output_bytes: usize,
    /// How many programs may run at once.
    pub processes: usize,
}

pub struct Python {
    executable: PathBuf,
    /// This is `None` if the scenario has turned isolation off.
    sandbox: Option<Sandbox>,
    pub(in crate::tools) limits: PythonLimits,
    permits: Semaphore,
}

/// A running interpreter.
pub(in crate::tools) struct Started {
    pub(super) child: Child,
    pub(super) stdin: ChildStdin,
    pub(super) stdout: ChildStdout,
    _folder: TempDir,
}

impl Python {
    /// Fails unless a trivial program runs, so that a broken sandbox is never mistaken for bad code.
    pub async fn start(interpreter: &str, isolate: bool, limits: PythonLimits) -> Result<Self> {
        let (executable, prefix) = locate(interpreter).await?;
        let sandbox = if isolate {
            Some(Sandbox::new(prefix).await)
        } else {
            None
        };
        let python = Self {
            executable,
            sandbox,
            limits,
            permits: Semaphore::new(limits.processes),
        };
        let cause = match python.execute("pass", SELF_TEST_TIMEOUT).await {
            Ok(Ok(_)) => return Ok(python),
            Ok(Err(cause)) => cause,
            Err(error) => error.to_string(),
        };
        Err(Error::Input(if isolate {
            format!(
                "model-written code cannot be isolated here: {cause}. That needs Linux, the bubblewrap package and user \
                 namespaces. To run the code with your own rights instead, set `isolate = false`"
            )
        } else {
            format!("`{interpreter}` cannot run within these limits: {cause}")
        }))
    }

    /// Returns what the code printed, or its error.
    pub(in crate::tools) async fn run(&self, code: &str) -> Result<ToolOutput> {
        match check_code(code) {
            Ok(()) => self.execute(code, self.limits.timeout).await,
            Err(cause) => Ok(Err(cause)),
        }
    }

    async fn execute(&self, code: &str, timeout: Duration) -> Result<ToolOutput> {
        let _permit = self.permits.acquire().await;
        let Started {
            mut child,
            stdin,
            stdout,
            _folder,
        } = self.spawn(code, timeout)?;
        drop(stdin);

        let max_output = self.limits.output_bytes;
        let mut printed = Vec::new();
        // This gives the exit status, or `None` as soon as the code has printed too much.
        let run_to_end = async {
            stdout
                .take(max_output as u64 + 1)
                .read_to_end(&mut printed)
                .await?;
            if printed.len() > max_output {
                return Ok(None);
            }
            child.process.wait().await.map(Some)
        };
        let status: Option<std::io::Result<_>> = with_timeout(timeout, run_to_end).await;
        Ok(match status {
            None => Err(format!("it took over {timeout:?}")),
            Some(Ok(None)) => Err(format!("it printed over {max_output} bytes")),
            Some(Ok(Some(status))) if status.success() => {
                Ok(String::from_utf8_lossy(&printed).trim_end().to_owned())
            }
            Some(_) => Err(describe_failure(child, max_output).await),
        })
    }

    /// Starts an interpreter on `code`, with a limit on its processor time.
    pub(super) fn spawn(&self, code: &str, timeout: Duration) -> Result<Started> {
        let no_folder = |error| Error::Failure(format!("cannot make a folder for code: {error}"));
        let folder = tempfile::tempdir().map_err(no_folder)?;
        let mut command = match &self.sandbox {
            Some(sandbox) => sandbox
                .command(&self.executable, folder.path())
                .map_err(no_folder)?,
            None => Command::new(&self.executable),
        };
        // A fixed hash seed makes the order of a set the same in every run.
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("PYTHONHASHSEED", "0");
        // These are in the order in which `BOOTSTRAP` reads them.
        let resource_limits = [
            self.limits.memory_mib << 20,
            timeout.as_secs() + 2,
            MAX_SCRATCH_BYTES,
            MAX_OPEN_FILES,
            0,
        ];
        command
            .args(["-S", "-B", "-u", "-X", "utf8", "-c", BOOTSTRAP])
            .args(resource_limits.map(|limit| limit.to_string()))
            .arg(code)
            .current_dir(&folder);
        let name = self.executable.display().to_string();
        let (child, stdin, stdout) = Child::start(&mut command, name, None)?;
        Ok(Started {
            child,
            stdin,
            stdout,
            _folder: folder,
        })
    }
}

pub(super) fn check_code(code: &str) -> std::result::Result<(), String> {
    if code.trim().is_empty() || code.len() > MAX_CODE_BYTES || code.contains('\0') {
        return Err(format!(
            "the code must be from 1 to {MAX_CODE_BYTES} bytes of text"
        ));
    }
    Ok(())
}

/// Asks the interpreter for its real executable, and for the folder in which it is installed.
async fn locate(interpreter: &str) -> Result<(PathBuf, PathBuf)> {
    let output = Command::new(interpreter)
        .args(["-I", "-c", PRINT_PATHS])
        .env_clear()
        .envs(inherited_env())
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|error| Error::Input(format!("cannot start `{interpreter}`: {error}")))?;
    let paths = String::from_utf8_lossy(&output.stdout);
    match paths.trim_end().split_once('\n') {
        Some((executable, prefix)) => Ok((executable.into(), prefix.into())),
        None => Err(Error::Input(format!(
            "`{interpreter}` is not Python 3: {}",
            String::from_utf8_lossy(&output.stderr)
        ))),
    }
}

pub(super) async fn describe_failure(mut child: Child, max_chars: usize) -> String {
    let signal = child.fatal_signal().await;
    let stderr = child.into_stderr_tail().await;
    // The last line of a traceback is the error itself, and has no paths in it.
    let cause = signal
        .as_deref()
        .or(stderr.lines().last())
        .unwrap_or("it failed");
    cause.chars().take(max_chars).collect()
}
