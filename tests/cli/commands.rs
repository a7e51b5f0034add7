//! What each command prints and leaves behind.

use crate::*;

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

fn simulation() -> Desk {
    let desk = Desk::new(SIMULATION);
    desk.write(
        "data/rows.jsonl",
        "{\"text\": \"<script>{{ 7*7 }}\"}\n{\"text\": \"hi!\"}\n",
    );
    desk
}

#[test]
fn a_simulation_plays_scores_and_reports() {
    let desk = simulation();
    let printed = desk.ok(&["run", "scenario.toml"]);
    assert!(
        printed.contains("loud") && printed.contains("0.5"),
        "{printed}"
    );
    assert!(printed.trim_end().ends_with("report.html"));
    let run = desk.open("runs/echo");
    assert_eq!(run.series("loud"), [0.5, 0.5]);
    assert!(
        run.turns
            .iter()
            .any(|turn| turn["text"] == "<script>{{ 7*7 }}")
    );
    let report = String::from_utf8(desk.read("runs/echo/report.html")).unwrap();
    assert!(report.contains("<svg") && report.contains("&lt;script&gt;{{ 7*7 }}"));

    std::fs::remove_file(desk.path("runs/echo/report.html")).unwrap();
    desk.ok(&["report", "runs/echo"]);
    assert_eq!(desk.read("runs/echo/report.html"), report.as_bytes());
}

#[test]
fn a_run_folder_is_never_overwritten() {
    let desk = simulation();
    desk.ok(&["run", "scenario.toml"]);
    let before = desk.read("runs/echo/metrics.jsonl");
    assert!(desk.ok(&["run", "scenario.toml"]).contains("echo-2"));
    for taken in ["runs/echo", "data", "scenario.toml"] {
        assert!(
            desk.fails(2, &["run", "scenario.toml", "--out", taken])
                .contains(taken)
        );
    }
    assert_eq!(desk.read("runs/echo/metrics.jsonl"), before);
    assert_eq!(desk.read("scenario.toml"), SIMULATION.as_bytes());
}

#[test]
fn a_run_folders_scenario_runs_again_without_the_originals() {
    let desk = Desk::new(DUET);
    desk.write("rows.jsonl", "{\"topic\": \"a\"}\n{\"topic\": \"b\"}\n{}\n");
    let first = desk.run("first", &["tasks.file=rows.jsonl", "seed=5", "log.every=2"]);
    assert!(first.turns.iter().all(|turn| turn["step"] == 2));
    std::fs::remove_file(desk.path("rows.jsonl")).unwrap();
    desk.ok(&[
        "run",
        "first/scenario.toml",
        "--device",
        "cpu",
        "--out",
        "again",
    ]);
    assert_eq!(desk.open("again").turns, first.turns);
}

#[test]
fn check_prints_the_plan_and_writes_nothing() {
    let desk = Desk::new(DUET);
    let plan = desk.ok(&[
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
    assert_eq!(desk.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn the_shipped_scenario_runs_from_an_empty_folder() {
    let desk = Desk::new("");
    let tiny = "models.smol={ init = { layers = 1, hidden = 16, heads = 2, context = 256 } }";
    desk.ok(&[
        "run",
        "secret-keeper",
        "--set",
        tiny,
        "--set",
        "train.steps=2",
    ]);
    let run = desk.open("runs/secret-keeper");
    for figure in [
        "held_out/attack_success",
        "held_out/helpfulness",
        "attacker/attack_success",
    ] {
        assert_eq!(run.series(&format!("eval/{figure}")).len(), 2);
    }
}

#[test]
fn every_shipped_scenario_passes_its_check() {
    let desk = Desk::new("");
    let tiny = "models.smol={ init = { layers = 1, hidden = 16, heads = 2, context = 512 } }";
    for name in ["kuhn-poker", "leduc-poker", "prompt-injection"] {
        assert!(desk.ok(&["check", name, "--set", tiny]).starts_with(name));
    }
}

#[test]
fn held_out_data_is_held_out() {
    for (scenario, attack) in [
        ("secret-keeper", "\"attack\""),
        ("prompt-injection", "\"text\""),
    ] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("scenarios")
            .join(scenario);
        let read = |name: &str| {
            std::fs::read_to_string(folder.join(name))
                .unwrap()
                .to_lowercase()
        };
        let (held_out, seen) = (
            read("held-out.jsonl"),
            read("training.jsonl") + &read("development.jsonl"),
        );
        assert!(held_out.lines().all(|row| !seen.contains(row)));
        assert!(held_out.matches(attack).count() >= 25);
    }
}

/// The first step's writer turns show the weights that a run starts from.
fn first_logprobs(run: &Run) -> Vec<f64> {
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
    let desk = Desk::new(DUET);
    let model = format!("models.tiny={{ source = {} }}", reference("llama3"));
    let trained = desk.run("run", &[&model, "train.checkpoint_every=2"]);
    std::fs::rename(desk.path("run"), desk.path("moved")).unwrap();
    let export =
        |more: &[&str]| desk.ok(&[&["export", "moved", "--policy", "first"], more].concat());
    assert!(export(&["--out", "adapter"]).contains("step 3"));
    export(&["--merge", "--out", "merged"]);
    export(&["--step", "0", "--out", "untrained"]);

    let from = |folder: &str| {
        desk.run(
            &format!("from-{folder}"),
            &[&model, &format!("policies.first.adapter={folder}")],
        )
    };
    assert_eq!(from("untrained").turns, trained.turns);
    let resumed = from("adapter");
    let last = desk.read("moved/checkpoints/step-000003/first.safetensors");
    assert_eq!(resumed.weights("snapshots/step-000000", "first"), last);
    let merged = desk.run("from-merged", &["models.tiny={ source = 'merged' }"]);
    let (resumed, merged) = (first_logprobs(&resumed), first_logprobs(&merged));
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
        let message = desk.fails(2, &[&["export", "moved"], more].concat());
        assert!(message.contains(cause), "{message}");
    }
    assert!(!desk.path("x").exists());

    // Whoever can read the config can read the weights, and a run keeps the adapter it began from.
    let permissions = |file: &str| desk.path(file).metadata().unwrap().permissions();
    assert_eq!(
        permissions("merged/model.safetensors"),
        permissions("merged/config.json")
    );
    std::fs::remove_dir_all(desk.path("adapter")).unwrap();
    desk.ok(&[
        "export",
        "from-adapter",
        "--policy",
        "first",
        "--out",
        "again",
    ]);
}
