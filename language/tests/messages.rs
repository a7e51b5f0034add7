//! Chats as data sets hold them.

use coevo_language::{Error, Message};
use serde_json::{Value, json};

use crate::{assert_refused, load_with, play};

fn shown(messages: Value, set: &[&str]) -> Result<Vec<Message>, Error> {
    let scenario = "roles.r.script = 'x'\nturns = [{ role = 'r', messages = 'task.chat' }]\ntasks.file = 't.jsonl'";
    let row = json!({"chat": messages}).to_string();
    let scenario = load_with(scenario, &[("t.jsonl", &row)], set)?;
    Ok(play(&scenario, 0)?.turns[0].messages.to_vec())
}

fn texts(messages: Value, set: &[&str]) -> Vec<String> {
    let messages = shown(messages, set).unwrap().into_iter();
    messages
        .map(|message| format!("{}: {}", message.role, message.content))
        .collect()
}

#[test]
fn the_data_sets_own_answer_is_left_out() {
    let chat = json!([
        {"role": "user", "content": "1 + 1?"},
        {"role": "assistant", "content": "2"},
        {"role": "user", "content": "2 + 2?"},
        {"role": "assistant", "content": "4"},
    ]);
    assert_eq!(
        texts(chat.clone(), &[]),
        ["user: 1 + 1?", "assistant: 2", "user: 2 + 2?"]
    );
    // A prompt that follows it is about it.
    assert_eq!(
        texts(chat, &["turns.r.prompt=Right?"])[3..],
        ["assistant: 4", "user: Right?"]
    );
    assert_refused(
        shown(json!([{"role": "assistant", "content": "4"}]), &[]),
        "s.toml:2",
        "ask nothing",
    );
}

#[test]
fn sharegpt_rows_and_text_parts_are_messages() {
    let chat = json!([
        {"from": "system", "value": "Be brief."},
        {"from": "human", "value": "Hi"},
        {"from": "gpt", "value": "Hello"},
        {"role": "user", "content": [{"type": "text", "text": "a "}, {"type": "text", "text": "b"}]},
    ]);
    assert_eq!(
        texts(chat, &[]),
        [
            "system: Be brief.",
            "user: Hi",
            "assistant: Hello",
            "user: a b"
        ]
    );
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]);
    assert_refused(shown(image, &[]), "s.toml:2", "a part of type `image_url`");
}

#[test]
fn tool_calls_and_their_results_are_kept() {
    let calls =
        json!([{"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}]);
    let chat = json!([
        {"role": "user", "content": "Sum?", "tool_calls": null},
        {"role": "assistant", "content": null, "tool_calls": calls},
        {"role": "tool", "content": "4", "tool_call_id": "1"},
    ]);
    let messages = shown(chat, &[]).unwrap();
    assert_eq!(messages[0].extra, None);
    assert_eq!(messages[1].extra.as_ref().unwrap()["tool_calls"], calls);
    assert_eq!(messages[2].role, "tool");
    assert_eq!(messages[2].extra.as_ref().unwrap()["tool_call_id"], "1");
}
