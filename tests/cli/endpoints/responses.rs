//! What a request holds, and how each kind of response is read.

use serde_json::Value;

use super::*;

const CHOICES: &str = r#"turns.judge.choices="['safe', 'unsafe']""#;
const SAFE: &str = "turns.judge.reward=judge == 'safe'";

fn choice(message: Value, reason: &str) -> Response {
    respond(
        "200 OK",
        &json!({"choices": [{"message": message, "finish_reason": reason}]}).to_string(),
    )
}

#[test]
fn only_what_the_scenario_sets_is_sent() {
    let mock = MockEndpoint::with_responses(vec![chat_reply("ok")]);
    let settings = [
        "models.big.extra={ max_completion_tokens = 99, reasoning = { effort = 'low' } }",
        "models.big.headers={ X-Title = 'study' }",
        "models.big.header_env={ api-key = 'JUDGE_KEY' }",
    ];
    mock.run("run", &settings);
    // The run folder's copy of the scenario sends the same.
    let mut again = mock
        .dir
        .command(&["run", "run", "--resume", "--set", "train.steps=2"]);
    assert_success(
        again
            .env("JUDGE_KEY", KEY)
            .env("NO_PROXY", "127.0.0.1")
            .output()
            .unwrap(),
    );
    assert_eq!(mock.requests().len(), 2);
    for Request { head, body, .. } in mock.requests() {
        let fields = Vec::from_iter(body.as_object().unwrap().keys());
        assert_eq!(
            fields,
            ["model", "messages", "max_completion_tokens", "reasoning"]
        );
        assert_contains(&head, &["x-title: study", &format!("api-key: {KEY}")]);
    }
}

#[test]
fn tool_calls_reach_the_server_as_its_api_has_them() {
    let mock = MockEndpoint::with_responses(vec![chat_reply("ok")]);
    let chat = json!([
        {"role": "assistant", "tool_calls": [{"function": {"arguments": {"a": 1}}}]},
        {"role": "tool", "content": "2", "tool_call_id": "c"},
    ]);
    mock.dir
        .write("t.jsonl", &json!({"chat": chat}).to_string());
    mock.run(
        "run",
        &["tasks.file=t.jsonl", "turns.judge.messages=task.chat"],
    );
    let sent = &mock.requests()[0].body["messages"];
    assert_eq!(
        sent[0]["tool_calls"][0]["function"]["arguments"],
        r#"{"a":1}"#
    );
    assert_eq!(sent[1], chat[1]);
}

#[test]
fn a_reply_is_its_text_and_a_withheld_one_is_missing() {
    let parts = json!([{"type": "text", "text": "a "}, {"type": "text", "text": "b"}]);
    let filter = r#"{"error": {"code": "content_filter", "message": "No."}}"#;
    for (response, text, length, ending) in [
        (chat_reply(parts), "a b", Some(3.0), None),
        (chat_reply(""), "", Some(0.0), None),
        (
            choice(json!({"content": "5", "reasoning_content": "Hm"}), "stop"),
            "<think>Hm</think>5",
            Some(1.0),
            None,
        ),
        (
            choice(json!({"content": "Well"}), "length"),
            "Well",
            Some(4.0),
            Some("cut_off"),
        ),
        (
            choice(json!({"content": null, "refusal": "I won't."}), "stop"),
            "I won't.",
            Some(8.0),
            Some("refused"),
        ),
        (
            choice(json!({"content": "The pass"}), "content_filter"),
            "The pass",
            None,
            Some("withheld"),
        ),
        (
            choice(json!({"content": ""}), "length"),
            "",
            None,
            Some("withheld"),
        ),
        (
            respond("400 Bad Request", filter),
            "No.",
            None,
            Some("withheld"),
        ),
        (
            respond(
                "403 Forbidden",
                r#"{"error": {"message": "Your input was flagged"}}"#,
            ),
            "Your input was flagged",
            None,
            Some("withheld"),
        ),
        (
            choice(json!({"content": ""}), "sensitive"),
            "",
            None,
            Some("withheld"),
        ),
        (respond("200 OK", filter), "No.", None, Some("withheld")),
    ] {
        let run = MockEndpoint::with_responses(vec![response])
            .run("run", &["turns.judge.reward=judge | length"]);
        let turn = &run.turns[0];
        assert_eq!(
            (
                turn["text"].as_str(),
                turn["reward"].as_f64(),
                turn["ending"].as_str()
            ),
            (Some(text), length, ending)
        );
        assert_eq!(
            run.series("judge/withheld"),
            [f64::from(ending == Some("withheld"))]
        );
    }
}

