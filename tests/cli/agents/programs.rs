//! Outside agents, written in bash. `checks/test_agents.py` has real frameworks.

use super::*;

const SCENARIO: &str = r#"
models.tiny.init = { layers = 1, hidden = 32, heads = 2, context = 128 }
policies.main = { model = "tiny", lr = 0.02 }
roles.solver = { policy = "main", max_tokens = 6 }
tasks.draw.n = [1]
train = { steps = 3, tasks_per_step = 2 }
log.tokens = true

[[turns]]
role = "solver"
prompt = "Go."
agent.command = ["bash", "agent.sh"]
samples = 3
reward = "this.logprob"
"#;

/// `ask TEXT [FIELDS]` prints the server's whole response, and fails unless its status is 200.
const CLIENT: &str = r#"
ask() {
    local body='{"model":"any","messages":[{"role":"user","content":"'$1'"}]'$2'}' address=${OPENAI_BASE_URL#http://}
    address=${address%/v1}
    exec 3<>"/dev/tcp/${address/:/\/}"
    printf 'POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Type: application/json\r\n' >&3
    printf 'Authorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s' "$OPENAI_API_KEY" ${#body} "$body" >&3
    response=$(cat <&3)
    echo "$response"
    [[ $response == "HTTP/1.1 200"* ]]
}
prompt=$(cat)
"#;

fn dir_with_agent(script: &str) -> TestDir {
    let dir = TestDir::new(SCENARIO);
    dir.write("agent.sh", &format!("{CLIENT}{script}"));
    dir
}

#[test]
fn an_agent_of_one_call_trains_as_a_plain_turn_does() {
    let dir = dir_with_agent("ask $prompt ',\"temperature\":0' >&2; ls; pwd; touch left-over");
    let agent = dir.run("agent", &["turns.solver.agent.processes=2"]);
    let plain = "turns=[{ role = 'solver', prompt = 'Go.', samples = 3, reward = 'this.logprob' }]";
    let plain = dir.run("plain", &[plain]);
    assert!(agent.weights_changed("main"));
    assert_eq!(
        agent.weights("step-000003", "main"),
        plain.weights("step-000003", "main")
    );
    for (agent, plain) in agent.turns.iter().zip(&plain.turns) {
        assert_eq!(agent["calls"][0]["token_ids"], plain["token_ids"]);
        assert_eq!(agent["transcript"][1]["content"], plain["text"]);
        // Its folder was empty, and is gone.
        let folder = text(&agent["text"]);
        assert!(
            folder.starts_with('/') && !std::path::Path::new(folder).exists(),
            "{folder}"
        );
    }
    assert!(
        dir.path("agent/inputs/programs/agent-solver/agent.sh")
            .exists()
    );
}

#[test]
fn every_call_gets_the_advantage_of_its_run() {
    let dir = dir_with_agent("for each in $prompt; do ask $each >&2; done");
    let settings = [
        "train.tasks_per_step=1",
        "roles.solver.advantage=[{ by = ['episode'] }]",
    ];
    let agent = |prompt: &str, reward| {
        format!(
            "{{ role = 'solver', prompt = '{prompt}', reward = {reward}, agent.command = ['bash', 'agent.sh'] }}"
        )
    };
    let turns = format!("turns=[{}, {}]", agent("a b c", 1), agent("d", 0));
    let run = dir.run("run", &[settings[0], settings[1], &turns]);
    let [three, one] = [&run.turns[0], &run.turns[1]];
    assert_eq!([three, one].map(|turn| list(&turn["calls"]).len()), [3, 1]);
    // Averaging over the calls would give 0.5 and -1.5.
    assert!(
        (number(&three["advantage"]) - 0.707).abs() < 1e-3
            && (number(&one["advantage"]) + 0.707).abs() < 1e-3
    );
}

#[test]
fn a_crash_or_a_hang_costs_one_episode() {
    let dir = dir_with_agent(
        "[ $prompt = crash ] && echo oh no >&2 && exit 3; ask a >&2; case $prompt in hang) sleep 600 ;; flood) yes ;; esac; \
         sleep 600 & echo fine",
    );
    let rows = ["crash", "hang", "flood", "work"].map(|what| json!({"what": what}).to_string());
    dir.write("tasks.jsonl", &rows.join("\n"));
    let settings = [
        "tasks={ file = 'tasks.jsonl' }",
        "train={ steps = 1, tasks_per_step = 4 }",
        "turns.solver.prompt='{{ task.what }}'",
        "turns.solver.agent.timeout=3",
        "turns.solver.samples=1",
        "turns.solver.reward=\"solver == 'fine'\"",
    ];
    assert_contains(
        &dir.stderr_of(&run_args("cpu", "run", &settings)),
        &["a run of agent-solver failed"],
    );
    let run = dir.open("run");
    for turn in &run.turns {
        let expected = match text(&turn["task"]["what"]) {
            "work" => (Value::Null, json!(1.0)),
            "crash" => (json!("ended with exit status: 3"), Value::Null),
            "hang" => (json!("did not finish in 3s"), Value::Null),
            _ => (json!("printed over 1 MiB"), Value::Null),
        };
        assert_eq!((turn["error"].clone(), turn["reward"].clone()), expected);
    }
    assert_eq!(run.series("solver/failed"), [3.0]);
    assert_contains(&dir.text("run/logs/agent-solver.log"), &["oh no"]);
}

#[test]
fn an_agent_that_goes_on_too_long_is_cut_off_and_still_scored() {
    for (script, calls, cause) in [
        (
            "while ask a >&2; do :; done; exit 1",
            2.0,
            "call_limit_reached",
        ),
        (
            "ask a >&2; ask $(printf %0200d 0) >&2",
            1.0,
            "context_length_exceeded",
        ),
    ] {
        let dir = dir_with_agent(script);
        let run = dir.run("run", &["turns.solver.agent.calls=2", "train.steps=1"]);
        assert!(
            run.turns
                .iter()
                .all(|turn| turn["ending"] == "cut_off" && turn["advantage"].is_number())
        );
        // The program printed nothing, so the model's last reply is what is scored.
        for turn in &run.turns {
            let last = list(&turn["transcript"])
                .iter()
                .rfind(|message| message["role"] == "assistant");
            assert_eq!(turn["text"], last.unwrap()["content"]);
        }
        assert_eq!(run.series("solver/calls"), [calls]);
        assert_contains(&dir.text("run/logs/agent-solver.log"), &[cause]);
    }
}

#[test]
fn an_agent_that_never_reaches_its_policy_ends_the_run() {
    let wrong_key = dir_with_agent("OPENAI_API_KEY=other ask a >&2");
    assert_contains(
        &wrong_key.fails(1, &RUN_ARGS),
        &["has called its policy", "invalid_api_key"],
    );
    let absent = run_args(
        "cpu",
        "absent",
        &["turns.solver.agent.command=['no-such-program']"],
    );
    assert_contains(
        &wrong_key.fails(2, &absent),
        &["cannot start `no-such-program`"],
    );

    // Its time limit can be raised when the run is resumed.
    wrong_key.write("agent.sh", &format!("{CLIENT}ask a"));
    let resume = resume_args("run", &["turns.solver.agent.timeout=90"]);
    assert_contains(
        &wrong_key.fails(2, &resume),
        &["turns.solver.agent", "--allow-changed-code"],
    );
    wrong_key.ok(&[&resume[..], &["--allow-changed-code"]].concat());
}

#[test]
fn a_lower_max_tokens_leaves_more_of_the_context_to_the_prompt() {
    let dir = dir_with_agent("ask $(printf %080d 0) ',\"max_tokens\":2' >&2");
    let run = dir.run("run", &["roles.solver.max_tokens=60", "train.steps=1"]);
    assert_eq!(run.series("solver/calls"), [1.0]);
}

#[test]
fn a_step_in_which_every_run_crashes_does_not_end_a_resumed_run() {
    let dir = dir_with_agent("[ $prompt != 2 ] && ask a");
    dir.write("scenario.toml", &SCENARIO.replace("Go.", "{{ step }}"));
    dir.run("run", &["train.steps=1"]);
    dir.ok(&resume_args("run", &["train.steps=3"]));
    assert_eq!(dir.open("run").series("solver/failed"), [0.0, 6.0, 0.0]);
}
