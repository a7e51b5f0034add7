//! `[policies]` alone decides what is shared, and what is not shared is not touched.

use crate::support::*;

#[test]
fn training_one_policy_leaves_the_others_bit_for_bit() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let other_model = format!("models.other.source={}", reference_model_toml("qwen2"));
    let layouts: [&[&str]; 5] = [
        &[],
        &["policies.first.train=full"],
        &["policies.first.train=full", "policies.second.train=full"],
        &["policies.second={model='tiny', train='frozen'}"],
        &[&other_model, "policies.second.model=other"],
    ];
    for (index, layout) in layouts.into_iter().enumerate() {
        // The critic's prompt is fixed and its rewards are equal, so nothing should change for it:
        // not its file, and not what the device computes from the weights it holds.
        let mut settings = vec!["turns.critic.reward=1", "turns.critic.prompt=hello"];
        settings.extend(layout);
        let run = dir.run(&format!("run{index}"), &settings);
        assert!(
            run.weights_changed("first") && !run.weights_changed("second"),
            "{layout:?}"
        );
        assert_eq!(run.series("first/grad_norm").len(), 3);
        assert!(run.series("second/grad_norm").is_empty());

        settings.push("turns.writer.reward=1");
        let idle = dir.run(&format!("idle{index}"), &settings);
        let of = |run: &RunLogs, role: &str| {
            let turns = run.turns.iter().filter(|turn| turn["role"] == role);
            turns
                .map(|turn| turn["logprobs"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(of(&run, "critic"), of(&idle, "critic"), "{layout:?}");
        assert_ne!(of(&run, "writer"), of(&idle, "writer"), "{layout:?}");
    }
}

#[test]
fn two_roles_on_one_policy_both_move_it() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let mut seen = Vec::new();
    let silenced: [&[&str]; 3] = [&[], &["turns.writer.reward=1"], &["turns.critic.reward=1"]];
    for (index, silenced) in silenced.into_iter().enumerate() {
        let run = dir.run(
            &format!("run{index}"),
            &[&["roles.critic.policy=first"], silenced].concat(),
        );
        assert!(run.weights_changed("first") && !run.weights_changed("second"));
        let weights = run.weights("step-000003", "first");
        assert!(!seen.contains(&weights));
        seen.push(weights);
    }
}

/// A role with trainable turns counts in its policy's mean even when its advantages are all zero.
#[test]
fn a_shared_policy_averages_over_its_roles() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let norm = |out: &str, reward: &str| {
        dir.run(out, &["roles.critic.policy=first", "train.steps=1", reward])
            .series("first/grad_norm")[0]
    };
    let alone = norm("alone", "turns.critic.reward='none'");
    let beside = norm("beside", "turns.critic.reward=1");
    assert!(
        (alone / beside - 2.0).abs() < 1e-5,
        "{alone} against {beside}"
    );
}

#[test]
fn the_thread_count_and_the_sampling_batch_change_nothing() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let wide = "models.tiny.init={ layers = 1, hidden = 128, heads = 4, context = 96 }";
    let [one, three] = [
        ("1", "train.batch_tokens=8192"),
        ("3", "train.batch_tokens=40"),
    ]
    .map(|(threads, batch)| {
        let mut command = dir.command(&[
            "run",
            "scenario.toml",
            "--out",
            threads,
            "--set",
            wide,
            "--set",
            batch,
        ]);
        assert_success(
            command
                .args(["--device", "cpu"])
                .env("RAYON_NUM_THREADS", threads)
                .output()
                .unwrap(),
        );
        dir.open(threads)
    });
    assert_eq!(one.turns, three.turns);
    assert_eq!(
        one.weights("step-000003", "second"),
        three.weights("step-000003", "second")
    );
    assert_ne!(one.turns, dir.run("seed", &[wide, "seed=1"]).turns);
}
