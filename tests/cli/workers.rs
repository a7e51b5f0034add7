//! Several workers in one process share the sampling and the gradients, and change only the rounding.

use crate::support::*;

/// Enough different prompts for every worker to get some.
const TOPICS: &str = "tasks.draw.topic=['sea', 'sky', 'sand', 'salt', 'a long shore']";

fn run_on(dir: &TestDir, devices: &str, out: &str, settings: &[&str]) -> RunLogs {
    dir.ok(&run_args(devices, out, settings));
    dir.open(out)
}

/// Adam's first moments. After one update they are a tenth of the clipped gradient.
fn moments(run: &RunLogs, step: u64, policy: &str) -> Vec<f64> {
    let bytes = run.weights(&format!("step-{step:06}/optimizers"), policy);
    tensor_values(&bytes, |name| name.ends_with(".first"))
}

/// The length of the difference, as a share of the length of `expected`.
fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let apart = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2));
    let whole: f64 = expected.iter().map(|value| value * value).sum();
    assert!(whole > 0.0, "there is nothing to compare");
    (apart.sum::<f64>() / whole).sqrt()
}

/// Both runs end at `step`. The moments give the gradient's direction, and its norm undoes the clipping.
#[track_caller]
fn assert_same_update(split: &RunLogs, whole: &RunLogs, step: u64, error: f64) {
    let out = &split.folder;
    assert!(split.turns == whole.turns, "{out:?} has other turns");
    for policy in ["first", "second"] {
        let norm = format!("{policy}/grad_norm");
        let apart = [
            relative_error(&moments(split, step, policy), &moments(whole, step, policy)),
            relative_error(&split.series(&norm), &whole.series(&norm)),
        ];
        assert!(
            apart.iter().all(|apart| *apart < error),
            "{out:?}, {policy}: {apart:?}"
        );
    }
}

#[test]
fn a_split_step_has_the_same_turns_and_the_same_gradient() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for train in ["lora", "full"] {
        let kinds = ["first", "second"].map(|policy| format!("policies.{policy}.train={train}"));
        let settings = [TOPICS, "train.steps=1", &kinds[0], &kinds[1]];
        let whole = run_on(&dir, "cpu", train, &settings);
        for devices in ["cpu,cpu", "cpu, cpu, cpu"] {
            let split = run_on(&dir, devices, &format!("{train} {devices}"), &settings);
            assert_same_update(&split, &whole, 1, 1e-5);
            // The sum is in another order, which shows that the work was split at all.
            assert_ne!(moments(&split, 1, "second"), moments(&whole, 1, "second"));
        }
    }
}

#[test]
fn a_prompts_samples_stay_on_one_worker_while_the_others_idle() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = [
        "tasks.draw.topic=['sea']",
        "train={ steps = 1, tasks_per_step = 2 }",
    ];
    let whole = run_on(&dir, "cpu", "whole", &settings);
    // The writer has one prompt, and the critic eight.
    let split = run_on(&dir, &["cpu"; 10].join(","), "split", &settings);
    assert_same_update(&split, &whole, 1, 1e-5);
    assert_eq!(moments(&split, 1, "first"), moments(&whole, 1, "first"));
}

/// Each of these needs log-probabilities from the workers, back in the order of the turns.
#[test]
fn kl_and_several_epochs_survive_the_split() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = [
        TOPICS,
        "train.steps=1",
        "policies.first={ model = 'tiny', lr = 0.01, kl = 0.5, entropy = 0.01, epochs = 3 }",
        "policies.second={ model = 'tiny', lr = 0.01, kl = 0.5, epochs = 2, minibatches = 2, ratio = 'sequence' }",
    ];
    let whole = run_on(&dir, "cpu", "whole", &settings);
    let split = run_on(&dir, "cpu,cpu,cpu", "split", &settings);
    assert_same_update(&split, &whole, 1, 1e-3);
    for name in ["first/kl", "second/kl"] {
        let apart = relative_error(&split.series(name), &whole.series(name));
        assert!(apart < 1e-3, "{name}: {apart}");
    }
}

#[test]
fn every_worker_gets_each_new_version_and_each_snapshot() {
    let league = "league={ sides = { red = ['writer'], blue = ['critic'] }, \
        payoff = 'mean(letters)', range = [0, 6], snapshot_every = 2, \
        opponents = { latest = 1, uniform = 1 } }";
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = [TOPICS, league, "train={ steps = 4, tasks_per_step = 8 }"];
    let whole = run_on(&dir, "cpu", "whole", &settings);
    let split = run_on(&dir, "cpu,cpu", "split", &settings);
    assert_eq!(split.turns.len(), whole.turns.len());
    // Rounding may tip a draw, and the turns after it, but old weights would change most of them.
    let alike = split
        .turns
        .iter()
        .zip(&whole.turns)
        .filter(|(ours, theirs)| {
            let [found, expected] = [ours, theirs].map(|turn| number(&turn["logprobs"][0]));
            ours["version"] == theirs["version"] && (found - expected).abs() < 1e-3
        });
    assert!(alike.count() * 10 > whole.turns.len() * 9);
    assert_eq!(split.series("first/logprob_gap"), [0.0; 4]);
}

