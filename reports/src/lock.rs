//! Keeping a second writer out of a run folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::Error;

const FILE: &str = "writer.lock";

/// The right to write a run folder, until it is dropped.
#[derive(Debug)]
pub(crate) enum Lock {
    /// A lock on a file, which the system lets go of however the process ends.
    System(#[expect(dead_code, reason = "closing it lets go of the lock")] File),
    /// On a file system without locks, a file that names the writer's machine and process.
    Marker(PathBuf),
}

impl Lock {
    /// `file` is one that every writer of `folder` locks.
    pub(crate) fn take(folder: &Path, file: File) -> Result<Lock, Error> {
        match file.try_lock() {
            Ok(()) => require_no_marker(folder).map(|()| Lock::System(file)),
            Err(TryLockError::WouldBlock) => Err(Error::refused(
                folder,
                "another process is writing this run",
            )),
            Err(TryLockError::Error(_)) => Lock::mark(folder),
        }
    }

    fn mark(folder: &Path) -> Result<Lock, Error> {
        require_no_marker(folder)?;
        let path = folder.join(FILE);
        let write = || -> io::Result<()> {
            let mut file = File::create_new(&path)?;
            writeln!(file, "{} {}", machine(), std::process::id())?;
            file.sync_all()
        };
        match write() {
            Ok(()) => Ok(Lock::Marker(path)),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Err(Error::refused(
                folder,
                "another process is writing this run",
            )),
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

fn machine() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Removes the marker of a process that is known to have ended, and refuses any other.
fn require_no_marker(folder: &Path) -> Result<(), Error> {
    let path = folder.join(FILE);
    let Ok(marker) = fs::read_to_string(&path) else {
        return Ok(());
    };
    let (host, process) = marker.trim().rsplit_once(' ').unwrap_or_default();
    let id = process
        .parse()
        .ok()
        .filter(|&id| id > 0)
        .and_then(Pid::from_raw);
    if host == machine() && id.is_some_and(|id| test_kill_process(id) == Err(Errno::SRCH)) {
        // Of two that find it left behind, only one can remove it.
        return fs::remove_file(&path).map_err(|cause| Error::write(&path, cause));
    }
    let cause = format!(
        "another process is writing this run: {process} on {host}; if it has ended, remove {}",
        path.display()
    );
    Err(Error::refused(folder, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_keeps_out_all_but_the_heir_of_a_dead_writer() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let first = Lock::mark(folder).unwrap();
        let refusal = Lock::mark(folder).unwrap_err().to_string();
        assert!(refusal.contains("another process"), "{refusal}");
        assert!(Lock::take(folder, tempfile::tempfile().unwrap()).is_err());
        drop(first);
        drop(Lock::mark(folder).unwrap());

        let mut ended = std::process::Command::new("true").spawn().unwrap();
        ended.wait().unwrap();
        fs::write(folder.join(FILE), format!("elsewhere {}", ended.id())).unwrap();
        assert!(Lock::mark(folder).is_err());
        fs::write(folder.join(FILE), format!("{} {}", machine(), ended.id())).unwrap();
        assert!(Lock::mark(folder).is_ok());
    }
}
