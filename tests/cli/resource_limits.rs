//! Large and hostile input, under a cap on memory and processor time: it is done, or refused.

use crate::support::*;

const ONE_STEP: [&str; 4] = ["run", "scenario.toml", "--set", "train.steps=1"];

#[track_caller]
fn assert_completes(dir: &TestDir, arguments: &[&str]) {
    let (status, message) = dir.run_with_memory_cap(arguments);
    assert_eq!(status, Some(0), "{message}");
}

#[track_caller]
fn assert_refused(dir: &TestDir, cause: &str) {
    assert_bad_input(dir.run_with_memory_cap(&ONE_STEP), cause);
}

#[test]
fn values_over_the_batch_do_not_grow_with_its_square() {
    let dir = TestDir::new(
        r#"
        roles.a.script = "{% set words = range(300) | list %}{% for _ in range(20) %}w{{ pick(words) }} {% endfor %}"
        turns = [{ role = "a", samples = 100, let.v = "a | length", reward = "v - mean(batch.v) + share(batch.a, a) + batch.v | max" }]
        metrics.different = "distinct(batch.a)"
        train.tasks_per_step = 100
        "#,
    );
    assert_completes(&dir, &ONE_STEP);
    let crowding = [
        "--set",
        "turns.a.reward=crowding(a, batch.a)",
        "--set",
        "train.tasks_per_step=30",
    ];
    assert_completes(&dir, &[&ONE_STEP[..], &crowding].concat());
}

#[test]
fn a_template_cannot_fill_the_memory_or_the_stack() {
    let deep = |wrap| {
        format!(
            "{{% set n = namespace(x=[]) %}}{{% for _ in range(60000) %}}{{% set n.x = {wrap} %}}{{% endfor %}}"
        )
    };
    for (template, cause) in [
        (
            "{{ '{:9999999999}'.format(1) }}".to_owned(),
            "too much work",
        ),
        (
            "{{ '{:.9999999999f}'.format(1.0) }}".to_owned(),
            "too much work",
        ),
        (
            "{{ ('{0}' * 100000).format('x' * 100000) }}".to_owned(),
            "too much work",
        ),
        (
            "{{ '%9999999999d' | format(1) }}".to_owned(),
            "too much work",
        ),
        (
            "{{ [1] | tojson(indent=10000000000) }}".to_owned(),
            "indent",
        ),
        ("{{ [1] | tojson(10000000000) }}".to_owned(), "indent"),
        (
            "{{ 'a\nb' | indent(10000000000) }}".to_owned(),
            "too much work",
        ),
        (deep("[n.x]"), "nest 128 deep"),
        (deep("{'k': n.x}"), "nest 128 deep"),
        (deep("namespace(y=n.x)"), "cannot hold another"),
    ] {
        assert_refused(
            &TestDir::new(&format!(
                "roles.a.script = '''{template} '''\nturns = [{{ role = 'a' }}]"
            )),
            cause,
        );
    }
    let wrapped = "roles.a.script = 'x'\nturns = [{ id = 'i', each = 'range(5000)', turns = [{ role = 'a', let.x = '[x]' }] }]";
    assert_refused(&TestDir::new(wrapped), "nest 128 deep");
}

#[test]
fn answers_are_dropped_once_used() {
    let dir = TestDir::new(
        r#"
        functions.f.command = ["sh", "-c", "while read -r line; do cat answer; done"]
        roles.a.script = "x"
        turns = [{ role = "a", samples = 300, reward = "f(a) is string" }]
        train.tasks_per_step = 1
        "#,
    );
    // All 300 answers together would exceed the memory cap.
    dir.write("answer", &format!("\"{}\"\n", "x".repeat(7 << 20)));
    assert_completes(&dir, &ONE_STEP);
}

#[test]
fn a_long_block_with_history_is_checked_quickly() {
    let block = "roles.a.script = 'x'\nturns = [{ id = 'i', each = 'range(9000)', turns = [{ role = 'a', prompt = 'y', history = true }] }]";
    assert_completes(&TestDir::new(block), &["check", "scenario.toml"]);
}

#[test]
fn a_step_has_a_limit_on_its_turns() {
    let scenario = "roles.a.script = 'x'\nturns = [{ role = 'a', samples = 10000 }]\ntrain.tasks_per_step = 101";
    assert_refused(&TestDir::new(scenario), "the limit is 1000000");
}

#[test]
fn a_row_has_a_limit_on_its_size() {
    let dir =
        TestDir::new("roles.a.script = 'x'\nturns = [{ role = 'a' }]\ntasks.file = 'rows.jsonl'");
    dir.write(
        "rows.jsonl",
        &format!("{{}}\n{{\"text\": \"{}\"}}", "x".repeat(65 << 20)),
    );
    assert_refused(&dir, "rows.jsonl:2: a row can have 64 MiB");
}
