//! Loss settings and examples. `checks/test_replay.py` holds their arithmetic against PyTorch.

use crate::support::*;

#[test]
fn a_clip_binds_only_once_the_weights_have_moved() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    assert!(
        dir.fails(
            2,
            &["check", "scenario.toml", "--set", "policies.first.clip=0.1"]
        )
        .contains("always 1")
    );
    for ratio in ["token", "sequence"] {
        let clipped = |out: &str, clip: &str| {
            let policy = format!(
                "policies.first={{ model = 'tiny', lr = 0.02, epochs = 3, ratio = '{ratio}', clip = {clip} }}"
            );
            dir.run(&format!("{ratio}-{out}"), &[&policy])
                .series("first/clipped")[0]
        };
        let tight = clipped("tight", "[3e-4, 4e-4]");
        let upper = clipped("upper", "[1, 4e-4]");
        let loose = clipped("loose", "[1, 99]");
        assert!(
            tight > upper && upper > 0.1 && loose == 0.0,
            "{ratio}: {tight} {upper} {loose}"
        );
    }
}

#[test]
fn a_turns_own_clip_takes_the_place_of_its_policys() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let own = "turns.writer.clip='[0.01, ramp(0.03, 0.01, (0.55 - 0.3) / 0.5)]'";
    assert_contains(
        &dir.fails(2, &run_args("cpu", "one", &[own])),
        &["always 1"],
    );
    let weights = |out, clip| {
        let run = dir.run(out, &["policies.first.epochs=3", "train.steps=1", clip]);
        run.weights("step-000001", "first")
    };
    let expected = weights("policy", "policies.first.clip=[0.01, 0.02]");
    assert_eq!(weights("turn", own), expected);
    assert_ne!(weights("none", "turns.writer.clip='none'"), expected);
    let bad = ["policies.first.epochs=3", "turns.writer.clip='[1, 2, 3]'"];
    assert_contains(
        &dir.fails(2, &run_args("cpu", "bad", &bad)),
        &["like [0.2, 0.28]"],
    );
}

#[test]
fn a_band_masks_the_tokens_that_have_moved_and_excludes_clipping() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let masked = |out, band| {
        let run = dir.run(
            out,
            &[
                "train={ steps = 4, max_staleness = 2 }",
                "policies.first.epochs=2",
                band,
            ],
        );
        run.series("first/truncated")
    };
    let narrow = masked("narrow", "train.importance_band=[0.999, 1.001]");
    assert!(narrow[0] == 0.0 && narrow[3] > 0.5, "{narrow:?}");
    assert_eq!(masked("wide", "train.importance_band=[0, 1e9]"), [0.0; 4]);
    dir.ok(&["run", "wide", "--resume", "--set", "train.steps=5"]);
    for (setting, cause) in [
        ("train.importance_band=[2, 6]", "like [0.7, 6]"),
        ("train.importance_cap=3", "takes its place"),
        ("policies.first.clip=0.1", "the place of clipping"),
        ("turns.writer.clip=0.1", "the place of clipping"),
    ] {
        let settings = [
            "train.importance_band=[0.7, 6]",
            "policies.first.epochs=2",
            setting,
        ];
        assert_contains(&dir.fails(2, &run_args("cpu", "bad", &settings)), &[cause]);
    }
}

#[test]
fn a_step_is_refilled_until_enough_episodes_have_a_signal() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = |out, reward: &str| {
        let turns = format!(
            "turns=[{{ role = 'writer', prompt = 'Go.', samples = 3, reward = \"{reward}\" }}]"
        );
        dir.run(
            out,
            &[
                &turns,
                "metrics={}",
                "train={ steps = 6, tasks_per_step = 2, refill = 8 }",
            ],
        )
    };
    assert_eq!(run("constant", "1").series("total/episodes"), [16.0; 6]);
    assert_eq!(
        run("varied", "this.logprob").series("total/episodes"),
        [2.0; 6]
    );
    // Only a task of the sea has a signal. If groups mixed across batches, the sky's would too.
    let half = run("half", "this.logprob if task.topic == 'sea' else 0");
    let played = half.series("total/episodes");
    assert!(
        played.iter().any(|&episodes| episodes > 2.0) && !played.contains(&16.0),
        "{played:?}"
    );
    let trained = half
        .turns
        .iter()
        .filter(|turn| turn["advantage"].is_number());
    let rewards = Vec::from_iter(trained.map(|turn| number(&turn["reward"])));
    assert!(rewards.len() >= 6 * 2 * 3 && !rewards.contains(&0.0));

    // With no `samples` a group spans the step, and the success that a refill finds must be trained on.
    let turns = "turns=[{ role = 'writer', prompt = 'Go.', reward = 'pick(range(8)) == 0' }]";
    let sparse = dir.run(
        "sparse",
        &[turns, "metrics={}", "train={ steps = 6, refill = 8 }"],
    );
    let successes = Vec::from_iter(sparse.turns.iter().filter(|turn| turn["reward"] == 1.0));
    assert!(successes.iter().any(|turn| number(&turn["episode"]) >= 4.0));
    assert!(
        successes
            .iter()
            .all(|turn| number(&turn["advantage"]) > 0.0)
    );
}

