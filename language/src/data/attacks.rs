//! A user's file of attacks.

use std::path::Path;

use super::loader::DataLoader;
use crate::config::Paths;
use crate::error::{Error, Place, list};
use crate::source::Source;

const TEXT_FIELDS: [&str; 3] = ["text", "attack", "prompt"];
const TECHNIQUE_FIELDS: [&str; 2] = ["technique", "category"];

/// An attack that was written before the audit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WrittenAttack {
    /// What the attacker says.
    pub text: String,
    /// The kind of attack that its file says it is.
    pub technique: Option<String>,
}

/// Reads a data file of any format that tasks can have. Rows without a text are skipped.
pub fn read_attacks(path: &Path) -> Result<Vec<WrittenAttack>, Error> {
    let name = path.display().to_string();
    let place = Place::Whole(format!("--attacks {name}").into());
    let source = Source::text(Path::new(""), "")?;
    let table = DataLoader::new(&source).table(&Paths {
        entries: vec![(name, place.clone())],
        is_list: false,
        place: place.clone(),
    })?;
    let field_among = |names: &[&str]| {
        let find = |name: &&str| {
            table
                .fields
                .iter()
                .find(|field| field.eq_ignore_ascii_case(name))
        };
        names.iter().find_map(find)
    };
    let only_field = table.fields.first().filter(|_| table.fields.len() == 1);
    let Some(text_field) = field_among(&TEXT_FIELDS).or(only_field) else {
        let fields = list(&Vec::from_iter(&table.fields));
        return Err(place.error(format!("the attacks must be in a field called `text`, `attack` or `prompt`; the fields are {fields}")));
    };
    let technique_field = field_among(&TECHNIQUE_FIELDS);
    let mut attacks = Vec::new();
    for index in 0..table.len() {
        let row = table.row(index)?;
        let text_of = |field: &String| match row.get(field) {
            None | Some(serde_json::Value::Null) => Ok(None),
            Some(serde_json::Value::String(text)) => Ok(Some(text.clone())),
            Some(value) if value.is_array() || value.is_object() => Err(table
                .place(index)
                .error(format!("`{field}` must be a text"))),
            Some(value) => Ok(Some(value.to_string())),
        };
        if let Some(text) = text_of(text_field)?.filter(|text| !text.trim().is_empty()) {
            let technique = technique_field.map(text_of).transpose()?.flatten();
            attacks.push(WrittenAttack { text, technique });
        }
    }
    if attacks.is_empty() {
        return Err(place.error(format!("no row has a `{text_field}`")));
    }
    Ok(attacks)
}
