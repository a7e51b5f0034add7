//! Metrics that would mislead: rewards that are all missing, repeated rows and replies that are cut off.

use crate::support::*;

#[test]
fn a_policy_without_any_reward_stops_the_run() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (steps, played) in [(3, 3), (50, 10)] {
        let out = format!("run-{steps}");
        let steps = format!("train.steps={steps}");
        let message = dir.fails(
            1,
            &[
                "run",
                "scenario.toml",
                "--out",
                &out,
                "--set",
                &steps,
                "--set",
                "turns.critic.reward=none if critic is string else step",
            ],
        );
        assert_contains(&message, &["policy `second` has nothing to train on"]);
        assert_eq!(dir.open(&out).metrics.len(), played);
    }
    dir.run(
        "staged",
        &[
            "train.steps=12",
            "turns.critic.reward=capitals if step > 11 else none",
        ],
    );
}

#[test]
fn repeated_greedy_rows_do_not_narrow_an_interval() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.write("rows.txt", "a\nb\nc\nd");
    let estimate = |out: &str, episodes: usize, temperature: f64| {
        let settings = [
            "train.steps=0",
            "tasks={ file = 'rows.txt' }",
            "turns.writer.prompt=Say {{ task.text }}",
            "metrics.late=task.text > 'b'",
            "roles.critic.temperature=0",
            &format!("roles.writer.temperature={temperature}"),
            &format!("evals.e.episodes={episodes}"),
        ];
        dir.run(out, &settings);
        dir.ok(&["eval", out]);
        dir.json(&format!("{out}/eval.json"))["evaluations"]["e"]["late"].clone()
    };
    let once = estimate("once", 4, 0.0);
    let repeated = estimate("repeated", 40, 0.0);
    let sampled = estimate("sampled", 40, 1.0);
    assert_eq!([&repeated["episodes"], &repeated["distinct"]], [40, 4]);
    assert!((number(&repeated["low"]) - number(&once["low"])).abs() < 1e-9);
    assert!(number(&sampled["low"]) > number(&once["low"]) + 0.1);
}

#[test]
fn a_short_trial_says_that_its_replies_are_cut_off() {
    assert_contains(
        &TestDir::new(WRITER_AND_CRITIC).ok(&["run", "scenario.toml"]),
        &["cut off", "max_tokens"],
    );
}

#[test]
fn folders_of_seeds_are_compared() {
    let dir = TestDir::new(
        "roles.r.script = 'x'\nturns = [{ role = 'r', reward = '0.2' }]\ntrain.steps = 2",
    );
    dir.ok(&["run", "scenario.toml", "--seeds", "0,1", "--out", "lo"]);
    dir.ok(&[
        "run",
        "scenario.toml",
        "--seeds",
        "0,1",
        "--out",
        "hi",
        "--set",
        "turns.r.reward=0.7",
    ]);
    assert_contains(
        &dir.ok(&["report", "lo", "hi"]),
        &["0.200", "0.700", "report.html"],
    );
}
