//! A pointer to one key of a document, which reads its value and words the errors about it.
//!
//! Reading a key that is not written records its default in the document. Once a scenario is
//! compiled, the document therefore holds every default that it used, and no others. That is what
//! the run folder's `scenario.toml` is written from.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use indexmap::IndexMap;
use serde_json::Value;

use super::definition::Definition;
use super::document::{Data, Node};
use crate::error::{Error, Place, unknown};

/// One key of a document, whether or not it is written there.
#[derive(Clone)]
pub(crate) struct Cursor {
    document: Rc<RefCell<Node>>,
    /// The table or list that holds it, and its position there. The root has none.
    parent: Option<(Rc<Cursor>, Position)>,
    /// What messages call it.
    label: String,
    definition: Definition,
    default: Option<&'static Value>,
}

#[derive(Clone)]
enum Position {
    Key(String),
    Index(usize),
}

// Moving around the document.
impl Cursor {
    pub(super) fn root(node: Node, label: &str, definition: Definition) -> Cursor {
        Cursor {
            document: Rc::new(RefCell::new(node)),
            parent: None,
            label: label.to_owned(),
            definition,
            default: None,
        }
    }

    /// A key of this table.
    pub(crate) fn key(&self, name: &str) -> Cursor {
        let position = Position::Key(name.to_owned());
        self.child(position, name, self.definition.key(name))
    }

    /// The items of this value if it is a list, and otherwise `None`.
    pub(super) fn list_items(&self) -> Option<Vec<Cursor>> {
        let Data::List(items) = &self.find()?.data else {
            return None;
        };
        let item = |index| self.child(Position::Index(index), &self.label, self.definition.item());
        Some((0..items.len()).map(item).collect())
    }

    /// A cursor that reads `node` as if it were this key's value, and leaves the document alone.
    pub(super) fn detached(&self, node: Node) -> Cursor {
        Cursor::root(node, &self.label, self.definition)
    }

    /// The same value, read as the single item of the list that the key is defined to be.
    pub(super) fn as_item(&self) -> Cursor {
        Cursor {
            definition: self.definition.item(),
            ..self.clone()
        }
    }

    pub(super) fn label(&self) -> &str {
        &self.label
    }

    pub(super) fn labeled(&self, label: &str) -> Cursor {
        Cursor {
            label: label.to_owned(),
            ..self.clone()
        }
    }

    fn child(&self, position: Position, label: &str, definition: Definition) -> Cursor {
        Cursor {
            document: self.document.clone(),
            parent: Some((Rc::new(self.clone()), position)),
            label: label.to_owned(),
            definition,
            default: definition.default(),
        }
    }

    fn find(&self) -> Option<Ref<'_, Node>> {
        let Some((parent, position)) = &self.parent else {
            return Some(self.document.borrow());
        };
        let child = Ref::filter_map(parent.find()?, |parent| match (&parent.data, position) {
            (Data::Table { entries, .. }, Position::Key(key)) => entries.get(key),
            (Data::List(items), Position::Index(index)) => items.get(*index),
            _ => None,
        });
        child.ok()
    }

    fn find_mut<'a>(&self, root: &'a mut Node) -> Option<&'a mut Node> {
        let Some((parent, position)) = &self.parent else {
            return Some(root);
        };
        match (&mut parent.find_mut(root)?.data, position) {
            (Data::Table { entries, .. }, Position::Key(key)) => entries.get_mut(key),
            (Data::List(items), Position::Index(index)) => items.get_mut(*index),
            _ => None,
        }
    }
}

// Defaults, and other changes to the document.
impl Cursor {
    /// Whether the key was written, or its default has been recorded since.
    pub(crate) fn is_set(&self) -> bool {
        self.find().is_some()
    }

    /// Gives the key a new value, or adds it at the end of its table.
    pub(crate) fn set(&self, node: Node) {
        let mut root = self.document.borrow_mut();
        if let Some((parent, Position::Key(key))) = &self.parent
            && let Some(entries) = parent.find_mut(&mut root).and_then(Node::entries_mut)
        {
            entries.insert(key.clone(), node);
        }
    }

    /// Changes the value, and keeps the place where the old one was written.
    pub(crate) fn rewrite(&self, data: Data) {
        if let Some(node) = self.find_mut(&mut self.document.borrow_mut()) {
            node.data = data;
        }
    }

    /// Records the default now, unless the key is written or its definition says not to.
    pub(crate) fn record_default(&self) {
        if let Some(default) = self.missing_value()
            && self.definition.records_default()
        {
            self.set(default);
        }
    }

    pub(super) fn with_default_for(&self, case: &str) -> Cursor {
        Cursor {
            default: self.definition.default_for(case),
            ..self.clone()
        }
    }

    /// The same key, except that reading its default does not record it.
    pub(super) fn unrecorded(&self) -> Cursor {
        match self.missing_value() {
            Some(default) => self.detached(default),
            None => self.clone(),
        }
    }

    /// The default, if the key has one and is not written.
    fn missing_value(&self) -> Option<Node> {
        let default = self.default.filter(|_| !self.is_set())?;
        Some(Node::from_json(default, &self.place()))
    }

    /// A cursor that is sure to have a value: the written one, or else the default.
    pub(crate) fn require(&self) -> Result<Cursor, Error> {
        self.record_default();
        let cursor = self.unrecorded();
        match &cursor.parent {
            Some((table, Position::Key(key))) if !cursor.is_set() => {
                Err(table.error(format!("`{}` needs `{key}`", table.label)))
            }
            _ => Ok(cursor),
        }
    }
}

// Places and errors.
impl Cursor {
    /// Where the value was written, or its table if the key is absent.
    pub(crate) fn place(&self) -> Place {
        self.nearest(|node| node.place.clone())
    }

