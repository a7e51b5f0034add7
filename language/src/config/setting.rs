//! [`Setting`], the type of a config field that the compile step looks at itself.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Deref;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::cursor::Cursor;
use super::deserializer::deserialize;
use super::document::Node;
use crate::error::Error;

/// A key whose value is a `T`, with the place where it was written.
///
/// A field of a plain type is read together with its table. A `Setting` is read when the compile
/// step asks for it, because whether the key applies, and what its default is, can depend on other
/// keys. It dereferences to its [`Cursor`], which has the methods that do not depend on `T`.
pub(crate) struct Setting<T> {
    cursor: Cursor,
    kind: PhantomData<T>,
}

/// A kind of value that a [`Setting`] can have: any serde type, or one of those in `values`.
pub(crate) trait Parse {
    type Output;

    fn parse(cursor: &Cursor) -> Result<Self::Output, Error>;
}

impl<T: DeserializeOwned> Parse for T {
    type Output = T;

    fn parse(cursor: &Cursor) -> Result<T, Error> {
        deserialize(cursor)
    }
}

impl<T: Parse> Setting<T> {
    /// The written value, or else the default, which is then recorded for the run folder. A key
    /// that has neither is an error.
    pub(crate) fn get(&self) -> Result<T::Output, Error> {
        T::parse(&self.cursor)
    }

    /// The value, if the key is written.
    pub(crate) fn optional(&self) -> Result<Option<T::Output>, Error> {
        self.written().map(Setting::get).transpose()
    }
}

impl<T> Setting<T> {
    pub(crate) fn written(&self) -> Option<&Self> {
        self.is_set().then_some(self)
    }

    /// Records a default that is computed from other settings, unless the key is written.
    pub(crate) fn or(&self, default: impl Into<serde_json::Value>) -> &Self {
        if !self.is_set() {
            self.set(Node::from_json(&default.into(), &self.place()));
        }
        self
    }

    /// The same key, with the default that its `x-defaults` gives for `case`.
    pub(crate) fn with_default_for(&self, case: &str) -> Self {
        self.cursor.with_default_for(case).into()
    }

    /// The same key, except that reading its default does not record it.
    pub(crate) fn unrecorded(&self) -> Self {
        self.cursor.unrecorded().into()
    }

    /// The same key, under the name that messages should use for it.
    pub(crate) fn labeled(&self, label: &str) -> Self {
        self.cursor.labeled(label).into()
    }

    /// The same key, read as another kind of value. This is for a key that has several forms.
    pub(crate) fn cast<U>(&self) -> Setting<U> {
        self.cursor.clone().into()
    }

    /// Reads `node` as if it were this key's value, and leaves the document alone.
    pub(crate) fn detached(&self, node: Node) -> Self {
        self.cursor.detached(node).into()
    }
}

impl<T> Setting<Vec<T>> {
    /// The items of a list that must not be empty. Messages ask for "a list of `what`".
    pub(crate) fn items(&self, what: &str) -> Result<Vec<Setting<T>>, Error> {
        let items = self.require()?.list_items();
        match items.filter(|items| !items.is_empty()) {
            Some(items) => Ok(items.into_iter().map(Setting::from).collect()),
            None => Err(self.expected(&format!("a list of {what}"))),
        }
    }

    /// The items of a list that may be empty.
    pub(crate) fn items_or_none(&self) -> Result<Vec<Setting<T>>, Error> {
        let items = self.require()?.list_items();
        let items = items.ok_or_else(|| self.expected("a list"))?;
        Ok(items.into_iter().map(Setting::from).collect())
    }

    /// The items of a list, where a single value may stand for a list of one.
    pub(crate) fn one_or_more(&self) -> Result<Vec<Setting<T>>, Error> {
        let value = self.require()?;
        let items = value.list_items().filter(|items| !items.is_empty());
        let items = items.unwrap_or_else(|| vec![value.as_item()]);
        Ok(items.into_iter().map(Setting::from).collect())
    }
}

/// A table whose keys are names of the user's own, each with a `T`.
pub(crate) struct Named<T>(PhantomData<T>);

impl<T> Setting<Named<T>> {
    /// The entry called `name`, whether or not it is written.
    pub(crate) fn entry(&self, name: &str) -> Setting<T> {
        self.key(name).into()
    }

    /// The written entries, in file order. Messages call each one `TABLE.NAME`.
    pub(crate) fn entries(&self) -> Result<Vec<(String, Setting<T>)>, Error> {
        if !self.is_set() {
            return Ok(Vec::new());
        }
        let entry = |name: String| {
            let label = format!("{}.{name}", self.label());
            let setting = self.entry(&name).labeled(&label);
            (name, setting)
        };
        Ok(self.written_keys()?.into_iter().map(entry).collect())
    }

    /// Compiles each written entry, in file order.
    pub(crate) fn try_map<U>(
        &self,
        mut compile: impl FnMut(&str, &Setting<T>) -> Result<U, Error>,
    ) -> Result<IndexMap<String, U>, Error> {
        let entries = self.entries()?.into_iter();
        entries
            .map(|(name, setting)| compile(&name, &setting).map(|value| (name, value)))
            .collect()
    }
}

impl<T> From<Cursor> for Setting<T> {
    fn from(cursor: Cursor) -> Self {
        Setting {
            cursor,
            kind: PhantomData,
        }
    }
}

impl<T> Deref for Setting<T> {
    type Target = Cursor;

    fn deref(&self) -> &Cursor {
        &self.cursor
    }
}

impl<'de, T> Deserialize<'de> for Setting<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Cursor::deserialize(deserializer).map(Setting::from)
    }
}

impl<T: JsonSchema> JsonSchema for Setting<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Setting<{}>", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl<T: JsonSchema> JsonSchema for Named<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Named<{}>", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<T>()})
    }
}
