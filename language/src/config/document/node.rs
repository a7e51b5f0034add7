//! One value of a document.

use indexmap::IndexMap;
use serde_json::Value;

use crate::error::Place;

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
        /// Whether the table exists only as a part of longer keys, like `a` in `a.b = 1`.
        implied: bool,
    },
}

pub(crate) type Entries = IndexMap<String, Node>;

impl Data {
    pub(crate) fn table(entries: Entries) -> Data {
        Data::Table {
            entries,
            implied: false,
        }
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

    /// A value that the user did not write, such as a default. Errors about it point to `place`.
    pub(crate) fn from_json(value: &Value, place: &Place) -> Node {
        let convert = |value| Node::from_json(value, place);
        let data = match value {
            Value::String(text) => Data::Text(text.clone()),
            Value::Bool(value) => Data::Boolean(*value),
            Value::Number(number) => match number.as_i128() {
                Some(whole) => Data::Integer(whole),
                None => Data::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            // JSON has `null` in place of a number that is not finite.
            Value::Null => Data::Float(f64::NAN),
            Value::Array(items) => Data::List(items.iter().map(convert).collect()),
            Value::Object(entries) => {
                let entries = entries.iter().map(|(k, value)| (k.clone(), convert(value)));
                Data::table(entries.collect())
            }
        };
        Node::new(data, place)
    }

    pub(crate) fn to_json(&self) -> Value {
        match &self.data {
            Data::Text(text) => text.as_str().into(),
            Data::Integer(whole) => {
                i64::try_from(*whole).map_or((*whole as f64).into(), Value::from)
            }
            Data::Float(number) => (*number).into(),
            Data::Boolean(value) => (*value).into(),
            Data::List(items) => items.iter().map(Node::to_json).collect(),
            Data::Table { entries, .. } => entries
                .iter()
                .map(|(key, node)| (key.clone(), node.to_json()))
                .collect(),
        }
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.data, Data::Table { .. })
    }

    /// Its value, if it is a finite number.
    pub(crate) fn as_number(&self) -> Option<f64> {
        match self.data {
            Data::Integer(number) => Some(number as f64),
            Data::Float(number) if number.is_finite() => Some(number),
            _ => None,
        }
    }

    /// The items of a list, or else the value itself as a list of one.
    pub(crate) fn as_slice(&self) -> &[Node] {
        match &self.data {
            Data::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// A table's value for `key`, or the turn with that id in a list of turns.
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        match &self.data {
            Data::Table { entries, .. } => entries.get(key),
            Data::List(_) => self
                .all_turns()
                .into_iter()
                .map(|(_, turn)| turn)
                .find(|turn| turn.turn_id() == Some(key)),
            _ => None,
        }
    }

    /// The value at a path through nested tables.
    pub(crate) fn get_mut(&mut self, path: &[&str]) -> Option<&mut Node> {
        let mut keys = path.iter();
        keys.try_fold(self, |node, key| node.entries_mut()?.get_mut(*key))
    }

    pub(crate) fn entries_mut(&mut self) -> Option<&mut Entries> {
        match &mut self.data {
            Data::Table { entries, .. } => Some(entries),
            _ => None,
        }
    }

    /// The place of the value at `path`, or of the nearest enclosing one that exists.
    pub(crate) fn place_of(&self, path: &[&str]) -> &Place {
        match path.split_first() {
            Some((first, rest)) => self.get(first).map_or(&self.place, |n| n.place_of(rest)),
            None => &self.place,
        }
    }

    /// The turns of a list and of its blocks. Each has its route: its index in every list on the
    /// way to it.
    pub(crate) fn all_turns(&self) -> Vec<(Vec<usize>, &Node)> {
        let Data::List(turns) = &self.data else {
            return Vec::new();
        };
        let mut all = Vec::new();
        for (index, turn) in turns.iter().enumerate() {
            all.push((vec![index], turn));
            if let Data::Table { entries, .. } = &turn.data
                && let Some(block) = entries.get("turns")
            {
                let inner = block.all_turns().into_iter();
                all.extend(inner.map(|(route, turn)| ([&[index], &route[..]].concat(), turn)));
            }
        }
        all
    }

    /// The turn at a route that [`Node::all_turns`] gave.
    pub(crate) fn turn_mut(&mut self, route: &[usize]) -> Option<&mut Node> {
        let (index, rest) = route.split_first()?;
        let Data::List(turns) = &mut self.data else {
            return None;
        };
        let turn = turns.get_mut(*index)?;
        if rest.is_empty() {
            Some(turn)
        } else {
            turn.get_mut(&["turns"])?.turn_mut(rest)
        }
    }

    /// The id of the turn that this table is. It defaults to the name of the turn's role.
    pub(crate) fn turn_id(&self) -> Option<&str> {
        match &self.get("id").or_else(|| self.get("role"))?.data {
            Data::Text(id) => Some(id),
            _ => None,
        }
    }
}
