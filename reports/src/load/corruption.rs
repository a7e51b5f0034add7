//! Keeps track of the lines and files of a run folder that could not be read and were skipped.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use crate::folder::RunFolder;
use crate::text::plural;

/// Further problems in a file are only counted, so that a file of garbage does not bury the results.
const MAX_LISTED: usize = 10;

pub const WRONG_SHAPE: &str = "its JSON has the wrong shape";

/// The problems found so far, by the file's path within the run folder.
#[derive(Default)]
pub struct Corruption(IndexMap<String, Problems>);

#[derive(Default)]
struct Problems {
    /// Each is the part of a message that follows the file's path.
    listed: Vec<String>,
    unlisted: usize,
}

impl Corruption {
    pub fn add_line(&mut self, file: &str, line: usize, cause: &str) {
        self.add(file, format!(":{line}: damaged line left out: {cause}"));
    }

    pub fn add_file(&mut self, file: &str, cause: &str) {
        self.add(file, format!(": damaged file left out: {cause}"));
    }

    fn add(&mut self, file: &str, problem: String) {
        let problems = self.0.entry(file.to_owned()).or_default();
        if problems.listed.len() < MAX_LISTED {
            problems.listed.push(problem);
        } else {
            problems.unlisted += 1;
        }
    }

    /// A message for each problem, with `folder` in front of the file's name.
    pub fn messages(&self, folder: &Path) -> Vec<String> {
        let mut messages = Vec::new();
        for (file, problems) in &self.0 {
            let path = folder.join(file).display().to_string();
            for problem in &problems.listed {
                messages.push(format!("{path}{problem}"));
            }
            if problems.unlisted > 0 {
                let more = plural(problems.unlisted, "more damaged line");
                messages.push(format!("{path}: {more} left out"));
            }
        }
        messages
    }
}

/// The parser's own message would quote the file, with any secret or escape sequence in it.
pub fn describe_json_error(bytes: &[u8], error: &serde_json::Error) -> &'static str {
    match error.classify() {
        _ if str::from_utf8(bytes).is_err() => "it is not UTF-8",
        Category::Data => WRONG_SHAPE,
        Category::Eof => "it is cut short",
        Category::Syntax | Category::Io => "it is not JSON",
    }
}

/// Reads one of the folder's JSON files. Returns `None` if it is absent or corrupt.
pub fn read_json<T: DeserializeOwned>(
    folder: &RunFolder,
    file: &str,
    corruption: &mut Corruption,
) -> Option<T> {
    let cause = match fs::read(folder.path().join(file)) {
        Ok(bytes) => match serde_json::from_slice(&bytes) {
            Ok(value) => return Some(value),
            Err(error) => describe_json_error(&bytes, &error).to_owned(),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => error.to_string(),
    };
    corruption.add_file(file, &cause);
    None
}
