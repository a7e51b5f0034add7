//! A scenario's functions: outside programs, and the tools that need nothing installed.

mod classifiers;
mod environments;
mod mcp;
mod programs;
mod sql_queries;

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::*;

const PROGRAM: &str = "{ command = ['sh', 'f.sh'] }";
/// Answers a call with its arguments.
const ECHO: &str = r#"while read -r line; do printf '%s\n' "$line"; done"#;
/// Starts a child of its own, and notes both process ids.
const SPAWN_CHILD: &str = "sleep 600 >/dev/null 2>&1 & echo $$ $! >> pids";
const ENDLESS_QUERY: &str =
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";

/// One step, in which a script replies with `call` once for each of `inputs`, as `task.x`.
fn dir_with_function(function: &str, call: &str, inputs: &[Value]) -> TestDir {
    let dir = TestDir::new(&format!(
        r#"
        tasks.file = "tasks.jsonl"
        train = {{ steps = 1, tasks_per_step = {} }}
        roles.caller.script = "{{{{ {call} }}}}"
        turns = [{{ role = "caller", prompt = "{{{{ task.n }}}}" }}]
        [functions]
        f = {function}
        "#,
        inputs.len()
    ));
    let rows = inputs.iter().enumerate();
    let rows: Vec<_> = rows
        .map(|(n, x)| json!({"n": n, "x": x}).to_string())
        .collect();
    dir.write("tasks.jsonl", &rows.join("\n"));
    let shop = repo_path("scenarios/data/shop.sqlite");
    std::fs::copy(shop, dir.path("shop.sqlite")).unwrap();
    dir
}

/// Runs the scenario, and returns the replies in the order of the inputs.
fn replies(dir: &TestDir) -> Vec<String> {
    let mut turns = dir.run("run", &[]).turns;
    turns.sort_by_key(|turn| text(&turn["messages"][0]["content"]).parse::<u32>().ok());
    turns.iter().map(|turn| text(&turn["text"])).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn assert_replies(make_dir: impl Fn(&[Value]) -> TestDir, cases: &[(&str, &str)]) {
    let inputs: Vec<_> = cases.iter().map(|(input, _)| json!(input)).collect();
    let replies = replies(&make_dir(&inputs));
    let found = cases.iter().zip(&replies);
    let found: Vec<_> = found.map(|(case, reply)| (case.0, &**reply)).collect();
    assert_eq!(found, cases);
}

fn dir_with_program(function: &str, script: &str, calls: usize) -> TestDir {
    let inputs: Vec<_> = (0..calls).map(Value::from).collect();
    let dir = dir_with_function(function, "f(task.x)", &inputs);
    dir.write("f.sh", script);
    dir
}

fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed().as_secs() < 120, "never: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn pids(dir: &TestDir) -> Vec<String> {
    let noted = std::fs::read_to_string(dir.path("pids")).unwrap_or_default();
    noted.split_whitespace().map(str::to_owned).collect()
}

fn assert_none_left(dir: &TestDir) {
    assert!(!pids(dir).is_empty());
    for pid in pids(dir) {
        // A container may have no process that reaps orphans, so a zombie counts as ended.
        wait_until(&format!("process {pid} ends"), || {
            let state = std::fs::read_to_string(format!("/proc/{pid}/stat"));
            state.ok().is_none_or(|state| state.contains(") Z "))
        });
    }
}

#[test]
fn a_program_can_be_called_from_every_formula() {
    let dir = TestDir::new(
        r#"
        functions.twice.command = ["sh", "twice.sh"]
        roles.a.script = "{{ twice(1) }}"
        tasks.draw.n = [3]
        train = { steps = 2, tasks_per_step = 1 }
        metrics.all = "twice(sum(late))"

        [[turns]]
        id = "skipped"
        role = "a"
        when = "twice(task.n) == 7"

        [[turns]]
        role = "a"
        when = "twice(task.n) == 6"
        prompt = "{{ twice(twice(task.n)) }}"
        let.early = "twice(5)"
        score.late = "twice(early)"
        reward = "twice(late) + 1"
        "#,
    );
    dir.write(
        "twice.sh",
        "echo $$ >> pids; while read -r n; do n=${n#?}; n=${n%?}; echo $((${n%.0} * 2)); done",
    );
    let run = dir.run("run", &[]);
    assert_eq!(run.turns.len(), 2);
    for turn in &run.turns {
        assert_eq!(turn["messages"][0]["content"], "12");
        assert_eq!(turn["text"], "2");
        assert_eq!(number(&turn["reward"]), 41.0);
    }
    assert_eq!(run.series("all"), [40.0, 40.0]);
    assert_eq!(pids(&dir).len(), 1, "it is started once");
}

