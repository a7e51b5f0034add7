//! The kinds of value that serde has no type for, each with its schema and how it is parsed.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::cursor::Cursor;
use super::document::{Data, Node};
use super::setting::{Parse, Setting};
use crate::error::{Error, Place};
use crate::expr::Formula;
use crate::source::Source;

/// Declares a type that only names a kind of value, and gives it a schema.
macro_rules! kind {
    ($(#[$doc:meta])* $name:ident = $schema:tt) => {
        $(#[$doc])*
        pub(crate) enum $name {}

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

kind! {
    /// A Jinja expression. A plain number or boolean is one too.
    Expression = {"type": ["string", "number", "boolean"], "x-type": "expression"}
}

impl Parse for Expression {
    type Output = Arc<Formula>;

    fn parse(cursor: &Cursor) -> Result<Arc<Formula>, Error> {
        let source = formula_source(cursor)?;
        Formula::from_expression(cursor.label(), &source, &cursor.place()).map(Arc::new)
    }
}

kind! {
    /// A Jinja template.
    Template = {"type": ["string", "number", "boolean"], "x-type": "template"}
}

impl Parse for Template {
    type Output = Arc<Formula>;

    fn parse(cursor: &Cursor) -> Result<Arc<Formula>, Error> {
        let source = formula_source(cursor)?;
        Formula::from_template(cursor.label(), &source, &cursor.place()).map(Arc::new)
    }
}

fn formula_source(cursor: &Cursor) -> Result<String, Error> {
    let node = cursor.node()?;
    match node.data {
        Data::Text(text) => Ok(text),
        Data::Float(number) if !number.is_finite() => Err(cursor.expected("finite")),
        Data::Integer(_) | Data::Float(_) | Data::Boolean(_) => Ok(node.to_inline_toml()),
        Data::List(_) | Data::Table { .. } => Err(cursor.expected("a string")),
    }
}

kind! {
    /// One expression, or a table that has one for each team of the league.
    Payoffs = {
        "type": ["string", "number", "boolean", "object"],
        "x-type": "expression, or a table of expressions"
    }
}

kind! {
    /// Any TOML value.
    AnyValue = {"type": ["string", "number", "boolean", "array", "object"], "x-type": "any value"}
}

kind! {
    /// The type of a tool's parameter, or its whole JSON Schema.
    Parameter = {"type": ["string", "object"], "x-type": "string, or a table"}
}

kind! {
    /// A table of overrides, whose keys are dotted paths into the scenario.
    Overrides = {"type": "object"}
}

kind! {
    /// A time limit.
    Seconds = {"type": "number", "minimum": 0.001, "maximum": 86_400, "x-unit": "seconds"}
}

impl Parse for Seconds {
    type Output = Duration;

    fn parse(cursor: &Cursor) -> Result<Duration, Error> {
        cursor.number().map(Duration::from_secs_f64)
    }
}

kind! {
    /// A lower and an upper bound.
    Interval = {"type": "array", "items": {"type": "number"}, "x-type": "two numbers"}
}

impl Parse for Interval {
    type Output = [f64; 2];

    fn parse(cursor: &Cursor) -> Result<[f64; 2], Error> {
        if let Data::List(ends) = &cursor.node()?.data
            && let [least, greatest] = &ends[..]
        {
            let least = least.number(cursor.label())?;
            let greatest = greatest.number(cursor.label())?;
            if least < greatest && (greatest - least).is_finite() {
                return Ok([least, greatest]);
            }
        }
        Err(cursor.expected("two numbers, the smaller first"))
    }
}

kind! {
    /// The decay rates of AdamW's two moments.
    Betas = {
        "type": "array",
        "items": {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
        "minItems": 2,
        "maxItems": 2,
        "x-type": "two numbers"
    }
}

impl Parse for Betas {
    type Output = [f64; 2];

    fn parse(cursor: &Cursor) -> Result<[f64; 2], Error> {
        if let Data::List(rates) = &cursor.node()?.data
            && let [first, second] = &rates[..]
            && let [Some(first @ 0.0..1.0), Some(second @ 0.0..1.0)] =
                [first, second].map(Node::as_number)
        {
            return Ok([first, second]);
        }
        Err(cursor.expected("two numbers from 0 to below 1, like [0.9, 0.999]"))
    }
}

kind! {
    /// How far a probability ratio may fall below 1 and rise above it. One number gives both.
    ClipRange = {
        "type": ["number", "array"],
        "minimum": 0,
        "maximum": 1,
        "items": {"type": "number", "minimum": 0},
        "x-type": "number, or two numbers"
    }
}

impl Parse for ClipRange {
    type Output = [f64; 2];

    fn parse(cursor: &Cursor) -> Result<[f64; 2], Error> {
        let node = cursor.node()?;
        let bounds = match &node.data {
            Data::List(bounds) if bounds.len() == 2 => [&bounds[0], &bounds[1]],
            _ => [&node; 2],
        };
        match bounds.map(Node::as_number) {
            [Some(lower @ 0.0..=1.0), Some(upper @ 0.0..)] => Ok([lower, upper]),
            _ => Err(cursor
                .expected("a number from 0 to 1, or a lower and an upper one like [0.2, 0.28]")),
        }
    }
}

kind! {
    /// The strings that end a reply.
    StopStrings = {
        "type": ["string", "array"],
        "items": {"type": "string"},
        "x-type": "string, or a list of strings"
    }
}

impl Parse for StopStrings {
    type Output = Vec<String>;

    fn parse(cursor: &Cursor) -> Result<Vec<String>, Error> {
        let text = |item: &Node| match &item.data {
            Data::Text(text) if !text.is_empty() => Ok(text.clone()),
            _ => Err(item.expected(cursor.label(), "one or more strings with something in them")),
        };
        cursor.node()?.as_slice().iter().map(text).collect()
    }
}

kind! {
    /// A device, or several with commas or plus signs between them.
    Devices = {"type": "string"}
}

impl Parse for Devices {
    type Output = String;

    fn parse(cursor: &Cursor) -> Result<String, Error> {
        let devices = cursor.text()?;
        let known = |device: &str| match device.strip_prefix("cuda:") {
            Some(ordinal) => ordinal.parse::<u16>().is_ok(),
            None => matches!(device, "auto" | "cpu" | "cuda"),
        };
        if devices
            .to_lowercase()
            .split([',', '+'])
            .map(str::trim)
            .all(known)
        {
            return Ok(devices);
        }
        Err(cursor.expected(
            r#""auto", "cpu" or "cuda:N", or several as in "cuda:0,cuda:1" or "cuda:0+cuda:1""#,
        ))
    }
}

kind! {
    /// A variable of a chat template.
    TemplateVariable = {"type": ["string", "boolean"]}
}

impl Parse for TemplateVariable {
    type Output = serde_json::Value;

    fn parse(cursor: &Cursor) -> Result<serde_json::Value, Error> {
        let node = cursor.node()?;
        match node.data {
            Data::Text(_) | Data::Boolean(_) => Ok(node.to_json()),
            _ => Err(cursor.expected("a string, true or false")),
        }
    }
}

kind! {
    /// The name of an environment variable. A user may paste the secret itself by mistake, so the
    /// error does not show the line.
    EnvVar = {"type": "string"}
}

impl Parse for EnvVar {
    type Output = String;

    fn parse(cursor: &Cursor) -> Result<String, Error> {
        let name = cursor.text()?;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let cause = format!(
                "`{}` takes the name of an environment variable, and not the key or another value",
                cursor.label()
            );
            return Err(cursor.error(cause).without_snippet());
        }
        Ok(name)
    }
}

kind! {
    /// A list of [`EnvVar`]s.
    EnvVars = {"type": "array", "items": {"type": "string"}}
}

impl Parse for EnvVars {
    type Output = Vec<String>;

    fn parse(cursor: &Cursor) -> Result<Vec<String>, Error> {
        let Some(names) = cursor.require()?.list_items() else {
            let cause = format!(
                "`{}` must be a list of the names of environment variables",
                cursor.label()
            );
            return Err(cursor.error(cause).without_snippet());
        };
        names.iter().map(EnvVar::parse).collect()
    }
}

kind! {
    /// Which of its role's earlier turns a turn is shown.
    History = {"type": ["boolean", "string"]}
}

/// A parsed [`History`].
pub(crate) enum HistoryScope {
    None,
    Path,
    /// The current pass of the block with this id.
    Block(String),
}

impl Parse for History {
    type Output = HistoryScope;

    fn parse(cursor: &Cursor) -> Result<HistoryScope, Error> {
        match cursor.node()?.data {
            Data::Boolean(false) => Ok(HistoryScope::None),
            Data::Boolean(true) => Ok(HistoryScope::Path),
            Data::Text(id) => Ok(HistoryScope::Block(id)),
            _ => Err(cursor.expected("true, false or the id of a block")),
        }
    }
}

kind! {
    /// A data file, a folder or a glob, or a list of them.
    DataFiles = {
        "type": ["string", "array"],
        "items": {"type": "string"},
        "x-type": "path, or a list of paths"
    }
}

/// A parsed [`DataFiles`].
pub(crate) struct Paths {
    /// Each path as it was written, and where.
    pub(crate) entries: Vec<(String, Place)>,
    pub(crate) is_list: bool,
    pub(crate) place: Place,
}

impl Parse for DataFiles {
    type Output = Paths;

    fn parse(cursor: &Cursor) -> Result<Paths, Error> {
        let node = cursor.node()?;
        if node.as_slice().is_empty() {
            return Err(cursor.expected("a list of files"));
        }
        let entry = |item: &Node| Ok((item.text(cursor.label())?.to_owned(), item.place.clone()));
        let entries = node.as_slice().iter().map(entry);
        Ok(Paths {
            entries: entries.collect::<Result<_, Error>>()?,
            is_list: matches!(node.data, Data::List(_)),
            place: cursor.place(),
        })
    }
}

kind! {
    /// The path of a folder.
    Folder = {"type": "string"}
}

impl Setting<Folder> {
    /// The absolute path of the folder, which must exist. It replaces the written path in the
    /// document, so that the run folder's copy of the scenario still finds the folder.
    pub(crate) fn locate(&self, source: &Source) -> Result<PathBuf, Error> {
        let written = self.text()?;
        let path = source.locate(&written, &self.place());
        match path.canonicalize() {
            Ok(folder) if folder.is_dir() && !written.is_empty() => {
                self.rewrite(Data::Text(folder.display().to_string()));
                Ok(folder)
            }
            Ok(_) => Err(self.expected("a folder")),
            Err(cause) => {
                let note = match written.starts_with('~') {
                    true => "; `~` is not expanded",
                    false => "",
                };
                let path = path.display();
                Err(self.error(format!("cannot open the folder `{path}`: {cause}{note}")))
            }
        }
    }
}
