//! Generates `docs/reference.md` from the schema, and fails if the page is stale.

use std::{env, fs};

use serde_json::Value;

const PAGE: &str = "../docs/reference.md";
const REGENERATE: &str = "UPDATE_REFERENCE=1 cargo test -p coevo-language reference";

const INTRODUCTION: &str = "\
This page lists every key of a scenario file. `NAME` stands for a name that you choose, and a key
with no default is optional. Paths are relative to the scenario file, which can have up to 4 MiB.
An unknown key, a value out of range, or a setting that could have no effect is an error that gives
the file and the line.

An *expression* is a Jinja expression in a string, or a plain number or boolean. A *template* is a
Jinja template in a string. `coevo schema` prints these same definitions as a JSON Schema for editors.";

#[test]
fn the_reference_page_is_up_to_date() {
    let page = page(&coevo_language::schema());
    if env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let current = fs::read_to_string(PAGE).unwrap();
    assert!(current == page, "{PAGE} is stale; run {REGENERATE}");
}

fn page(schema: &Value) -> String {
    let mut page = format!(
        "<!-- Generated from language/src/config/tables. Edit those files, and then run\n     \
         {REGENERATE} -->\n\n# Scenario reference\n\n{INTRODUCTION}\n\n## Top level\n\n"
    );
    let (tables, values): (Vec<_>, Vec<_>) = keys(schema).partition(|(_, key)| {
        let (_, inner) = unwrap_names("", key);
        key["type"] == "object" || inner["properties"].is_object()
    });
    page += &table(values);
    for (name, key) in tables {
        let (path, inner) = unwrap_names(name, key);
        let header = match key["type"] == "array" {
            true => format!("[[{path}]]"),
            false if inner["properties"].is_object() => format!("[{path}]"),
            false => format!("[{name}]"),
        };
        let description = description(name, key);
        page += &format!("\n## {name}\n\n{description}\n\nThese keys go under `{header}`.\n\n");
        if inner["properties"].is_object() {
            page += &section(&path, inner);
        } else {
            page += &format!("| Key | Type |\n|---|---|\n| `NAME` | {} |\n", kind(inner));
        }
    }
    page
}

/// The keys of one table, and then a subsection for each table inside it.
fn section(path: &str, schema: &Value) -> String {
    let mut text = table(keys(schema).collect());
    for (name, key) in keys(schema) {
        let (name, inner) = unwrap_names(name, key);
        if inner["properties"].is_object() {
            let path = format!("{path}.{name}");
            text += &format!("\n### {path}\n\n{}", section(&path, inner));
        }
    }
    text
}

fn table(keys: Vec<(&String, &Value)>) -> String {
    let mut text =
        "| Key | Type | Default | Range | Description |\n|---|---|---|---|---|\n".to_owned();
    for (name, key) in keys {
        let (name, inner) = unwrap_names(name, key);
        let value = if key["type"] == "array" { key } else { inner };
        let default = default(key).or(default(value)).unwrap_or_default();
        let cells = [kind(value), default, range(value), description(&name, key)];
        let cells = cells.map(|cell| cell.replace('|', "\\|")).join(" | ");
        text += &format!("| `{name}` | {cells} |\n");
    }
    text
}

fn keys(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table["properties"].as_object().unwrap().iter()
}

/// Looks through tables of the user's own names, and through lists of tables. Returns the key with
/// a `.NAME` for each such name, and the schema of what is inside.
fn unwrap_names<'a>(key: &str, schema: &'a Value) -> (String, &'a Value) {
    if schema["additionalProperties"].is_object() {
        unwrap_names(&format!("{key}.NAME"), &schema["additionalProperties"])
    } else if schema["items"]["properties"].is_object() {
        (key.to_owned(), &schema["items"])
    } else {
        (key.to_owned(), schema)
    }
}

fn kind(schema: &Value) -> String {
    if let Some(name) = schema["x-type"].as_str() {
        return name.to_owned();
    }
    let name = |json_type: &Value| match json_type.as_str().unwrap() {
        "object" => "table".to_owned(),
        "array" => match schema["items"]["type"].as_str() {
            Some("string") => "list of strings".to_owned(),
            _ if schema["items"]["x-type"].is_string() => "list".to_owned(),
            _ => "list of tables".to_owned(),
        },
        other => other.to_owned(),
    };
    match &schema["type"] {
        Value::Array(types) => types.iter().map(name).collect::<Vec<_>>().join(" or "),
        // An enum lists its words in place of a type.
        Value::Null => "string".to_owned(),
        single => name(single),
    }
}

fn default(schema: &Value) -> Option<String> {
    if let Some(words) = schema["x-default"].as_str() {
        return Some(words.to_owned());
    }
    if let Some(cases) = schema["x-defaults"].as_object() {
        let cases = cases
            .iter()
            .map(|(case, value)| format!("{} for {case}", code(value)));
        return Some(cases.collect::<Vec<_>>().join(", "));
    }
    let is_empty_table = |value: &&Value| value.as_object().is_some_and(|keys| keys.is_empty());
    schema
        .get("default")
        .filter(|value| !is_empty_table(value))
        .map(code)
}

fn range(schema: &Value) -> String {
    if let Some(words) = schema["enum"].as_array() {
        return words.iter().map(code).collect::<Vec<_>>().join(", ");
    }
    let range = match ["exclusiveMinimum", "minimum", "maximum"].map(|key| schema.get(key)) {
        [Some(floor), ..] => format!("above {floor}"),
        [_, Some(least), Some(most)] => format!("{least} to {}", with_commas(most)),
        [_, Some(least), None] => format!("{least} or more"),
        _ => String::new(),
    };
    match schema["x-unit"].as_str() {
        Some(unit) => format!("{range} {unit}"),
        None => range,
    }
}

fn description(name: &str, schema: &Value) -> String {
    let Some(text) = schema["description"].as_str() else {
        panic!("the key `{name}` needs a doc comment");
    };
    match schema["x-resumable"] == true {
        true => format!("{text} A resumed run may change this key."),
        false => text.to_owned(),
    }
}

/// The value as it is written in a scenario.
fn code(value: &Value) -> String {
    format!("`{}`", toml::Value::try_from(value).unwrap())
}

fn with_commas(whole: &Value) -> String {
    let mut digits = whole.to_string();
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    digits
}
