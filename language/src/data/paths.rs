//! The files that a `file` setting stands for, when it is a folder, a glob or a list.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::file::{ARCHIVE_EXTENSIONS, Format, extension};
use crate::config::Paths;
use crate::error::{Error, Place, list};
use crate::source::{MAX_DATA_FILE_BYTES, Source};

const MAX_FILES: usize = 10_000;

/// Files that describe a data set and hold no rows. Hugging Face datasets writes most of them.
const DESCRIPTIONS: [&str; 7] = [
    "readme.txt",
    "license.txt",
    "metadata.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "state.json",
];
/// The words by which a path shows which split of a data set it belongs to.
const SPLITS: &str =
    "train training test testing validation valid val dev development eval evaluation held heldout";

/// The files, in the order of the list. Those of a folder or a glob are in the order of their paths.
pub(super) fn expand(setting: &Paths, source: &Source) -> Result<Vec<PathBuf>, Error> {
    let mut paths = Vec::new();
    for (written, place) in &setting.entries {
        let path = source.locate(written, place);
        let found = if path.is_dir() {
            in_folder(&path)
        } else if written.contains(['*', '?', '[']) && !path.exists() {
            matching(written, source, place)
        } else {
            Ok(vec![path])
        };
        paths.extend(found.map_err(|cause| place.error(format!("`{written}` {cause}")))?);
    }
    let sizes = paths.iter().flat_map(|path| path.metadata());
    let cause = if paths.len() > MAX_FILES {
        format!("these are over {MAX_FILES} files")
    } else if paths.len() > 1 && sizes.map(|file| file.len()).sum::<u64>() > MAX_DATA_FILE_BYTES {
        format!(
            "together these files are larger than {} MiB",
            MAX_DATA_FILE_BYTES >> 20
        )
    } else {
        return Ok(paths);
    };
    Err(setting.place.error(cause))
}

/// The files under `folder` that match `pattern`, in order. Hidden files never match.
fn search(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let folder = PathBuf::from(Pattern::escape(&folder.to_string_lossy()));
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let found = glob::glob_with(&folder.join(pattern).to_string_lossy(), options);
    let found = found.map_err(|error| format!("is not a valid glob: {}", error.msg))?;
    let files = found.filter(|path| !path.as_ref().is_ok_and(|path| path.is_dir()));
    let files: Result<Vec<_>, _> = files.take(MAX_FILES + 1).collect();
    files.map_err(|error| format!("cannot be listed: {error}"))
}

fn matching(pattern: &str, source: &Source, place: &Place) -> Result<Vec<PathBuf>, String> {
    for folder in source.folders(place) {
        let found = search(folder, pattern)?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err("matches no file; paths are relative to the scenario file".to_owned())
}

/// The data files in and below a folder, which must all be parts of one data set.
fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let mut files = search(folder, "**/*")?;
    if files.len() > MAX_FILES {
        return Err(format!("holds over {MAX_FILES} files"));
    }
    files.retain(|path| holds_rows(path));
    let Some(first) = files.first() else {
        return Err("is a folder with no data file in it".to_owned());
    };
    let format = Format::of(first);
    if let Some(other) = files.iter().find(|path| Format::of(path) != format) {
        return Err(format!(
            "holds files of several formats, such as {}; choose some with a glob",
            list(&[relative(first, folder), relative(other, folder)])
        ));
    }
    let is_partition = |path: &String| {
        let folders = path.rsplit_once('/').map(|(folders, _)| folders);
        folders.is_some_and(|folders| folders.contains('='))
    };
    if let Some(part) = files
        .iter()
        .map(|path| relative(path, folder))
        .find(is_partition)
    {
        return Err(format!(
            "is partitioned, as in `{part}`, and its files lack that column; save it without partitions, or use a glob to do without the column"
        ));
    }
    require_one_split(folder, &files)?;
    Ok(files)
}

fn holds_rows(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();
    // Hugging Face datasets keeps the results of `map` beside the rows, as cache-*.arrow.
    let is_cache = name.starts_with("cache-") && name.ends_with(".arrow");
    if is_cache || name.starts_with('_') || DESCRIPTIONS.contains(&&*name) {
        return false;
    }
    // A data file in an unsupported archive counts, so that it is refused and not skipped.
    let is_archived = ARCHIVE_EXTENSIONS.contains(&&*extension(path))
        && Format::of(&path.with_extension("")).is_some();
    Format::of(path).is_some() || is_archived
}

/// Without this check, training on the test split as well would go unnoticed.
fn require_one_split(folder: &Path, files: &[PathBuf]) -> Result<(), String> {
    let is_in = |path: &Path, split: &str| {
        let path = relative(path, folder).to_lowercase();
        path.split(|c: char| !c.is_alphabetic())
            .any(|word| word == split)
    };
    // One file from each of the splits that the folder has.
    let examples: Vec<_> = SPLITS
        .split(' ')
        .filter_map(|split| files.iter().find(|path| is_in(path, split)))
        .collect();
    let first = &files[0];
    let is_dataset_dict = folder.join("dataset_dict.json").is_file()
        && files.iter().any(|path| path.parent() != first.parent());
    if examples.len() > 1 || is_dataset_dict {
        return Err(format!(
            "holds several splits; name the folder or the files of one, such as `{}`",
            examples.first().unwrap_or(&first).display()
        ));
    }
    Ok(())
}

fn relative(path: &Path, folder: &Path) -> String {
    let inside = path.strip_prefix(folder).unwrap_or(path);
    inside.display().to_string()
}
