//! `train.best`, with a validation metric that is written out step by step.

use crate::support::*;

const SETTINGS: [&str; 4] = [
    "train={ steps = 9, checkpoint_every = 1, keep_checkpoints = 1 }",
    "evals.validation={ episodes = 1, every = 1, set = { 'metrics.score' = '[1, 3, 5, 5, 2, 4, 7, 0, 1, 1, 1][step]' } }",
    "evals.held_out.episodes=1",
    "train.best={ metric = 'eval/validation/score', patience = 3 }",
];

#[test]
fn a_run_stops_when_its_patience_ends_and_keeps_its_best_step() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let printed = dir.ok(&run_args("cpu", "run", &SETTINGS));
    assert_contains(
        &printed,
        &[
            "`eval/validation/score` was best at step 2: 5.000",
            "Nothing beat it within `train.best.patience` = 3",
        ],
    );
    let run = dir.open("run");
    assert_eq!(
        run.steps_with("eval/validation/score"),
        [0., 1., 2., 3., 4., 5.]
    );
    assert_eq!(run.steps_with("eval/held_out/letters"), [0., 5.]);
    let saved = |step| {
        dir.path(&format!("run/checkpoints/step-00000{step}"))
            .exists()
    };
    assert_eq!(
        [1, 2, 3, 4, 5].map(saved),
        [false, true, false, false, true]
    );

    dir.ok(&["eval", "run", "--step", "best"]);
    assert_eq!(dir.json("run/eval.json")["step"], 2);
    let exported = dir.ok(&[
        "export", "run", "--policy", "first", "--step", "best", "--out", "model", "--merge",
    ]);
    assert_contains(&exported, &["at step 2"]);
    let play = [
        "play",
        "run",
        "--as",
        "writer",
        "--step",
        "best",
        "--set",
        "metrics.played='step'",
    ];
    let played = assert_success(dir.run_with_stdin(&play, "abc\n"));
    assert_contains(&played, &["played = 2.00"]);

    dir.ok(&["run", "run", "--resume"]);
    assert_eq!(dir.open("run").metrics, run.metrics);
    let printed = dir.ok(&["run", "run", "--resume", "--set", "train.best.patience=4"]);
    assert_contains(&printed, &["best at step 6: 7.000"]);
    assert!(!printed.contains("Nothing beat it"), "{printed}");
    assert_eq!([2, 6, 9].map(saved), [false, true, true]);

    // A fork inherits the best step, unless it measures something else.
    let printed = dir.ok(&["fork", "run", "--step", "best", "--out", "fork"]);
    assert_contains(&printed, &["best at step 6: 7.000"]);
    let lower = [
        "fork",
        "run",
        "--step",
        "6",
        "--out",
        "lower",
        "--set",
        "train.best.lower=true",
    ];
    assert_contains(&dir.ok(&lower), &["best at step 7: 0.000"]);
    dir.ok(&[
        "fork",
        "run",
        "--out",
        "longer",
        "--set",
        "train.steps=10",
        "--set",
        "train.best.patience=9",
        "--set",
        "train.keep_checkpoints=2",
    ]);
    dir.ok(&["eval", "longer", "--step", "best"]);
    assert_eq!(dir.json("longer/eval.json")["step"], 6);
}

#[test]
fn lower_can_be_better() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let lower = "train.best={ metric = 'eval/validation/score', lower = true }";
    let printed = dir.ok(&run_args("cpu", "run", &[&SETTINGS[..], &[lower]].concat()));
    assert_contains(&printed, &["best at step 7: 0.000"]);
}

#[test]
fn the_metric_must_be_measured_during_the_run() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (metric, cause) in [
        ("train.best.metric=letters", "eval/validation/letters"),
        (
            "train.best.metric=eval/held_out/letters",
            "set `evals.held_out.every`",
        ),
    ] {
        let arguments = run_args("cpu", "run", &[&SETTINGS[..], &[metric]].concat());
        assert_contains(&dir.fails(2, &arguments), &[cause]);
    }
}
