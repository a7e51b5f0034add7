//! What could not be read in a run folder, and was left out.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::error::Category;

use crate::RunFolder;
use crate::history::History;
use crate::text::counted;

/// A file of garbage must not bury the figures.
const MOST_NAMED: usize = 10;

/// A message for each damaged line of the run's metrics and notes, with its file and number.
pub fn damage(run: &RunFolder) -> Vec<String> {
    match History::read(run) {
        Ok(history) => history.damage.messages(run.path()),
        Err(error) => vec![error.to_string()],
    }
}

/// By file, the first of its faults and how many there are.
#[derive(Clone, Default)]
pub struct Damage(IndexMap<String, (Vec<String>, usize)>);

impl Damage {
    pub fn line(&mut self, file: &str, number: usize, cause: &str) {
        self.add(file, || {
            format!(":{number}: damaged line left out: {cause}")
        });
    }

    pub fn file(&mut self, file: &str, cause: &str) {
        self.add(file, || format!(": damaged file left out: {cause}"));
    }

    fn add(&mut self, file: &str, fault: impl FnOnce() -> String) {
        let (named, count) = self.0.entry(file.to_owned()).or_default();
        named.extend((*count < MOST_NAMED).then(fault));
        *count += 1;
    }

    /// They name each file as it is within `folder`.
    pub fn messages(&self, folder: &Path) -> Vec<String> {
        let mut messages = Vec::new();
        for (file, (named, count)) in &self.0 {
            let path = folder.join(file).display().to_string();
            messages.extend(named.iter().map(|fault| format!("{path}{fault}")));
            if *count > named.len() {
                let more = counted(count - named.len(), "more damaged line");
                messages.push(format!("{path}: {more} left out"));
            }
        }
        messages
    }
}

pub const WRONG_SHAPE: &str = "its JSON has the wrong shape";

/// The parser's own message would quote the file, with any secret or escape sequence in it.
pub fn cause(bytes: &[u8], error: &serde_json::Error) -> &'static str {
    match error.classify() {
        _ if str::from_utf8(bytes).is_err() => "it is not UTF-8",
        Category::Data => WRONG_SHAPE,
        Category::Eof => "it is cut short",
        Category::Syntax | Category::Io => "it is not JSON",
    }
}
