//! `kill -9` at any moment loses nothing that `--resume` cannot make again.

use std::path::Path;
use std::process::Stdio;

use super::*;

/// What a kill waits to see.
#[derive(Clone, Copy, Debug)]
enum Moment {
    /// The folder has been taken, and perhaps holds nothing yet.
    Claimed,
    /// The run has announced itself, and is about to warm up or to take up a checkpoint.
    Started,
    /// A step has been logged that no earlier try reached.
    Stepped,
    /// A checkpoint is being written.
    Saving,
    /// A snapshot is being written.
    Snapshotting,
}

/// The folders that are being written. One that is being removed has its step in its name.
fn half_written(parent: &Path) -> BTreeSet<String> {
    &entry_names(parent, ".partial-") - &entry_names(parent, ".partial-step-")
}

/// Where the kills fell, as shown by the files that they left behind.
#[derive(Debug, Default)]
struct KillCounts {
    all: u32,
    before_any_checkpoint: u32,
    in_a_checkpoint: u32,
    in_a_snapshot: u32,
}

impl KillCounts {
    fn is_enough(&self) -> bool {
        let rarest = (self.before_any_checkpoint)
            .min(self.in_a_checkpoint)
            .min(self.in_a_snapshot);
        self.all >= 50 && rarest >= 3
    }

    /// Resumes the run in `out`, and kills it `delay` after the moment. False if it finished first.
    fn kill(&mut self, dir: &TestDir, out: &str, moment: Moment, delay: Duration) -> bool {
        let run = dir.path(out);
        let log = dir.path("stderr");
        let parents = ["checkpoints", "checkpoints/snapshots"].map(|name| run.join(name));
        let stale = parents.each_ref().map(|parent| half_written(parent));
        let writing = |index: usize| !half_written(&parents[index]).is_subset(&stale[index]);
        let lines = |file: &Path| fs::read(file).map_or(0, |b| b.split(|&c| c == b'\n').count());
        let metrics = run.join("metrics.jsonl");
        let logged = lines(&metrics).max(1);

        let mut command = dir.command(&resume_args(out, &[]));
        command.stdout(Stdio::null());
        command.stderr(fs::File::create(&log).unwrap());
        let mut running = Running(command.spawn().unwrap());
        running.wait_for(|| match moment {
            Moment::Claimed => metrics.exists(),
            Moment::Started => lines(&log) > 1,
            Moment::Stepped => lines(&metrics) > logged,
            Moment::Saving => writing(0),
            Moment::Snapshotting => writing(1),
        });
        std::thread::sleep(delay);
        running.0.kill().unwrap();
        if let Some(code) = running.0.wait().unwrap().code() {
            assert_eq!(code, 0, "{out}: {}", fs::read_to_string(log).unwrap());
            return false;
        }
        let message = fs::read_to_string(log).unwrap();
        assert!(!message.contains("instead"), "a kill did damage: {message}");
        self.all += 1;
        self.before_any_checkpoint += u32::from(checkpoints(&run).is_empty());
        self.in_a_checkpoint += u32::from(writing(0));
        self.in_a_snapshot += u32::from(writing(1));
        true
    }
}

#[test]
fn fifty_kills_change_no_byte() {
    assert_kills_change_no_byte(&dir_with_everything());
}

#[test]
fn fifty_kills_of_an_asynchronous_run_change_no_byte() {
    assert_kills_change_no_byte(&asynchronous_dir());
}

/// Two steps are played ahead and one is replayed, and the KL term pulls toward a moving average.
fn asynchronous_dir() -> TestDir {
    let dir = dir_with_everything();
    let scenario = EVERY_FEATURE
        .replace("[train]", "[train]\nmax_staleness = 3\nreplay = 1")
        .replace("steps = 14", "steps = 18")
        .replace("pfsp = 1,", "pfsp = 1, uniform = 3,")
        .replace("kl = 0.05", "kl = 0.05\nreference = 'slow'");
    let average = "[policies.slow]\nmodel = 'tiny'\naverage_of = 'second'\ndecay = 0.5";
    dir.write("scenario.toml", &(scenario + average));
    dir
}

