//! Lets serde read a struct, an enum or a plain value from a [`Cursor`].
//!
//! The cursor does the checking, so every error has its file and line, or its `--set` option.

use std::cell::Cell;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IgnoredAny, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::cursor::Cursor;
use super::document::Data;
use crate::error::Error;

pub(super) fn deserialize<T: DeserializeOwned>(cursor: &Cursor) -> Result<T, Error> {
    T::deserialize(CursorDeserializer(cursor.clone())).map_err(|failure| match failure {
        DeError::Located(error) => error,
        DeError::Custom(cause) => cursor.error(cause),
    })
}

/// The name of the unit struct by which a field asks for its cursor in place of its value.
const CURSOR: &str = "$cursor";

thread_local! {
    /// serde can only pass plain data from a deserializer to a field, so the cursor goes through
    /// here. It is put in and taken out again within one call.
    static HANDOVER: Cell<Option<Cursor>> = const { Cell::new(None) };
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Cursor, D::Error> {
        deserializer.deserialize_unit_struct(CURSOR, IgnoredAny)?;
        let cursor = HANDOVER.take();
        cursor.ok_or_else(|| de::Error::custom("a setting can only be read from a scenario"))
    }
}

struct CursorDeserializer(Cursor);

impl<'de> Deserializer<'de> for CursorDeserializer {
    type Error = DeError;

    /// Every field is offered, written or not, since its default comes from its definition.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeError> {
        let table = self.0.require()?;
        table.check_keys_among(fields)?;
        let field = |&name: &&'static str| (name, CursorDeserializer(table.key(name)));
        visitor.visit_map(MapDeserializer::new(fields.iter().map(field)))
    }

    /// An enum's serde name is what messages call one of its words, as in "unknown tool".
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DeError> {
        visitor.visit_enum(variants[self.0.choice(name, variants)?].into_deserializer())
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, DeError> {
        HANDOVER.set((name == CURSOR).then_some(self.0));
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, DeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.0.is_set() {
            true => visitor.visit_some(self),
            false => visitor.visit_none(),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        let list = self.0.require()?;
        let items = list.list_items().ok_or_else(|| list.expected("a list"))?;
        let items = items.into_iter().map(CursorDeserializer);
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.0.node()?.data {
            Data::Boolean(value) => visitor.visit_bool(value),
            _ => Err(self.0.expected("true or false").into()),
        }
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_u64(self.0.integer()?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_f64(self.0.number()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_string(self.0.text()?)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, DeError> {
        Err(de::Error::custom("no key of a scenario can have this type"))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 char str bytes byte_buf unit tuple tuple_struct map identifier
        ignored_any
    }
}

impl IntoDeserializer<'_, DeError> for CursorDeserializer {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[derive(Debug)]
enum DeError {
    Located(Error),
    /// serde raised it, and it has no place yet.
    Custom(String),
}

impl From<Error> for DeError {
    fn from(error: Error) -> DeError {
        DeError::Located(error)
    }
}

impl de::Error for DeError {
    fn custom<T: fmt::Display>(cause: T) -> DeError {
        DeError::Custom(cause.to_string())
    }
}

impl fmt::Display for DeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DeError::Located(error) => error.fmt(f),
            DeError::Custom(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for DeError {}
