//! File names and file-system helpers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::error::Error;

pub const TURNS_FILE: &str = "turns.jsonl";
pub const EVAL_TURNS_FILE: &str = "eval_turns.jsonl";
pub const NOTES_FILE: &str = "notes.jsonl";
pub const METRICS_FILE: &str = "metrics.jsonl";

/// Writes a file and its parent folders. A reader sees all of the file or none of it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    // A rename would replace a link or a device instead of writing to it.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if fs::symlink_metadata(&target).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::refused(path, "exists and is not a regular file"));
    }
    let write = || -> io::Result<()> {
        let parent = parent_of(&target);
        fs::create_dir_all(parent)?;
        // `tempfile_in` would leave the result readable by its owner alone.
        let mut file = tempfile::Builder::new().make_in(parent, |name| File::create_new(name))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&target)?;
        Ok(())
    };
    write().map_err(|cause| Error::write(path, cause))
}

/// The folder that holds `path`, which is `.` for a bare name.
pub fn parent_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The entries of `folder` in whose name `number_of` finds a number, sorted by that number.
pub fn numbered_entries(
    folder: &Path,
    number_of: impl Fn(&str) -> Option<u64>,
) -> Vec<(u64, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbered: Vec<_> = entries
        .filter_map(|entry| Some((number_of(entry.file_name().to_str()?)?, entry.path())))
        .collect();
    numbered.sort();
    numbered
}

/// Turns any text into a file name.
pub fn safe_name(name: &str) -> String {
    // Even at four bytes a character, this leaves room for a number within the usual 255 bytes.
    const MAX_CHARS: usize = 60;
    let words: Vec<&str> = name
        .split(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | '.'))
        .map(|word| word.trim_matches('.'))
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        return "run".into();
    }
    words.join("-").chars().take(MAX_CHARS).collect()
}
