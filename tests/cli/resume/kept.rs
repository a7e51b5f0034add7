//! Nothing that a run wrote is lost, whatever it is resumed from.

use super::*;

#[test]
fn a_run_without_checkpoints_is_left_as_it_is() {
    let desk = Desk::new(DUET);
    desk.run("run", &[]);
    for step in checkpoints(&desk.path("run")) {
        std::fs::remove_dir_all(desk.path(&format!("run/checkpoints/step-{step:06}"))).unwrap();
    }
    let before = files(&desk.path("run"));
    assert_says(
        &desk.fails(2, &["run", "run", "--resume"]),
        &["no checkpoint"],
    );
    assert!(files(&desk.path("run")) == before);
}

#[test]
fn what_follows_a_damaged_checkpoint_is_set_aside() {
    let desk = Desk::new(DUET);
    desk.run("run", &["train.checkpoint_every=1"]);
    desk.write("run/checkpoints/step-000003/pools.json", "damaged");
    let saved = files(&desk.path("run/checkpoints/step-000003"));
    let metrics = desk.read("run/metrics.jsonl");
    assert_says(&said(&desk, &["run", "run", "--resume"]), &["set-aside/1"]);
    assert!(files(&desk.path("run/set-aside/1/checkpoints/step-000003")) == saved);
    let last_line = desk.read("run/set-aside/1/metrics.jsonl");
    assert!(last_line.starts_with(br#"{"step":3"#) && metrics.ends_with(&last_line));
    assert_eq!(desk.open("run").series("step"), [1.0, 2.0, 3.0]);
}

#[test]
fn a_damaged_line_is_named_and_the_rest_is_read() {
    let desk = Desk::new(DUET);
    for (out, damage) in [
        ("shorter", "oops".to_owned()),
        ("longer", "\0".repeat(5000)),
    ] {
        desk.run(out, &[]);
        let log = format!("{out}/metrics.jsonl");
        let text = String::from_utf8(desk.read(&log)).unwrap();
        let damaged = text.replace(text.lines().nth(1).unwrap(), &damage);
        desk.write(&log, &damaged);
        assert_says(&desk.ok(&["report", out]), &["metrics.jsonl:2"]);
        let resumed = said(&desk, &["run", out, "--resume", "--set", "train.steps=4"]);
        assert_says(&resumed, &["metrics.jsonl:2", "Resuming after step 3"]);
        let after = String::from_utf8(desk.read(&log)).unwrap();
        assert!(
            after
                .strip_prefix(&damaged)
                .unwrap()
                .starts_with(r#"{"step":4"#)
        );
    }
}

#[test]
fn every_evaluation_stays() {
    let desk = Desk::new(DUET);
    desk.run("run", &["evals.e.episodes=2"]);
    desk.ok(&["eval", "run"]);
    let first = desk.read("run/eval.json");
    desk.ok(&["eval", "run", "--untrained", "writer"]);
    assert_eq!(desk.read("run/evals/0001.json"), first);
    assert_eq!(desk.read("run/evals/0002.json"), desk.read("run/eval.json"));
    assert_ne!(desk.read("run/eval.json"), first);
}