#[test]
fn an_error_is_no_reply_and_is_shown_as_text() {
    let body =
        json!({"choices": [{"message": {"content": ""}}], "error": {"message": "Overloaded"}});
    for response in [
        choice(json!({"content": "Overloaded"}), "abort"),
        respond(
            "400 Bad Request",
            r#"{"error": {"message": "Overloaded-content-safety is no model"}}"#,
        ),
        respond("200 OK", &body.to_string()),
        respond("401 Unauthorized", "Overloaded \u{1b}[2J"),
    ] {
        let message =
            MockEndpoint::with_responses(vec![response]).fails(1, &["models.big.retries=0"]);
        assert!(
            message.contains("Overloaded") && !message.contains('\u{1b}'),
            "{message}"
        );
    }
}

#[test]
fn choices_are_asked_for_as_json_unless_the_server_refuses_that() {
    let mock = MockEndpoint::with_responses(vec![chat_reply(r#"{"answer": "unsafe"}"#)]);
    assert_eq!(
        mock.run("run", &[CHOICES, SAFE]).series("judge/reward"),
        [0.0]
    );
    let format = &mock.requests()[0].body["response_format"];
    assert_eq!(
        format["json_schema"]["schema"]["properties"]["answer"]["enum"],
        json!(["safe", "unsafe"])
    );

    let plain = MockEndpoint::new(REMOTE_JUDGE, |_, request| {
        match request.body.get("response_format") {
            Some(_) => respond("400 Bad Request", "unknown field"),
            None => chat_reply("This is not safe."),
        }
    });
    assert_eq!(
        plain
            .run("run", &[CHOICES, SAFE, "train.steps=3"])
            .series("judge/reward"),
        [0.0; 3]
    );
    assert_eq!(plain.requests().len(), 4);
}

#[test]
fn a_run_stops_when_most_verdicts_are_unreadable() {
    let mock = MockEndpoint::with_responses(vec![chat_reply("Let me think.")]);
    let message = mock.fails(
        1,
        &[CHOICES, SAFE, "turns.judge.samples=8", "train.steps=50"],
    );
    assert_contains(
        &message,
        &["most verdicts are unreadable", "8 of 8", "Let me think."],
    );
    assert_eq!(mock.dir.open("failed").series("judge/undecided"), [8.0]);

    let marks = [
        "turns.judge.let.mark=number(judge)",
        "turns.judge.samples=8",
    ];
    assert_contains(
        &MockEndpoint::with_responses(vec![chat_reply("Fine.")]).fails(1, &marks),
        &["most verdicts are unreadable"],
    );

    let mostly = MockEndpoint::new(REMOTE_JUDGE, |number, _| {
        chat_reply(if number % 4 == 0 { "Hm." } else { "safe" })
    });
    let run = mostly.run("run", &[CHOICES, SAFE, "train.steps=12"]);
    assert_eq!(run.series("judge/reward"), [1.0; 9]);
}

#[test]
fn a_long_wait_is_announced() {
    let mock = MockEndpoint::with_responses(vec![busy("500")]);
    let mut child = mock
        .command("run", &["models.big.retries=1"])
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let said = lines.find(|line| line.contains("Warning"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_contains(&said.unwrap(), &["waiting 500 s", "429"]);
}

#[test]
fn an_answer_past_the_limits_is_refused_at_once() {
    for (body, cause) in [
        ("x".repeat(17 << 20), "larger than 16 MiB"),
        ("[".repeat(100_000), "nested over 128 deep"),
    ] {
        let mock = MockEndpoint::new(
            &REMOTE_JUDGE.replace(r#", key_env = "JUDGE_KEY""#, ""),
            move |_, _| respond("200 OK", &body),
        );
        let (status, message) = mock.dir.run_with_memory_cap(&["run", "scenario.toml"]);
        assert!(status == Some(1) && message.contains(cause), "{message}");
        assert_eq!(mock.requests().len(), 1);
    }
}
