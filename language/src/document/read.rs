//! Typed reading of a document. A default that is used is also written into it.

use std::ops::RangeInclusive;
use std::time::Duration;

use indexmap::IndexMap;

use super::{Data, Entries, Node};
use crate::error::{Error, Place, excerpt, unknown};
use crate::expr::Formula;

impl Node {
    pub(crate) fn expected(&self, key: &str, wanted: &str) -> Error {
        let found = match &self.data {
            Data::List(items) if items.is_empty() => "an empty list".to_owned(),
            Data::Table { .. } => "a table".to_owned(),
            _ => excerpt(&self.inline()),
        };
        let cause = format!("`{key}` must be {wanted}, not {found}");
        self.place.error(cause)
    }

    pub(crate) fn text(&self, key: &str) -> Result<&str, Error> {
        match &self.data {
            Data::Text(text) => Ok(text),
            _ => Err(self.expected(key, "a string")),
        }
    }

    /// The source of an expression or template, which a plain number or boolean also spells.
    pub(crate) fn formula(&self, key: &str) -> Result<String, Error> {
        match &self.data {
            Data::Text(text) => Ok(text.clone()),
            Data::Float(number) if !number.is_finite() => Err(self.expected(key, "finite")),
            Data::Integer(_) | Data::Float(_) | Data::Boolean(_) => Ok(self.inline()),
            Data::List(_) | Data::Table { .. } => Err(self.expected(key, "a string")),
        }
    }

    pub(crate) fn number(&self, key: &str) -> Result<f64, Error> {
        match self.data {
            Data::Integer(number) => Ok(number as f64),
            Data::Float(number) if number.is_finite() => Ok(number),
            _ => Err(self.expected(key, "a finite number")),
        }
    }

    pub(crate) fn filled_list(&self, key: &str, of: &str) -> Result<&[Node], Error> {
        match &self.data {
            Data::List(items) if !items.is_empty() => Ok(items),
            _ => Err(self.expected(key, &format!("a list of {of}"))),
        }
    }

    /// The name written here, which must be one of `defined`.
    pub(crate) fn reference<T>(
        &self,
        kind: &str,
        defined: &IndexMap<String, T>,
    ) -> Result<String, Error> {
        let name = self.text(kind)?;
        if !defined.contains_key(name) {
            return Err(self.place.error(unknown(kind, name, defined.keys())));
        }
        Ok(name.to_owned())
    }

    /// The index among `options` of the word written here.
    pub(crate) fn choice(&self, kind: &str, options: &[impl AsRef<str>]) -> Result<usize, Error> {
        let word = self.text(kind)?;
        let index = options.iter().position(|option| option.as_ref() == word);
        index.ok_or_else(|| self.place.error(unknown(kind, word, options)))
    }

    /// A table whose keys are the user's own.
    pub(crate) fn table(&mut self, key: &str) -> Result<&mut Entries, Error> {
        let error = self.expected(key, "a table");
        self.entries_mut().ok_or(error)
    }

    /// A table that may hold only `keys`. Messages call it `title`.
    pub(crate) fn section(&mut self, title: &str, keys: &[&str]) -> Result<Section<'_>, Error> {
        let place = self.place.clone();
        let entries = self.table(title)?;
        if let Some((key, node)) = entries.iter().find(|(k, _)| !keys.contains(&k.as_str())) {
            let error = node.key.error(unknown("key", key, keys));
            return Err(error.with_help(format!("`{title}` takes {}", keys.join(", "))));
        }
        Ok(Section {
            title: title.to_owned(),
            place,
            entries,
        })
    }
}

/// A table whose keys have been checked.
pub(crate) struct Section<'a> {
    title: String,
    place: Place,
    entries: &'a mut Entries,
}

