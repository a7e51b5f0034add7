//! Leagues: snapshots as opponents, alternating sides, fixed opponents and exploiters.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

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
        let run = TestDir::new(WRITER_AND_CRITIC).run(
            "run",
            &[LEAGUE, policy, "train.steps=6", "train.tasks_per_step=12"],
        );
        let mut met = BTreeSet::new();
        for (step, turns) in (1..).zip(run.turns.chunk_by(|a, b| a["step"] == b["step"])) {
            let mut all_latest = Vec::new();
            for episode in turns.chunk_by(|a, b| a["episode"] == b["episode"]) {
                let snapshot = episode.iter().find(|turn| is_snapshot(turn));
                for turn in episode {
                    let version = turn["version"].as_u64().unwrap();
                    assert_eq!(
                        is_snapshot(turn),
                        snapshot.is_some_and(|snapshot| snapshot["role"] == turn["role"])
                    );
                    if is_snapshot(turn) {
                        assert!(version < step);
                        met.insert((turn["role"].to_string(), version));
                    } else {
                        assert_eq!(version, step - 1);
                    }
                    if snapshot.is_none() && turn["role"] == "writer" {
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
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for train in ["lora", "full"] {
        let kind = format!("policies.first.train={train}");
        let settings = [LEAGUE, &kind, "league.snapshot_every=100", "train.steps=6"];
        let run = dir.run(train, &settings);
        let idle = dir.run(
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
    let run = TestDir::new(WRITER_AND_CRITIC).run("run", &settings);
    let mut topics = BTreeSet::new();
    for episode in run.turns.chunk_by(|a, b| a["episode"] == b["episode"]) {
        let topic = episode[0]["messages"][0]["content"].as_str().unwrap();
        assert_eq!(episode.iter().any(is_snapshot), topic == "sea");
        topics.insert(topic);
    }
    assert_eq!(topics.len(), 2);
}

#[test]
fn sides_take_turns_by_the_clock_or_by_a_metric() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run(
        "clock",
        &[
            LEAGUE,
            "train.steps=5",
            "league.alternate={ first = 'blue', every = 2 }",
        ],
    );
    assert_eq!(
        [
            run.steps_with("second/grad_norm"),
            run.steps_with("first/grad_norm")
        ],
        [vec![1.0, 2.0, 5.0], vec![3.0, 4.0]]
    );
    // The mean of the last two steps first reaches 3.5 after step 4.
    let until = "league.alternate={ until.red = 'clock >= 3.5', window = 2 }";
    let run = dir.run(
        "metric",
        &[LEAGUE, "train.steps=6", "metrics.clock=step", until],
    );
    assert_eq!(
        run.series("league/learning_side"),
        [0.0, 0.0, 0.0, 0.0, 1.0, 1.0]
    );
    assert_eq!(run.steps_with("second/grad_norm"), [5.0, 6.0]);
}

#[test]
fn roles_exchange_policies_and_a_snapshot_keeps_the_one_it_had() {
    let exchange = "train.exchange={ roles = ['writer', 'critic'], every = 2 }";
    let run = TestDir::new(WRITER_AND_CRITIC).run(
        "run",
        &[LEAGUE, exchange, "train.steps=6", "train.tasks_per_step=8"],
    );
    for turn in &run.turns {
        let step = number(&turn[if is_snapshot(turn) { "version" } else { "step" }]);
        let exchanged = step == 3.0 || step == 4.0;
        assert_eq!(
            turn["policy"] == "first",
            (turn["role"] == "writer") != exchanged,
            "{turn}"
        );
    }
}

#[test]
fn fixed_opponents_and_exploiters_take_a_sides_seats() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run(
        "run",
        &[
            LEAGUE,
            "policies.old={ model = 'tiny', train = 'frozen' }",
            "policies.hunter={ model = 'tiny', lr = 0.02 }",
            "league.opponents={ uniform = 1, nash = 1 }",
            "league.cross_play=2",
            "league.snapshot_every=100",
            "league.fixed={ rote.writer.script = 'abc', relic.critic.policy = 'old' }",
            "league.exploiters.hunt={ side = 'red', policy = 'hunter', every = 3, win = 1 }",
            "train={ steps = 6, tasks_per_step = 32 }",
        ],
    );
    let of = |policy: Value| {
        run.turns
            .iter()
            .filter(move |turn| turn["policy"] == policy)
    };
    assert!(
        of(Value::Null).count() > 0
            && of(Value::Null).all(|turn| turn["text"] == "abc" && is_snapshot(turn))
    );
    assert!(of("old".into()).count() > 0 && of("old".into()).all(|turn| turn["role"] == "critic"));
    // The exploiter trains, joins the pool after step 3, and is then met there.
    assert_eq!(run.steps_with("hunter/grad_norm").len(), 6);
    let met: Vec<_> = of("hunter".into())
        .filter(|turn| is_snapshot(turn))
        .collect();
    assert!(!met.is_empty() && met.iter().all(|turn| turn["version"] == 3));
    let first = run.weights("snapshots/step-000000", "hunter");
    assert_ne!(
        run.weights("snapshots/step-000006", "hunter"),
        first,
        "it is copied before it is reset"
    );
    assert_eq!(run.weights("step-000006", "hunter"), first);
    assert_eq!(run.series("league/hunt/win_rate").len(), 6);
}
