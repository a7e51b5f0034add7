//! The JSON Schema of scenario files, derived from the structs in `tables/`.

use std::sync::LazyLock;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::cursor::Cursor;
use super::definition::Definition;
use super::document::Node;
use super::setting::Setting;
use super::tables::ScenarioConfig;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(adapt_to_toml))
        .with_transform(RecursiveTransform(flatten_enum))
        .into_generator()
        .into_root_schema_for::<ScenarioConfig>()
        .to_value()
});

/// A JSON Schema of scenario files, in draft 7, which TOML editors know best.
pub fn schema() -> Value {
    SCHEMA.clone()
}

/// Starts reading a document as a scenario.
pub(crate) fn open(document: Node) -> Setting<ScenarioConfig> {
    Cursor::root(document, "scenario", Definition::root(&SCHEMA)).into()
}

/// The keys of the top level, in the order in which a run folder's copy has them.
pub(crate) fn top_level_keys() -> Vec<&'static str> {
    Definition::root(&SCHEMA).keys()
}

/// Whether a resumed run may change this key, or a table that holds it.
pub(crate) fn may_change_on_resume(key: &[String]) -> bool {
    let mut definition = Definition::root(&SCHEMA);
    key.iter().any(|part| {
        // A turn is named by its id, among the items of its list.
        definition = definition.key_or_item(part);
        definition.is_resumable()
    })
}

fn adapt_to_toml(schema: &mut Schema) {
    // No key is required of the file itself, since `--set` can supply any of them.
    schema.remove("required");
    // Formats such as `uint64` describe the Rust type, and editors warn about them.
    schema.remove("format");
    // TOML has no null, so an optional key is simply left out.
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// Makes a plain `enum` of a Rust enum, and adds each variant's doc comment to the description.
fn flatten_enum(schema: &mut Schema) {
    let Some(Value::Array(variants)) = schema.remove("oneOf") else {
        return;
    };
    if let Some(Value::String(description)) = schema.get_mut("description") {
        for variant in &variants {
            let meaning = variant["description"].as_str().unwrap_or_default();
            let (initial, rest) = meaning.split_at_checked(1).unwrap_or_default();
            let sentence = initial.to_lowercase() + &rest.replace('\n', " ");
            *description += &format!(" With `{}`, {sentence}", variant["const"]);
        }
    }
    let words = variants.iter().map(|variant| variant["const"].clone());
    schema.insert("enum".to_owned(), words.collect());
}
