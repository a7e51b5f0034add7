//! Advantages and metrics, recomputed from the logged turns.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::*;

/// Checks each advantage against the turns that have the same `group`.
fn assert_grouped(run: &RunLogs, group: impl Fn(&Value) -> String) {
    let mut groups: BTreeMap<String, Vec<&Value>> = BTreeMap::new();
    for turn in &run.turns {
        if turn["reward"].is_null() {
            assert!(turn["advantage"].is_null());
        } else {
            let key = format!("{} {} {}", turn["step"], turn["role"], group(turn));
            groups.entry(key).or_default().push(turn);
        }
    }
    let mut moving = 0;
    for turns in groups.values() {
        let rewards: Vec<f64> = turns.iter().map(|turn| number(&turn["reward"])).collect();
        let squares: f64 = rewards
            .iter()
            .map(|reward| (reward - mean(&rewards)).powi(2))
            .sum();
        let deviation = (squares / (rewards.len() as f64 - 1.0).max(1.0)).sqrt();
        for (turn, reward) in turns.iter().zip(&rewards) {
            let expected = (reward - mean(&rewards)) / (deviation + 1e-6);
            assert!(
                (number(&turn["advantage"]) - expected).abs() < 1e-9,
                "{turn}"
            );
            moving += usize::from(expected != 0.0);
        }
    }
    assert!(moving > 10);
}

#[test]
fn a_turn_is_compared_within_its_nearest_fork() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let unscored = "turns.critic.reward='none if letters == 2 or capitals == 2 else capitals'";
    let run = dir.run("forks", &[unscored]);
    assert!(run.turns.iter().any(|turn| turn["reward"].is_null()));
    assert_grouped(&run, |turn| {
        format!("{} {}", turn["episode"], turn["parent"])
    });
    // The critic no longer forks, so the writer's fork is its nearest.
    assert_grouped(&dir.run("above", &["turns.critic.samples=1"]), |turn| {
        turn["episode"].to_string()
    });
    let unforked = ["turns.critic.samples=1", "turns.writer.samples=1"];
    assert_grouped(&dir.run("step", &unforked), |_| String::new());
}

#[test]
fn greedy_frozen_and_scripted_turns_are_scored_but_not_trained() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let players = [
        "roles.critic.temperature=0",
        "policies.second={ model = 'tiny', train = 'frozen' }",
        "roles.critic={ script = \"{{ pick(['A', 'b']) }}\" }",
    ];
    for (index, player) in players.into_iter().enumerate() {
        let run = dir.run(&format!("run{index}"), &[player]);
        for turn in &run.turns {
            assert!(turn["reward"].is_number());
            assert_eq!(
                turn["advantage"].is_null(),
                turn["role"] == "critic",
                "{player}"
            );
        }
        assert!(run.weights_changed("first") && !run.weights_changed("second"));
    }
}

#[test]
fn a_steps_metrics_are_the_means_of_its_turns() {
    let run = TestDir::new(WRITER_AND_CRITIC).run("run", &[]);
    assert_eq!(run.series("step"), [1.0, 2.0, 3.0]);
    let metrics = &run.metrics[1];
    let turns = || run.turns_at(2);
    let length = |turn: &Value| turn["token_ids"].as_array().unwrap().len() as f64;
    let critic: Vec<_> = turns().filter(|turn| turn["role"] == "critic").collect();
    let reward = mean(
        &critic
            .iter()
            .map(|turn| number(&turn["reward"]))
            .collect::<Vec<_>>(),
    );
    for (name, expected) in [
        ("critic/reward", reward),
        ("capitals", reward),
        (
            "critic/tokens",
            mean(&critic.iter().map(|turn| length(turn)).collect::<Vec<_>>()),
        ),
        ("total/turns", 4.0 * (4.0 + 12.0)),
        ("total/sampled_tokens", turns().map(length).sum()),
    ] {
        assert!((number(&metrics[name]) - expected).abs() < 1e-12, "{name}");
    }
    // A random model is nearly uniform over its 260 tokens.
    let entropy = number(&metrics["critic/entropy"]);
    assert!(5.2 < entropy && entropy < 260f64.ln());
    assert!(turns().all(|turn| turn["version"] == 1));
}