#[test]
fn a_split_run_repeats_whatever_the_thread_count() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = [
        TOPICS,
        "models.tiny.init.hidden=128",
        "policies.second.train=full",
    ];
    let [one, many] = ["1", "4"].map(|threads| {
        let mut command = dir.command(&run_args("cpu,cpu,cpu", threads, &settings));
        assert_success(command.env("RAYON_NUM_THREADS", threads).output().unwrap());
        dir.open(threads)
    });
    assert!(one.turns == many.turns);
    for policy in ["first", "second"] {
        assert!(one.weights_changed(policy));
        assert!(one.weights("step-000003", policy) == many.weights("step-000003", policy));
    }
}

#[test]
fn a_models_own_devices_come_before_the_option() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let two = [
        TOPICS,
        "train.steps=1",
        "models.other.init={ layers = 1, hidden = 16, heads = 2 }",
        "policies.second.model=other",
    ];
    let own = [&two[..], &["models.other.device='cpu,cpu,cpu'"]].concat();
    let message = dir.stderr_of(&run_args("cpu,cpu", "own", &own));
    assert!(
        message.contains("tiny on cpu,cpu, other on cpu,cpu,cpu)"),
        "{message}"
    );
    let own = dir.open("own");
    for (policy, devices) in [("first", "cpu,cpu"), ("second", "cpu,cpu,cpu")] {
        let all = run_on(&dir, devices, policy, &two);
        assert_eq!(moments(&own, 1, policy), moments(&all, 1, policy));
    }
}

#[test]
fn a_run_resumes_on_other_devices() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let whole = run_on(&dir, "cpu,cpu", "whole", &[TOPICS, "train.steps=2"]);
    for (out, devices, setting) in [
        ("fewer", "cpu", "train.steps=2"),
        ("more", "cpu,cpu,cpu", "train.steps=2"),
        ("own", "cpu", "models.tiny.device='cpu,cpu,cpu'"),
    ] {
        run_on(&dir, "cpu,cpu", out, &[TOPICS, "train.steps=1"]);
        let mut resume = run_args(devices, out, &[TOPICS, "train.steps=2", setting]);
        resume.push("--resume");
        let message = dir.stderr_of(&resume);
        assert!(message.contains("Resuming after step 1"), "{message}");
        assert_same_update(&dir.open(out), &whole, 2, 1e-5);
    }
}

/// Checks that the run is refused as bad input with these words, and leaves nothing behind.
#[track_caller]
fn assert_refused(dir: &TestDir, arguments: &[&str], words: &str) {
    let message = dir.fails(2, arguments);
    assert!(message.contains(words), "no {words:?} in:\n{message}");
    assert!(!dir.path("run").exists());
}

#[test]
fn a_bad_list_of_devices_is_refused() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (devices, wrong) in [
        ("cpu,tpu", "tpu"),
        ("cpu,", ""),
        (",cpu", ""),
        ("cpu;cpu", "cpu;cpu"),
        ("cpu,cuda:x", "cuda:x"),
    ] {
        let words = format!("--device: `{wrong}` is not a device");
        assert_refused(&dir, &run_args(devices, "run", &[]), &words);
        let own = format!("models.tiny.device='{devices}'");
        assert_refused(&dir, &run_args("cpu", "run", &[&own]), "`device` must be");
    }
}

#[test]
fn a_models_workers_count_only_on_ray() {
    const WARNING: &str = "`models.tiny.workers` counts only with --ray";
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let pinned = "models.tiny.workers=2";
    assert!(
        dir.ok(&["check", "scenario.toml", "--set", pinned])
            .contains(WARNING)
    );
    assert!(!dir.ok(&["check", "scenario.toml"]).contains(WARNING));
    let message = dir.stderr_of(&run_args("cpu", "pinned", &[pinned]));
    assert!(
        message.contains(WARNING) && message.contains("(tiny on cpu)"),
        "{message}"
    );
    let none = run_args("cpu", "run", &["models.tiny.workers=0"]);
    assert_refused(&dir, &none, "`workers` must be a whole number from 1");
}

