//! Tasks: the rows of a file, and the fields drawn at random.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use indexmap::{IndexMap, IndexSet};
use minijinja::Value;
use minijinja::value::ValueKind;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::address::Address;
use crate::data::{Files, Row, Table};
use crate::document::{Data, Node, Section};
use crate::error::{Error, Place, list};
use crate::expr::{Failure, from_json};
use crate::names::{Bound, Reference};

/// One row of input, with its drawn fields filled in.
#[derive(Clone)]
pub struct Task {
    pub(crate) fields: Value,
    /// The row's line, if it came from a file.
    pub(crate) place: Option<Place>,
}

/// Without its place, so that a task is the same wherever its file has been copied to.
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

impl Task {
    /// The error of a formula that failed on this task, with the fields it has if it lacked one.
    pub(crate) fn error(&self, bound: &Bound, mut failure: Failure) -> Error {
        let usage = &bound.formula.usage;
        if failure.undefined && bound.references.contains(&Reference::Task) {
            let names = self.fields.try_iter().into_iter().flatten();
            let present: Vec<_> = names.map(|name| name.to_string()).collect();
            let mut used = usage.fields.iter().map(|field| &field.name);
            let absent = used.find(|f| !present.contains(f) && !usage.guarded.contains(*f));
            let lack = absent.map_or(String::new(), |field| format!(" no field `{field}`, only"));
            failure.add(format_args!("this task has{lack} [{}]", list(&present)));
        }
        bound.formula.error(failure)
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    pub(crate) file: Option<Arc<Table>>,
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
    /// From the `file` and `draw` of a table.
    pub(crate) fn read(tasks: &mut Section, files: &mut Files) -> Result<Tasks, Error> {
        let file = tasks.get("file").map(|node| files.table(node));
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
        for file in self.file.iter() {
            for index in 0..file.len().min(ROWS) {
                for (field, value) in file.row(index)? {
                    note(field, &from_json(value));
                }
            }
        }
        for (field, choices) in &self.draw {
            choices
                .iter()
                .for_each(|choice| note(field.clone(), choice));
        }
        Ok(kinds)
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
            let rows = file.len();
            let pass = address(index / rows as u64);
            let index = self.shuffled(pass, rows, (index % rows as u64) as usize);
            (row, place) = (file.row(index)?, Some(file.place(index)));
        }
        let mut drawn = Vec::new();
        if !self.draw.is_empty() {
            let mut stream = address(index).stream(&DRAW);
            for (field, choices) in &self.draw {
                // Drawn even if unused, so that what one field gets does not depend on the row.
                let choice = &choices[stream.random_range(0..choices.len())];
                // A table cannot leave a field out of a row, only its cell empty.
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
