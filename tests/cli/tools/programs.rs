//! Outside programs: their answers, their environment, what they print and their code.

use std::process::Stdio;

use super::*;

/// Answers `[N]` with `N`, between two other commands.
fn answering(before: &str, after: &str) -> String {
    format!(r#"while read -r line; do n=${{line#[}}; n=${{n%]}}; {before} echo "$n"; {after} done"#)
}

#[test]
fn a_stray_line_never_shifts_an_answer() {
    let once = r#"[ "$n" = 3 -a ! -e once ] && { : > once; sleep 0.1; echo 99; sleep 0.3; };"#;
    for script in [
        answering(once, ""),
        answering("", once),
        format!("echo 99; {}", answering("", "")),
    ] {
        let dir = dir_with_program(PROGRAM, &script, 5);
        assert_eq!(replies(&dir), ["0", "1", "2", "3", "4"], "{script}");
        assert_contains(&dir.text("run/logs/f.log"), &["99"]);
    }
    let always = dir_with_program(PROGRAM, &answering("echo 99;", ""), 1);
    assert_contains(
        &always.fails(1, &RUN_ARGS),
        &["more than one line", "99 | 0"],
    );
    // Its shell is never seen waiting for a line, as a program that polls its input is not.
    let hidden = format!(
        "sleep 600 & cat | {{ {}; }}; wait",
        answering(r#"[ "$n" = 3 ] && echo 99; sleep 0.05;"#, "")
    );
    let dir = dir_with_program(PROGRAM, &hidden, 5);
    assert_contains(&dir.fails(1, &RUN_ARGS), &["belong", "on standard error"]);
    assert!(dir.open("run").turns.is_empty());
}

#[test]
fn a_program_gets_only_the_variables_that_it_needs_or_is_given() {
    let script = r#"while read -r line; do echo "\"${PATH:+path} $MY_SECRET $MY_TOKEN\""; done"#;
    let dir = dir_with_program(
        "{ command = ['sh', 'f.sh'], env = ['MY_TOKEN'] }",
        script,
        1,
    );
    assert_contains(&dir.fails(2, &RUN_ARGS), &["MY_TOKEN", "not set"]);
    assert_success(
        dir.command(&RUN_ARGS)
            .envs([("MY_SECRET", "hidden"), ("MY_TOKEN", "given")])
            .output()
            .unwrap(),
    );
    assert_eq!(dir.open("run").turns[0]["text"], "path  given");
}

#[test]
fn a_death_by_signal_is_named() {
    let dir = dir_with_program(PROGRAM, "read -r line; kill -SEGV $$", 1);
    assert_contains(&dir.fails(1, &RUN_ARGS), &["SIGSEGV"]);
}

#[test]
fn what_a_program_prints_is_kept_and_can_be_shown() {
    let dir = dir_with_program(PROGRAM, &answering(r#"echo "got $line" >&2;"#, ""), 1);
    assert_contains(&dir.ok(&RUN_ARGS), &["run/logs"]);
    assert_eq!(dir.read("run/logs/f.log"), b"got [0]\n");
    let shown = dir
        .command(&["run", "scenario.toml", "--verbose"])
        .output()
        .unwrap();
    assert_contains(&String::from_utf8_lossy(&shown.stderr), &["[f] got [0]"]);
}

#[test]
fn check_and_play_show_why_a_reward_is_wrong() {
    let dir = TestDir::new(
        r#"
        tasks.file = "sums.csv"
        functions.grade.command = ["sh", "grade.sh"]
        roles.solver.script = "4"
        turns = [{ role = "solver", prompt = "{{ task.sum }}", let.right = "grade(task.answer, solver)", reward = "right" }]
        "#,
    );
    dir.write("sums.csv", "sum,answer\n2 + 2,4\n");
    dir.write(
        "grade.sh",
        "while read -r line; do echo comparing >&2; echo false; done",
    );
    assert_contains(
        &dir.ok(&["check", "scenario.toml"]),
        &["sum: text", "answer: number"],
    );
    for (arguments, typed) in [(&["--as", "solver"][..], "4\n"), (&[], "")] {
        let output = dir.run_with_stdin(&[&["play", "scenario.toml"], arguments].concat(), typed);
        assert_contains(
            &String::from_utf8_lossy(&output.stderr),
            &["[grade] comparing"],
        );
        assert_contains(
            &assert_success(output),
            &[
                r#"task: {"sum":"2 + 2","answer":4}"#,
                r#"grade(4,"4") = false"#,
                "let right = false",
            ],
        );
    }
    assert!(!dir.path("runs").exists());
}

#[test]
fn changed_code_is_noticed_and_its_runs_are_told_apart() {
    let script = ". ./mark.sh\nwhile read -r line; do echo \"$line\" >> \"$1\"; echo $mark; done";
    let dir = dir_with_program("{ command = ['sh', 'f.sh', 'calls.txt'] }", script, 1);
    dir.write("mark.sh", "mark=1");
    dir.write("calls.txt", "");
    let settings = [
        "turns.caller.reward=number(caller)",
        "evals.again.episodes=1",
    ];
    dir.run("first", &settings);
    // A file that it writes is no part of its code.
    dir.ok(&["eval", "first"]);
    dir.write("mark.sh", "mark=3");
    for command in ["eval", "play"] {
        assert_contains(
            &dir.fails(2, &[command, "first"]),
            &["mark.sh", "has changed"],
        );
    }
    assert_contains(
        &dir.ok(&["eval", "first", "--allow-changed-code"]),
        &["mark.sh"],
    );
    dir.run("second", &[&settings[..], &["seed=1"]].concat());
    let means = dir.ok(&["report", "first", "second"]);
    assert!(
        means.contains("1.00") && means.contains("3.00") && !means.contains("2.00"),
        "{means}"
    );
}

#[test]
fn code_is_followed_through_wrappers_and_imports() {
    let dir = dir_with_program(
        PROGRAM,
        "while read -r line; do echo 1; done\nexit\ncd src && exec python3 main.py",
        1,
    );
    dir.write(
        "src/main.py",
        "import util\nfrom pkg import (\n    marks,\n)\n",
    );
    let used = ["lib/util.py", "src/pkg/__init__.py", "src/pkg/marks.py"];
    used.iter()
        .chain(&["plot.py"])
        .for_each(|file| dir.write(file, ""));
    dir.run("run", &[]);
    used.iter()
        .chain(&["plot.py"])
        .for_each(|file| dir.write(file, "edited = 1"));
    let message = dir.fails(2, &["run", "run", "--resume"]);
    assert_contains(&message, &used);
    assert!(!message.contains("plot.py"));
}

#[test]
fn a_signal_to_eval_leaves_no_program_behind() {
    let script = format!(
        "while read -r line; do [ -e hold ] && {{ {SPAWN_CHILD}; sleep 600; }}; echo 1; done"
    );
    let dir = dir_with_program("{ command = ['sh', 'f.sh'], timeout = 600 }", &script, 1);
    dir.run("run", &["evals.again.episodes=1"]);
    dir.write("hold", "");
    let mut eval = dir
        .command(&["eval", "run"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the program holds", || pids(&dir).len() == 2);
    send_signal(&eval, "TERM");
    assert!(!eval.wait().unwrap().success());
    assert_none_left(&dir);
}
