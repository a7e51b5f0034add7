//! Sampling that runs ahead of the update, and replay.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

const LEAGUE: &str = "league={ sides = { red = ['writer'], blue = ['critic'] }, \
    payoff = 'mean(letters)', range = [0, 6], snapshot_every = 2, \
    opponents = { latest = 1, uniform = 1 } }";

#[test]
fn versions_and_staleness_by_hand() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (max_staleness, replay, played, staleness) in [
        (0, 0, [0, 1, 2, 3, 4], [0.0; 5]),
        (1, 0, [0, 0, 1, 2, 3], [0.0, 1.0, 1.0, 1.0, 1.0]),
        (2, 0, [0, 0, 0, 1, 2], [0.0, 1.0, 2.0, 2.0, 2.0]),
        (64, 0, [0; 5], [0.0, 1.0, 2.0, 3.0, 4.0]),
        // Every step has as many turns, so a replayed step counts as much as a new one.
        (1, 1, [0, 1, 2, 3, 4], [0.0, 0.5, 0.5, 0.5, 0.5]),
        (2, 1, [0, 0, 1, 2, 3], [0.0, 1.0, 1.5, 1.5, 1.5]),
        (2, 2, [0, 1, 2, 3, 4], [0.0, 0.5, 1.0, 1.0, 1.0]),
    ] {
        let train =
            format!("train={{ steps = 5, max_staleness = {max_staleness}, replay = {replay} }}");
        let run = dir.run(&format!("{max_staleness}-{replay}"), &[&train]);
        assert_eq!(run.versions(), played, "{train}");
        // A replayed turn is logged and counted once.
        assert_eq!(run.turns.len(), 5 * 64);
        assert_eq!(run.series("total/turns"), [64.0; 5]);
        for policy in ["first", "second"] {
            assert_eq!(
                run.series(&format!("{policy}/staleness")),
                staleness,
                "{train}"
            );
            let gaps = run.series(&format!("{policy}/logprob_gap"));
            let apart: Vec<_> = gaps.iter().map(|gap| *gap > 0.0).collect();
            assert_eq!(
                apart,
                staleness.map(|steps| steps > 0.0),
                "{train}: {gaps:?}"
            );
            let truncated = run.steps_with(&format!("{policy}/truncated"));
            assert_eq!(
                truncated,
                [2.0, 3.0, 4.0, 5.0][..if max_staleness > 0 { 4 } else { 0 }]
            );
        }
    }
}

/// Random streams do not depend on the weights, so a run that never trains shows what the weights of
/// step 0 reply.
#[test]
fn a_turn_is_played_by_the_version_that_it_names() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &["train={ steps = 4, max_staleness = 2 }"]);
    let idle = dir.run(
        "idle",
        &[
            "train.steps=4",
            "policies.first.lr=0",
            "policies.second.lr=0",
        ],
    );
    assert_eq!(run.turns.len(), idle.turns.len());
    for (turn, untrained) in run.turns.iter().zip(&idle.turns) {
        assert_eq!(turn["logprobs"] == untrained["logprobs"], turn["step"] != 4);
    }
}

/// One toss a turn. Only step 1 moves the weights, so every run has the same ones from then on.
const COIN: &str = r#"
models.tiny.init = { layers = 1, hidden = 16, heads = 2 }
policies.only = { model = "tiny", train = "full", lr = "2e-3 if step == 1 else 0" }
roles.coin.policy = "only"
train = { steps = 3, tasks_per_step = 1 }
log.tokens = true

[[turns]]
role = "coin"
prompt = "toss"
choices = "['h', 't']"
samples = 32
reward = "coin == 'h'"
"#;

