//! Input past the stated limits is refused with the limit, and before anything runs.

use super::*;

/// Checks that both `check` and `run` refuse with these words, and write nothing.
#[track_caller]
fn assert_refused(dir: &TestDir, words: &[&str]) {
    for command in ["check", "run"] {
        assert_contains(&dir.fails(2, &[command, "scenario.toml"]), words);
    }
    assert!(!dir.path("runs").exists());
}

fn scripted(script: &str) -> TestDir {
    TestDir::new(&ECHO.replace("{{ task | tojson }}", script))
}

#[test]
fn check_works_out_the_worst_case_tree() {
    let turns = |samples: u32| -> String {
        let turn = |id| format!("[[turns]]\nid = '{id}'\nrole = 'echo'\nsamples = {samples}\n");
        ["a", "b", "c", "d"].map(turn).concat()
    };
    let with_turns = |turns: &str| TestDir::new(&format!("roles.echo.script = 'x'\n{turns}"));
    assert_contains(
        &with_turns(&turns(3)).ok(&["check", "scenario.toml"]),
        &["120"],
    );
    let limit = "the limit is 100000";
    assert_refused(&with_turns(&turns(1000)), &["1001000 turns by `b`", limit]);
    let block = "[[turns]]\nid = 'round'\neach = 'range(20)'\n";
    let fork = "[[turns.turns]]\nrole = 'echo'\nsamples = 2\n";
    assert_refused(&with_turns(&format!("{block}{fork}")), &[limit]);
}

#[test]
fn a_tree_that_outgrows_the_limit_in_play_stops_the_run() {
    let dir =
        TestDir::new(&ECHO.replace("role = \"echo\"", "role = 'echo'\nsamples = 'step * 10**9'"));
    assert_contains(&dir.fails(2, &["run", "scenario.toml"]), &["100000"]);
}

#[test]
fn files_that_are_too_large() {
    for (name, bytes, limit) in [
        ("scenario.toml", 4 << 20, "4 MiB"),
        ("a.csv", 2 << 30, "2048 MiB"),
    ] {
        let dir = dir_with_file(&format!("tasks.file = 'a.csv'\n{ECHO}"), "a.csv", "q\nx\n");
        // The file is sparse, so it takes no room on the disk.
        let file = std::fs::File::options().write(true).open(dir.path(name));
        file.unwrap().set_len(bytes + 1).unwrap();
        assert_refused(&dir, &[name, limit]);
    }
}

#[test]
fn nesting_that_is_too_deep() {
    let deep = format!("{}1{}", "[".repeat(10_000), "]".repeat(10_000));
    let toml = TestDir::new(&format!("tasks.draw.x = {deep}\n{ECHO}"));
    assert_refused(&toml, &["scenario.toml:1"]);
    assert_refused(
        &scripted(&format!("{{{{ {deep} }}}}")),
        &["scenario.toml:3"],
    );
    let tags = "{% if true %}".repeat(1000) + &"{% endif %}".repeat(1000);
    assert_refused(&scripted(&tags), &["scenario.toml:3", "64"]);
    for (name, text) in [
        ("a.jsonl", format!("{{\"x\": {deep}}}")),
        ("a.json", format!("[{{\"x\": {deep}}}]")),
    ] {
        assert_contains(&tasks(name, text).unwrap_err(), &[name, "limit"]);
    }
    // In a cell it is only text.
    let cell = format!("x\n{deep}\n");
    assert_read_as([("a.csv", cell, json!([{"x": deep}]))]);
}

/// A cell that is nested as deep as JSON may be is one level too deep inside its row.
#[test]
fn a_cell_at_the_limit_of_nesting_is_read_or_named_by_its_line() {
    let text = format!("x\n{}{}\n", "[".repeat(127), "]".repeat(127));
    if let Err(message) = replies("a.csv", text, "{{ task.x | length }}") {
        assert_contains(&message, &["a.csv:2"]);
    }
}

#[test]
fn too_much_work_or_text() {
    let loops = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert_refused(&scripted(loops), &["scenario.toml:3", "work"]);
    assert_refused(&scripted("{{ 'x' * 5000000 }}"), &["longer than 4 MiB"]);
    let doubling = "{% set n = namespace(s='x') %}\
        {% for i in range(64) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    assert_refused(&scripted(doubling), &["scenario.toml:3"]);
}

fn check_capped(dir: &TestDir) -> (Option<i32>, String) {
    dir.run_with_memory_cap(&["check", "scenario.toml"])
}

#[test]
fn small_input_does_not_fill_the_memory() {
    let joined = scripted("{{ (['x' * 4000000] * 1000) | join | length }}");
    let table = format!("{}\n{}", "h".repeat(100_000), "a\n".repeat(100_000));
    let headed = dir_with_file(&format!("tasks.file = 'a.csv'\n{ECHO}"), "a.csv", table);
    let ends = [joined, headed].map(|dir| check_capped(&dir));
    let clean = |(status, _): &(_, _)| matches!(status, Some(0 | 2));
    assert!(ends.iter().all(clean), "{ends:?}");
}

#[test]
fn a_list_that_repeats_a_long_text_is_refused_before_it_becomes_text() {
    let uses = [
        "big",
        "big | join",
        "[big] | join",
        "big | string",
        "big | tojson",
        "big | pprint",
        "big | upper",
        "big ~ ''",
        "'' ~ big == ''",
        "''.join(big)",
        "'%s' | format(big)",
        "[big] | map('string') | list",
        "'a' | replace('a', big)",
        "big in 'a'",
        "'a' is startingwith(big)",
        "{'key': big}",
    ];
    for used in uses {
        let dir = scripted(&format!(
            "{{% set big = ['x' * 4000000] * 1000 %}}{{{{ {used} }}}}"
        ));
        let (status, text) = check_capped(&dir);
        assert_eq!(status, Some(2), "{used}: {text}");
        assert_contains(&text, &["too much work"]);
    }
}

#[test]
fn a_long_task_file_is_counted() {
    let rows: String = (0..50_000).map(|n| format!("{n},row {n}\n")).collect();
    let dir = dir_with_file(ECHO, "a.csv", format!("id,q\n{rows}"));
    let plan = dir.ok(&["check", "scenario.toml", "--set", "tasks.file=a.csv"]);
    assert_contains(&plan.replace(',', ""), &["50000"]);
}
