//! Running model-written Python, isolated by bubblewrap.
//!
//! The code sees the system's libraries and its interpreter, read-only, and an empty `/tmp`. It has no
//! network and none of the user's files or environment. It cannot start processes, so the limit on one
//! process's memory holds for all of it.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::Reply;
use crate::process::within;
use crate::process::{Child, inherited};
use crate::{Error, Result};

/// It is one argument of a command, and Linux allows 128 KiB.
const LONGEST_CODE: usize = 100_000;
/// In bytes: of `/tmp`, and of any one file.
const SCRATCH: u64 = 16 << 20;

/// Takes the limits and the code as arguments. The processor limit ends code that outlives us.
const START: &str = "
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

const WHERE: &str = "import os, sys; print(os.path.realpath(sys.executable)); print(os.path.realpath(sys.base_prefix))";

#[derive(Clone, Copy)]
pub struct PythonLimits {
    pub timeout: Duration,
    /// Of address space, in MiB.
    pub memory: u64,
    /// In bytes.
    pub output: usize,
    /// Programs that run at once.
    pub processes: usize,
}

pub struct Python {
    executable: PathBuf,
    /// The interpreter's own folder, if the code is isolated.
    prefix: Option<PathBuf>,
    /// Whether bubblewrap can limit the size of `/tmp`, as it can from 0.7.
    sized: bool,
    limits: PythonLimits,
    permits: Semaphore,
}

impl Python {
    /// Fails unless a first program runs, so that a broken sandbox never passes for bad code.
    pub async fn start(interpreter: &str, isolate: bool, limits: PythonLimits) -> Result<Self> {
        let asked = Command::new(interpreter)
            .args(["-I", "-c", WHERE])
            .env_clear()
            .envs(inherited())
            .kill_on_drop(true)
            .output()
            .await;
        let asked = asked
            .map_err(|error| Error::Input(format!("cannot start `{interpreter}`: {error}")))?;
        let places = String::from_utf8_lossy(&asked.stdout);
        let Some((executable, prefix)) = places.trim_end().split_once('\n') else {
            return Err(Error::Input(format!(
                "`{interpreter}` is not Python 3: {}",
                String::from_utf8_lossy(&asked.stderr)
            )));
        };
        let help = Command::new("bwrap")
            .arg("--help")
            .kill_on_drop(true)
            .output();
        let sized = isolate
            && help
                .await
                .is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--size"));
        let python = Self {
            sized,
            executable: executable.into(),
            prefix: isolate.then(|| prefix.into()),
            permits: Semaphore::new(limits.processes),
            limits: PythonLimits {
                timeout: Duration::from_secs(30),
                ..limits
            },
        };
        let cause = match python.run("pass").await {
            Ok(Ok(_)) => return Ok(Self { limits, ..python }),
            Ok(Err(cause)) => cause,
            Err(error) => error.to_string(),
        };
        Err(Error::Input(match isolate {
            true => format!(
                "model-written code cannot be isolated here: {cause}. That needs Linux, the bubblewrap package and user \
                 namespaces. To run the code with your own rights instead, set `isolate = false`"
            ),
            false => format!("`{interpreter}` cannot run within these limits: {cause}"),
        }))
    }

    /// What the code printed, or its error.
    pub(super) async fn run(&self, code: &str) -> Result<Reply> {
        if code.trim().is_empty() || code.len() > LONGEST_CODE || code.contains('\0') {
            return Ok(Err(format!(
                "the code must be from 1 to {LONGEST_CODE} bytes of text"
            )));
        }
        let _permit = self.permits.acquire().await;
        let PythonLimits {
            timeout,
            memory,
            output: most,
            ..
        } = self.limits;
        let scratch = tempfile::tempdir()
            .map_err(|error| Error::Failure(format!("cannot make a folder for code: {error}")))?;
        let mut command = self.command();
        let name = command
            .as_std()
            .get_program()
            .to_string_lossy()
            .into_owned();
        // A fixed hash seed makes the order of a set repeat.
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("PYTHONHASHSEED", "0")
            .current_dir(&scratch);
        command.args(["-S", "-B", "-u", "-X", "utf8", "-c", START]);
        command
            .args(
                [memory << 20, timeout.as_secs() + 2, SCRATCH, 32, 0]
                    .map(|limit| limit.to_string()),
            )
            .arg(code);
        let (mut child, mut input, output) = Child::start(&mut command, name, None)?;
        let mut printed = Vec::new();
        let finish = async {
            if self.prefix.is_some() {
                input.write_all(&no_new_processes()).await?;
            }
            drop(input);
            output
                .take(most as u64 + 1)
                .read_to_end(&mut printed)
                .await?;
            if printed.len() > most {
                return Ok(None);
            }
            child.process.wait().await.map(Some)
        };
        let ended: Option<std::io::Result<_>> = within(timeout, finish).await;
        let printed = String::from_utf8_lossy(&printed);
        Ok(match ended {
            Some(Ok(Some(status))) if status.success() => Ok(printed.trim_end().to_owned()),
            Some(Ok(None)) => Err(format!("it printed over {most} bytes")),
            None => Err(format!("it took over {timeout:?}")),
            // The last line of a traceback is the error, and has no paths in it.
            _ => {
                let signal = child.fatal_signal().await;
                let words = child.last_words().await;
                let cause = signal
                    .as_deref()
                    .or(words.lines().last())
                    .unwrap_or("it failed");
                Err(cause.chars().take(most).collect())
            }
        })
    }