fn assert_kills_change_no_byte(dir: &TestDir) {
    use Moment::*;
    let whole = dir.run("whole", &[]);
    assert_uses_everything(&whole);

    // A busy machine lets some moments slip by, so runs are killed until there have been enough.
    let mut kills = KillCounts::default();
    for seed in 0..100 {
        let out = format!("seed-{seed}");
        let mut rng = Rng::new(seed);
        for number in 0..20 {
            let moment = match number {
                0 => Claimed,
                1 => Started,
                _ => [Started, Stepped, Stepped, Saving, Snapshotting][rng.below(5) as usize],
            };
            let delay = Duration::from_micros(match moment {
                Started | Stepped => rng.below(5000),
                Claimed | Saving | Snapshotting => rng.below(2) * rng.below(500),
            });
            if !kills.kill(dir, &out, moment, delay) {
                break;
            }
        }
        dir.ok(&resume_args(&out, &[]));
        assert_same(dir, &out, "whole");
        assert_eq!(checkpoints(&dir.path(&out)), checkpoints(&whole.folder));
        if kills.is_enough() {
            println!("{kills:?}");
            return;
        }
    }
    panic!("too few kills fell where they should: {kills:?}");
}

/// Equal runs would prove little if these parts of the scenario lay idle.
fn assert_uses_everything(run: &RunLogs) {
    let sides = run.series("league/learning_side");
    assert!(sides.contains(&0.0) && sides.contains(&1.0));
    assert_eq!(run.series("pools/said").last(), Some(&7.0));
    for metric in [
        "first/grad_norm",
        "second/kl",
        "hunter/grad_norm",
        "writer/example_loss",
        "eval/again/letters",
    ] {
        assert!(!run.series(metric).is_empty(), "{metric}");
    }
    let snapshot_of = |policy: &str| {
        run.turns.iter().any(|turn| {
            turn["policy"] == policy && turn["advantage"].is_null() && turn["version"] != 0
        })
    };
    assert!(snapshot_of("hunter") && snapshot_of("second"));
}

/// Takes up each step's checkpoint in turn, which leaves nothing to the timing of a kill.
fn assert_resumes_from_every_step(dir: &TestDir, steps: u64) {
    let settings = [
        &format!("train.steps={steps}"),
        "train.checkpoint_every=1",
        "train.keep_checkpoints=100",
    ];
    let whole = dir.run("whole", &settings).folder;
    for step in 0..=steps {
        let out = format!("from-{step}");
        copy_dir(&whole, &dir.path(&out));
        for later in step + 1..=steps {
            fs::remove_dir_all(dir.path(&format!("{out}/checkpoints/step-{later:06}"))).unwrap();
        }
        let message = dir.stderr_of(&resume_args(&out, &settings));
        assert_contains(&message, &[&format!("{RESUMING} {step}\n")]);
        assert_same(dir, &out, "whole");
    }
}

#[test]
fn a_league_resumes_from_every_step() {
    assert_resumes_from_every_step(&dir_with_everything(), 8);
}

#[test]
fn an_asynchronous_run_resumes_from_every_step() {
    let dir = asynchronous_dir();
    assert_resumes_from_every_step(&dir, 10);
    // Turns that were played two steps ago, and as many that are replayed.
    assert!(
        dir.open("whole")
            .series("first/staleness")
            .iter()
            .any(|&mean| mean > 2.0)
    );

    // A fork goes on with what was under way only if it keeps the settings.
    let fork = |out, settings: &[&str]| {
        let arguments = ["fork", "whole", "--step", "5", "--out", out];
        dir.ok(&[&arguments[..], &set_args(settings)].concat());
        let run = dir.open(out);
        let staleness =
            ["first", "second"].map(|policy| &run.metrics[6][format!("{policy}/staleness")]);
        (staleness.iter().find_map(|value| value.as_f64()), run.turns)
    };
    assert!(fork("same", &[]).1 == dir.open("whole").turns);
    assert_eq!(fork("other", &["train.tasks_per_step=6"]).0, Some(0.0));
}

#[test]
fn a_solved_game_resumes_from_every_step() {
    let dir = TestDir::new(
        r#"
        models.tiny.init = { layers = 1, hidden = 16, heads = 2, context = 256 }
        policies.first = { model = "tiny", lr = 0.05, epochs = 2 }
        policies.second = { model = "tiny", lr = 0.05 }
        roles = { a.policy = "first", b.policy = "second" }
        game = { name = "kuhn-poker", seats = ["a", "b"], exploitability_every = 2 }
        league = { sides = { a = ["a"], b = ["b"] }, snapshot_every = 2, cross_play = 2 }
        train.exchange = { roles = ["a", "b"], every = 3 }
        "#,
    );
    assert_resumes_from_every_step(&dir, 4);
}