/// With two choices, a turn's gradient is one fixed vector times its advantage and its toss less the
/// chance of heads. So step 2's norm over the weighted mean of those is the same in every run.
#[test]
fn importance_weights_by_hand() {
    let dir = TestDir::new(COIN);
    for (name, loss) in [
        ("plain", &[][..]),
        (
            "token",
            &["policies.only.epochs=3", "policies.only.clip=0.05"],
        ),
        (
            "sequence",
            &[
                "policies.only.epochs=3",
                "policies.only.clip=0.05",
                "policies.only.ratio=sequence",
            ],
        ),
    ] {
        let fresh = dir.run(name, loss);
        let chance = |turn: &Value| number(&turn["logprobs"][0]).exp();
        let heads = chance(fresh.turns_at(2).find(|turn| turn["text"] == "h").unwrap());
        let toss = |turn: &Value| f64::from(turn["text"] == "h");
        let ratio = |turn: &Value| (1.0 - toss(turn) - heads).abs() / chance(turn);
        let scale = |run: &RunLogs, turns: &[&Value], cap: f64| {
            let slope = |turn: &&Value| {
                ratio(turn).min(cap) * number(&turn["advantage"]) * (toss(turn) - heads)
            };
            run.series("only/grad_norm")[1] / mean(&Vec::from_iter(turns.iter().map(slope)))
        };
        let expected = scale(&fresh, &Vec::from_iter(fresh.turns_at(2)), f64::INFINITY);
        for (replay, cap) in [(0, 1.0), (0, 1.05), (0, 100.0), (1, 1.05)] {
            let train = format!(
                "train={{ steps = 2, tasks_per_step = 1, max_staleness = 1, replay = {replay}, importance_cap = {cap} }}"
            );
            let run = dir.run(
                &format!("{name}-{replay}-{cap}"),
                &[loss, &[&train]].concat(),
            );
            let turns: Vec<_> = (2 - replay..=2)
                .flat_map(|step| run.turns_at(step))
                .collect();
            let found = scale(&run, &turns, cap);
            assert!(
                (found / expected - 1.0).abs() < 1e-3,
                "{name}, {train}: {found}, not {expected}"
            );

            let tokens = |turn: &&Value| turn["logprobs"].as_array().unwrap().len() as f64;
            let tokens: f64 = turns.iter().map(tokens).sum();
            let gap: f64 = turns.iter().map(|turn| ratio(turn).ln().abs()).sum();
            let over = turns.iter().filter(|turn| ratio(turn) > cap).count();
            assert_eq!(over > 0, cap < 100.0, "the low caps bind");
            assert!((run.series("only/logprob_gap")[1] - gap / tokens).abs() < 1e-5);
            assert_eq!(run.series("only/truncated"), [over as f64 / tokens]);
            // The clip is against the step's first weights, which stay, and not against the sampler's.
            if !loss.is_empty() {
                assert_eq!(run.series("only/clipped")[1], 0.0);
            }
        }
    }
}

#[test]
fn the_cap_is_2_unless_it_is_set_and_changes_the_weights() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let [unset, two, one] = ["", "importance_cap = 2,", "importance_cap = 1,"].map(|cap| {
        let train = format!("train={{ {cap} steps = 3, max_staleness = 2 }}");
        let run = dir.run(&format!("run {cap}"), &[&train, "policies.first.lr=0.1"]);
        assert!(run.series("first/truncated")[1] > 0.0);
        run.weights("step-000003", "first")
    });
    assert!(unset == two && two != one);
}

#[test]
fn a_clip_still_binds_on_stale_turns() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for ratio in ["token", "sequence"] {
        let [tight, loose] = ["1e-3", "[1, 99]"].map(|clip| {
            let policy = format!(
                "policies.first={{ model = 'tiny', lr = 0.01, kl = 0.1, epochs = 2, minibatches = 2, ratio = '{ratio}', clip = {clip} }}"
            );
            let train = "train={ steps = 3, max_staleness = 2, replay = 1 }";
            dir.run(&format!("{ratio} {clip}"), &[&policy, train]).series("first/clipped")[2]
        });
        assert!(tight > 0.1 && loose == 0.0, "{ratio}: {tight} {loose}");
    }
}

#[test]
fn each_role_learns_from_stale_turns() {
    for replay in ["train.replay=0", "train.replay=1"] {
        let settings = [
            replay,
            "train.max_staleness=1",
            "train.steps=40",
            "models.tiny.init.hidden=128",
        ];
        // How soon one run learns depends on its seed, and on the processor's rounding.
        let dir = TestDir::new(WRITER_AND_CRITIC);
        let runs = ["0", "1"]
            .map(|seed| dir.run(seed, &[&settings[..], &[&format!("seed={seed}")]].concat()));
        // By chance a tenth of the six tokens are of the wanted kind.
        for metric in ["letters", "capitals"] {
            let series = runs.each_ref().map(|run| run.series(metric));
            let before = mean(&series.each_ref().map(|series| series[0]));
            let after = mean(&series.each_ref().map(|series| mean(&series[35..])));
            assert!(
                before < 1.2 && after > 2.0,
                "{replay} {metric}: {before} to {after}"
            );
        }
    }
}

