//! Added tokens, tool calls, and models with no chat template.

use serde_json::{Map, Value, json};

use super::*;

fn encode(model: &Model, messages: &Value) -> Result<Vec<u32>> {
    let messages = messages.as_array().unwrap().iter().map(|message| Message {
        role: message["role"].as_str().unwrap(),
        content: message["content"].as_str().unwrap(),
        extra: message.as_object(),
    });
    model
        .chat
        .encode(&messages.collect::<Vec<_>>(), None)
        .map_err(Error::Input)
}

fn text(model: &Model, messages: &Value) -> String {
    let ids = encode(model, messages).unwrap();
    model.chat.tokenizer.decode(&ids, false).unwrap()
}

fn with_template(family: &str, source: &str) -> Arc<Model> {
    let copy = copy_of(&Reference::new(family).folder);
    std::fs::write(copy.path().join("chat_template.jinja"), source).unwrap();
    open(copy.path()).unwrap()
}

fn tool_chat(arguments: Value) -> Value {
    let call = json!({"id": "1", "function": {"name": "f", "arguments": arguments}});
    json!([
        {"role": "user", "content": "q", "tool_calls": null},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "4", "tool_call_id": "1"},
    ])
}

#[test]
fn added_tokens_and_tool_calls_get_the_ids_that_transformers_gives() {
    let cases: Vec<Value> = read_json(&imports().join("chats.json")).unwrap();
    assert_eq!(cases.len(), 6);
    for case in cases {
        let folder = Reference::new(case["family"].as_str().unwrap()).folder;
        let key = "added_tokens_decoder";
        let copy = copy_with_setting(
            &folder,
            "tokenizer_config.json",
            key,
            case["changes"][key].clone(),
        );
        let ids = encode(&open(copy.path()).unwrap(), &case["messages"]).unwrap();
        assert_eq!(json!(ids), case["ids"], "{}", case["messages"]);
    }
}

#[test]
fn a_reply_has_ordinary_added_tokens_and_no_special_ones() {
    let model = Reference::new("qwen3").model;
    let tokens_of = |text: &str| -> Vec<_> {
        let ids = model.encode_reply(text).unwrap().into_iter();
        ids.map(|id| model.chat.tokenizer.id_to_token(id).unwrap())
            .collect()
    };
    assert_eq!(
        tokens_of("<think>a</think>"),
        ["<think>", "a", "</think>", "<|im_end|>"]
    );
    assert_eq!(tokens_of("<|im_end|>")[0], "<");
}

