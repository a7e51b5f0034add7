//! Bad input exits with 2, and says where and why.

use crate::support::*;

/// The line of `scenario` that holds `text`, as an error names it.
fn file_and_line(scenario: &str, text: &str) -> String {
    let line = scenario
        .lines()
        .position(|line| line.contains(text))
        .unwrap();
    format!("scenario.toml:{}:", line + 1)
}

#[test]
fn what_can_be_known_early_is_refused_before_anything_is_written() {
    let init = "init = { layers = 1, hidden = 32, heads = 2, context = 96 }";
    let long = format!("prompt = \"{}\"", "x".repeat(90));
    for (old, new, cause) in [
        (
            "reward = \"letters\"",
            "reward = \"not capitals\"",
            "is a list here",
        ),
        ("samples = 3", "sampels = 3", "did you mean `samples`"),
        (
            "reward = \"capitals\"",
            "reward = \"capitols\"",
            "unknown name `capitols`",
        ),
        (
            "critic = { policy = \"second\", ",
            "critic = { temperature = 1, ",
            "policy",
        ),
        (
            "policy = \"second\"",
            "policy = \"third\"",
            "unknown policy `third`",
        ),
        (
            "[tasks.draw]\ntopic = [\"sea\", \"sky\"]",
            "[tasks]\nfile = \"gone.jsonl\"",
            "gone.jsonl",
        ),
        (init, "source = \"./gone\"", "gone"),
        (
            init,
            "source = \"gpt\"",
            "`model_type` is \"gpt2\", which is not supported",
        ),
        (
            init,
            "source = \"nobody/nothing\"",
            "not in the Hugging Face cache",
        ),
        (
            "prompt = \"{{ task.topic }}\"",
            &long,
            "the prompt has 93 tokens and the reply may have 6",
        ),
        (
            "\"second\", max_tokens = 6",
            "\"second\", max_tokens = 600",
            "context of 96",
        ),
        (
            "first = { model = \"tiny\"",
            "first = { adapter = \"gpt\", model = \"tiny\"",
            "adapter_config.json",
        ),
    ] {
        assert!(WRITER_AND_CRITIC.contains(old), "{old}");
        let scenario = WRITER_AND_CRITIC.replace(old, new);
        let dir = TestDir::new(&scenario);
        dir.write("gpt/config.json", r#"{"model_type": "gpt2"}"#);
        for command in ["check", "run"] {
            let message = dir.fails(2, &[command, "scenario.toml"]);
            assert!(
                message.contains(&file_and_line(&scenario, new.lines().last().unwrap())),
                "{message}"
            );
            assert!(message.contains(cause), "{message}");
        }
        assert!(!dir.path("runs").exists());
    }
}

#[test]
fn a_long_prompt_names_its_row() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.write(
        "rows.jsonl",
        &format!("{{}}\n\n{{\"topic\": \"{}\"}}\n", "x".repeat(200)),
    );
    let message = dir.fails(
        2,
        &["check", "scenario.toml", "--set", "tasks.file=rows.jsonl"],
    );
    assert!(
        message.contains("rows.jsonl:3") && message.contains("203 tokens"),
        "{message}"
    );
}

#[test]
fn what_shows_only_in_play_stops_the_run_and_keeps_its_steps() {
    for (old, new, cause) in [
        (
            "prompt = \"{{ writer }}\"",
            "prompt = \"{{ 'x' * (200 if step == 2 else 1) }}{{ writer[:0] }}\"",
            "203 tokens",
        ),
        (
            "reward = \"capitals\"",
            "reward = \"critic if step == 2 else 0\"",
            "step 2",
        ),
    ] {
        let scenario = WRITER_AND_CRITIC.replace(old, new);
        let dir = TestDir::new(&scenario);
        let message = dir.fails(2, &["run", "scenario.toml", "--out", "run"]);
        assert!(
            message.contains(&file_and_line(&scenario, new)) && message.contains(cause),
            "{message}"
        );
        assert_eq!(dir.open("run").series("step"), [1.0]);
        assert!(dir.path("run/report.html").is_file());
    }
}

#[test]
fn bad_arguments_are_named() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (arguments, cause) in [
        (["run", "gone.toml"].as_slice(), "gone.toml"),
        (&["run", "secret-keper"], "secret-keeper"),
        (
            &["run", "scenario.toml", "--set", "train.step=1"],
            "--set train.step",
        ),
        (
            &["run", "scenario.toml", "--device", "tpu"],
            "`tpu` is not a device",
        ),
        (&["report", "nowhere"], "nowhere"),
        (
            &["export", ".", "--policy", "first", "--out", "x"],
            "run folder",
        ),
    ] {
        let message = dir.fails(2, arguments);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn weights_that_blow_up_end_the_run_with_a_cause() {
    let arguments = ["run", "scenario.toml", "--set", "policies.first.lr=1e30"];
    let message = TestDir::new(WRITER_AND_CRITIC).fails(1, &arguments);
    assert!(message.contains("lower `lr`"), "{message}");
}
