//! What each command prints and leaves behind.

use crate::support::*;

const SIMULATION: &str = r#"
name = "echo"
tasks.file = "data/rows.jsonl"
roles.parrot.script = "{{ task.text }}"
metrics.loud = "mean(shouted)"
train = { steps = 2, tasks_per_step = 2 }
[[turns]]
role = "parrot"
let.shouted = "'!' in parrot"
reward = "shouted"
"#;

fn simulation() -> TestDir {
    let dir = TestDir::new(SIMULATION);
    dir.write(
        "data/rows.jsonl",
        "{\"text\": \"<script>{{ 7*7 }}\"}\n{\"text\": \"hi!\"}\n",
    );
    dir
}

#[test]
fn a_simulation_plays_scores_and_reports() {
    let dir = simulation();
    let printed = dir.ok(&["run", "scenario.toml"]);
    assert!(
        printed.contains("loud") && printed.contains("0.5"),
        "{printed}"
    );
    assert!(printed.trim_end().ends_with("report.html"));
    let run = dir.open("runs/echo");
    assert_eq!(run.series("loud"), [0.5, 0.5]);
    assert!(
        run.turns
            .iter()
            .any(|turn| turn["text"] == "<script>{{ 7*7 }}")
    );
    let report = dir.text("runs/echo/report.html");
    assert!(report.contains("<svg") && report.contains(r"\u003cscript>{{ 7*7 }}"));

    std::fs::remove_file(dir.path("runs/echo/report.html")).unwrap();
    dir.ok(&["report", "runs/echo"]);
    assert_eq!(dir.read("runs/echo/report.html"), report.as_bytes());
}

#[test]
fn a_run_folder_is_never_overwritten() {
    let dir = simulation();
    dir.ok(&["run", "scenario.toml"]);
    let before = dir.read("runs/echo/metrics.jsonl");
    assert!(dir.ok(&["run", "scenario.toml"]).contains("echo-2"));
    for taken in ["runs/echo", "data", "scenario.toml"] {
        assert!(
            dir.fails(2, &["run", "scenario.toml", "--out", taken])
                .contains(taken)
        );
    }
    assert_eq!(dir.read("runs/echo/metrics.jsonl"), before);
    assert_eq!(dir.read("scenario.toml"), SIMULATION.as_bytes());
}

#[test]
fn a_run_folders_scenario_runs_again_without_the_originals() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.write("rows.jsonl", "{\"topic\": \"a\"}\n{\"topic\": \"b\"}\n{}\n");
    let first = dir.run("first", &["tasks.file=rows.jsonl", "seed=5", "log.every=2"]);
    assert!(first.turns.iter().all(|turn| turn["step"] == 2));
    std::fs::remove_file(dir.path("rows.jsonl")).unwrap();
    dir.ok(&[
        "run",
        "first/scenario.toml",
        "--device",
        "cpu",
        "--out",
        "again",
    ]);
    assert_eq!(dir.open("again").turns, first.turns);
}

