//! Tasks: the rows of a file, and the fields drawn at random.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::{IndexMap, IndexSet};
use minijinja::Value;
use minijinja::value::ValueKind;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::file::Row;
use super::loader::DataLoader;
use super::table::Table;
use crate::address::Address;
use crate::config::{AnyValue, Data, DataFiles, Named, Node, Setting};
use crate::error::{Error, Place};
use crate::expr::from_json;

/// One row of input, with its drawn fields filled in.
#[derive(Clone)]
pub struct Task {
    pub(crate) fields: Value,
    /// The row's line, if it came from a file.
    pub(crate) place: Option<Place>,
}

impl Task {
    /// Its fields, as an object.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(&self.fields).unwrap_or_default()
    }
}

/// The place is left out, so that a task prints the same wherever its file has been copied to.
impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Task").field(&self.fields).finish()
    }
}

/// Its fields, as JSON.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(&self.fields).map_err(|_| fmt::Error)?)
    }
}

/// An endless sequence of tasks.
#[derive(Default)]
pub(crate) struct Tasks {
    pub(crate) file: Option<Arc<Table>>,
    draw: IndexMap<String, Vec<Value>>,
    /// For each purpose, the latest pass over the rows, so that they are not shuffled for every task.
    passes: Mutex<HashMap<String, Epoch>>,
}

struct Epoch {
    number: u64,
    order: Vec<usize>,
}

/// No turn has these paths, so tasks share no random stream with other draws of the same purpose.
const ORDER: [u64; 2] = [u64::MAX, 0];
const DRAW: [u64; 2] = [u64::MAX, 1];

impl Tasks {
    /// Loads the `file` and `draw` keys of a table.
    pub(crate) fn load(
        file: &Setting<DataFiles>,
        draw: &Setting<Named<Vec<AnyValue>>>,
        loader: &mut DataLoader,
    ) -> Result<Tasks, Error> {
        let file = file.optional()?.map(|paths| loader.table(&paths));
        Ok(Tasks {
            file: file.transpose()?,
            draw: draw.try_map(|_, choices| {
                let choices = choices.items("values to draw from")?.into_iter();
                choices
                    .map(|choice| Ok(to_value(&choice.node()?)))
                    .collect()
            })?,
            passes: Mutex::default(),
        })
    }

    pub(crate) fn rows(&self) -> Option<usize> {
        self.file.as_ref().map(|file| file.len())
    }

    /// The fields that at least one task has.
    pub(crate) fn fields(&self) -> IndexSet<&str> {
        let written = self.file.iter().flat_map(|file| &file.fields);
        written
            .chain(self.draw.keys())
            .map(String::as_str)
            .collect()
    }

    /// Each field, with the kinds of value that it has in the first rows and among the draws.
    pub(crate) fn kinds(&self) -> Result<IndexMap<String, Vec<&'static str>>, Error> {
        const ROWS: usize = 1000;
        let mut kinds = IndexMap::<_, Vec<_>>::new();
        let mut note = |field: String, value: &Value| {
            let kind = match value.kind() {
                ValueKind::String => "text",
                ValueKind::Number => "number",
                ValueKind::Bool => "boolean",
                ValueKind::Seq => "list",
                ValueKind::Map => "map",
                _ => "none",
            };
            let seen = kinds.entry(field).or_default();
            if !seen.contains(&kind) {
                seen.push(kind);
            }
        };
        if let Some(file) = &self.file {
            for index in 0..file.len().min(ROWS) {
                for (field, value) in file.row(index)? {
                    note(field, &from_json(value));
                }
            }
        }
        for (field, choices) in &self.draw {
            for choice in choices {
                note(field.clone(), choice);
            }
        }
        Ok(kinds)
    }

    /// The task at `index` in the sequence for `purpose`.
    pub(crate) fn task(&self, seed: u64, purpose: &str, index: u64) -> Result<Task, Error> {
        let address = |episode| Address {
            seed,
            purpose,
            step: 0,
            episode,
        };
        let mut row = Row::new();
        let mut place = None;
        if let Some(file) = &self.file {
            let rows = file.len();
            let pass = address(index / rows as u64);
            let index = self.shuffled(pass, rows, (index % rows as u64) as usize);
            row = file.row(index)?;
            place = Some(file.place(index));
        }
        let mut drawn = Vec::new();
        if !self.draw.is_empty() {
            let mut stream = address(index).stream(&DRAW);
            for (field, choices) in &self.draw {
                // The draw is made even if the row has the field, so that later fields get the
                // same values whatever the row holds.
                let choice = &choices[stream.random_range(0..choices.len())];
                // A CSV file cannot leave a field out of a row. It can only leave the cell empty.
                if row
                    .get(field)
                    .is_none_or(|value| value.is_null() || value == "")
                {
                    row.shift_remove(field);
                    drawn.push((Value::from(field), choice.clone()));
                }
            }
        }
        let written = row.into_iter().map(|(k, v)| (k.into(), from_json(v)));
        let fields = Value::from_pairs(written.chain(drawn));
        Ok(Task { fields, place })
    }

    /// The row at `position` in one pass, whose number is the address's `episode`.
    fn shuffled(&self, pass: Address, rows: usize, position: usize) -> usize {
        let mut passes = self.passes.lock().unwrap_or_else(PoisonError::into_inner);
        let number = pass.episode;
        if passes.get(pass.purpose).is_none_or(|p| p.number != number) {
            let mut order: Vec<_> = (0..rows).collect();
            order.shuffle(&mut pass.stream(&ORDER));
            passes.insert(pass.purpose.to_owned(), Epoch { number, order });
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