impl Section<'_> {
    pub(crate) fn place(&self) -> &Place {
        &self.place
    }

    /// An error at `key`, or at the table if the key is absent.
    pub(crate) fn error(&self, key: &str, cause: impl Into<String>) -> Error {
        self.get(key).map_or(&self.place, |n| &n.place).error(cause)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.entries.get(key)
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.entries.get_mut(key)
    }

    pub(crate) fn require(&mut self, key: &str) -> Result<&mut Node, Error> {
        let missing = || self.place.error(format!("`{}` needs `{key}`", self.title));
        self.entries.get_mut(key).ok_or_else(missing)
    }

    pub(crate) fn or(&mut self, key: &str, default: Data) -> &mut Node {
        let entry = self.entries.entry(key.to_owned());
        entry.or_insert_with(|| Node::new(default, &self.place))
    }

    /// The table at `key`, made empty if it is absent, which may hold only `keys`.
    pub(crate) fn section(&mut self, key: &str, keys: &[&str]) -> Result<Section<'_>, Error> {
        self.or(key, Data::table(Entries::new())).section(key, keys)
    }

    /// Reads each entry of the table at `key`, whose keys are the user's own.
    pub(crate) fn each<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&str, &mut Node) -> Result<T, Error>,
    ) -> Result<IndexMap<String, T>, Error> {
        let Some(node) = self.get_mut(key) else {
            return Ok(IndexMap::new());
        };
        let entries = node.table(key)?.iter_mut();
        entries
            .map(|(name, node)| Ok((name.clone(), read(name, node)?)))
            .collect()
    }

    /// Takes `key` out, so that the run folder's copy leaves it unset.
    pub(crate) fn unset(&mut self, key: &str) {
        self.entries.shift_remove(key);
    }

    /// Requires exactly one of two keys.
    pub(crate) fn either(&self, a: &str, b: &str) -> Result<(), Error> {
        let title = &self.title;
        match (self.entries.get_index_of(a), self.entries.get_index_of(b)) {
            (None, None) => Err(self.error(a, format!("`{title}` needs `{a}` or `{b}`"))),
            // An override comes last, and is then the one to blame.
            (Some(i), Some(j)) => Err(self.entries[i.max(j)]
                .place
                .error(format!("`{title}` has both `{a}` and `{b}`; keep one"))
                .with_help("an override that gives a whole table replaces the old one")),
            _ => Ok(()),
        }
    }

    /// Refuses keys that would be ignored, for the given reason.
    pub(crate) fn forbid(&self, keys: &[&str], reason: &str) -> Result<(), Error> {
        match keys.iter().find(|key| self.get(key).is_some()) {
            Some(key) => Err(self.error(key, format!("`{key}` has no effect: {reason}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn optional_count<T: TryFrom<i128>>(
        &self,
        key: &str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<T>, Error> {
        self.get(key).map(|n| count(n, key, range)).transpose()
    }

    pub(crate) fn count<T: TryFrom<i128>>(
        &mut self,
        key: &str,
        default: u64,
        range: RangeInclusive<u64>,
    ) -> Result<T, Error> {
        count(self.or(key, Data::Integer(default.into())), key, range)
    }

    pub(crate) fn non_negative(&mut self, key: &str, default: f64) -> Result<f64, Error> {
        let node = self.or(key, Data::Float(default));
        match node.number(key)? {
            number if number >= 0.0 => Ok(number),
            _ => Err(node.expected(key, "0 or more")),
        }
    }

    pub(crate) fn fraction(&mut self, key: &str, default: f64) -> Result<f64, Error> {
        let node = self.or(key, Data::Float(default));
        match node.number(key)? {
            number @ 0.0..=1.0 => Ok(number),
            _ => Err(node.expected(key, "from 0 to 1")),
        }
    }

    pub(crate) fn seconds(&mut self, key: &str, default: f64) -> Result<Duration, Error> {
        let node = self.or(key, Data::Float(default));
        match node.number(key)? {
            seconds @ 0.001..=86_400.0 => Ok(Duration::from_secs_f64(seconds)),
            _ => Err(node.expected(key, "from 0.001 to 86400 seconds")),
        }
    }

    /// The value of the word at `key`; the first is the default.
    pub(crate) fn word<T: Copy>(&mut self, key: &str, options: &[(&str, T)]) -> Result<T, Error> {
        let words: Vec<_> = options.iter().map(|(word, _)| *word).collect();
        Ok(options[self
            .or(key, Data::Text(words[0].to_owned()))
            .choice(key, &words)?]
        .1)
    }

    /// False if it is absent, and then left out of the run folder's copy too.
    pub(crate) fn optional_flag(&mut self, key: &str) -> Result<bool, Error> {
        Ok(self.get(key).is_some() && self.flag(key, false)?)
    }

    pub(crate) fn flag(&mut self, key: &str, default: bool) -> Result<bool, Error> {
        let node = self.or(key, Data::Boolean(default));
        match node.data {
            Data::Boolean(value) => Ok(value),
            _ => Err(node.expected(key, "true or false")),
        }
    }
}

fn count<T: TryFrom<i128>>(node: &Node, key: &str, range: RangeInclusive<u64>) -> Result<T, Error> {
    if let Data::Integer(number) = node.data
        && u64::try_from(number).is_ok_and(|number| range.contains(&number))
        && let Ok(number) = T::try_from(number)
    {
        return Ok(number);
    }
    let wanted = match range.into_inner() {
        (least, u64::MAX) => format!("a whole number, {least} or more"),
        (least, most) => format!("a whole number from {least} to {most}"),
    };
    Err(node.expected(key, &wanted))
}

impl Formula {
    pub(crate) fn expression(key: &str, node: &Node) -> Result<Formula, Error> {
        Formula::from_expression(key, &node.formula(key)?, &node.place)
    }

    pub(crate) fn template(key: &str, node: &Node) -> Result<Formula, Error> {
        Formula::from_template(key, &node.formula(key)?, &node.place)
    }
}
