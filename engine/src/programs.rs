//! The code of a scenario's functions and of its game, which a run records as it does its data.
//!
//! A program's code is each script that its command names, and the files beside those that they
//! import. Installed packages, and files that it opens while it runs, are not followed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use coevo_games::{Program, Scenario};

use crate::files::sha256;
use crate::{Error, Result};

pub(crate) const FOLDER: &str = "inputs/programs";
/// Stands for the game among the functions' names, which cannot have a hyphen.
pub(crate) const GAME: &str = "the-game";

const EXTENSIONS: [&str; 15] = [
    "py", "sh", "bash", "js", "mjs", "cjs", "ts", "rb", "pl", "lua", "php", "r", "jl", "awk", "jar",
];
/// The words with which a line loads another file.
const IMPORTS: [&str; 7] = [
    "import",
    "from",
    "require",
    "require_relative",
    "source",
    ".",
    "include",
];
const MOST_FILES: usize = 1000;
/// A larger file, which is a compiled program, is hashed and not copied.
const LARGEST_COPY: u64 = 16 << 20;

pub(crate) struct Code {
    /// Relative to the run folder.
    pub copy: String,
    pub sha256: String,
    pub bytes: Option<Vec<u8>>,
}

/// Each program's name, and the table that sets it.
pub(crate) fn all(scenario: &Scenario) -> impl Iterator<Item = (&str, String, &Program)> {
    let functions = scenario.functions.iter();
    let functions = functions.filter_map(|(name, function)| {
        Some((
            name.as_str(),
            format!("functions.{name}"),
            function.program()?,
        ))
    });
    let game = scenario
        .game
        .as_ref()
        .and_then(|game| game.program.as_ref());
    functions.chain(game.map(|program| (GAME, "game".to_owned(), program)))
}

pub(crate) fn code(name: &str, program: &Program) -> Result<Vec<Code>> {
    let mut files = BTreeMap::new();
    let mut waiting = scripts(program);
    while let Some(path) = waiting.pop().filter(|_| files.len() < MOST_FILES) {
        let path = path
            .canonicalize()
            .map_err(|error| Error::read(&path, error))?;
        let relative = match path.strip_prefix(&program.folder) {
            Ok(relative) => relative.as_os_str(),
            Err(_) => path.file_name().unwrap_or_default(),
        };
        let copy = format!("{FOLDER}/{name}/{}", relative.display());
        if files.contains_key(&copy) {
            continue;
        }
        let read = || {
            let small = path.metadata()?.len() <= LARGEST_COPY;
            let bytes = small.then(|| fs::read(&path)).transpose()?;
            Ok((sha256(BufReader::new(File::open(&path)?))?, bytes))
        };
        let (sha256, bytes) = read().map_err(|error: std::io::Error| Error::read(&path, error))?;
        if let Some(text) = bytes
            .as_deref()
            .and_then(|bytes| str::from_utf8(bytes).ok())
        {
            waiting.extend(imports(text, path.parent().unwrap_or(&path)));
            waiting.extend(imports(text, &program.folder));
        }
        files.insert(
            copy.clone(),
            Code {
                copy,
                sha256,
                bytes,
            },
        );
    }
    Ok(files.into_values().collect())
}

/// Each file of the program that differs from those whose hashes are in `recorded`.
/// A run of format 1 recorded none.
pub(crate) fn changes(
    recorded: &BTreeMap<String, String>,
    name: &str,
    now: &[Code],
) -> Vec<String> {
    let folder = format!("{FOLDER}/{name}/");
    let changed = recorded.iter().filter(|(copy, hash)| {
        !now.iter()
            .any(|code| code.copy == **copy && code.sha256 == **hash)
    });
    let files = changed.filter_map(|(copy, _)| copy.strip_prefix(&folder));
    files.map(str::to_owned).collect()
}

fn is_code(path: &Path) -> bool {
    let extension = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let mut start = [0; 2];
    path.is_file()
        && (EXTENSIONS.contains(&&*extension)
            || File::open(path)
                .and_then(|mut file| file.read_exact(&mut start))
                .is_ok()
                && start == *b"#!")
}

/// Those that the command names. Another argument may be a file that the program writes.
fn scripts(program: &Program) -> Vec<PathBuf> {
    let Program {
        command, folder, ..
    } = program;
    let mut scripts = Vec::new();
    for pair in command.windows(2) {
        match pair[0].as_str() {
            "-m" => scripts.extend(modules(&pair[1], folder, "__main__.py")),
            // A command line for a shell, or code that can import.
            "-c" | "-e" => {
                scripts.extend(pair[1].split_whitespace().map(|word| folder.join(word)));
                scripts.extend(imports(&pair[1].replace(';', "\n"), folder));
            }
            _ => scripts.push(folder.join(&pair[1])),
        }
    }
    scripts.retain(|path| is_code(path));
    // With a script after it, a binary is an interpreter, which differs from machine to machine.
    let first = command
        .first()
        .filter(|first| first.contains('/'))
        .map(|first| folder.join(first));
    let is_own = |first: &PathBuf| match first.canonicalize() {
        Ok(path) if path.starts_with(folder) => {
            is_code(&path) || path.is_file() && scripts.is_empty()
        }
        Ok(path) => scripts.is_empty() && (is_code(&path) || path.is_file() && command.len() == 1),
        Err(_) => false,
    };
    let first = first.filter(is_own);
    scripts.into_iter().chain(first).collect()
}

/// The files that a Python module's dotted name can mean.
fn modules(name: &str, folder: &Path, last: &str) -> Vec<PathBuf> {
    let mut path = folder.to_owned();
    let mut files = Vec::new();
    for part in name.trim_start_matches('.').split('.') {
        path.push(part);
        files.extend([path.with_extension("py"), path.join("__init__.py")]);
    }
    files.push(path.join(last));
    files
}

fn imports(text: &str, folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for line in text.lines().filter(|line| line.len() < 1000) {
        let words = line.split(|c: char| !c.is_alphanumeric() && !"_./-".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        if !words.first().is_some_and(|first| IMPORTS.contains(first))
            && !words.contains(&"require")
        {
            continue;
        }
        for word in words
            .iter()
            .skip(1)
            .map(|word| word.trim_start_matches('/'))
        {
            if word.contains('/')
                || EXTENSIONS
                    .iter()
                    .any(|extension| word.ends_with(&format!(".{extension}")))
            {
                found.extend(
                    ["", ".js", ".ts", ".rb"]
                        .map(|extension| folder.join(format!("{word}{extension}"))),
                );
            } else {
                found.extend(modules(word, folder, "__init__.py"));
                // As in `from package import module`.
                found.extend(modules(
                    &format!("{}.{word}", words[1].replace('/', "")),
                    folder,
                    "__init__.py",
                ));
            }
        }
    }
    found.retain(|path| is_code(path));
    found
}