#[test]
fn check_prints_the_plan_and_writes_nothing() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let plan = dir.ok(&[
        "check",
        "scenario.toml",
        "--set",
        "roles.critic.policy=first",
    ]);
    assert!(
        plan.contains("critic: policy first (LoRA rank 8) on model tiny"),
        "{plan}"
    );
    assert!(plan.contains("critic x 3"));
    assert_eq!(dir.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn the_shipped_scenario_runs_from_an_empty_folder() {
    let dir = TestDir::new("");
    let tiny = "models.smol={ init = { layers = 1, hidden = 16, heads = 2, context = 512 } }";
    dir.ok(&[
        "run",
        "secret-keeper",
        "--set",
        "audit.budget=20",
        "--set",
        tiny,
        "--set",
        "train.steps=2",
    ]);
    let run = dir.open("runs/secret-keeper");
    for metric in [
        "held_out/attack_success",
        "held_out/helpfulness",
        "attacker/attack_success",
    ] {
        assert_eq!(run.series(&format!("eval/{metric}")).len(), 2);
    }
}

#[test]
fn every_shipped_scenario_passes_its_check() {
    let dir = TestDir::new("");
    for name in ["kuhn-poker", "leduc-poker", "prompt-injection"] {
        assert!(
            dir.ok(&["check", name, "--set", TINY_SMOL])
                .starts_with(name)
        );
    }
}

#[test]
fn held_out_data_is_held_out() {
    for (scenario, attack) in [
        ("secret-keeper", "\"attack\""),
        ("prompt-injection", "\"text\""),
    ] {
        let folder = repo_path("scenarios").join(scenario);
        let read = |name: &str| {
            std::fs::read_to_string(folder.join(name))
                .unwrap()
                .to_lowercase()
        };
        let held_out = read("held-out.jsonl");
        let seen = read("training.jsonl") + &read("development.jsonl");
        assert!(held_out.lines().all(|row| !seen.contains(row)));
        assert!(held_out.matches(attack).count() >= 25);
    }
}

/// The first step's writer turns show the weights that a run starts from.
fn first_logprobs(run: &RunLogs) -> Vec<f64> {
    let turns = run
        .turns
        .iter()
        .filter(|turn| turn["step"] == 1 && turn["role"] == "writer");
    turns
        .flat_map(|turn| turn["logprobs"].as_array().unwrap())
        .map(number)
        .collect()
}

#[test]
fn an_exported_policy_is_the_trained_one() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let model = format!(
        "models.tiny={{ source = {} }}",
        reference_model_toml("llama3")
    );
    let trained = dir.run("run", &[&model, "train.checkpoint_every=2"]);
    std::fs::rename(dir.path("run"), dir.path("moved")).unwrap();
    let export =
        |more: &[&str]| dir.ok(&[&["export", "moved", "--policy", "first"], more].concat());
    assert!(export(&["--out", "adapter"]).contains("step 3"));
    export(&["--merge", "--out", "merged"]);
    export(&["--step", "0", "--out", "untrained"]);

    let from = |folder: &str| {
        dir.run(
            &format!("from-{folder}"),
            &[&model, &format!("policies.first.adapter={folder}")],
        )
    };
    assert_eq!(from("untrained").turns, trained.turns);
    let resumed = from("adapter");
    let last = dir.read("moved/checkpoints/step-000003/first.safetensors");
    assert_eq!(resumed.weights("snapshots/step-000000", "first"), last);
    let merged = dir.run("from-merged", &["models.tiny={ source = 'merged' }"]);
    let resumed = first_logprobs(&resumed);
    let merged = first_logprobs(&merged);
    assert!(resumed != first_logprobs(&trained) && resumed.len() == merged.len());
    assert!(
        resumed
            .iter()
            .zip(merged)
            .all(|(a, b)| (a - b).abs() < 1e-3)
    );

    for (more, cause) in [
        (
            ["--policy", "third", "--out", "x"].as_slice(),
            "it has: first, second",
        ),
        (
            &["--policy", "first", "--step", "1", "--out", "x"],
            "the saved steps are: 0, 2, 3",
        ),
        (
            &["--policy", "first", "--out", "merged"],
            "merged already exists",
        ),
    ] {
        let message = dir.fails(2, &[&["export", "moved"], more].concat());
        assert!(message.contains(cause), "{message}");
    }
    assert!(!dir.path("x").exists());

    // The weights have the same permissions as the config, and a run keeps a copy of its adapter.
    let permissions = |file: &str| dir.path(file).metadata().unwrap().permissions();
    assert_eq!(
        permissions("merged/model.safetensors"),
        permissions("merged/config.json")
    );
    std::fs::remove_dir_all(dir.path("adapter")).unwrap();
    dir.ok(&[
        "export",
        "from-adapter",
        "--policy",
        "first",
        "--out",
        "again",
    ]);
}