/// All of these are refused while the run is planned, before Python is looked for.
#[test]
fn workers_that_do_not_fit_the_models_are_refused() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let other = "models.other.init={ layers = 1, hidden = 16, heads = 2 }";
    let used = "policies.second.model=other";
    let pinned = "models.tiny.workers=2";
    for (workers, devices, settings, words) in [
        (
            "1",
            "cpu",
            &[pinned][..],
            "--workers 1: the models' `workers` add up to 2",
        ),
        (
            "3",
            "cpu",
            &[pinned],
            "--workers 3: the models' `workers` add up to 2",
        ),
        (
            "2",
            "cpu",
            &[pinned, other, used],
            "take 2, and the other models need one more",
        ),
        (
            "4",
            "cpu",
            &[pinned, other, used, "models.other.workers=1"],
            "add up to 3",
        ),
        (
            "2",
            "cpu",
            &[other, used, "models.other.device=cuda"],
            "on other devices",
        ),
        ("2", "cpu,cuda", &[], "is not a kind of Ray worker"),
        ("0", "cpu", &[], "--workers"),
    ] {
        let mut arguments = run_args(devices, "run", settings);
        arguments.extend(["--ray", "local", "--workers", workers]);
        assert_refused(&dir, &arguments, words);
    }
    for (option, needed) in [
        (["--workers", "2"], "--ray"),
        (["--worker-cpus", "2"], "--ray"),
        (["--ray", "local"], "--workers"),
    ] {
        let arguments = [&run_args("cpu", "run", &[])[..], &option].concat();
        assert_refused(&dir, &arguments, needed);
    }
}

/// One worker pauses its batch to take in the next turns. Two workers do not, and nor does a small cache.
#[test]
fn pausing_a_batch_changes_no_reply() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let uneven = [
        TOPICS,
        "models.tiny.init.context=512",
        "roles.writer={ policy = 'first', max_tokens = 70, stop = ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i', 'j', 'k', 'l'] }",
        "roles.critic.max_tokens=40",
        "train={ steps = 1, tasks_per_step = 2 }",
        "log.tokens=true",
    ];
    let paused = run_on(&dir, "cpu", "paused", &uneven);
    let written = paused.turns.iter().filter(|turn| turn["role"] == "writer");
    let lengths = Vec::from_iter(written.map(|turn| turn["token_ids"].as_array().unwrap().len()));
    assert!(
        lengths.iter().any(|&n| n < 16) && lengths.iter().any(|&n| n > 32),
        "{lengths:?}"
    );
    assert!(paused.turns == run_on(&dir, "cpu,cpu", "two", &uneven).turns);
    let small = run_on(
        &dir,
        "cpu",
        "small",
        &[&uneven[..], &["train.batch_tokens=100"]].concat(),
    );
    assert!(paused.turns == small.turns);
    assert_eq!(
        paused.weights("step-000001", "second"),
        small.weights("step-000001", "second")
    );
}

#[test]
fn separate_samplers_change_where_the_work_is_done_and_not_its_result() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = ["train.max_staleness=1", "train.separate_samplers=true"];
    dir.ok(&run_args("cpu,cpu", "divided", &settings));
    let divided = dir.open("divided");
    assert_eq!(divided.series("total/worker_samplers"), [1.0; 3]);
    // One worker computes each whole gradient, so the sums round as they do with one worker in all.
    let weights = |run: &RunLogs| run.weights("step-000003", "first");
    assert_eq!(
        weights(&divided),
        weights(&dir.run("alone", &settings[..1]))
    );
    dir.ok(&run_args("cpu,cpu", "shared", &settings[..1]));
    assert_ne!(weights(&divided), weights(&dir.open("shared")));

    assert_contains(
        &dir.stderr_of(&run_args("cpu", "one", &settings)),
        &["several workers"],
    );
    assert_contains(
        &dir.fails(2, &run_args("cpu,cpu", "waiting", &settings[1..])),
        &["`max_staleness`"],
    );
}

#[test]
fn splitting_the_layers_changes_no_byte() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = [
        TOPICS,
        "models.tiny.init.layers=4",
        "policies.second.train=full",
    ];
    let whole = run_on(&dir, "cpu,cpu", "whole", &settings);
    let message = dir.stderr_of(&run_args("cpu+cpu+cpu, CPU + cpu", "split", &settings));
    assert_contains(&message, &["tiny on cpu+cpu+cpu,cpu+cpu"]);
    let split = dir.open("split");
    assert!(split.turns == whole.turns);
    for policy in ["first", "second"] {
        assert!(split.weights_changed(policy));
        assert!(split.weights("step-000003", policy) == whole.weights("step-000003", policy));
    }
    for (devices, cause) in [
        ("cpu+cuda:0", "it can be split only among GPUs"),
        ("cuda+cuda", "names cuda:0 twice"),
        ("cpu+", "`` is not a device"),
    ] {
        assert_contains(&dir.fails(2, &run_args(devices, "no", &[])), &[cause]);
    }
}