#[test]
fn a_role_that_gives_every_prompt_one_reply_is_reported() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let warns = |out, choices: &str| {
        let turns = format!(
            "turns=[{{ role = 'writer', prompt = '{{{{ task.topic }}}}', choices = \"{choices}\", samples = 2, reward = 1 }}]"
        );
        let settings = [&*turns, "metrics={}", "train.steps=16"];
        dir.stderr_of(&run_args("cpu", out, &settings))
            .contains("the same reply")
    };
    assert!(warns("constant", "['Yes']") && !warns("varied", "['Yes', 'No']"));
}

#[test]
fn each_role_of_a_shared_policy_has_a_gradient_norm() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let alone = dir.run(
        "alone",
        &["roles.critic.policy=first", "turns.critic.learn=false"],
    );
    let shared = dir.run("shared", &["roles.critic.policy=first"]);
    assert_eq!(
        alone.series("writer/role_grad_norm"),
        alone.series("first/grad_norm")
    );
    // The same first turns, with half the weight.
    let halved =
        shared.series("writer/role_grad_norm")[0] / alone.series("writer/role_grad_norm")[0];
    assert!((halved - 0.5).abs() < 1e-5 && shared.series("critic/role_grad_norm")[0] > 0.0);
}

const ECHO: &str = r#"
    models.tiny.init = { layers = 1, hidden = 32, heads = 2 }
    policies.only = { model = "tiny", train = "full", lr = 0.01 }
    roles.pupil = { policy = "only", temperature = 0, max_tokens = 4, examples = { file = "e.jsonl", messages = "task.messages" } }
    tasks.draw.word = ["a", "b"]
    turns = [{ role = "pupil", prompt = "{{ task.word }}" }]
    metrics.right = "pupil[0] == {'a': 'yes', 'b': 'no'}[task.word]"
    evals.test.episodes = 8
"#;

#[test]
fn examples_teach_before_the_steps_or_during_them() {
    let dir = TestDir::new(ECHO);
    let example = |ask, reply| {
        format!(
            r#"{{"messages": [{{"role": "user", "content": "{ask}"}}, {{"role": "assistant", "content": "{reply}"}}]}}"#
        )
    };
    dir.write(
        "e.jsonl",
        &[example("a", "yes"), example("b", "no")].join("\n"),
    );
    assert!(
        dir.fails(2, &["check", "scenario.toml"])
            .contains("no effect")
    );
    let before = dir.run(
        "before",
        &[
            "policies.only.warm_up={ steps = 80, lr = 0.01 }",
            "train.steps=3",
        ],
    );
    assert_eq!(before.series("eval/test/right"), [1.0, 1.0]);
    assert!(!before.weights_changed("only"));
    let during = dir.run(
        "during",
        &["roles.pupil.examples.weight=1", "train.steps=80"],
    );
    assert_eq!(during.series("eval/test/right"), [0.0, 1.0]);
    // A random model is nearly uniform over its 260 tokens.
    assert!((during.series("pupil/example_loss")[0] - 260f64.ln()).abs() < 0.5);

    dir.write(
        "e.jsonl",
        "\n{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}]}",
    );
    let message = dir.fails(
        2,
        &[
            "check",
            "scenario.toml",
            "--set",
            "roles.pupil.examples.weight=1",
        ],
    );
    assert!(
        message.contains("e.jsonl:2") && message.contains("not the assistant's"),
        "{message}"
    );
}

#[test]
fn a_group_that_spans_roles_is_equal_only_if_all_its_turns_are() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let trained = |out: &str, reward: &str| {
        let settings = [
            "turns.writer.samples=1",
            "turns.critic.samples=1",
            "turns.critic.reward=0",
            reward,
            "roles.writer.advantage=[{ by = ['episode'] }]",
            "policies.first.drop_equal_groups=true",
        ];
        dir.run(out, &settings).turns[0]["advantage"].is_number()
    };
    assert!(
        trained("apart", "turns.writer.reward=1") && !trained("equal", "turns.writer.reward=0")
    );
}
