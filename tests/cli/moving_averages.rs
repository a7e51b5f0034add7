//! A policy that is a moving average of another's weights.

use crate::support::*;

const AVERAGE: &str =
    "policies.slow={ model = 'tiny', average_of = 'first', decay = '1 / (1 + step)' }";

fn values(run: &RunLogs, step: u64, policy: &str) -> Vec<f64> {
    let bytes = run.weights(&format!("step-{step:06}"), policy);
    tensor_values(&bytes, |name| name != "lora")
}

#[test]
fn an_average_by_hand() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let every_step = "train={ steps = 2, checkpoint_every = 1, keep_checkpoints = 3 }";
    let warm_up = [
        "policies.first.warm_up={ steps = 2, lr = 0.1 }",
        "roles.writer.examples={ prompt = 'sea', reply = 'abc' }",
    ];
    for train in ["lora", "full"] {
        let mode = &format!("policies.first.train={train}");
        let run = dir.run(train, &[AVERAGE, every_step, mode, warm_up[0], warm_up[1]]);
        let [start, one, two] = [0, 1, 2].map(|step| values(&run, step, "first"));
        assert_eq!(values(&run, 0, "slow"), start);
        assert!(start != one && one != two);
        for (index, found) in values(&run, 2, "slow").into_iter().enumerate() {
            let expected = (start[index] + one[index]) / 6.0 + two[index] * 2.0 / 3.0;
            assert!((found - expected).abs() < 1e-6, "{found} {expected}");
        }
        let out = &format!("{train}-export");
        dir.ok(&["export", train, "--policy", "slow", "--merge", "--out", out]);
        assert!(dir.path(&format!("{out}/model.safetensors")).exists());
    }
}

/// With a decay of 0 the reference is the policy itself, and with 1 it stays at step 0.
#[test]
fn the_kl_term_follows_the_average() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let kl = |out, settings: &[&str]| {
        let run = dir.run(
            out,
            &[&["policies.first.kl=0.1", AVERAGE], settings].concat(),
        );
        run.series("first/kl")
    };
    let follow = "policies.first.reference=slow";
    let fixed = kl("fixed", &[]);
    assert!(fixed[2] > 0.0);
    assert_eq!(kl("none", &[follow, "policies.slow.decay=0"]), [0.0; 3]);
    let still = kl("still", &[follow, "policies.slow.decay=1"]);
    assert!((still[2] / fixed[2] - 1.0).abs() < 1e-3);
}

#[test]
fn bad_averages_are_refused() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (setting, cause) in [
        ("policies.slow.average_of=slow", "must be a trained policy"),
        ("policies.slow.average_of=frist", "first"),
        ("policies.slow.decay=1.5", "it must be at most 1"),
        ("policies.slow.lr=0.1", "a moving average is not trained"),
        ("policies.first.decay=0.5", "the policy has no `average_of`"),
    ] {
        let message = dir.fails(2, &run_args("cpu", "run", &[AVERAGE, setting]));
        assert_contains(&message, &[cause]);
    }
}
