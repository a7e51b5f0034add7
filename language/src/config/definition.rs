//! What the attributes on a config field say about its key, looked up in the derived schema.
//!
//! Ranges come from `#[schemars(range(..))]`. The rest are `#[schemars(extend(..))]` keywords:
//!
//! | Keyword | Meaning |
//! |---|---|
//! | `default` | The value of a key that is not written. |
//! | `x-defaults` | One default for each of several cases, of which the compile step picks one. |
//! | `x-default` | The default in words, for the reference page, where no fixed value can give it. |
//! | `x-record` | With `false`, the default is left out of the run folder's `scenario.toml`. |
//! | `x-resumable` | With `true`, a resumed run may change the key. |
//! | `x-type`, `x-unit` | What the reference page calls the type, and the unit of a number. |
//!
//! A new key with a default needs `x-record` or `x-resumable`. Otherwise a run that was started
//! before the key existed could not be resumed, because its settings would seem to have changed.

use serde_json::Value;

/// One key's part of the schema. That of an unknown key is empty.
#[derive(Clone, Copy)]
pub(super) struct Definition {
    root: &'static Value,
    own: &'static Value,
}

impl Definition {
    pub(super) fn root(schema: &'static Value) -> Definition {
        Definition {
            root: schema,
            own: schema,
        }
    }

    /// The definition of a key of this table, whether its name is fixed or the user's own.
    pub(super) fn key(self, name: &str) -> Definition {
        let fixed = self.own["properties"].get(name);
        self.at(fixed.unwrap_or(&self.own["additionalProperties"]))
    }

    /// The definition of each item of this list.
    pub(super) fn item(self) -> Definition {
        self.at(&self.own["items"])
    }

    pub(super) fn key_or_item(self, name: &str) -> Definition {
        match self.own.get("items") {
            Some(_) => self.item(),
            None => self.key(name),
        }
    }

    /// Turns nest, so their schema refers to itself.
    fn at(self, schema: &'static Value) -> Definition {
        let pointer = schema["$ref"].as_str().and_then(|to| to.strip_prefix('#'));
        let target = pointer.and_then(|pointer| self.root.pointer(pointer));
        Definition {
            root: self.root,
            own: target.unwrap_or(schema),
        }
    }

    /// The fixed keys of this table, in the order of their fields.
    pub(super) fn keys(self) -> Vec<&'static str> {
        let properties = self.own["properties"].as_object().into_iter();
        properties.flatten().map(|(key, _)| key.as_str()).collect()
    }

    pub(super) fn default(self) -> Option<&'static Value> {
        self.own.get("default")
    }

    pub(super) fn default_for(self, case: &str) -> Option<&'static Value> {
        self.own["x-defaults"].get(case)
    }

    pub(super) fn records_default(self) -> bool {
        self.own["x-record"] != false
    }

    pub(super) fn is_resumable(self) -> bool {
        self.own["x-resumable"] == true
    }

    pub(super) fn integer_range(self) -> (u64, u64) {
        let least = self.own["minimum"].as_u64().unwrap_or(0);
        let most = self.own["maximum"].as_u64().unwrap_or(u64::MAX);
        (least, most)
    }

    /// If `number` is out of range, returns the range in words.
    pub(super) fn check_range(self, number: f64) -> Result<(), String> {
        let bounds = ["exclusiveMinimum", "minimum", "maximum"].map(|key| self.own[key].as_f64());
        match bounds {
            [Some(floor), ..] if number <= floor => Err(format!("above {floor}")),
            [_, Some(least), None] if number < least => Err(format!("{least} or more")),
            [_, Some(least), Some(most)] if !(least..=most).contains(&number) => {
                Err(match self.own["x-unit"].as_str() {
                    Some(unit) => format!("from {least} to {most} {unit}"),
                    None => format!("from {least} to {most}"),
                })
            }
            _ => Ok(()),
        }
    }
}
