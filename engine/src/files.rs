//! Writing a folder atomically, and checksums that show whether it was damaged later.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// The prefix of a folder that is being written or removed.
pub(crate) const PARTIAL: &str = ".partial-";
/// The list of checksums, in the format of `sha256sum`.
const SUMS: &str = "SHA256SUMS";

/// Fills a folder under another name and then renames it, so that it is there whole or not at all.
/// The rename fails, and nothing is lost, if `folder` already holds anything.
pub(crate) fn write_atomically(
    folder: &Path,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let failed = |error| Error::write(folder, error);
    let target = std::path::absolute(folder).map_err(failed)?;
    let parent = target.parent().unwrap_or(&target);
    std::fs::create_dir_all(parent).map_err(failed)?;
    let scratch = tempfile::Builder::new()
        .prefix(PARTIAL)
        .tempdir_in(parent)
        .map_err(failed)?;
    // It is written one level down, because only its owner may read a temporary folder.
    let partial = scratch.path().join("whole");
    std::fs::create_dir(&partial).map_err(failed)?;
    fill(&partial)?;
    for path in walk(&partial).map_err(failed)?.iter().chain([&partial]) {
        File::open(path)
            .and_then(|file| file.sync_all())
            .map_err(failed)?;
    }
    std::fs::rename(&partial, &target)
        .and_then(|()| File::open(parent)?.sync_all())
        .map_err(failed)
}

/// Refuses a path that holds anything.
pub(crate) fn require_free(out: &Path) -> Result<()> {
    if out.exists()
        && !out
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none())
    {
        return Err(Error::Input(format!(
            "{} already exists; choose another --out",
            out.display()
        )));
    }
    Ok(())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| Error::read(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| Error::read(path, error))
}

/// Everything under `folder`, in order.
fn walk(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            all.extend(walk(&path)?);
        }
        all.push(path);
    }
    all.sort();
    Ok(all)
}

/// Copies all that `from` holds into the new folder `to`.
pub(crate) fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    let copy = || -> io::Result<()> {
        for path in walk(from)?.iter().filter(|path| path.is_file()) {
            let copy = to.join(path.strip_prefix(from).unwrap_or(path));
            std::fs::create_dir_all(copy.parent().unwrap_or(to))?;
            std::fs::copy(path, copy)?;
        }
        Ok(())
    };
    copy().map_err(|error| Error::Failure(format!("cannot copy {}: {error}", from.display())))
}

pub(crate) fn sha256(mut source: impl BufRead) -> io::Result<String> {
    let mut hash = Sha256::new();
    while let bytes @ [_, ..] = source.fill_buf()? {
        let length = bytes.len();
        hash.update(bytes);
        source.consume(length);
    }
    Ok(hash
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect())
}

fn sum_line(folder: &Path, name: &Path) -> io::Result<String> {
    let file = BufReader::with_capacity(1 << 20, File::open(folder.join(name))?);
    Ok(format!("{}  {}", sha256(file)?, name.display()))
}

/// Adds a list of the checksums of all that a folder holds.
pub(crate) fn write_checksums(folder: &Path) -> Result<()> {
    let write = || {
        let mut text = String::new();
        for path in walk(folder)?
            .iter()
            .filter(|path| path.is_file() && !path.ends_with(SUMS))
        {
            text += &(sum_line(folder, path.strip_prefix(folder).unwrap_or(path))? + "\n");
        }
        std::fs::write(folder.join(SUMS), text)
    };
    write().map_err(|error| Error::write(folder, error))
}

/// Checks a folder against its checksums, and says what is wrong with it, if anything.
pub(crate) fn find_damage(folder: &Path) -> Option<String> {
    let sums = std::fs::read_to_string(folder.join(SUMS)).unwrap_or_default();
    let names = || {
        sums.lines()
            .map(|line| (line, line.split_once("  ").map_or(SUMS, |(_, name)| name)))
    };
    let unlisted = |path: &PathBuf| {
        path.extension()
            .is_some_and(|extension| extension == "safetensors" || extension == "json")
            && !path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            && !names().any(|(_, name)| folder.join(name) == *path)
    };
    if sums.is_empty() || walk(folder).unwrap_or_default().iter().any(unlisted) {
        return Some(format!("{SUMS} is missing or incomplete"));
    }
    names().find_map(|(line, name)| match sum_line(folder, name.as_ref()) {
        Ok(found) => (found != line).then(|| format!("{name} does not match its checksum")),
        Err(error) => Some(format!("{name}: {error}")),
    })
}
