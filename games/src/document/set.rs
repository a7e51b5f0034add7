//! Overrides: `--set KEY=VALUE`, and an evaluation's `set`.

use toml::de::{DeTable, DeValue};

use super::write::dotted;
use super::{Data, Entries, Node};
use crate::error::{Error, Place, unknown};

const LONGEST_KEY: usize = 32;

/// A value, and the key whose value it replaces.
pub(crate) struct Override {
    key: Vec<String>,
    value: Node,
}

impl Override {
    /// Parses `KEY=VALUE`. A value that is not TOML is a string.
    pub(crate) fn parse(option: &str) -> Result<Override, Error> {
        let Some((key, text)) = option.split_once('=') else {
            return Err(Place::Set(option.into()).error("expected KEY=VALUE, like train.steps=3"));
        };
        let place = Place::Set(key.trim().into());
        let value = match DeValue::parse(text.trim()) {
            Ok(value) => Node::convert(value, text.trim(), &|_| place.clone())?,
            Err(_) => Node::new(Data::Text(text.to_owned()), &place),
        };
        let key = split(key, &place)?;
        Ok(Override { key, value })
    }

    /// The overrides in a `set` table. TOML makes nested tables of an unquoted `a.b = 1`, which
    /// still means `"a.b" = 1`, and not that all of `a` is replaced.
    pub(crate) fn all_in(set: &Entries) -> Result<Vec<Override>, Error> {
        fn flatten(key: Vec<String>, value: &Node, all: &mut Vec<Override>) {
            match &value.data {
                Data::Table { entries, implied } if *implied => {
                    for (part, inner) in entries {
                        flatten([&key[..], std::slice::from_ref(part)].concat(), inner, all);
                    }
                }
                _ => {
                    let value = value.clone();
                    all.push(Override { key, value });
                }
            }
        }
        let mut all = Vec::new();
        for (key, value) in set {
            flatten(split(key, &value.key)?, value, &mut all);
        }
        Ok(all)
    }

    /// The top-level key that it changes.
    pub(crate) fn section(&self) -> &str {
        &self.key[0]
    }

    pub(crate) fn error(&self, cause: String) -> Error {
        self.value.key.error(cause)
    }

    /// Adds it to the end of a `set` table.
    pub(crate) fn append_to(self, set: &mut Entries) {
        let key = dotted(&self.key);
        set.shift_remove(&key);
        set.insert(key, self.value);
    }

    pub(crate) fn apply(&self, root: &mut Node) -> Result<(), Error> {
        let mut node = root;
        let mut turn_id = None;
        for (depth, part) in self.key.iter().enumerate() {
            turn_id = None;
            node = match &mut node.data {
                Data::Table { entries, .. } => entries.entry(part.clone()).or_insert_with(|| {
                    let (entries, implied) = (Entries::new(), true);
                    Node::new(Data::Table { entries, implied }, &self.value.key)
                }),
                Data::List(turns) if depth > 0 && self.key[depth - 1] == "turns" => {
                    let Some(index) = turns.iter().position(|turn| turn.id() == Some(part)) else {
                        let ids = turns.iter().filter_map(Node::id);
                        return Err(self.error(unknown("turn", part, ids)));
                    };
                    turn_id = Some(part);
                    keep_id(&mut turns[index], part);
                    &mut turns[index]
                }
                _ => {
                    let key = dotted(&self.key[..depth]);
                    return Err(self.error(format!("`{key}` is not a table, so has no `{part}`")));
                }
            };
        }
        *node = self.value.clone();
        if let Some(id) = turn_id {
            keep_id(node, id);
        }
        Ok(())
    }
}

/// Expressions elsewhere use the turn's id, so a new role must not rename it.
fn keep_id(turn: &mut Node, id: &str) {
    let id = Node::new(Data::Text(id.to_owned()), &turn.place);
    if let Some(entries) = turn.entries_mut() {
        entries.entry("id".to_owned()).or_insert(id);
    }
}

fn split(key: &str, place: &Place) -> Result<Vec<String>, Error> {
    let parts: Vec<String> = if key.contains(['"', '\'']) {
        split_quoted(key).unwrap_or_default()
    } else {
        key.split('.').map(|part| part.trim().to_owned()).collect()
    };
    if !(1..=LONGEST_KEY).contains(&parts.len()) || parts.iter().any(String::is_empty) {
        return Err(place.error(format!("`{key}` is not a dotted key, like train.steps")));
    }
    Ok(parts)
}

fn split_quoted(key: &str) -> Option<Vec<String>> {
    let line = format!("{key} = 0");
    let mut value = DeValue::Table(DeTable::parse(&line).ok()?.into_inner());
    let mut parts = Vec::new();
    while let DeValue::Table(table) = value {
        let (part, inner) = table.into_iter().next()?;
        parts.push(part.into_inner().into_owned());
        value = inner.into_inner();
    }
    Some(parts)
}
