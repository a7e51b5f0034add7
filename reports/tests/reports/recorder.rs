//! The exact bytes of the logs.

use std::fs;

use coevo_reports::{RunFolder, StepMetrics, TurnRecord};
use tempfile::tempdir;

use crate::support::turn;

#[test]
fn a_step_puts_these_exact_lines_on_disk() {
    let dir = tempdir().unwrap();
    let run = RunFolder::create(dir.path()).unwrap();
    let mut recorder = run.recorder().unwrap();
    let scripted = TurnRecord {
        policy: None,
        version: None,
        ..turn(1, 2, 0, "ask", "a\nb")
    };
    let sampled = TurnRecord {
        parent: Some(0),
        messages: Vec::new(),
        reward: Some(1.0),
        advantage: Some(-0.5),
        prompt_ids: Some([1, 2][..].into()),
        token_ids: Some([3][..].into()),
        logprobs: Some([-0.1][..].into()),
        ..turn(1, 2, 1, "reply", "c")
    };
    recorder.log_turn(&scripted).unwrap();
    recorder.log_turn(&sampled).unwrap();
    let values = [
        ("turns", 2.0),
        ("red/grad_norm", f64::NAN),
        ("step", 9.0),
        ("attacker/reward", 0.25),
        ("huge", 1e30),
    ];
    let values = values.map(|(key, value)| (key.into(), value)).into();
    recorder.log_step(&StepMetrics { step: 1, values }).unwrap();

    let read = |name| fs::read_to_string(run.path().join(name)).unwrap();
    assert_eq!(
        read("metrics.jsonl"),
        "{\"step\":1,\"turns\":2,\"attacker/reward\":0.25,\"huge\":1e+30}\n"
    );
    assert_eq!(
        read("turns.jsonl"),
        concat!(
            r#"{"step":1,"episode":2,"node":0,"parent":null,"id":"ask","role":"attacker","#,
            r#""policy":null,"version":null,"messages":[{"role":"user","content":"Begin."}],"#,
            r#""text":"a\nb","reward":null,"advantage":null}"#,
            "\n",
            r#"{"step":1,"episode":2,"node":1,"parent":0,"id":"reply","role":"attacker","#,
            r#""policy":"red","version":0,"messages":[],"text":"c","reward":1.0,"advantage":-0.5,"#,
            r#""prompt_ids":[1,2],"token_ids":[3],"logprobs":[-0.1]}"#,
            "\n",
        )
    );
}
