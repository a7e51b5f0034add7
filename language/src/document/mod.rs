//! A scenario as written: TOML values that remember their places.
//!
//! Overrides edit this tree and reading fills its defaults in, so one tree serves the error
//! messages, the evaluations and the run folder's copy.

mod compare;
mod read;
mod set;
mod write;

use std::ops::Range;

use indexmap::IndexMap;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, File, Place};

pub(crate) use read::Section;
pub(crate) use set::Override;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) data: Data,
    /// Where the value was written.
    pub(crate) place: Place,
    /// Where its key was written.
    pub(crate) key: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Data {
    Text(String),
    Integer(i128),
    Float(f64),
    Boolean(bool),
    List(Vec<Node>),
    Table {
        entries: Entries,
        /// It exists only as a part of longer keys, like `a` in `a.b = 1`.
        implied: bool,
    },
}

pub(crate) type Entries = IndexMap<String, Node>;

impl Data {
    pub(crate) fn table(entries: Entries) -> Data {
        let implied = false;
        Data::Table { entries, implied }
    }
}

impl Node {
    pub(crate) fn new(data: Data, place: &Place) -> Node {
        Node {
            data,
            place: place.clone(),
            key: place.clone(),
        }
    }

    pub(crate) fn parse(file: &File) -> Result<Node, Error> {
        let place = |span| Place::Span(file.clone(), span);
        let root = DeTable::parse(file.inner()).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let (before, after) = file.inner().split_at_checked(span.start).unwrap_or_default();
            let line = [before.rsplit('\n').next(), after.split('\n').next()].map(Option::unwrap_or_default).concat();
            let help = [
                ('\0', "save the file with the UTF-8 encoding"),
                ('\u{a0}', "this line has a no-break space; type an ordinary one"),
                ('\\', "in double quotes a backslash starts an escape; write a path with /, or in single quotes"),
            ];
            let error = place(span).error(format!("invalid TOML: {}", error.message()));
            help.into_iter().find(|(mark, _)| line.contains(*mark)).into_iter().fold(error, |error, (_, help)| error.with_help(help))
        })?;
        let root = Spanned::new(0..0, DeValue::Table(root.into_inner()));
        Node::convert(root, file.inner(), &place)
    }

    fn convert(
        value: Spanned<DeValue>,
        text: &str,
        place: &impl Fn(Range<usize>) -> Place,
    ) -> Result<Node, Error> {
        let written = text.get(value.span()).unwrap_or_default();
        let here = place(value.span());
        let too_large = || here.error("this number is too large");
        let data = match value.into_inner() {
            DeValue::String(text) => Data::Text(text.into_owned()),
            DeValue::Datetime(_) => Data::Text(written.to_owned()),
            DeValue::Boolean(value) => Data::Boolean(value),
            DeValue::Float(value) => Data::Float(value.as_str().parse().map_err(|_| too_large())?),
            DeValue::Integer(value) => Data::Integer(
                i128::from_str_radix(value.as_str(), value.radix()).map_err(|_| too_large())?,
            ),
            DeValue::Array(items) => {
                let items = items.into_iter().map(|i| Node::convert(i, text, place));
                Data::List(items.collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let mut entries = Entries::new();
                for (key, value) in table {
                    let mut node = Node::convert(value, text, place)?;
                    node.key = place(key.span());
                    entries.insert(key.into_inner().into_owned(), node);
                }
                let implied = !written.starts_with(['{', '[']);
                Data::Table { entries, implied }
            }
        };
        Ok(Node::new(data, &here))
    }

    /// A table's value for `key`, or the turn with that id in a list of turns.
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        match &self.data {
            Data::Table { entries, .. } => entries.get(key),
            Data::List(_) => self
                .all_turns()
                .into_iter()
                .map(|(_, turn)| turn)
                .find(|turn| turn.id() == Some(key)),
            _ => None,
        }
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.entries_mut()?.get_mut(key)
    }

    pub(crate) fn entries_mut(&mut self) -> Option<&mut Entries> {
        match &mut self.data {
            Data::Table { entries, .. } => Some(entries),
            _ => None,
        }
    }

    /// The place of `key`, or of the nearest enclosing key that exists.
    pub(crate) fn place_of(&self, key: &[&str]) -> &Place {
        match key.split_first() {
            Some((first, rest)) => self.get(first).map_or(&self.place, |n| n.place_of(rest)),
            None => &self.place,
        }
    }

    /// The turns of a list and of its blocks, each with its index in every list on the way to it.
    fn all_turns(&self) -> Vec<(Vec<usize>, &Node)> {
        let Data::List(turns) = &self.data else {
            return Vec::new();
        };
        let mut all = Vec::new();
        for (index, turn) in turns.iter().enumerate() {
            all.push((vec![index], turn));
            let block = Some(turn).filter(|turn| matches!(turn.data, Data::Table { .. }));
            let inner = block
                .and_then(|turn| turn.get("turns"))
                .into_iter()
                .flat_map(Node::all_turns);
            all.extend(inner.map(|(route, turn)| ([&[index], &route[..]].concat(), turn)));
        }
        all
    }

    fn turn_mut(&mut self, route: &[usize]) -> Option<&mut Node> {
        let (Data::List(turns), [index, rest @ ..]) = (&mut self.data, route) else {
            return None;
        };
        let turn = turns.get_mut(*index)?;
        if rest.is_empty() {
            Some(turn)
        } else {
            turn.get_mut("turns")?.turn_mut(rest)
        }
    }

    fn id(&self) -> Option<&str> {
        match &self.get("id").or_else(|| self.get("role"))?.data {
            Data::Text(id) => Some(id),
            _ => None,
        }
    }
}
