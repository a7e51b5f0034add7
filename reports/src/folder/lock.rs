//! Keeps a second writer out of a run folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::error::Error;

const MARKER_FILE: &str = "writer.lock";
const ALREADY_LOCKED: &str = "another process is writing this run";

/// The right to write a run folder, until it is dropped.
#[derive(Debug)]
pub enum Lock {
    /// A lock on a file, which the system releases however the process ends.
    System(#[expect(dead_code, reason = "closing it releases the lock")] File),
    /// On a file system without locks, a file that names the writer's host and process id.
    Marker(PathBuf),
}

impl Lock {
    /// Every writer of `folder` must pass the same `file` to lock.
    pub fn acquire(folder: &Path, file: File) -> Result<Lock, Error> {
        match file.try_lock() {
            Ok(()) => require_no_marker(folder).map(|()| Lock::System(file)),
            Err(TryLockError::WouldBlock) => Err(Error::refused(folder, ALREADY_LOCKED)),
            Err(TryLockError::Error(_)) => Lock::create_marker(folder),
        }
    }

    fn create_marker(folder: &Path) -> Result<Lock, Error> {
        require_no_marker(folder)?;
        let path = folder.join(MARKER_FILE);
        let write = || -> io::Result<()> {
            let mut file = File::create_new(&path)?;
            writeln!(file, "{} {}", hostname(), std::process::id())?;
            file.sync_all()
        };
        match write() {
            Ok(()) => Ok(Lock::Marker(path)),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                Err(Error::refused(folder, ALREADY_LOCKED))
            }
            Err(cause) => Err(Error::write(&path, cause)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Lock::Marker(path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

fn hostname() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Removes the marker of a process that is known to have ended, and refuses any other.
fn require_no_marker(folder: &Path) -> Result<(), Error> {
    let path = folder.join(MARKER_FILE);
    let Ok(marker) = fs::read_to_string(&path) else {
        return Ok(());
    };
    let (host, process) = marker.trim().rsplit_once(' ').unwrap_or_default();
    let id = process
        .parse()
        .ok()
        .filter(|&id| id > 0)
        .and_then(Pid::from_raw);
    if host == hostname() && id.is_some_and(|id| test_kill_process(id) == Err(Errno::SRCH)) {
        // If two processes find the same stale marker, only one of them can remove it.
        return fs::remove_file(&path).map_err(|cause| Error::write(&path, cause));
    }
    let cause = format!(
        "{ALREADY_LOCKED}: {process} on {host}; if it has ended, remove {}",
        path.display()
    );
    Err(Error::refused(folder, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_keeps_out_other_writers_until_its_process_has_ended() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let first = Lock::create_marker(folder).unwrap();
        let refusal = Lock::create_marker(folder).unwrap_err().to_string();
        assert!(refusal.contains("another process"), "{refusal}");
        assert!(Lock::acquire(folder, tempfile::tempfile().unwrap()).is_err());
        drop(first);
        drop(Lock::create_marker(folder).unwrap());

        let mut ended = std::process::Command::new("true").spawn().unwrap();
        ended.wait().unwrap();
        fs::write(
            folder.join(MARKER_FILE),
            format!("elsewhere {}", ended.id()),
        )
        .unwrap();
        assert!(Lock::create_marker(folder).is_err());
        fs::write(
            folder.join(MARKER_FILE),
            format!("{} {}", hostname(), ended.id()),
        )
        .unwrap();
        assert!(Lock::create_marker(folder).is_ok());
    }
}