    fn command(&self) -> Command {
        let Some(prefix) = &self.prefix else {
            return Command::new(&self.executable);
        };
        let mut command = Command::new("bwrap");
        command.args([
            "--unshare-all",
            "--die-with-parent",
            "--new-session",
            "--cap-drop",
            "ALL",
            "--seccomp",
            "0",
        ]);
        command.args(["--dev", "/dev"]);
        // A `/tmp` of any size would let the code fill the memory, so without a limit it is read-only.
        match self.sized {
            true => command.args(["--size", &SCRATCH.to_string(), "--tmpfs", "/tmp"]),
            false => command.args(["--dir", "/tmp"]),
        };
        let system = [
            "/usr/lib",
            "/usr/lib64",
            "/lib",
            "/lib64",
            "/etc/ld.so.cache",
        ]
        .map(PathBuf::from);
        for path in
            system
                .iter()
                .chain([&prefix.join("lib"), &prefix.join("lib64"), &self.executable])
        {
            command.arg("--ro-bind-try").args([path, path]);
        }
        command
            .args([
                "--remount-ro",
                "/dev",
                "--remount-ro",
                "/",
                "--chdir",
                "/tmp",
                "--unsetenv",
                "PATH",
            ])
            .arg(&self.executable);
        command
    }
}

/// A seccomp filter, in classic BPF, that refuses new processes, new namespaces and System V memory.
/// Threads are allowed: they share the one address space.
fn no_new_processes() -> Vec<u8> {
    const LOAD: u16 = 0x20;
    const IF_EQUAL: u16 = 0x15;
    const IF_AT_LEAST: u16 = 0x35;
    const IF_ANY_BIT: u16 = 0x45;
    const RETURN: u16 = 0x06;
    const ALLOW: u32 = 0x7fff_0000;
    /// ENOSYS, on which the C library falls back from `clone3` to `clone`.
    const REFUSE: u32 = 0x0005_0026;
    const CLONE_THREAD: u32 = 0x1_0000;
    // The audit number, `clone`, and `clone3`, `unshare`, `shmget`, `msgget`, `fork` and `vfork`.
    let (architecture, clone, refused): (u32, u32, &[u32]) = match cfg!(target_arch = "aarch64") {
        true => (0xc000_00b7, 220, &[435, 97, 194, 186]),
        false => (0xc000_003e, 56, &[435, 272, 29, 68, 57, 58]),
    };
    // Each is an operation, the instructions to skip if it holds and if not, and a constant.
    let refuse = (RETURN, 0, 0, REFUSE);
    let mut program = vec![
        (LOAD, 0, 0, 4),
        (IF_EQUAL, 1, 0, architecture),
        refuse,
        (LOAD, 0, 0, 0),
        (IF_AT_LEAST, 0, 1, 1 << 30),
        refuse,
    ];
    program.extend(
        refused
            .iter()
            .flat_map(|&call| [(IF_EQUAL, 0, 1, call), refuse]),
    );
    program.extend([
        (IF_EQUAL, 0, 3, clone),
        (LOAD, 0, 0, 16),
        (IF_ANY_BIT, 1, 0, CLONE_THREAD),
        refuse,
        (RETURN, 0, 0, ALLOW),
    ]);
    let bytes = |(code, yes, no, constant): (u16, u8, u8, u32)| {
        [&code.to_ne_bytes()[..], &[yes, no], &constant.to_ne_bytes()].concat()
    };
    program.into_iter().flat_map(bytes).collect()
}
