//! Starting the bridge, and the messages that pass between it and the driver.

use std::ffi::OsString;
use std::io;

use coevo_backbone::HANDSHAKE;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout, Command};

use super::placement::{Placement, WorkerResources};
use crate::process::Child;
use crate::{Error, Result};

/// The bridge's modules, each after those that it imports.
const MODULES: [[&str; 2]; 5] = [
    [
        "coevo_collective",
        include_str!("python/coevo_collective.py"),
    ],
    ["coevo_actor", include_str!("python/coevo_actor.py")],
    ["coevo_cluster", include_str!("python/coevo_cluster.py")],
    ["coevo_group", include_str!("python/coevo_group.py")],
    ["coevo_bridge", include_str!("python/coevo_bridge.py")],
];
/// The modules come as arguments and not as files, so that a driver that is killed leaves none behind.
const LOADER: &str = "\
import sys, types
for name, source in zip(sys.argv[2::2], sys.argv[3::2]):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, 'exec'), vars(module))
module.main()";
/// How long Ray may take to start a worker. It is long because a cluster's nodes may have to boot first.
const DEFAULT_WORKER_TIMEOUT_SECONDS: u32 = 300;
/// The least time that a job is given. A worker's first one includes downloading the model.
const DEFAULT_DEADLINE_SECONDS: u32 = 600;

/// A message to the bridge. The bridge reads only the header, and passes the payload on.
pub(super) struct Request {
    pub header: Value,
    pub payload: Vec<u8>,
}

/// The header of a message from the bridge.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BridgeEvent {
    /// Every worker has started, with these resources in each group.
    Ready(Vec<WorkerResources>),
    /// The workers could not be started.
    Refused(String),
    /// The id of a job, and the worker that did it. The payload is the worker's response.
    Done(u64, usize),
    /// The id of a sum. The payload is to be added to it.
    Term(u64),
    Summed(u64),
    Warning(String),
    /// A worker was lost, and its job is being done again.
    Lost(String),
    Failed(String),
}

pub(super) fn start(placement: &Placement) -> Result<(Child, ChildStdin, ChildStdout)> {
    let binary = std::env::current_exe()
        .map_err(|error| Error::Failure(format!("cannot find this program: {error}")))?;
    // Unlike Python's count of the cores, this one respects a container's quota.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let settings = json!({
        "worker_timeout": seconds("COEVO_RAY_PATIENCE", DEFAULT_WORKER_TIMEOUT_SECONDS)?,
        "deadline": seconds("COEVO_RAY_DEADLINE", DEFAULT_DEADLINE_SECONDS)?.max(1),
        "placement": placement,
        "binary": binary.to_string_lossy(),
        "handshake": HANDSHAKE,
        "cuda": cfg!(feature = "cuda"),
        "cores": cores,
    });
    let python = std::env::var_os("COEVO_PYTHON").unwrap_or(OsString::from("python3"));
    let mut command = Command::new(&python);
    command.args(["-c", LOADER, &settings.to_string()]);
    command.args(MODULES.as_flattened());
    // Without this, a folder named `ray` beside the scenario would be imported in place of the package.
    command.env("PYTHONSAFEPATH", "1");
    Child::start(&mut command, python.display().to_string(), None).map_err(|error| {
        Error::Input(format!(
            "--ray needs Python with the `ray` package; COEVO_PYTHON names another interpreter: {error}"
        ))
    })
}

fn seconds(variable: &str, default: u32) -> Result<u32> {
    let Ok(text) = std::env::var(variable) else {
        return Ok(default);
    };
    text.parse()
        .map_err(|_| Error::Input(format!("{variable} takes whole seconds, not `{text}`")))
}

pub(super) async fn write_request(stdin: &mut ChildStdin, request: Request) -> io::Result<()> {
    write_frame(stdin, request.header.to_string().as_bytes()).await?;
    write_frame(stdin, &request.payload).await
}

/// Returns the next message's header and payload.
pub(super) async fn read_event(stdout: &mut ChildStdout) -> io::Result<(BridgeEvent, Vec<u8>)> {
    let header = read_frame(stdout).await?;
    let payload = read_frame(stdout).await?;
    Ok((serde_json::from_slice(&header)?, payload))
}

async fn write_frame(stdin: &mut ChildStdin, frame: &[u8]) -> io::Result<()> {
    stdin.write_u64_le(frame.len() as u64).await?;
    stdin.write_all(frame).await
}

async fn read_frame(stdout: &mut ChildStdout) -> io::Result<Vec<u8>> {
    let length = stdout.read_u64_le().await?;
    let mut frame = Vec::new();
    stdout.take(length).read_to_end(&mut frame).await?;
    if frame.len() as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame)
}
