//! Reads the keys of a table in `config.json`, with errors that name the key.

use serde_json::Value;

/// A key that is null counts as absent.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub json: &'a Value,
    /// The table's path with a dot after it, or nothing for the file itself.
    pub path: &'a str,
}

impl Keys<'_> {
    pub fn refuse<T>(self, key: &str) -> Result<T, String> {
        let value = self.json[key].to_string();
        Err(format!(
            "`{}{key}` = {value:.200} is not supported",
            self.path
        ))
    }

    fn read<T>(self, key: &str, parse: impl Fn(&Value) -> Option<T>) -> Result<Option<T>, String> {
        match &self.json[key] {
            Value::Null => Ok(None),
            value => parse(value).map_or_else(|| self.refuse(key), |value| Ok(Some(value))),
        }
    }

    fn require<T>(self, key: &str, value: Option<T>) -> Result<T, String> {
        value.ok_or_else(|| format!("`{}{key}` is missing", self.path))
    }

    pub fn flag(self, key: &str) -> Result<bool, String> {
        Ok(self.read(key, Value::as_bool)?.unwrap_or_default())
    }

    /// A number above 0.
    pub fn optional_number(self, key: &str) -> Result<Option<f64>, String> {
        self.read(key, positive)
    }

    pub fn number(self, key: &str) -> Result<f64, String> {
        self.require(key, self.optional_number(key)?)
    }

    pub fn optional_size(self, key: &str, max: usize) -> Result<Option<usize>, String> {
        let size = self.read(key, |value| usize::try_from(value.as_u64()?).ok())?;
        size.map(|size| check_size(key, size, max)).transpose()
    }

    pub fn size(self, key: &str, max: usize) -> Result<usize, String> {
        self.require(key, self.optional_size(key, max)?)
    }

    pub fn list<T>(
        self,
        key: &str,
        item: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>, String> {
        self.read(key, |value| value.as_array()?.iter().map(&item).collect())
    }
}

pub(super) fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&number| number > 0.0)
}

pub(super) fn check_size(key: &str, size: usize, max: usize) -> Result<usize, String> {
    if (1..=max).contains(&size) {
        return Ok(size);
    }
    Err(format!(
        "`{key}` cannot be {size}: the limit is from 1 to {max}"
    ))
}

/// Whether two JSON values are equal, counting 0 and 0.0 as equal.
pub(crate) fn same_value(a: &Value, b: &Value) -> bool {
    a == b || a.as_f64().is_some_and(|a| Some(a) == b.as_f64())
}
