//! Figures that would mislead: rewards that are all missing, repeated rows and replies that are cut off.

use crate::*;

#[test]
fn a_policy_without_any_reward_stops_the_run() {
    let desk = Desk::new(DUET);
    for (steps, played) in [(3, 3), (50, 10)] {
        let out = format!("run-{steps}");
        let steps = format!("train.steps={steps}");
        let message = desk.fails(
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
        assert_says(&message, &["policy `second` has nothing to train on"]);
        assert_eq!(desk.open(&out).metrics.len(), played);
    }
    desk.run(
        "staged",
        &[
            "train.steps=12",
            "turns.critic.reward=capitals if step > 11 else none",
        ],
    );
}

#[test]
fn repeated_greedy_rows_do_not_narrow_an_interval() {
    let desk = Desk::new(DUET);
    desk.write("rows.txt", "a\nb\nc\nd");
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
        desk.run(out, &settings);
        desk.ok(&["eval", out]);
        desk.json(&format!("{out}/eval.json"))["evaluations"]["e"]["late"].clone()
    };
    let [once, repeated, sampled] = [
        estimate("once", 4, 0.0),
        estimate("repeated", 40, 0.0),
        estimate("sampled", 40, 1.0),
    ];
    assert_eq!([&repeated["episodes"], &repeated["distinct"]], [40, 4]);
    assert!((number(&repeated["low"]) - number(&once["low"])).abs() < 1e-9);
    assert!(number(&sampled["low"]) > number(&once["low"]) + 0.1);
}

#[test]
fn a_short_trial_says_that_its_replies_are_cut_off() {
    assert_says(
        &Desk::new(DUET).ok(&["run", "scenario.toml"]),
        &["cut off", "max_tokens"],
    );
}

#[test]
fn folders_of_seeds_are_compared() {
    let desk = Desk::new(
        "roles.r.script = 'x'\nturns = [{ role = 'r', reward = '0.2' }]\ntrain.steps = 2",
    );
    desk.ok(&["run", "scenario.toml", "--seeds", "0,1", "--out", "lo"]);
    desk.ok(&[
        "run",
        "scenario.toml",
        "--seeds",
        "0,1",
        "--out",
        "hi",
        "--set",
        "turns.r.reward=0.7",
    ]);
    assert_says(
        &desk.ok(&["report", "lo", "hi"]),
        &["0.200", "0.700", "report.html"],
    );
}
