//! A JSON Schema of scenario files, for editors.
//!
//! Each line of `keys.txt` is a key, its types or `=` its words, and its meaning. `*` stands for a name
//! of the user's, and `[]` marks a list of tables. A test holds it to what the reader takes.

use serde_json::{Value, json};

/// In draft 7, which TOML editors know best.
pub fn schema() -> Value {
    let mut root =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "coevo scenario"});
    for line in include_str!("keys.txt").lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let mut leaf = match words[1] {
            "turns" => json!({"$ref": "#/properties/turns"}),
            "formula" => json!({"type": ["string", "number", "boolean"]}),
            kinds => match kinds.strip_prefix('=') {
                Some(options) => json!({"enum": Vec::from_iter(options.split(','))}),
                None => json!({"type": Vec::from_iter(kinds.split(','))}),
            },
        };
        leaf["description"] = words[2..].join(" ").into();
        *words[0].split('.').fold(&mut root, descend) = leaf;
    }
    root
}

fn descend<'a>(table: &'a mut Value, key: &str) -> &'a mut Value {
    table["type"] = "object".into();
    if key == "*" {
        return &mut table["additionalProperties"];
    }
    table["additionalProperties"] = false.into();
    let Some(key) = key.strip_suffix("[]") else {
        return &mut table["properties"][key];
    };
    let list = &mut table["properties"][key];
    list["type"] = "array".into();
    &mut list["items"]
}
