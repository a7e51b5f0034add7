//! The code of a scenario's functions and of its game, which a run records as it does its data.
//!
//! A program's code is each script that its command names, and the code in its folder that those
//! name or import. Installed packages, and files that it opens while it runs, are not followed.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use coevo_language::{Program, Scenario};

use crate::files::sha256;
use crate::runtime::GAME;
use crate::{Error, Result};

pub(crate) const FOLDER: &str = "inputs/programs";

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
/// Of a program's folder that are looked through.
const MOST_ENTRIES: usize = 20_000;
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
    let nearby = code_under(&program.folder);
    let mut waiting = scripts(program, &nearby);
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
            waiting.extend(named(text, path.parent().unwrap_or(&path), &nearby));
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

/// Each file of the program that has another hash `now` than in `recorded`.
/// A run of format 1 recorded none.
pub(crate) fn changes(
    recorded: &BTreeMap<String, String>,
    name: &str,
    now: &BTreeMap<String, String>,
) -> Vec<String> {
    let folder = format!("{FOLDER}/{name}/");
    let changed = recorded
        .iter()
        .filter(|(copy, hash)| now.get(*copy) != Some(hash));
    let files = changed.filter_map(|(copy, _)| copy.strip_prefix(&folder));
    files.map(str::to_owned).collect()
}

fn has_code_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

fn is_code(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file()
        && (has_code_extension(path)
            || File::open(path)
                .and_then(|mut file| file.read_exact(&mut start))
                .is_ok()
                && start == *b"#!")
}

/// Those that the command names. Another argument may be a file that the program writes.
fn scripts(program: &Program, nearby: &[PathBuf]) -> Vec<PathBuf> {
    let Program {
        command, folder, ..
    } = program;
    let mut scripts = Vec::new();
    for pair in command.windows(2) {
        match pair[0].as_str() {
            "-m" => scripts.extend(named(
                &format!("import {} __main__", pair[1]),
                folder,
                nearby,
            )),
            // A command line for a shell, or code that can import.
            "-c" | "-lc" | "-e" => {
                scripts.extend(named(&pair[1].replace(';', "\n"), folder, nearby))
            }
            _ => scripts.extend(
                ["", "/__main__.py", "/index.js"].map(|rest| folder.join(pair[1].clone() + rest)),
            ),
        }
    }
    scripts.retain(|path| is_code(path));
    // With a script after it, a program is an interpreter, which differs from machine to machine.
    let first = command.first().and_then(|first| match first.contains('/') {
        true => folder.join(first).canonicalize().ok(),
        false => std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|place| place.join(first))
            .find(|path| path.is_file()),
    });
    let is_own = |first: &PathBuf| match first.starts_with(folder) {
        true => is_code(first) || first.is_file() && scripts.is_empty(),
        false => command.len() == 1 && first.is_file(),
    };
    let first = first.filter(is_own);
    scripts.into_iter().chain(first).collect()
}

/// The code in a folder and below it, nearest first, without installed packages and run folders.
fn code_under(folder: &Path) -> Vec<PathBuf> {
    let mut folders = VecDeque::from([folder.to_owned()]);
    let mut files = Vec::new();
    let mut seen = 0;
    while let Some(folder) = folders.pop_front().filter(|_| seen < MOST_ENTRIES) {
        let mut entries: Vec<_> = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .take(MOST_ENTRIES)
            .map(|entry| entry.path())
            .collect();
        entries.sort();
        seen += entries.len();
        for path in entries {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let foreign = || {
                name.starts_with('.')
                    || path.is_symlink()
                    || ["node_modules", "site-packages", "target"].contains(&&*name)
                    || ["pyvenv.cfg", "inputs/started.json"]
                        .iter()
                        .any(|mark| path.join(mark).exists())
            };
            if !path.is_dir() {
                files.extend(has_code_extension(&path).then_some(path));
            } else if !foreign() {
                folders.push_back(path);
            }
        }
    }
    files
}

/// The code that a text names: by a path from `folder` or by its file's name anywhere, and by its
/// module's name in an import. Programs find modules in many ways, so any of `nearby` can be meant.
fn named(text: &str, folder: &Path, nearby: &[PathBuf]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut files = HashSet::new();
    let mut modules = HashSet::new();
    let mut continued = false;
    for line in text
        .lines()
        .filter(|line| line.len() < 1000 && !line.trim_start().starts_with('#'))
    {
        let words = line.split(|c: char| !c.is_alphanumeric() && !"_./-".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let imports = continued
            || words.first().is_some_and(|first| IMPORTS.contains(first))
            || words.contains(&"require");
        continued = imports
            && !line.contains([')', '}'])
            && (continued || line.trim_end().ends_with(['(', '{', '\\']));
        for word in words {
            let path = word.trim_start_matches('/');
            if imports {
                modules.extend(word.split(['.', '/']));
                let above = "../"
                    .repeat((path.len() - path.trim_start_matches('.').len()).saturating_sub(1));
                let module = above + &path.trim_start_matches('.').replace('.', "/");
                found.extend([
                    folder.join(module + ".py"),
                    folder.join(format!("{path}.js")),
                ]);
            }
            if imports || has_code_extension(word.as_ref()) {
                files.extend(word.rsplit('/').next());
                found.push(folder.join(path));
            }
        }
    }
    let is_meant = |path: &&PathBuf| {
        let name = |path: Option<&std::ffi::OsStr>| {
            path.and_then(|name| name.to_str())
                .unwrap_or("/")
                .to_owned()
        };
        let module = match &*name(path.file_stem()) {
            "__init__" | "__main__" | "index" => name(path.parent().and_then(Path::file_name)),
            stem => stem.to_owned(),
        };
        modules.contains(&*module) || files.contains(&*name(path.file_name()))
    };
    found.extend(nearby.iter().filter(is_meant).cloned());
    found.retain(|path| is_code(path));
    found
}
