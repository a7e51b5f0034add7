//! `coevo fork`, `run --from` and frozen roles.

use crate::support::*;

const SIX_STEPS: [&str; 2] = ["train.steps=6", "train.checkpoint_every=3"];

fn fork(dir: &TestDir, step: &str, out: &str, settings: &[&str]) -> RunLogs {
    let mut arguments = vec![
        "fork", "parent", "--step", step, "--out", out, "--device", "cpu",
    ];
    arguments.extend(set_args(settings));
    assert_contains(
        &dir.ok(&arguments),
        &[&format!("Forked from parent at step {step}.")],
    );
    dir.open(out)
}

#[test]
fn a_fork_without_changes_repeats_its_parent_and_one_with_a_new_rate_shares_only_its_past() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let league = "league={ sides = { a = ['writer'], b = ['critic'] }, payoff = 0.5, snapshot_every = 2, cross_play = 1 }";
    let parent = dir.run("parent", &[&SIX_STEPS[..], &[league]].concat());
    let before = dir.read("parent/metrics.jsonl");

    let same = fork(&dir, "3", "same", &[]);
    assert_eq!(dir.read("same/turns.jsonl"), dir.read("parent/turns.jsonl"));
    assert_eq!(
        same.weights("step-000006", "first"),
        parent.weights("step-000006", "first")
    );

    let still = fork(&dir, "3", "still", &["policies.first.lr=0"]);
    assert_eq!(still.metrics[..3], parent.metrics[..3]);
    assert_eq!(
        still.weights("step-000006", "first"),
        parent.weights("step-000003", "first")
    );
    assert_ne!(
        still.weights("step-000006", "second"),
        parent.weights("step-000003", "second")
    );
    assert_eq!(dir.json("still/origins.json")[0]["step"], 3);
    assert_eq!(dir.read("parent/metrics.jsonl"), before);

    assert_contains(
        &dir.text("still/report.html"),
        &["Forked from parent at step 3."],
    );

    // Its settings are its parent's, but its seed is not a new sample.
    assert_contains(
        &dir.ok(&["report", "parent", "same"]),
        &["fork of = parent at step 3"],
    );
    dir.write("same/origins.json", "[{");
    assert_contains(
        &dir.ok(&["report", "parent", "same"]),
        &["fork of = unknown"],
    );
    let again = ["fork", "same", "--set", "train.steps=7", "--out", "again"];
    assert_contains(
        &dir.fails(2, &again),
        &["origins.json: the file is damaged"],
    );

    // It stands alone, and keeps its own settings.
    std::fs::remove_dir_all(dir.path("parent")).unwrap();
    dir.ok(&["run", "still", "--resume", "--set", "train.steps=7"]);
    assert_eq!(
        still.weights("step-000007", "first"),
        still.weights("step-000006", "first")
    );
}

#[test]
fn a_fork_that_cannot_work_is_refused_and_leaves_nothing() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("parent", &SIX_STEPS);
    for (options, cause) in [
        (&["--step", "4"][..], "the saved steps are: 0, 3, 6"),
        (&["--step", "3", "--device", "nonsense"], "--device"),
        (&["--step", "best"], "has no best step"),
        (&[], "no step would be left after step 6"),
        (
            &["--step", "3", "--set", "policies.first.rank=2"],
            "`policies.first.rank` was 8 and is now 2",
        ),
        (
            &["--step", "3", "--set", "policies.third.model=tiny"],
            "`policies.third` was unset",
        ),
        (
            &["--step", "3", "--set", "seed=1"],
            "`seed` decides the random weights of `tiny`",
        ),
    ] {
        let arguments = [&["fork", "parent", "--out", "child"], options].concat();
        assert_contains(&dir.fails(2, &arguments), &[cause]);
        assert!(!dir.path("child").exists());
    }
    let onto_itself = ["fork", "parent", "--step", "3", "--out", "parent"];
    assert_contains(&dir.fails(2, &onto_itself), &["already exists"]);
}

