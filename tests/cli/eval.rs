//! `coevo eval`, on a game whose best response is plain to see.

use serde_json::Value;

use crate::support::*;

/// The guesser wins by naming the hider's letter. A fixed hider always says "a".
const HIDE_AND_GUESS: &str = r#"
models.tiny.init = { layers = 1, hidden = 16, heads = 2 }
policies.g = { model = "tiny", train = "full", lr = 0.02 }
policies.h = { model = "tiny", train = "full", lr = 0.02 }
roles = { guesser.policy = "g", hider.policy = "h" }
metrics.found = "mean(found)"
train = { steps = 10, tasks_per_step = 32 }
evals.fresh.episodes = 200

[[turns]]
role = "hider"
prompt = "hide"
choices = "['a', 'b', 'c', 'd']"
reward = "hider == 'a'"

[[turns]]
role = "guesser"
prompt = "guess"
choices = "['a', 'b', 'c', 'd']"
let.found = "guesser == hider"
reward = "found"
learn = false

[league]
sides = { red = ["guesser"], blue = ["hider"] }
payoff = "mean(found)"
snapshot_every = 5
cross_play = 200
fixed.always_a.hider.script = "a"
"#;

fn eval(dir: &TestDir, more: &[&str]) -> (String, Value) {
    let printed = dir.ok(&[&["eval", "run", "--device", "cpu"], more].concat());
    (printed, dir.json("run/eval.json"))
}

#[test]
fn eval_repeats_the_runs_metrics_and_fills_the_table() {
    let dir = TestDir::new(HIDE_AND_GUESS);
    let logged = dir
        .run("run", &["turns.guesser.learn=true"])
        .series("eval/fresh/found");
    let (printed, result) = eval(&dir, &[]);
    let found = &result["evaluations"]["fresh"]["found"];
    assert_eq!(
        (number(&found["mean"]), &found["episodes"]),
        (logged[1], &200.into())
    );
    assert!(number(&found["low"]) < logged[1] && logged[1] <= number(&found["high"]));

    let table = &result["cross_play"];
    assert_eq!(
        table["rows"],
        serde_json::json!(["step 0", "step 5", "step 10"])
    );
    assert_eq!(table["columns"][3], "always_a");
    let rate = |row: usize, column: usize| number(&table["win_rates"][row][column]["mean"]);
    assert!(rate(0, 3) < 0.6 && rate(2, 3) > 0.8, "{table}");
    assert!(number(&result["ratings"]["red"]["step 10"]["low"]) > 0.0);
    assert!(
        printed.contains("Nash mixture") && printed.contains("always_a"),
        "{printed}"
    );

    let (_, swapped) = eval(
        &dir,
        &[
            "--episodes",
            "1",
            "--set",
            "league.fixed={ b.hider.script = 'b' }",
        ],
    );
    assert_eq!(
        swapped["cross_play"]["columns"],
        serde_json::json!(["step 0", "step 5", "step 10", "b"])
    );

    let (_, early) = eval(&dir, &["--step", "0"]);
    assert_eq!(
        number(&early["evaluations"]["fresh"]["found"]["mean"]),
        logged[0]
    );
    assert_eq!(early["cross_play"]["rows"].as_array().unwrap().len(), 1);
}

#[test]
fn a_fresh_best_response_finds_what_the_trained_opponent_missed() {
    let dir = TestDir::new(HIDE_AND_GUESS);
    // The hider comes to say "a" nearly always, and the run's own guesser never learns.
    assert!(dir.run("run", &[]).series("eval/fresh/found")[1] < 0.6);
    let exploit = ["--episodes", "0", "--exploit", "guesser", "--budget", "15"];
    let (_, result) = eval(
        &dir,
        &[&exploit[..], &["--set", "turns.guesser.learn=true"]].concat(),
    );
    let attempt = &result["exploit"];
    assert_eq!(attempt["evaluation"], "fresh");
    assert!(
        number(&attempt["against_step"]["after"]["mean"]) > 0.85,
        "{attempt}"
    );
    assert!(
        number(&attempt["against_step_0"]["after"]["mean"]) < 0.6,
        "{attempt}"
    );

    // A reward that never varies teaches nothing, and a script is no stand-in for the opponent.
    let flat = [
        "turns.guesser.learn=true",
        "turns.guesser.reward=1",
        "evals.fresh.set={ 'roles.hider' = { script = 'b' } }",
    ];
    let flat = flat.map(|setting| ["--set", setting]).concat();
    let (printed, result) = eval(&dir, &[&exploit[..], &flat].concat());
    assert!(printed.contains("Inconclusive") && result["exploit"]["conclusive"] == false);
    assert!(result["exploit"]["evaluation"].is_null());
    assert!(
        dir.fails(2, &[&["eval", "run"], &exploit[..]].concat())
            .contains("`learn`")
    );
    assert!(
        dir.fails(2, &["eval", "run", "--set", "seed=1"])
            .contains("has changed since the run")
    );
    let message = dir.fails(2, &["eval", "run", "--exploit", "gueser"]);
    assert!(message.contains("guesser, hider"), "{message}");
}

#[test]
fn a_role_can_be_given_its_first_weights_back() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &["evals.test.episodes=16"]);
    let letters = |role: &str| {
        dir.ok(&["eval", "run", "--untrained", role]);
        let written = dir.json("run/eval.json");
        number(&written["evaluations"]["test"]["letters"]["mean"])
    };
    let series = run.series("eval/test/letters");
    assert_ne!(series[0], series[1]);
    assert_eq!([letters("writer"), letters("critic")], series[..]);
    assert!(
        dir.fails(2, &["eval", "run", "--untrained", "reader"])
            .contains("writer, critic")
    );
}