#[test]
fn values_reach_a_program_and_return_unchanged() {
    let inputs = [
        json!("two\nlines, \"é\" \\ \u{2028} {{ 1 }} $(x)"),
        json!({"list": [1, -2.5, true, null], "empty": {}}),
        json!(null),
    ];
    let dir = dir_with_function(PROGRAM, "f(task.x, 7) | tojson", &inputs);
    dir.write("f.sh", ECHO);
    for (reply, input) in replies(&dir).iter().zip(inputs) {
        let reply: Value = serde_json::from_str(reply).unwrap();
        assert_eq!(reply, json!([input, 7]));
    }
}

#[test]
fn a_program_may_answer_while_it_still_reads() {
    // This is more than the two pipes can buffer.
    let long = json!("x".repeat(1 << 20));
    let dir = dir_with_function("{ command = ['cat'] }", "f(task.x)[0] | length", &[long]);
    assert_eq!(replies(&dir), ["1048576"]);
}

#[test]
fn like_calls_share_no_answer() {
    let dir = dir_with_function(PROGRAM, "f(task.x) + f(1)", &[json!(1), json!(2), json!(2)]);
    dir.write(
        "f.sh",
        r#"while read -r line; do echo "$line" >> calls; echo 1; done"#,
    );
    assert_eq!(replies(&dir), ["2", "2", "2"]);
    let calls = dir.text("calls");
    assert_eq!(
        ["[1]", "[2]"].map(|call| calls.matches(call).count()),
        [4, 2],
        "{calls}"
    );
}

#[test]
fn a_program_starts_in_the_scenarios_folder_or_in_its_own() {
    let dir = dir_with_program(PROGRAM, "read -r line; echo 1", 1);
    dir.write("other/f.sh", "read -r line; echo 2");
    for (out, extra, reply) in [
        ("a", &[][..], "1"),
        ("b", &["--set", "functions.f.folder=other"], "2"),
    ] {
        let mut command = dir.command(&["run", "../scenario.toml", "--out", out]);
        command.args(extra).current_dir(dir.path("other"));
        assert_success(command.output().unwrap());
        assert_eq!(dir.open(&format!("other/{out}")).turns[0]["text"], reply);
    }
}

#[test]
fn processes_is_how_many_copies_work_at_once() {
    // No copy answers until three have started.
    let script =
        format!("{SPAWN_CHILD}\nuntil [ $(wc -l < pids) -ge 3 ]; do sleep 0.05; done\n{ECHO}");
    let function = "{ command = ['sh', 'f.sh'], processes = 3, timeout = 120 }";
    let dir = dir_with_program(function, &script, 12);
    let expected: Vec<_> = (0..12).map(|n| format!("[{n}]")).collect();
    assert_eq!(replies(&dir), expected);
    assert_eq!(pids(&dir).len(), 2 * 3);
    assert_none_left(&dir);
}

#[test]
fn a_faulty_program_ends_the_run_with_its_own_words() {
    for (fault, timeout, cause) in [
        ("exit 3", 120, "ended without an answer"),
        ("printf 1; exit", 120, "ended without an answer"),
        ("echo grading...", 120, "not JSON: grading..."),
        ("echo NaN", 120, "not JSON: NaN"),
        (r"printf '\377\n'", 120, "not UTF-8"),
        (r"printf '1\n2\n'", 120, "more than one line"),
        (":", 1, "gave no answer in 1s"),
    ] {
        let function = format!("{{ command = ['sh', 'f.sh'], timeout = {timeout} }}");
        let script = format!("{SPAWN_CHILD}\necho out of cheese >&2\nread -r line\n{fault}\nwait");
        let dir = dir_with_program(&function, &script, 2);
        let message = dir.fails(1, &RUN_ARGS);
        for part in ["function `f`", "`sh f.sh`", cause, "out of cheese"] {
            assert!(message.contains(part), "{fault}: {message}");
        }
        assert_none_left(&dir);
    }
}

