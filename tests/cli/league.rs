//! Snapshots in play.

use std::collections::BTreeSet;

use crate::*;

const LEAGUE: &str = "league={ sides = { red = ['writer'], blue = ['critic'] }, \
    payoff = 'mean(letters)', range = [0, 6], snapshot_every = 2, \
    opponents = { latest = 1, uniform = 1, pfsp = 1 } }";

/// Every turn has a reward here, so only a snapshot's lacks an advantage.
fn is_snapshot(turn: &Value) -> bool {
    turn["advantage"].is_null()
}

#[test]
fn one_side_at_most_is_a_snapshot_and_it_is_not_trained() {
    // With one policy for both, it meets its own snapshots.
    for policy in ["roles.critic.policy=second", "roles.critic.policy=first"] {
        let run = Desk::new(DUET).run(
            "run",
            &[LEAGUE, policy, "train.steps=6", "train.tasks_per_step=12"],
        );
        let mut met = BTreeSet::new();
        for (step, turns) in (1..).zip(run.turns.chunk_by(|a, b| a["step"] == b["step"])) {
            let mut all_latest = Vec::new();
            for episode in turns.chunk_by(|a, b| a["episode"] == b["episode"]) {
                let held = episode.iter().find(|turn| is_snapshot(turn));
                for turn in episode {
                    let version = turn["version"].as_u64().unwrap();
                    assert_eq!(
                        is_snapshot(turn),
                        held.is_some_and(|held| held["role"] == turn["role"])
                    );
                    if is_snapshot(turn) {
                        assert!(version < step);
                        met.insert((turn["role"].to_string(), version));
                    } else {
                        assert_eq!(version, step - 1);
                    }
                    if held.is_none() && turn["role"] == "writer" {
                        all_latest.push(number(&turn["reward"]));
                    }
                }
            }
            match run.metrics[step as usize - 1]["latest/letters"].as_f64() {
                Some(logged) => assert!((logged - mean(&all_latest)).abs() < 1e-12),
                None => assert!(all_latest.is_empty()),
            }
        }
        let versions: BTreeSet<_> = met.iter().map(|(_, version)| *version).collect();
        assert_eq!(Vec::from_iter(versions), [0, 2, 4]);
        assert!(met.len() > 4, "both sides were met: {met:?}");
    }
}

/// Random streams do not depend on the weights, so a run that never trains shows what the weights
/// of step 0 reply in each seat.
#[test]
fn a_snapshot_replies_as_it_did_when_it_was_taken() {
    let desk = Desk::new(DUET);
    for train in ["lora", "full"] {
        let kind = format!("policies.first.train={train}");
        let settings = [LEAGUE, &kind, "league.snapshot_every=100", "train.steps=6"];
        let run = desk.run(train, &settings);
        let idle = desk.run(
            &format!("idle-{train}"),
            &[&settings[..], &["turns.writer.reward=0"]].concat(),
        );
        assert_eq!(
            run.weights("snapshots/step-000000", "first"),
            idle.weights("step-000006", "first")
        );
        let late = (run.turns.iter().zip(&idle.turns))
            .filter(|(turn, _)| turn["role"] == "writer" && number(&turn["step"]) > 2.0);
        let mut snapshots = 0;
        for (turn, untrained) in late {
            assert_eq!(turn["logprobs"] == untrained["logprobs"], is_snapshot(turn));
            snapshots += usize::from(is_snapshot(turn));
        }
        assert!(snapshots > 0);
    }
}

#[test]
fn everyone_trains_where_the_task_rules_out_a_side() {
    let settings = [
        LEAGUE,
        "league.opponents={ uniform = 1 }",
        "turns.critic.when=\"task.topic == 'sea'\"",
        "train.tasks_per_step=8",
    ];
    let run = Desk::new(DUET).run("run", &settings);
    let mut topics = BTreeSet::new();
    for episode in run.turns.chunk_by(|a, b| a["episode"] == b["episode"]) {
        let topic = episode[0]["messages"][0]["content"].as_str().unwrap();
        assert_eq!(episode.iter().any(is_snapshot), topic == "sea");
        topics.insert(topic);
    }
    assert_eq!(topics.len(), 2);
}
