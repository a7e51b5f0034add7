//! The files that a `file` stands for, when it is a folder, a glob or a list.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::{Format, PACKINGS, extension};
use crate::document::{Data, Node};
use crate::error::{Error, list};
use crate::source::{LARGEST_DATA_FILE, Source};

const MOST_FILES: usize = 10_000;

/// What Hugging Face datasets writes beside the rows.
const DESCRIPTIONS: [&str; 5] = [
    "metadata.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "state.json",
];
const SPLITS: &str =
    "train training test testing validation valid val dev development eval evaluation held heldout";

/// In the order of the list, and within a folder or a glob in the order of their paths.
pub(super) fn paths(node: &Node, source: &Source) -> Result<Vec<PathBuf>, Error> {
    let entries = match &node.data {
        Data::List(_) => node.filled_list("file", "files")?,
        _ => std::slice::from_ref(node),
    };
    let mut paths = Vec::new();
    for entry in entries {
        let written = entry.text("file")?;
        let path = source.locate(written, &entry.place);
        let found = if path.is_dir() {
            in_folder(&path)
        } else if written.contains(['*', '?', '[']) && !path.exists() {
            matching(written, source, entry)
        } else {
            Ok(vec![path])
        };
        paths.extend(found.map_err(|cause| entry.place.error(format!("`{written}` {cause}")))?);
    }
    let sizes = paths.iter().flat_map(|path| path.metadata());
    let cause = if paths.len() > MOST_FILES {
        format!("these are over {MOST_FILES} files")
    } else if paths.len() > 1 && sizes.map(|file| file.len()).sum::<u64>() > LARGEST_DATA_FILE {
        format!(
            "together these files are larger than {} MiB",
            LARGEST_DATA_FILE >> 20
        )
    } else {
        return Ok(paths);
    };
    Err(node.place.error(cause))
}

/// The files under `folder` that fit `pattern`, in order. Hidden ones fit none.
fn search(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let folder = PathBuf::from(Pattern::escape(&folder.to_string_lossy()));
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let found = glob::glob_with(&folder.join(pattern).to_string_lossy(), options);
    let found = found.map_err(|error| format!("is not a valid glob: {}", error.msg))?;
    let files = found.filter(|path| !path.as_ref().is_ok_and(|path| path.is_dir()));
    let files: Result<Vec<_>, _> = files.take(MOST_FILES + 1).collect();
    files.map_err(|error| format!("cannot be listed: {error}"))
}

fn matching(pattern: &str, source: &Source, entry: &Node) -> Result<Vec<PathBuf>, String> {
    for folder in source.folders(&entry.place) {
        let found = search(folder, pattern)?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err("matches no file; paths are relative to the scenario file".to_owned())
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let name = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase()
    };
    let mut files = search(folder, "**/*")?;
    if files.len() > MOST_FILES {
        return Err(format!("holds over {MOST_FILES} files"));
    }
    files.retain(|path| {
        let name = name(path);
        // datasets keeps the results of `map` beside the rows, as cache-*.arrow.
        let beside = name.starts_with('_')
            || ["readme.txt", "license.txt"].contains(&&*name)
            || name.starts_with("cache-") && name.ends_with(".arrow");
        // One in a packing that cannot be read stays, so that it is refused.
        let is_data = Format::of(path)
            .or(Format::of(&path.with_extension(""))
                .filter(|_| PACKINGS.contains(&&*extension(path))));
        is_data.is_some() && !beside && !DESCRIPTIONS.contains(&&*name)
    });
    let Some(first) = files.first() else {
        return Err("is a folder with no data file in it".to_owned());
    };
    let relative = |path: &Path| {
        path.strip_prefix(folder)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    if let Some(other) = files
        .iter()
        .find(|path| Format::of(path) != Format::of(first))
    {
        return Err(format!(
            "holds files of several formats, such as {}; choose some with a glob",
            list(&[relative(first), relative(other)])
        ));
    }
    if let Some(part) = files.iter().map(|path| relative(path)).find(|path| {
        path.rsplit_once('/')
            .is_some_and(|(folders, _)| folders.contains('='))
    }) {
        return Err(format!(
            "is partitioned, as in `{part}`, and its files lack that column; save it without partitions, or use a glob to do without the column"
        ));
    }
    // Training on the test split too would go unnoticed.
    let is_of = |path: &PathBuf, split: &str| {
        let path = relative(path).to_lowercase();
        path.split(|c: char| !c.is_alphabetic())
            .any(|word| word == split)
    };
    let splits = SPLITS
        .split(' ')
        .filter(|split| files.iter().any(|path| is_of(path, split)));
    let splits: Vec<_> = splits.collect();
    let is_dictionary = folder.join("dataset_dict.json").is_file();
    if splits.len() > 1 || is_dictionary && files.iter().any(|path| path.parent() != first.parent())
    {
        let example = files
            .iter()
            .find(|path| splits.first().is_some_and(|split| is_of(path, split)));
        return Err(format!(
            "holds several splits; name the folder or the files of one, such as `{}`",
            example.unwrap_or(first).display()
        ));
    }
    Ok(files)
}
