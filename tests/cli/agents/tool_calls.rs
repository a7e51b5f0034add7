//! A turn with `tools`, played by a scripted server and by a tiny model that has been taught one call.

use std::io::Write;

use super::*;

const REMOTE: &str = r#"
models.big = { endpoint = "URL", source = "big" }
policies.remote = { model = "big", train = "frozen" }
roles.solver.policy = "remote"
train = { steps = 1, tasks_per_step = 1 }
functions.calc.tool = "calculator"

[functions.count]
command = ["sh", "count.sh"]
state = true
description = "Adds to a counter."
parameters.by = "integer"
parameters.note = { type = ["string", "null"], default = "none" }

[[turns]]
role = "solver"
prompt = "Go."
tools = ["calc", "count"]
calls = 4
let.figures = "this"
"#;

const COUNTER: &str = r#"
count=0
while read -r line; do
    case $line in *step*) count=$((count + $(echo "$line" | tr -dc 0-9))) ;; *) count=0 ;; esac
    echo $count
done"#;

/// A server whose model makes these calls, a list in each reply, and then repeats the last message.
fn dir_with_calls(replies: Vec<Vec<(&'static str, &'static str)>>) -> TestDir {
    let url = spawn_server(move |mut stream| {
        let request = Request::read(&stream)?;
        assert_eq!(
            request.body["tools"][1]["function"]["parameters"]["required"],
            json!(["by"])
        );
        let messages = list(&request.body["messages"]);
        let earlier = messages
            .iter()
            .filter(|message| message["role"] == "assistant")
            .count();
        if earlier > 4 {
            let refusal = json!({"error": {"code": "context_length_exceeded"}}).to_string();
            return stream
                .write_all(respond("400 Bad Request", &refusal)?.as_bytes())
                .ok();
        }
        let call = |(name, arguments): &(&str, &str)| json!({"id": "x", "function": {"name": name, "arguments": arguments}});
        let message = match replies.get(earlier) {
            Some(calls) => {
                json!({"content": null, "tool_calls": Vec::from_iter(calls.iter().map(call))})
            }
            None => json!({"content": request.prompt()}),
        };
        let response = respond(
            "200 OK",
            &json!({"choices": [{"message": message}]}).to_string(),
        )?;
        stream.write_all(response.as_bytes()).ok()
    });
    let dir = TestDir::new(&REMOTE.replace("URL", &url));
    dir.write("count.sh", COUNTER);
    dir
}

fn results(turn: &Value) -> Vec<&Value> {
    let calls = list(&turn["values"]["figures"]["tool_calls"]);
    calls.iter().map(|call| &call["result"]).collect()
}

#[test]
fn a_model_is_shown_the_results_of_its_calls_and_what_was_wrong_with_the_others() {
    let run = dir_with_calls(vec![
        vec![("calc", "{\"expression\": ")],
        vec![
            ("calk", "{}"),
            ("calc", "{}"),
            ("count", r#"{"by": "two"}"#),
            ("count", r#"{"by": 2, "to": 3}"#),
            ("count", r#"{"by": 2, "note": 3}"#),
        ],
        vec![("calc", r#"{"expression": "6 * 7"}"#)],
    ])
    .run("run", &[]);
    let turn = &run.turns[0];
    assert_eq!(turn["text"], "42");
    let causes = [
        "JSON object",
        "there are: calc, count",
        "`expression` is missing",
        "integer",
        "no `to`",
        "`note` must be of type",
        "42",
    ];
    assert_eq!(results(turn).len(), causes.len());
    for (result, cause) in results(turn).into_iter().zip(causes) {
        assert_contains(text(result), &[cause]);
    }
    let roles = Vec::from_iter(
        list(&turn["transcript"])
            .iter()
            .map(|message| text(&message["role"])),
    );
    assert_eq!(
        roles.join(" "),
        "assistant user assistant tool tool tool tool tool assistant tool"
    );
    let metrics =
        ["calls", "tool_calls", "malformed"].map(|name| run.series(&format!("solver/{name}"))[0]);
    assert_eq!(metrics, [4.0, 7.0, 1.0]);
    assert_contains(text(&turn["transcript"][0]["content"]), &["expression"]);
}

#[test]
fn a_full_context_on_a_server_cuts_the_turn_off() {
    let dir = dir_with_calls(vec![vec![("count", r#"{"by": 2}"#)]; 9]);
    let run = dir.run("run", &["turns.solver.calls=8"]);
    assert_eq!(run.turns[0]["ending"], "cut_off");
    assert_eq!(run.series("solver/calls"), [5.0]);
}

#[test]
fn the_loop_ends_at_its_limit_and_each_sample_has_its_own_state() {
    let dir = dir_with_calls(vec![vec![("count", r#"{"by": 2}"#)]; 9]);
    let turns = "turns=[{ let.start = \"count('step', 10)\" }, { role = 'solver', prompt = 'Go.', \
        tools = ['calc', 'count'], calls = 3, samples = 3, let.figures = 'this', reward = \"count('step', 1)\" }]";
    let run = dir.run("run", &[turns]);
    assert_eq!(run.turns.len(), 3);
    for turn in &run.turns {
        // The last reply's call is not made.
        assert_eq!(results(turn), [&json!(12), &json!(14), &Value::Null]);
        assert_eq!(
            (&turn["ending"], &turn["reward"]),
            (&json!("cut_off"), &json!(15.0))
        );
    }
}

#[test]
fn a_local_model_calls_a_tool_and_only_its_own_tokens_are_trained() {
    let dir = TestDir::new(TAUGHT_CALL);
    let run = dir.run("run", &[]);
    let played = run.turns.last().unwrap();
    assert_eq!(
        (&played["id"], &played["text"]),
        (&json!("played"), &json!("Done."))
    );
    assert_eq!(played["transcript"][1]["content"], "42");
    // The tokenizer has a token for each byte, and one more ends a reply.
    let [first, second] = list(&played["calls"]) else {
        panic!("{played}")
    };
    assert_eq!(list(&first["token_ids"]).len(), TAUGHT_CALL_TEXT.len() + 1);
    assert_eq!(list(&second["token_ids"]).len(), "Done.".len() + 1);
    let start = [list(&first["prompt_ids"]), list(&first["token_ids"])].concat();
    assert!(list(&second["prompt_ids"]).starts_with(&start));
    assert_eq!(played["values"]["tokens"], TAUGHT_CALL_TEXT.len() + 7);
    assert_contains(&dir.text("run/report.html"), &["6*7"]);
}

#[test]
fn a_function_that_cannot_be_a_tool_is_refused() {
    let dir = TestDir::new(&REMOTE.replace("URL", "http://127.0.0.1:1"));
    for (setting, cause) in [
        ("turns.solver.tools=['calk']", "calc"),
        ("turns.solver.tools=['calc', 'calc']", "twice"),
        ("functions.count={ command = ['sh'] }", "no `description`"),
        ("functions.count.parameters.by='int'", "integer"),
        ("functions.count.parameters.by={ type = 'str' }", "string"),
        (
            "models.big={ init = { layers = 1, hidden = 32, heads = 2, context = 128 } }",
            "context of 128",
        ),
        ("turns.solver.choices=\"['a']\"", "replies freely"),
        ("turns.solver.agent.command=['sh']", "its own tools"),
    ] {
        assert_contains(
            &dir.fails(2, &["check", "scenario.toml", "--set", setting]),
            &[cause],
        );
    }
}