    /// Where the key was written, as opposed to its value.
    pub(crate) fn key_place(&self) -> Place {
        self.nearest(|node| node.key.clone())
    }

    fn nearest<T>(&self, read: impl FnOnce(&Node) -> T) -> T {
        match (self.find(), &self.parent) {
            (Some(node), _) => read(&node),
            (None, Some((parent, _))) => parent.nearest(read),
            (None, None) => unreachable!("the root is always there"),
        }
    }

    pub(crate) fn error(&self, cause: impl Into<String>) -> Error {
        self.place().error(cause)
    }

    /// The error "`key` must be WANTED, not VALUE".
    pub(crate) fn expected(&self, wanted: &str) -> Error {
        self.nearest(|node| node.expected(&self.label, wanted))
    }

    /// Refuses any key of this table that is not one of `allowed`, as [`forbid`] does.
    pub(crate) fn forbid_all_but(&self, allowed: &[&Cursor], reason: &str) -> Result<(), Error> {
        let keys = self.definition.keys().into_iter();
        keys.filter(|key| !allowed.iter().any(|allowed| allowed.name() == *key))
            .try_for_each(|key| forbid(&[&self.key(key)], reason))
    }

    /// The last part of its key.
    pub(crate) fn name(&self) -> &str {
        match &self.parent {
            Some((_, Position::Key(key))) => key,
            _ => &self.label,
        }
    }
}

// Reading values.
impl Cursor {
    /// A copy of the written value, or else of the default.
    pub(crate) fn node(&self) -> Result<Node, Error> {
        Ok(self.require()?.nearest(Node::clone))
    }

    pub(crate) fn text(&self) -> Result<String, Error> {
        self.node()?.text(&self.label).map(str::to_owned)
    }

    /// A finite number within the range of the definition.
    pub(super) fn number(&self) -> Result<f64, Error> {
        let number = self.node()?.number(&self.label)?;
        let checked = self.definition.check_range(number);
        checked.map_err(|range| self.expected(&range))?;
        Ok(number)
    }

    /// A whole number within the range of the definition.
    pub(crate) fn integer(&self) -> Result<u64, Error> {
        self.integer_up_to(self.definition.integer_range().1)
    }

    /// The same, for a key whose upper bound depends on other settings.
    pub(crate) fn integer_up_to(&self, most: u64) -> Result<u64, Error> {
        let (least, _) = self.definition.integer_range();
        if let Data::Integer(number) = self.node()?.data
            && let Ok(number) = u64::try_from(number)
            && (least..=most).contains(&number)
        {
            return Ok(number);
        }
        Err(self.expected(&match most {
            u64::MAX => format!("a whole number, {least} or more"),
            _ => format!("a whole number from {least} to {most}"),
        }))
    }

    /// The index of the written word among `options`. Messages call such a word a `kind`.
    pub(crate) fn choice(&self, kind: &str, options: &[impl AsRef<str>]) -> Result<usize, Error> {
        let word = self.labeled(kind).text()?;
        let index = options.iter().position(|option| option.as_ref() == word);
        index.ok_or_else(|| self.error(unknown(kind, &word, options)))
    }

    /// The written name, which must be a key of `defined`.
    pub(crate) fn reference<T>(
        &self,
        kind: &str,
        defined: &IndexMap<String, T>,
    ) -> Result<String, Error> {
        let name = self.labeled(kind).text()?;
        if !defined.contains_key(&name) {
            return Err(self.error(unknown(kind, &name, defined.keys())));
        }
        Ok(name)
    }

    /// The keys that are written in this table.
    pub(crate) fn written_keys(&self) -> Result<Vec<String>, Error> {
        self.require()?.nearest(|node| match &node.data {
            Data::Table { entries, .. } => Ok(entries.keys().cloned().collect()),
            _ => Err(node.expected(&self.label, "a table")),
        })
    }

    /// Requires a table that has only the keys of its definition.
    pub(crate) fn check_keys(&self) -> Result<(), Error> {
        self.check_keys_among(&self.definition.keys())
    }

    /// Requires a table that has only these keys.
    pub(crate) fn check_keys_among(&self, known: &[&str]) -> Result<(), Error> {
        let written = self.written_keys()?;
        let Some(key) = written.iter().find(|key| !known.contains(&key.as_str())) else {
            return Ok(());
        };
        let error = self.key(key).key_place().error(unknown("key", key, known));
        Err(error.with_help(format!("`{}` takes {}", self.label, known.join(", "))))
    }
}

/// Refuses the first of `keys` that is written, because it would be ignored for this `reason`.
pub(crate) fn forbid(keys: &[&Cursor], reason: &str) -> Result<(), Error> {
    match keys.iter().find(|key| key.is_set()) {
        Some(key) => Err(key.error(format!("`{}` has no effect: {reason}", key.name()))),
        None => Ok(()),
    }
}

/// Requires exactly one of two keys of `table`.
pub(crate) fn require_one(table: &Cursor, first: &Cursor, second: &Cursor) -> Result<(), Error> {
    let title = &table.label;
    let [a, b] = [first, second].map(Cursor::name);
    let mut written = table.written_keys()?;
    written.retain(|key| key == a || key == b);
    match &written[..] {
        [] => Err(table.error(format!("`{title}` needs `{a}` or `{b}`"))),
        [_] => Ok(()),
        // An override comes after the file's keys, and is then the one to blame.
        [.., later] => Err(table
            .key(later)
            .error(format!("`{title}` has both `{a}` and `{b}`; keep one"))
            .with_help("an override that gives a whole table replaces the old one")),
    }
}