#[test]
fn a_run_resumes_once_its_program_is_mended() {
    let dir = dir_with_program(PROGRAM, "read -r line; echo 1; read -r line; exit 1", 1);
    let run = [&RUN_ARGS[..], &["--set", "train.steps=3"]].concat();
    dir.fails(1, &run);
    dir.write("f.sh", "while read -r line; do echo 1; done");
    let resume = ["run", "run", "--resume"];
    assert_contains(
        &dir.fails(2, &resume),
        &["functions.f", "f.sh", "--allow-changed-code"],
    );
    dir.ok(&[&resume[..], &["--allow-changed-code"]].concat());
    assert_eq!(dir.open("run").series("step"), [1.0, 2.0, 3.0]);
    assert!(
        dir.read("run/inputs/programs/f-until-step-1.1/f.sh")
            .ends_with(b"exit 1")
    );
    assert_eq!(dir.read("run/inputs/programs/f/f.sh"), dir.read("f.sh"));
    dir.ok(&resume);
}

#[test]
fn a_stopped_run_leaves_no_program_behind() {
    for signal in ["INT", "TERM"] {
        let function = "{ command = ['sh', 'f.sh'], timeout = 600 }";
        let dir = dir_with_program(function, &format!("read -r line\n{SPAWN_CHILD}\nwait"), 1);
        let mut run = dir
            .command(&RUN_ARGS)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the call arrives", || pids(&dir).len() == 2);
        send_signal(&run, signal);
        assert!(!run.wait().unwrap().success());
        assert_none_left(&dir);
    }
}

