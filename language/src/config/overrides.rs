//! Overrides: `--set KEY=VALUE`, and an evaluation's `set`.

use toml::de::{DeTable, DeValue};

use super::document::{Data, Entries, Node, dotted};
use super::tables::RoleConfig;
use crate::error::{Error, Place, unknown};

const MAX_KEY_PARTS: usize = 32;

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
        let value = Node::parse_value(text, &place)?;
        let key = split(key, &place)?;
        Ok(Override { key, value })
    }

    /// The overrides in a `set` table. TOML turns an unquoted `a.b = 1` into nested tables. Here
    /// it still means `"a.b" = 1`, and does not replace all of `a`.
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
    pub(crate) fn top_level_key(&self) -> &str {
        &self.key[0]
    }

    pub(crate) fn error(&self, cause: String) -> Error {
        self.value.key.error(cause)
    }

    /// Whether the file sets a sampling key here, for a role that `--set` has since given a script.
    /// Such an override is dropped, just as the role's own sampling keys were.
    pub(crate) fn is_superseded(&self, root: &Node) -> bool {
        let [roles, role, key] = &self.key[..] else {
            return false;
        };
        let script = root.get(roles).and_then(|all| all.get(role)?.get("script"));
        RoleConfig::SAMPLING_KEYS.contains(&key.as_str())
            && script.is_some_and(|script| matches!(script.place, Place::Set(_)))
            && !matches!(self.value.place, Place::Set(_))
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
            if depth > 0 && self.key[depth - 1] == "turns" && matches!(node.data, Data::List(_)) {
                node = self.find_turn(node, part)?;
                turn_id = Some(part);
                continue;
            }
            let Some(entries) = node.entries_mut() else {
                let key = dotted(&self.key[..depth]);
                return Err(self.error(format!("`{key}` is not a table, so has no `{part}`")));
            };
            // A script replaces the role's policy. The system prompt and the advantages stay.
            if depth == 2 && self.key[0] == "roles" && part == "script" {
                entries.retain(|key, _| {
                    !matches!(key.as_str(), "policy" | "examples")
                        && !RoleConfig::SAMPLING_KEYS.contains(&key.as_str())
                });
            }
            node = entries.entry(part.clone()).or_insert_with(|| {
                let table = Data::Table {
                    entries: Entries::new(),
                    implied: true,
                };
                Node::new(table, &self.value.key)
            });
        }
        *node = self.value.clone();
        if let Some(id) = turn_id {
            keep_id(node, id);
        }
        Ok(())
    }

    /// The only turn with this id, however deeply it is nested in blocks.
    fn find_turn<'a>(&self, turns: &'a mut Node, id: &str) -> Result<&'a mut Node, Error> {
        let all = turns.all_turns();
        let missing = self.error(unknown(
            "turn",
            id,
            all.iter().filter_map(|(_, turn)| turn.turn_id()),
        ));
        let mut routes = all
            .into_iter()
            .filter(|(_, turn)| turn.turn_id() == Some(id))
            .map(|(route, _)| route);
        let route = routes.next().unwrap_or_default();
        if routes.next().is_some() {
            return Err(self.error(format!(
                "several turns are called `{id}`; give the one you mean an `id` of its own"
            )));
        }
        let turn = turns.turn_mut(&route).ok_or(missing)?;
        keep_id(turn, id);
        Ok(turn)
    }
}

/// Expressions elsewhere use the turn's id, so a new role must not rename it.
fn keep_id(turn: &mut Node, id: &str) {
    let id = Node::new(Data::Text(id.to_owned()), &turn.place);
    if let Some(entries) = turn.entries_mut() {
        entries.entry("id".to_owned()).or_insert(id);
    }
}

/// The parts of a dotted key.
fn split(key: &str, place: &Place) -> Result<Vec<String>, Error> {
    let parts: Vec<String> = if key.contains(['"', '\'']) {
        split_quoted(key).unwrap_or_default()
    } else {
        key.split('.').map(|part| part.trim().to_owned()).collect()
    };
    if !(1..=MAX_KEY_PARTS).contains(&parts.len()) || parts.iter().any(String::is_empty) {
        return Err(place.error(format!("`{key}` is not a dotted key, like train.steps")));
    }
    Ok(parts)
}

/// Leaves the rules for quotes and escapes to the TOML parser.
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
