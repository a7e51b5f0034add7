//! Tasks: the rows of a JSON Lines file, and the fields drawn at random.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::{IndexMap, IndexSet};
use minijinja::Value;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::address::Address;
use crate::document::{Data, Node, Section};
use crate::error::{Error, File, Place};
use crate::formula::from_json;
use crate::source::{Source, decode};

type Row = serde_json::Map<String, serde_json::Value>;

/// One row of input, with its drawn fields filled in.
#[derive(Clone, Debug)]
pub struct Task {
    pub(crate) fields: Value,
    /// The row's line, if it came from a file.
    pub(crate) place: Option<Place>,
}

impl Task {
    pub(crate) fn field_names(&self) -> Vec<String> {
        let names = self.fields.try_iter().into_iter().flatten();
        names.map(|name| name.to_string()).collect()
    }
}

/// A checked task file. Rows stay text until they are played, which takes a fraction of the
/// memory that parsed rows would.
pub(crate) struct TaskFile {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Vec<u8>,
    text: File,
    rows: Vec<Range<usize>>,
    fields: IndexSet<String>,
}

impl TaskFile {
    fn parse(path: PathBuf, bytes: Vec<u8>) -> Result<TaskFile, Error> {
        let text = decode(&path.display().to_string(), &bytes)?;
        let mut rows = Vec::new();
        let mut fields = IndexSet::new();
        let mut start = 0;
        for line in text.inner().split('\n') {
            let span = start..start + line.len();
            start = span.end + 1;
            if !line.trim().is_empty() {
                fields.extend(parse_row(&text, &span)?.into_iter().map(|(key, _)| key));
                rows.push(span);
            }
        }
        Ok(TaskFile {
            path,
            bytes,
            text,
            rows,
            fields,
        })
    }
}

fn parse_row(text: &File, span: &Range<usize>) -> Result<Row, Error> {
    let cause = match serde_json::from_str(&text.inner()[span.clone()]) {
        Ok(serde_json::Value::Object(row)) => return Ok(row),
        Ok(_) => "a task must be a JSON object".to_owned(),
        // serde_json saw one line, so its line number would mislead.
        Err(error) => format!("invalid JSON: {error}").replace(" at line 1 column", " at column"),
    };
    let help = r#"a task file holds one JSON object a line, like {"question": "Why?"}"#;
    let place = Place::Span(text.clone(), span.clone());
    Err(place.error(cause).with_help(help))
}

/// The task files read so far, so that a scenario and its evaluations share them.
#[derive(Default)]
pub(crate) struct TaskFiles(Vec<Arc<TaskFile>>);

impl TaskFiles {
    fn open(&mut self, source: &Source, node: &Node) -> Result<Arc<TaskFile>, Error> {
        let written = node.text("file")?;
        let path = source.locate(written, &node.place);
        if let Some(file) = self.0.iter().find(|file| file.path == path) {
            return Ok(file.clone());
        }
        let bytes = source.task_file(written, &node.place)?;
        let file = Arc::new(TaskFile::parse(path, bytes)?);
        if file.rows.is_empty() {
            return Err(node.place.error(format!("`{written}` has no rows")));
        }
        self.0.push(file.clone());
        Ok(file)
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    pub(crate) file: Option<Arc<TaskFile>>,
    draw: IndexMap<String, Vec<Value>>,
    /// The latest pass of each purpose.
    passes: Mutex<HashMap<String, Pass>>,
}

struct Pass {
    number: u64,
    order: Vec<usize>,
}

/// Out-of-the-way paths, so that tasks share no stream with other draws of the same purpose.
const ORDER: [u64; 2] = [u64::MAX, 0];
const DRAW: [u64; 2] = [u64::MAX, 1];

impl Tasks {
    pub(crate) fn read(
        root: &mut Section,
        source: &Source,
        files: &mut TaskFiles,
    ) -> Result<Tasks, Error> {
        let Some(node) = root.get_mut("tasks") else {
            return Ok(Tasks::default());
        };
        let mut tasks = node.section("tasks", &["file", "draw"])?;
        let file = tasks.get("file").map(|node| files.open(source, node));
        Ok(Tasks {
            file: file.transpose()?,
            draw: tasks.each("draw", |field, node| {
                let choices = node.filled_list(&format!("draw.{field}"), "values to draw from")?;
                Ok(choices.iter().map(to_value).collect())
            })?,
            passes: Mutex::default(),
        })
    }

    pub(crate) fn rows(&self) -> Option<usize> {
        self.file.as_ref().map(|file| file.rows.len())
    }

    /// The fields that at least one task has.
    pub(crate) fn fields(&self) -> IndexSet<&str> {
        let written = self.file.iter().flat_map(|file| &file.fields);
        written
            .chain(self.draw.keys())
            .map(String::as_str)
            .collect()
    }

    pub(crate) fn task(&self, seed: u64, purpose: &str, index: u64) -> Result<Task, Error> {
        let address = |episode| Address {
            seed,
            purpose,
            step: 0,
            episode,
        };
        let (mut row, mut place) = (Row::new(), None);
        if let Some(file) = &self.file {
            let rows = file.rows.len();
            let pass = address(index / rows as u64);
            let span = &file.rows[self.shuffled(pass, rows, (index % rows as u64) as usize)];
            row = parse_row(&file.text, span)?;
            place = Some(Place::Span(file.text.clone(), span.clone()));
        }
        let mut drawn = Vec::new();
        if !self.draw.is_empty() {
            let mut stream = address(index).stream(&DRAW);
            for (field, choices) in &self.draw {
                // Drawn even if unused, so that what one field gets does not depend on the row.
                let choice = &choices[stream.random_range(0..choices.len())];
                if !row.contains_key(field) {
                    drawn.push((Value::from(field), choice.clone()));
                }
            }
        }
        let written = row.into_iter().map(|(k, v)| (k.into(), from_json(v)));
        let fields = Value::from_pairs(written.chain(drawn));
        Ok(Task { fields, place })
    }

    fn shuffled(&self, pass: Address, rows: usize, position: usize) -> usize {
        let mut passes = self.passes.lock().unwrap_or_else(PoisonError::into_inner);
        let number = pass.episode;
        if passes.get(pass.purpose).is_none_or(|p| p.number != number) {
            let mut order: Vec<_> = (0..rows).collect();
            order.shuffle(&mut pass.stream(&ORDER));
            passes.insert(pass.purpose.to_owned(), Pass { number, order });
        }
        passes[pass.purpose].order[position]
    }
}

fn to_value(node: &Node) -> Value {
    match &node.data {
        Data::Text(text) => text.into(),
        Data::Integer(whole) => i64::try_from(*whole).map_or((*whole).into(), Value::from),
        Data::Float(number) => (*number).into(),
        Data::Boolean(value) => (*value).into(),
        Data::List(items) => items.iter().map(to_value).collect::<Vec<_>>().into(),
        Data::Table { entries, .. } => {
            Value::from_pairs(entries.iter().map(|(key, node)| (key, to_value(node))))
        }
    }
}