#[test]
fn episodes_meet_the_league_as_it_was_when_they_began() {
    let settings = [
        LEAGUE,
        "league.alternate={ every = 2 }",
        "train={ steps = 7, tasks_per_step = 8, max_staleness = 1 }",
    ];
    let run = TestDir::new(WRITER_AND_CRITIC).run("run", &settings);
    assert_eq!(run.steps_with("first/grad_norm"), [1.0, 2.0, 5.0, 6.0]);
    assert_eq!(run.steps_with("second/grad_norm"), [3.0, 4.0, 7.0]);
    for turn in &run.turns {
        assert!(
            number(&turn["version"]) <= (number(&turn["step"]) - 2.0).max(0.0),
            "{turn}"
        );
    }
    // The writer's latest weights are of step 5 by then, so the others are snapshots.
    let met = run.turns_at(7).filter(|turn| turn["role"] == "writer");
    let met = BTreeSet::from_iter(met.map(|turn| turn["version"].as_u64().unwrap()));
    assert!(
        met.contains(&5) && met.len() > 1 && !met.contains(&6),
        "{met:?}"
    );
}

#[test]
fn phases_keep_their_length_while_sampling_runs_ahead_and_across_resumes() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let settings = [
        LEAGUE,
        "train.max_staleness=2",
        "league.alternate={ every = 2 }",
    ];
    for steps in ["train.steps=4", "train.steps=7", "train.steps=9"] {
        dir.ok(&resume_args("clock", &[&settings[..], &[steps]].concat()));
    }
    assert_eq!(
        dir.open("clock").series("league/learning_side"),
        [0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0, 1.0, 0.0]
    );
    // The test holds after step 1, when steps 2 and 3 have begun. The other side still gets its four.
    let until = [
        "league.alternate={ every = 4, until.red = 'clock == 1', window = 1 }",
        "metrics.clock=step",
        "train.steps=8",
    ];
    let run = dir.run("test", &[&settings[..2], &until].concat());
    assert_eq!(
        run.series("league/learning_side"),
        [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 0.0]
    );
}

#[test]
fn replay_does_not_train_a_side_whose_phase_is_over() {
    let settings = [
        LEAGUE,
        "league.alternate={ every = 2 }",
        "train={ steps = 4, max_staleness = 1, replay = 1 }",
    ];
    let run = TestDir::new(WRITER_AND_CRITIC).run("run", &settings);
    assert_eq!(run.series("league/learning_side"), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(run.steps_with("first/grad_norm"), [1.0, 2.0]);
}

/// The exploiter wins up to step 3 and is reset after step 2, when step 3 has begun with its old weights.
#[test]
fn a_reset_exploiter_is_not_credited_with_the_wins_of_its_old_weights() {
    let settings = [
        LEAGUE,
        "league.payoff='6 if step <= 3 else 2'",
        "league.snapshot_every=100",
        "policies.hunter={ model = 'tiny', lr = 0.02 }",
        "league.exploiters.hunt={ side = 'red', policy = 'hunter', share = 0.9, every = 4, win = 0.55, reset = 1 }",
        "train={ steps = 4, tasks_per_step = 8, max_staleness = 1 }",
    ];
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &settings);
    let joined = |step: u64| {
        run.folder
            .join(format!("checkpoints/snapshots/step-{step:06}"))
            .exists()
    };
    assert!(joined(2));
    assert!(
        !joined(4),
        "it joined again, though its new weights have only lost"
    );
}

#[test]
fn a_snapshot_may_leave_the_pool_while_its_episodes_are_played() {
    let settings = [
        LEAGUE,
        "league.snapshot_every=1",
        "league.opponents={ uniform = 1, nash = 1 }",
        "league.cross_play=1",
        "league.pool=2",
        "train={ steps = 8, max_staleness = 3 }",
    ];
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &settings);
    let state = std::fs::read(run.folder.join("checkpoints/step-000008/state.json")).unwrap();
    let league = serde_json::from_slice::<Value>(&state).unwrap()["league"].take();
    for cell in league["table"].as_array().unwrap() {
        for (side, member) in cell[0].as_array().unwrap().iter().enumerate() {
            let pool = league["pools"][side].as_array().unwrap();
            let known = member["step"].is_null() || pool.iter().any(|own| own[0] == *member);
            assert!(known, "{member} is in the table and not in the pool");
        }
    }
    assert!(
        league["pools"][0].as_array().unwrap().len() < 9,
        "none left the pool"
    );
}