#[test]
fn a_policy_can_start_from_another_runs() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("random", &["train.steps=0"]);
    dir.ok(&[
        "export", "random", "--policy", "first", "--merge", "--out", "model",
    ]);
    let saved = "models.tiny={ source = 'model' }";
    let parent = dir.run("parent", &[&SIX_STEPS[..], &[saved]].concat());
    let from = |text| [&RUN_ARGS[..], &["--from", text, "--set", saved]].concat();
    for (text, cause) in [
        ("parent", "expected POLICY=RUN"),
        ("third=parent:first", "the policies are: first, second"),
        ("first=random", "is not an adapter on a saved model"),
        ("first=parent@last", "a step's number"),
    ] {
        assert_contains(&dir.fails(2, &from(text)), &[cause]);
    }
    let random = [&RUN_ARGS[..], &["--from", "first=parent"]].concat();
    assert_contains(&dir.fails(2, &random), &["trained on another model"]);
    let average = "policies.slow={ model = 'tiny', average_of = 'first', decay = 0.9 }";
    let onto_average = [&from("slow=parent:first")[..], &["--set", average]].concat();
    assert_contains(&dir.fails(2, &onto_average), &["a copy of `first`"]);

    let printed = dir.ok(&from("second=parent:first@3"));
    assert_contains(
        &printed,
        &["Policy second started from first of parent at step 3."],
    );
    let start = dir.open("run").weights("snapshots/step-000000", "second");
    assert_eq!(start, parent.weights("step-000003", "first"));
    dir.ok(&["run", "run", "--resume", "--set", "train.steps=4"]);
}

#[test]
fn a_frozen_role_plays_step_0_of_a_policy_that_another_role_trains() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = ["roles.critic.policy=first", "roles.critic.frozen=true"];
    let run = dir.run("run", &settings);
    for turn in run.turns_at(3) {
        let is_frozen = turn["role"] == "critic";
        assert_eq!(turn["version"], if is_frozen { 0 } else { 2 });
        assert_eq!(turn["advantage"].is_null(), is_frozen);
    }
    // Only the writer's rewards have moved the policy.
    let unscored = dir.run(
        "unscored",
        &["roles.critic.policy=first", "turns.critic.learn=false"],
    );
    assert_eq!(
        run.weights("step-000003", "first"),
        unscored.weights("step-000003", "first")
    );
    for played in [
        &["play", "run"][..],
        &["play", "scenario.toml", "--set", settings[1]],
    ] {
        assert_contains(
            &assert_success(dir.run_with_stdin(played, "")),
            &["critic:"],
        );
    }
}

#[test]
fn freezing_a_role_leaves_its_leagues_turns_and_its_exploiter_as_they_were() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &[
        "train.tasks_per_step=8",
        "roles.writer.frozen=true",
        "policies.hunter={ model = 'tiny', lr = 0.02 }",
        "league={ sides = { a = ['writer'], b = ['critic'] }, payoff = 0.5, cross_play = 1, alternate.every = 1 }",
        "league.exploiters.hunter={ side = 'a', policy = 'hunter', share = 0.5 }",
        "evals.all.episodes=1",
    ]);
    assert_eq!(run.steps_with("second/grad_norm"), [2.0]);
    assert!(run.weights_changed("hunter") && !run.weights_changed("first"));
    assert_contains(&dir.ok(&["report", "run"]), &["frozen at step 0"]);
}

#[test]
fn a_fork_cannot_change_examples_that_only_the_warm_up_used() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let examples = [
        "roles.writer.examples={ prompt = 'a', reply = 'b' }",
        "policies.first.warm_up={ steps = 1, lr = 0.01 }",
    ];
    dir.run("parent", &examples);
    let changed = "roles.writer.examples.reply=c";
    let arguments = [
        "fork", "parent", "--step", "0", "--out", "child", "--set", changed,
    ];
    assert_contains(
        &dir.fails(2, &arguments),
        &["`roles.writer.examples.reply` was"],
    );
    fork(
        &dir,
        "0",
        "child",
        &[changed, "roles.writer.examples.weight=1"],
    );
}

#[test]
fn a_fork_can_make_the_sides_take_turns() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let league = "league={ sides = { a = ['writer'], b = ['critic'] }, payoff = 0.5 }";
    dir.run("parent", &[&SIX_STEPS[..], &[league]].concat());
    let rule = "league.alternate={ every = 2, first = 'b' }";
    let sides = fork(&dir, "3", "turns", &[rule]).series("league/learning_side");
    assert_eq!(sides, [1.0, 1.0, 0.0]);
}
