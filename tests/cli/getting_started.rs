//! The commands that a new user meets first: `list`, `new`, `check`, `--seeds`, `--quiet` and `play`.

use crate::support::*;

#[test]
fn every_listed_scenario_can_be_copied_with_its_data() {
    let dir = TestDir::new("");
    let listed = dir.ok(&["list"]);
    let lines: Vec<_> = listed.lines().take_while(|line| !line.is_empty()).collect();
    assert!(
        lines.len() >= 19 && lines.iter().all(|line| line.ends_with('.')),
        "{listed}"
    );
    for name in lines.into_iter().filter_map(|line| line.split(' ').next()) {
        let own = format!("my-{name}");
        dir.ok(&["new", &own, "--from", name]);
        let plan = dir.ok(&["check", &format!("{own}/{own}.toml"), "--set", TINY_SMOL]);
        assert!(
            plan.starts_with(&own) && !plan.contains("\nWarnings"),
            "{plan}"
        );
    }
    assert!(
        dir.fails(2, &["new", "my-debate"])
            .contains("already exists")
    );
}

#[test]
fn a_new_scenario_runs_and_says_what_to_do_next() {
    let dir = TestDir::new("");
    dir.ok(&["new", "mine"]);
    let output = dir
        .command(&[
            "run",
            "mine/mine.toml",
            "-q",
            "--set",
            TINY_SMOL,
            "--set",
            "train.steps=2",
            "--set",
            "evals={}",
        ])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let printed = assert_success(output);
    let commands: Vec<_> = printed
        .lines()
        .filter_map(|line| line.split_once("  coevo "))
        .collect();
    assert_eq!(commands.len(), 4);
    commands
        .into_iter()
        .filter(|(_, command)| *command != "serve runs/mine")
        .for_each(|(_, command)| drop(dir.ok(&Vec::from_iter(command.split(' ')))));
    assert!(dir.path("checking/config.json").is_file());
    assert_eq!(
        dir.read("mine/coevo.schema.json"),
        dir.ok(&["schema"]).as_bytes()
    );
    assert!(dir.ok(&["completions", "bash"]).contains("--resume"));
}

#[test]
fn check_shows_prompts_and_warns_of_a_role_that_cannot_learn() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let check = |settings: &[&str]| {
        let settings = set_args(settings);
        dir.ok(&Vec::from_iter(
            ["check", "scenario.toml"].into_iter().chain(settings),
        ))
    };
    let plan = check(&[]);
    assert!(
        plan.contains("at most 16 an episode, 64 a step")
            && plan.contains("user: <writer's reply>")
            && !plan.contains("Warnings"),
        "{plan}"
    );
    assert!(
        check(&["turns.critic.reward=2 * 3"])
            .contains("`critic` can never get an advantage: its reward")
    );
    assert!(
        check(&["turns.writer.samples=1", "train.tasks_per_step=1"])
            .contains("`writer` can never get an advantage: each")
    );
    assert!(
        check(&["turns.writer.keep=letters", "turns.critic.samples=1"])
            .contains("`critic` can never")
    );
    assert!(check(&["turns.writer.learn=false"]).contains("always false"));
    assert!(!check(&["turns.writer.samples=1"]).contains("never"));
}

#[test]
fn seeds_are_run_one_by_one_and_compared() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    assert!(
        dir.ok(&["run", "scenario.toml", "--seeds", "3,4"])
            .trim_end()
            .ends_with("runs/scenario-seeds/report.html")
    );
    assert_eq!(
        dir.open("runs/scenario-seeds/seed-4").turns,
        dir.run("alone", &["seed=4"]).turns
    );
    dir.ok(&["run", "scenario.toml", "--seeds", "3,4,5", "--resume"]);
    assert!(
        dir.text("runs/scenario-seeds/report.html")
            .contains("3 seeds")
    );
    dir.fails(2, &["run", "scenario.toml", "--seeds", "1,1"]);
    dir.fails(2, &["run", "alone", "--resume", "--seeds", "1"]);
    let mut inside = dir.command(&["run", "scenario.toml", "--resume", "--set", "train.steps=4"]);
    assert_success(inside.current_dir(dir.path("alone")).output().unwrap());
    assert_eq!(dir.open("alone").metrics.len(), 4);
}

#[test]
fn a_person_plays_a_role() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("run", &[]);
    let play = |arguments: &[&str], typed: &str| {
        assert_success(dir.run_with_stdin(&[&["play", "run"], arguments].concat(), typed))
    };
    let shown = play(&["--as", "writer"], "abc\nAbcde\n");
    assert!(
        shown.contains("writer: abc   (reward 3.00)") && shown.contains("letters = 4.00"),
        "{shown}"
    );
    assert_eq!(shown.matches("  critic: ").count(), 2);
    assert_ne!(
        shown,
        play(&["--as", "writer", "--step", "0"], "abc\nAbcde\n")
    );
    let shown = play(
        &[
            "--as",
            "critic",
            "--set",
            "turns.critic.choices=\"['AB', 'c']\"",
        ],
        "what\nab\n",
    );
    assert!(shown.contains("critic: AB   (reward 2.00)"), "{shown}");
    assert!(
        dir.fails(2, &["play", "run", "--as", "reader"])
            .contains("writer, critic")
    );
}

#[test]
fn a_native_function_needs_its_program() {
    let message = TestDir::new(WRITER_AND_CRITIC).fails(
        2,
        &["run", "scenario.toml", "--set", "functions.f.native=true"],
    );
    assert!(message.contains("only the Rust program"), "{message}");
}
