//! Reaches every text of a turn that a model, a program or a task can have written.

use serde_json::Value;

use crate::folder::TurnRecord;

pub type Edit<'a> = dyn FnMut(&str) -> String + 'a;

pub fn edit_texts(turn: &mut TurnRecord, edit: &mut Edit) {
    for text in [&mut turn.text].into_iter().chain(&mut turn.error) {
        *text = edit(text).into();
    }
    for message in turn.messages.iter_mut().chain(&mut turn.transcript) {
        message.content = edit(&message.content).into();
        for value in message.extra.values_mut() {
            edit_json(value, edit);
        }
    }
    for value in turn.values.values_mut().chain(&mut turn.task) {
        edit_json(value, edit);
    }
}

fn edit_json(value: &mut Value, edit: &mut Edit) {
    match value {
        // A tool call's arguments can be JSON in a string, whose escapes would disguise the text.
        Value::String(text) => match serde_json::from_str(text) {
            Ok(mut inner @ Value::Object(_)) => {
                edit_json(&mut inner, edit);
                *text = inner.to_string();
            }
            _ => *text = edit(text),
        },
        Value::Number(number) => {
            let written = number.to_string();
            let edited = edit(&written);
            if edited != written {
                *value = edited.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| edit_json(item, edit)),
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                edit_json(&mut field, edit);
                fields.insert(edit(&name), field);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}