#[test]
fn episodes_see_the_pools_as_they_were_when_they_began_and_no_addition_is_lost() {
    let dir = TestDir::new(
        r#"
        roles.counter.script = "{{ pools.seen | length }}"
        pools.seen.size = 100
        train = { steps = 6, tasks_per_step = 1, max_staleness = 2 }
        turns = [{ role = "counter", prompt = "count", add.seen = "step" }]
        "#,
    );
    let run = dir.run("run", &[]);
    let seen: Vec<_> = run.turns.iter().map(|turn| &turn["text"]).collect();
    assert_eq!(seen, ["0", "0", "0", "1", "2", "3"]);
    assert_eq!(run.series("pools/seen"), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
}

#[test]
fn neither_the_tools_timing_nor_the_thread_count_changes_a_byte() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    // Which calls are slow depends on `SLOW`, so episodes meet in other batches in each run.
    let script = r#"while IFS='[,]' read -r _ step length; do
        if [ $(((step + length) % 3)) = "$SLOW" ]; then sleep 0.05; fi
        echo "$length"
    done"#;
    dir.write("echo.sh", script);
    let settings = [
        LEAGUE,
        "functions.echo={ command = ['sh', 'echo.sh'], processes = 8, timeout = 120 }",
        "models.tiny.init.hidden=128",
        "models.tiny.device='cpu,cpu'",
        "policies.second={ model = 'tiny', train = 'full', lr = 0.002, kl = 0.1, epochs = 2 }",
        "pools.said.size=5",
        "turns.writer.add.said=writer",
        "turns.writer.samples=2",
        "turns.writer.prompt=\"{{ task.topic }}{{ pick(pools.said) or '' }}\"",
        "turns.critic.prompt='{{ writer }}{{ echo(step, letters + (writer | length)) }}'",
        "evals.again={ every = 2, episodes = 2 }",
        "train={ steps = 5, tasks_per_step = 6, max_staleness = 3, replay = 1 }",
    ];
    let [first, rest @ ..] = [("none", "1"), ("0", "2"), ("1", "5")].map(|(slow, threads)| {
        let mut command = dir.command(&resume_args(slow, &settings));
        command.envs([("SLOW", slow), ("RAYON_NUM_THREADS", threads)]);
        assert_success(command.output().unwrap());
        let mut run = dir.open(slow);
        for step in &mut run.metrics {
            let step = step.as_object_mut().unwrap();
            step.retain(|name, _| !name.ends_with("_seconds"));
        }
        let weights = ["first", "second"].map(|policy| run.weights("step-000005", policy));
        (
            run.metrics,
            dir.read(&format!("{slow}/turns.jsonl")),
            weights,
        )
    });
    for other in rest {
        assert_eq!(other.0, first.0);
        assert!(other == first);
    }
}

#[test]
fn bad_keys_are_refused() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for (keys, words) in [
        ("max_staleness = -1", "from 0 to 64"),
        ("max_staleness = 65", "from 0 to 64"),
        ("max_staleness = 1.5", "a whole number"),
        ("replay = 1", "must be at least 1"),
        ("max_staleness = 2, replay = 3", "must be at least 3"),
        ("max_staleness = 2, replay = -1", "`replay` must be"),
        ("max_staleness = 1, importance_cap = 0.5", "1 or more"),
        ("max_staleness = 1, importance_cap = nan", "a finite number"),
        (
            "max_staleness = 1, importance_cap = 'high'",
            "a finite number",
        ),
    ] {
        let message = dir.fails(2, &resume_args("run", &[&format!("train={{ {keys} }}")]));
        assert!(message.contains(words), "{keys}: {message}");
        assert!(!dir.path("run").exists());
    }
}

#[test]
fn the_three_keys_may_change_on_resume() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    for train in [
        "train={ steps = 2 }",
        "train={ steps = 5, max_staleness = 2, importance_cap = 3 }",
        "train={ steps = 7, max_staleness = 1, replay = 1 }",
        "train={ steps = 9 }",
    ] {
        dir.ok(&resume_args("run", &[train]));
    }
    let run = dir.open("run");
    assert_eq!(run.versions(), [0, 1, 2, 2, 2, 5, 6, 7, 8]);
    // Turns from before a change of these keys are not replayed.
    assert_eq!(
        run.series("first/staleness"),
        [0.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.5, 0.0, 0.0]
    );
}

/// The folder's own scenario holds the cap, and `--set` cannot take a key away.
#[test]
fn a_run_folder_with_a_cap_can_go_back_to_a_staleness_of_0() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("run", &["train.max_staleness=1", "train.importance_cap=3"]);
    let back = ["--set", "train.max_staleness=0", "--set", "train.steps=5"];
    dir.ok(&[&["run", "run", "--resume", "--device", "cpu"][..], &back].concat());
    assert_eq!(dir.open("run").versions(), [0, 0, 1, 3, 4]);
}