#[test]
fn check_lists_commands_and_starts_none() {
    for key in ["command", "mcp"] {
        let dir = dir_with_program(&format!("{{ {key} = ['sh', 'f.sh'] }}"), ": > started", 1);
        let plan = dir.ok(&["check", "scenario.toml"]);
        assert!(plan.contains(r#"["sh", "f.sh"]"#), "{plan}");
        assert!(!dir.path("started").exists());
    }
}

#[test]
fn a_scenarios_own_mistake_is_refused() {
    for (function, cause) in [
        ("{}", "needs `command`, `tool`, `mcp`"),
        ("{ command = ['./absent'] }", "cannot start `./absent`"),
        ("{ command = ['sh'], processes = 0 }", "processes"),
        ("{ tool = 'calculator', rows = 3 }", "takes only"),
        ("{ tool = 'calculater' }", "calculator"),
        ("{ tool = 'sql', file = 'tasks.jsonl' }", "not a SQLite"),
        ("{ tool = 'search', file = 'tasks.jsonl' }", "field `text`"),
        ("{ tool = 'rex', file = 'shop.sqlite' }", "a reference"),
        ("{ tool = 'python', interpreter = './absent' }", "absent"),
    ] {
        let message = dir_with_function(function, "f(task.x)", &[json!("1")]).fails(2, &RUN_ARGS);
        assert!(message.contains(cause), "{function}: {message}");
    }
}

fn calculator(inputs: &[Value]) -> TestDir {
    dir_with_function("{ tool = 'calculator' }", "f(task.x)", inputs)
}

#[test]
fn the_calculator_answers_or_says_what_is_wrong() {
    assert_replies(
        calculator,
        &[
            ("12 * (3 + 4) =", "84"),
            ("0.1 + 0.2", "0.3"),
            ("2 ** 10 ÷ sqrt(16)", "256"),
            ("1 / 0", "error: division by zero"),
            ("six", "error: unknown name `six`"),
            ("1,000", "error: unexpected `,000`"),
            ("9^9^9", "error: the result is not a finite number"),
        ],
    );
}

#[test]
fn the_calculator_does_not_pass_off_a_rounded_integer_as_exact() {
    let sums = [json!("99999999 * 88888889"), json!("123456789 * 987654321")];
    let replies = replies(&calculator(&sums));
    assert_eq!(replies[0], "8888888811111111");
    // Beyond 2^53, an exponent may show that digits are missing.
    assert!(
        replies[1] == "121932631112635269" || replies[1].contains('e'),
        "{replies:?}"
    );
}

#[test]
fn search_gives_the_best_documents() {
    let library = |inputs: &[Value]| {
        let function = "{ tool = 'search', file = 'texts.jsonl', results = 2 }";
        let dir = dir_with_function(function, "f(task.x)", inputs);
        let texts = ["Anna lives in Paris.", "Omar lives in Zürich.", "Paris"];
        let rows = texts.map(|text| json!({"text": text}).to_string());
        dir.write("texts.jsonl", &rows.join("\n"));
        dir
    };
    assert_replies(
        library,
        &[
            ("ZÜRICH?", "Omar lives in Zürich."),
            ("paris", "Paris\nAnna lives in Paris."),
            ("lives", "Anna lives in Paris.\nOmar lives in Zürich."),
            ("Omar lives", "Omar lives in Zürich.\nAnna lives in Paris."),
            ("Par", "no results"),
            ("", "no results"),
        ],
    );
}

fn sql(inputs: &[Value]) -> TestDir {
    let function = "{ tool = 'sql', file = 'shop.sqlite', rows = 3, timeout = 120 }";
    dir_with_function(function, "f(task.x)", inputs)
}

fn rex(pairs: &[Value]) -> TestDir {
    let function = "{ tool = 'rex', file = 'shop.sqlite', rows = 50, timeout = 120 }";
    let call = "'same' if f(task.x[0], task.x[1]) else 'other'";
    dir_with_function(function, call, pairs)
}

#[test]
fn a_bad_call_is_a_reply() {
    let calls = [
        json!(null),
        json!(""),
        json!("\0é(("),
        json!({"a": [true]}),
        json!("(".repeat(100_000)),
    ];
    for dir in [calculator(&calls), sql(&calls)] {
        let replies = replies(&dir);
        assert_eq!(replies.len(), calls.len());
        for reply in replies {
            assert!(reply.starts_with("error: "), "{reply}");
        }
    }
}

#[test]
fn a_tools_output_is_read_but_never_trained_on() {
    let dir = TestDir::new(
        r#"
        models.tiny.init = { layers = 1, hidden = 32, heads = 2, context = 128 }
        policies.first = { model = "tiny", lr = 0.02 }
        roles.solver = { policy = "first", max_tokens = 4 }
        functions.calc.tool = "calculator"
        tasks.draw.sum = ["1111 * 1111"]
        train = { steps = 3, tasks_per_step = 2 }
        log.tokens = true

        [[turns]]
        id = "call"
        role = "solver"
        prompt = "{{ task.sum }}"
        samples = 4
        reward = "findall(call, '[a-z]') | length"

        [[turns]]
        id = "result"
        prompt = "{{ calc(task.sum) }}"

        [[turns]]
        role = "solver"
        history = true
        prompt = "{{ result }}"
        reward = "findall(solver, '[a-z]') | length"
        "#,
    );
    let run = dir.run("run", &[]);
    assert!(run.weights_changed("first"));
    assert_eq!(run.turns.len(), 3 * 2 * 4 * 2, "the tool plays no turn");
    let ids = |ids: &Value| Vec::from_iter(ids.as_array().unwrap().iter().map(number));
    // The byte tokenizer numbers printable characters from `!`.
    let output = b"1234321".map(|byte| f64::from(byte - b'!'));
    let mut sampled = 0;
    for turn in &run.turns {
        let prompt = ids(&turn["prompt_ids"]);
        let reply = ids(&turn["token_ids"]);
        let shown = prompt.windows(output.len()).any(|ids| ids == output);
        assert_eq!(shown, turn["id"] == "solver", "{turn}");
        // Only sampled tokens have a log-probability, and the output would not fit among them.
        assert!(reply.len() <= 4 && reply.len() == ids(&turn["logprobs"]).len());
        assert!(turn["advantage"].is_number());
        sampled += reply.len();
    }
    let counted: f64 = run.series("total/sampled_tokens").iter().sum();
    assert_eq!(counted, sampled as f64);
}

#[test]
fn search_finds_words_in_chinese() {
    let search = |inputs: &[Value]| {
        let dir = dir_with_function(
            "{ tool = 'search', file = 'pages.txt', results = 1 }",
            "f(task.x)",
            inputs,
        );
        dir.write("pages.txt", "今天天气很好\n中国的首都是北京\nThe CAFÉ");
        dir
    };
    assert_replies(
        search,
        &[
            ("北京是中国的首都", "中国的首都是北京"),
            ("cafe\u{301}?", "The CAFÉ"),
        ],
    );
}
