//! The code of a scenario's functions, agents and game, which a run records just as it records its data.
//!
//! A program's code is each script that its command names, and the code in its folder that those scripts
//! name or import. Installed packages, and files that the program opens while it runs, are not followed.

mod discovery;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;

use coevo_language::{ProgramSettings, Scenario};

use crate::files::sha256;
use crate::runtime::GAME_PROGRAM;
use crate::{Error, Result};
use discovery::{code_files_under, entry_points, referenced_files};

pub(crate) const FOLDER: &str = "inputs/programs";

/// No more files than this are recorded for one program.
const MAX_FILES: usize = 1000;
/// A larger file is probably a compiled program. It is hashed but not copied.
const MAX_COPY_BYTES: u64 = 16 << 20;

pub(crate) struct CodeFile {
    /// The path of its copy, relative to the run folder.
    pub copy: String,
    pub sha256: String,
    /// This is `None` if the file is too large to copy.
    pub bytes: Option<Vec<u8>>,
}

impl CodeFile {
    fn read(path: &Path, copy: String) -> io::Result<Self> {
        let is_small = path.metadata()?.len() <= MAX_COPY_BYTES;
        Ok(Self {
            copy,
            bytes: is_small.then(|| fs::read(path)).transpose()?,
            sha256: sha256(BufReader::new(File::open(path)?))?,
        })
    }

    fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes.as_deref()?).ok()
    }
}

/// Each of the scenario's programs, after its name and the key of the table that defines it.
pub(crate) fn programs(
    scenario: &Scenario,
) -> impl Iterator<Item = (&str, String, &ProgramSettings)> {
    let mut programs = Vec::new();
    for (name, function) in &scenario.functions {
        if let Some(program) = function.program() {
            programs.push((name.as_str(), format!("functions.{name}"), program));
        }
    }
    for (turn, _, agent) in scenario.agent_programs() {
        programs.push((&agent.name, format!("turns.{turn}.agent"), &agent.program));
    }
    if let Some(game) = &scenario.game
        && let Some(program) = &game.program
    {
        programs.push((GAME_PROGRAM, "game".to_owned(), program));
    }
    programs.into_iter()
}

/// Reads the scripts that the program's command names, and all the code that they lead to.
pub(crate) fn read_files(name: &str, program: &ProgramSettings) -> Result<Vec<CodeFile>> {
    let candidates = code_files_under(&program.folder);
    let mut unread = entry_points(program, &candidates);
    let mut files = BTreeMap::new();
    while files.len() < MAX_FILES
        && let Some(path) = unread.pop()
    {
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
        let file =
            CodeFile::read(&path, copy.clone()).map_err(|error| Error::read(&path, error))?;
        if let Some(text) = file.text() {
            let folder = path.parent().unwrap_or(&path);
            unread.extend(referenced_files(text, folder, &candidates));
        }
        files.insert(copy, file);
    }
    Ok(files.into_values().collect())
}

/// The files of the program `name` whose hash `now` is not the `recorded` one. Both maps go from the path
/// of a copy to its hash. A run of format 1 recorded no code, so it never has changes.
pub(crate) fn changed_files(
    recorded: &BTreeMap<String, String>,
    name: &str,
    now: &BTreeMap<String, String>,
) -> Vec<String> {
    let folder = format!("{FOLDER}/{name}/");
    let mut changed = Vec::new();
    for (copy, hash) in recorded {
        if let Some(file) = copy.strip_prefix(&folder)
            && now.get(copy) != Some(hash)
        {
            changed.push(file.to_owned());
        }
    }
    changed
}