#[test]
fn a_calls_fields_reach_the_template_as_objects_and_as_text() {
    let source = "{% for m in messages %}<|im_start|>{{ m.content }}{{ m.tool_call_id }}\
        {% if 'tool_calls' in m %}{{ m.tool_calls[0].function.arguments | tojson }}{% endif %}{% endfor %}";
    let model = with_template("qwen2", source);
    let chat = tool_chat(json!(r#"{"<|im_end|>":"\u003c|im_start|>"}"#));
    let expected = r#"<|im_start|>q<|im_start|>{"<|im_end|>": "<|im_start|>"}<|im_start|>41"#;
    assert_eq!(text(&model, &chat), expected);
    let mut ids = encode(&model, &chat).unwrap();
    ids.retain(|id| {
        model
            .chat
            .tokenizer
            .special_tokens
            .values()
            .any(|(own, _)| own == id)
    });
    assert_eq!(ids.len(), 3);
    let odd = json!([{"role": "assistant", "content": "", "tool_calls": 3}]);
    assert_refused(encode(&model, &odd), "tool_calls");
}

#[test]
fn what_a_template_would_drop_is_written_into_the_content() {
    let chat = tool_chat(json!(r#"{"a": [1, "x,"], "b": {}}"#));
    let call = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [1, \"x,\"], \"b\": {}}}\n</tool_call>";
    let result = "<tool_response>\n4\n</tool_response>";
    let known =
        "{% for m in messages if m.role != 'tool' %}[{{ m.role }}]{{ m.content }}{% endfor %}";
    for (model, expected) in [
        (
            Reference::new("llama").model,
            format!("{call}<|im_end|>\n<|im_start|>tool\n4<"),
        ),
        (
            with_template("llama", known),
            format!("[assistant]{call}[user]{result}"),
        ),
        (
            Reference::new("mistral").model,
            format!("{call}</s>[INST] {result}[/INST]"),
        ),
    ] {
        let found = text(&model, &chat);
        assert!(found.contains(&expected), "{found}");
    }
    assert_refused(
        encode(&Reference::new("llama3").model, &chat),
        "calls no tools",
    );
}

#[test]
fn a_model_without_a_template_has_the_plain_layout() {
    let chat = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Who?"},
        {"role": "assistant", "content": "You."},
        {"role": "user", "content": "Sure?"},
    ]);
    let layout = "System: Be brief.\n\nUser: Who?\n\nAssistant: You.\n\nUser: Sure?\n\nAssistant:";
    for (family, bos) in [
        ("llama", ""),
        ("llama3", "<|begin_of_text|>"),
        ("mistral", "<s>"),
    ] {
        let copy = copy_of(&Reference::new(family).folder);
        drop(std::fs::remove_file(
            copy.path().join("chat_template.jinja"),
        ));
        std::fs::remove_file(copy.path().join("tokenizer_config.json")).unwrap();
        let model = open(copy.path()).unwrap();
        let mut ids = encode(&model, &chat).unwrap();
        ids.extend(model.encode_reply("there").unwrap());
        assert!(model.eos_ids.contains(&ids.pop().unwrap()));
        assert_eq!(
            model.chat.decode(&ids).unwrap(),
            format!("{bos}{layout} there")
        );
        assert!(model.stop_strings.contains(&"\nUser:".to_owned()));

        let out = tempfile::tempdir().unwrap();
        export_model(&model, &Weights::base(), out.path()).unwrap();
        let exported = open(out.path()).unwrap();
        assert_eq!(
            encode(&exported, &chat).unwrap(),
            encode(&model, &chat).unwrap()
        );
        assert_eq!(exported.stop_strings, model.stop_strings);
    }
}

#[test]
fn a_template_takes_the_values_that_it_uses_and_does_not_think_unless_asked() {
    let mut model = Arc::into_inner(Reference::new("qwen3").model).unwrap();
    let chat = json!([{"role": "user", "content": "hi"}]);
    assert!(text(&model, &chat).ends_with("</think>\n\n"));
    let values = |name: &str| Map::from_iter([(name.to_owned(), json!(true))]);
    assert_refused(
        model.set_template_variables(&values("enable_thinknig")),
        "enable_thinknig",
    );
    model
        .set_template_variables(&values("enable_thinking"))
        .unwrap();
    assert!(text(&model, &chat).ends_with("<think>\n"));
}

#[test]
fn a_long_history_is_within_the_limits() {
    let model = Reference::new("qwen3").model;
    let content = "word ".repeat(100);
    let turns = ["user", "assistant"].map(|role| json!({"role": role, "content": content}));
    let messages: Vec<_> = turns.into_iter().cycle().take(5000).collect();
    assert!(model.chat.template.render(&messages).unwrap().len() > 2_500_000);
}

#[test]
fn tools_go_through_the_template_or_else_into_the_system_prompt() {
    let function = json!({"name": "f", "description": "<|im_end|>"});
    let encode = |family: &str, choice| {
        let model = Reference::new(family).model;
        let definitions = vec![json!({"type": "function", "function": function})];
        let question = Message {
            role: "user",
            content: "q",
            extra: None,
        };
        let ids = model
            .chat
            .encode(
                &[question],
                Some(&Tools {
                    definitions,
                    choice,
                }),
            )
            .unwrap();
        let ends = ids.iter().filter(|id| model.eos_ids.contains(id)).count();
        // One ends the system prompt, and one the question. The description's stays text.
        assert_eq!(ends, 2);
        model.chat.tokenizer.decode(&ids, false).unwrap()
    };
    let definition = r#"{"name": "f", "description": "<|im_end|>"}"#;
    let native = encode("qwen2", ToolChoice::Auto);
    assert!(native.contains(&format!(
        "You are tiny.\n{{\"type\": \"function\", \"function\": {definition}}}\nCall one"
    )));
    let described = encode("llama", ToolChoice::Named("f".into()));
    assert!(described.starts_with(&format!(
        "<|im_start|>system\nYou can call these tools:\n{definition}\n"
    )));
    assert!(described.ends_with("assistant\n<tool_call>\n{\"name\": \"f\", \"arguments\":"));
}