#[test]
fn an_evaluation_changes_nothing_and_repeats_its_draws() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let plain = dir.run("plain", &[]);
    let evaluated = dir.run(
        "evaluated",
        &[
            "policies.old={ model = 'tiny', train = 'frozen' }",
            "evals.now={ episodes = 20, every = 2 }",
            "evals.then={ episodes = 20, set = { 'roles.writer.policy' = 'old' } }",
        ],
    );
    assert_eq!(plain.turns, evaluated.turns);
    assert_eq!(
        plain.weights("step-000003", "first"),
        evaluated.weights("step-000003", "first")
    );
    let steps = evaluated
        .metrics
        .iter()
        .filter(|step| step["eval/now/letters"].is_number());
    assert_eq!(
        steps.map(|step| number(&step["step"])).collect::<Vec<_>>(),
        [0.0, 2.0, 3.0]
    );
    let now = evaluated.series("eval/now/letters");
    let then = evaluated.series("eval/then/letters");
    assert!(
        now[0] != now[2] && then.len() == 2 && then[0] == then[1],
        "{now:?} {then:?}"
    );
}

/// The advantages of one step's turns, in order.
fn advantages(run: &RunLogs, step: u64) -> Vec<Option<f64>> {
    run.turns_at(step)
        .map(|turn| turn["advantage"].as_f64())
        .collect()
}

#[test]
fn advantage_terms_by_hand() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    // One episode a step: a writer that earns 4 x step, and two critics that earn 1.
    let fixed = [
        "train={ steps = 2, tasks_per_step = 1 }",
        "turns.writer.samples=1",
        "turns.critic.samples=2",
        "turns.writer.reward=4 * step",
        "turns.critic.reward=1",
        "roles.critic.advantage=[{ by = ['episode'], scale = 'none', among = \"role == 'writer'\" }]",
    ];
    let team = "league={ sides = { all = ['writer', 'critic'], none = ['idle'] }, payoff = 0, opponents.latest = 1 }";
    let table: [(&[&str], [f64; 2]); 5] = [
        (
            &[
                "roles.idle.script=x",
                team,
                "roles.writer.advantage=[{ by = ['episode', 'team'], scale = 'none' }]",
            ],
            [4.0 - 2.0, 8.0 - 10.0 / 3.0],
        ),
        (
            &["roles.writer.advantage=[{ by = ['episode', 'team'], scale = 'none' }]"],
            [0.0, 0.0],
        ),
        (
            &["roles.writer.advantage=[{ by = [], baseline = 'leave-one-out', scale = 'none' }]"],
            [3.0, 7.0],
        ),
        (
            &[
                "roles.writer.advantage=[{ by = ['role'], baseline = 'moving', decay = 0.75, scale = 'none' }]",
            ],
            [4.0, 7.0],
        ),
        (
            &[
                "roles.writer.advantage=[{ baseline = 'none', scale = 'none', weight = 0.5 }, { baseline = 'none', of = '-step' }]",
            ],
            [1.0, 2.0],
        ),
    ];
    for (index, (settings, writer)) in table.into_iter().enumerate() {
        let run = dir.run(&format!("run{index}"), &[&fixed[..], settings].concat());
        for (step, writer) in (1..).zip(writer) {
            let critic = 1.0 - 4.0 * step as f64;
            let errors = advantages(&run, step)
                .into_iter()
                .zip([writer, critic, critic])
                .map(|(a, b)| (a.unwrap() - b).abs());
            assert!(
                errors.sum::<f64>() < 1e-9,
                "{settings:?}: {:?}",
                advantages(&run, step)
            );
        }
    }
    let run = dir.run(
        "late",
        &[&fixed[..], &["turns.critic.learn=step > 1"]].concat(),
    );
    assert_eq!(
        [advantages(&run, 1)[1], advantages(&run, 2)[1]],
        [None, Some(-7.0)]
    );
}
