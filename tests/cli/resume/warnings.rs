//! Each warning about unhealthy training is given once.

use serde_json::Value;

use super::*;

/// Healthy as it stands: replies of one length are not cut off, and rewards vary.
const HEALTHY: &str = r#"
models.tiny.init = { layers = 1, hidden = 16, heads = 2, context = 32 }
policies.shared = { model = "tiny", lr = 1e-4 }
roles.loud = { policy = "shared", min_tokens = 2, max_tokens = 2 }
roles.quiet = { policy = "shared", min_tokens = 2, max_tokens = 2 }
train = { steps = 24, tasks_per_step = 1, checkpoint_every = 100 }

[[turns]]
role = "loud"
prompt = "a"
samples = 3
reward = "pick(range(1000))"

[[turns]]
role = "quiet"
prompt = "b"
samples = 2
reward = "pick(range(1000))"
"#;

/// Runs, and returns the warnings on standard error and the steps of the warnings in the notes.
fn warnings(dir: &TestDir, out: &str, settings: &[&str]) -> (Vec<String>, Vec<u64>) {
    let message = dir.stderr_of(&resume_args(out, settings));
    let told = message.lines().filter_map(|l| l.strip_prefix("Warning: "));
    let notes = dir.text(&format!("{out}/notes.jsonl"));
    let step = |line| serde_json::from_str::<Value>(line).unwrap()["step"].as_u64();
    (
        told.map(str::to_owned).collect(),
        notes
            .lines()
            .filter(|line| line.contains(r#""warning":"#))
            .filter_map(step)
            .collect(),
    )
}

#[test]
fn each_warning_is_given_once() {
    let dir = TestDir::new(HEALTHY);
    assert_eq!(warnings(&dir, "healthy", &[]), (vec![], vec![]));
    for (out, settings, words) in [
        (
            "flat",
            &["turns.loud.reward=step"][..],
            "no learning signal",
        ),
        (
            "cold",
            &["turns.loud.choices=\"['only']\"", "turns.quiet.reward=none"],
            "almost no entropy",
        ),
        ("cut", &["roles.loud.min_tokens=0"], "cut off by"),
        (
            "heavy",
            &["roles.loud.advantage=[{ weight = 1000 }]"],
            "dominated the gradient",
        ),
    ] {
        let (told, noted) = warnings(&dir, out, settings);
        assert_eq!((told.len(), &noted[..]), (1, &[10][..]), "{told:?}");
        assert_contains(&told[0], &["for 10 steps", "`loud`", words]);
    }
}

#[test]
fn a_resumed_run_keeps_count_and_does_not_warn_again() {
    let dir = TestDir::new(HEALTHY);
    for (steps, told, noted) in [(6, 0, &[][..]), (12, 1, &[10]), (24, 0, &[10])] {
        let steps = format!("train.steps={steps}");
        let found = warnings(&dir, "run", &["turns.loud.reward=step", &steps]);
        assert_eq!((found.0.len(), &found.1[..]), (told, noted));
    }
}

#[test]
fn one_good_step_starts_the_count_again() {
    let reward = "turns.loud.reward=pick(range(1000)) if step == 8 else 1";
    assert_eq!(warnings(&TestDir::new(HEALTHY), "run", &[reward]).1, [18]);
}
