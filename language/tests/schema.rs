//! The schema names the keys that the reader takes, and the manual keeps to both.

use std::collections::BTreeSet;

use miette::Diagnostic;
use serde_json::Value;

use crate::{load, load_with};

/// A scenario in which every name of the user's own is `x`.
const EVERYTHING: &str = r#"
models.x.init = {}
policies = { x.model = "x", own.model = "x" }
roles = { x = { policy = "x", examples = { prompt = "", reply = "", weight = 1 } }, y.script = "" }
league = { sides = { x = ["x"], y = ["y"] }, payoff = 0 }
evals.x.episodes = 1
"#;

/// Collects each table under `path` that has fixed keys, with those keys.
fn tables(schema: &Value, path: &str, all: &mut Vec<(String, BTreeSet<String>)>) {
    if let Some(keys) = schema["properties"].as_object() {
        all.push((path.to_owned(), keys.keys().cloned().collect()));
        keys.iter()
            .for_each(|(key, inner)| tables(inner, &format!("{path}{key}."), all));
    } else if schema["additionalProperties"].is_object() || path == "turns." {
        tables(
            schema
                .get("items")
                .unwrap_or(&schema["additionalProperties"]),
            &format!("{path}x."),
            all,
        );
    } else if let Some(item) = schema.get("items") {
        tables(item, path, all);
    }
}

/// Each page's path and text.
fn manual() -> Vec<(String, String)> {
    let pages = glob::glob("../docs/**/*.md").unwrap().map(Result::unwrap);
    let pages = pages.chain(["../README.md".into()]);
    pages
        .map(|path| {
            (
                path.display().to_string(),
                std::fs::read_to_string(path).unwrap(),
            )
        })
        .collect()
}

#[test]
fn the_schema_and_the_manual_have_every_key() {
    let manual: String = manual().into_iter().map(|(_, text)| text).collect();
    let mut all = Vec::new();
    tables(&coevo_language::schema(), "", &mut all);
    assert!(all.len() > 20);
    for (path, keys) in all {
        let play = match path.as_str() {
            "game." => "game = {}",
            _ => "turns = [{ role = 'x', prompt = '', reward = 1 }]",
        };
        let error = load_with(
            &format!("{EVERYTHING}{play}"),
            &[],
            &[&format!("{path}no_such_key=1")],
        )
        .unwrap_err();
        let help = error
            .help()
            .unwrap_or_else(|| panic!("{path}: {error}"))
            .to_string();
        assert_eq!(
            help.split_once(" takes ")
                .unwrap()
                .1
                .split(", ")
                .map(str::to_owned)
                .collect::<BTreeSet<_>>(),
            keys,
            "{path}"
        );
        for key in keys {
            assert!(
                ["`", ".", " =", "]"]
                    .iter()
                    .any(|after| manual.contains(&format!("{key}{after}"))),
                "{path}{key}"
            );
        }
    }
}

fn conform(value: &toml::Value, schema: &Value, root: &Value, place: &str) {
    let schema = match schema["$ref"].as_str() {
        Some(target) => root.pointer(&target[1..]).unwrap(),
        None => schema,
    };
    assert!(schema.is_object(), "{place} is not a key");
    if let Some(words) = schema["enum"].as_array() {
        return assert!(words.contains(&value.as_str().into()), "{place}");
    }
    let kind = value
        .type_str()
        .replace("table", "object")
        .replace("float", "number");
    let kinds = schema["type"].to_string();
    assert!(
        kinds.contains(&kind) || kind == "integer" && kinds.contains("number"),
        "{place} is {kind}"
    );
    for (key, inner) in value
        .as_table()
        .into_iter()
        .flatten()
        .filter(|_| schema.get("additionalProperties").is_some())
    {
        conform(
            inner,
            schema["properties"]
                .get(key)
                .unwrap_or(&schema["additionalProperties"]),
            root,
            &format!("{place}.{key}"),
        );
    }
    for item in value
        .as_array()
        .into_iter()
        .flatten()
        .filter(|_| schema.get("items").is_some())
    {
        conform(item, &schema["items"], root, place);
    }
}

/// A block that is a whole scenario is loaded too. A fragment can only be checked against the schema.
#[test]
fn every_toml_block_and_shipped_scenario_conforms() {
    let schema = coevo_language::schema();
    let mut whole = 0;
    let conforms = |place: &str, text: &str| {
        let table: toml::Table =
            toml::from_str(text).unwrap_or_else(|error| panic!("{place}: {error}"));
        conform(&table.clone().into(), &schema, &schema, place);
        table
    };
    for (page, text) in manual() {
        for block in text
            .split("```toml\n")
            .skip(1)
            .map(|rest| rest.split_once("```").unwrap().0)
        {
            let table = conforms(&page, block);
            if ["models", "roles", "turns"]
                .iter()
                .all(|key| table.contains_key(*key))
                && !block.contains("file =")
            {
                load(block).unwrap_or_else(|error| panic!("{page}: {error}"));
                whole += 1;
            }
        }
    }
    assert!(whole >= 2);
    for path in std::fs::read_dir("../scenarios")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
    {
        conforms(
            &path.display().to_string(),
            &std::fs::read_to_string(&path).unwrap(),
        );
    }
}
