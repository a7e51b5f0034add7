//! What a resumed run may change, and what it may not.

use super::*;

/// Checks that resuming `run` is refused with these words, and that no file changes.
#[track_caller]
fn assert_refused(dir: &TestDir, arguments: &[&str], words: &[&str]) {
    let before = read_tree(&dir.path("run"));
    let message = dir.fails(2, arguments);
    assert_contains(&message, words);
    assert_contains(&message, &["cannot resume run"]);
    assert!(read_tree(&dir.path("run")) == before, "{arguments:?}");
}

#[test]
fn a_changed_setting_is_refused_by_name() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("run", &[]);
    for (setting, words) in [
        ("seed=1", "`seed` was 0 and is now 1"),
        ("policies.first.lr=0.01", "`policies.first.lr` was 0.02"),
        ("turns.critic.reward=0", "`turns.critic.reward`"),
        ("roles.writer.system=Hi", "`roles.writer.system` was unset"),
        ("tasks.draw.topic=['sky', 'sea']", "`tasks.draw.topic`"),
        ("models.tiny.init.layers=2", "`models.tiny.init.layers`"),
        ("train.tasks_per_step=5", "`train.tasks_per_step`"),
        ("train.steps=2", "less than the 3 steps that are done"),
    ] {
        assert_refused(&dir, &resume_args("run", &[setting]), &[words]);
    }
    let both = resume_args("run", &["seed=1", "log.tokens=false"]);
    assert_refused(&dir, &both, &["`seed`", "`log.tokens`"]);

    let own = dir.text("run/scenario.toml");
    dir.write("run/scenario.toml", &own.replace("seed = 0", "seed = 5"));
    assert_refused(&dir, &["run", "run", "--resume"], &["`seed` was 0"]);
}

#[test]
fn the_same_settings_in_other_words_are_no_change() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("run", &[]);
    let reworded = WRITER_AND_CRITIC
        .replace("lr = 0.02", "rank = 8, lr = 2e-2")
        .replace("max_tokens = 6", "max_tokens = 6, temperature = 1");
    let text = format!("# A comment\nseed = 0\n{reworded}").replace('\n', "\r\n");
    dir.write("scenario.toml", &text);
    assert_contains(&dir.stderr_of(&resume_args("run", &[])), &[RESUMING]);
}

#[test]
fn changed_data_is_refused_by_name() {
    let dir = dir_with_everything();
    let settings = ["train.steps=1"];
    dir.run("run", &settings);
    let words = ["the contents of tasks.jsonl have changed"];
    dir.write("tasks.jsonl", &TASKS.replace("sun", "son"));
    assert_refused(&dir, &resume_args("run", &settings), &words);
    // As the message says, the folder's own copy still serves.
    dir.ok(&["run", "run", "--resume"]);
    dir.write("run/inputs/tasks.jsonl", &TASKS.replace("sun", "son"));
    assert_refused(&dir, &["run", "run", "--resume"], &words);
}

#[test]
fn a_base_model_may_move_but_not_change() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    copy_dir(&reference_model("llama"), &dir.path("model"));
    dir.run(
        "run",
        &["models.tiny={ source = 'model' }", "train.steps=1"],
    );
    fs::rename(dir.path("model"), dir.path("moved")).unwrap();
    let moved = ["models.tiny={ source = 'moved' }", "train.steps=2"];
    assert_contains(&dir.stderr_of(&resume_args("run", &moved)), &[RESUMING]);

    for file in ["model.safetensors", "chat_template.jinja"] {
        let name = format!("moved/{file}");
        let original = dir.read(&name);
        let mut bytes = dir.read(&name);
        match file {
            "model.safetensors" => *bytes.iter_mut().nth_back(3).unwrap() ^= 1,
            _ => bytes.push(b' '),
        }
        fs::write(dir.path(&name), bytes).unwrap();
        let words = format!("{file} of model `tiny` has changed");
        assert_refused(&dir, &resume_args("run", &moved), &[&words]);
        fs::write(dir.path(&name), original).unwrap();
    }
}

#[test]
fn a_finished_run_is_extended_under_safe_settings() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.run("whole", &["train.steps=5"]);
    let run = dir.run("run", &[]).folder;
    let logs = || ["run/metrics.jsonl", "run/turns.jsonl"].map(|log| dir.read(log));
    let before = logs();
    dir.ok(&resume_args("run", &[]));
    assert!(logs() == before, "a finished run has nothing to add");

    let safe = [
        "train.steps=5",
        "train.checkpoint_every=1",
        "train.keep_checkpoints=2",
        "train.batch_tokens=40",
        "train.recompute=true",
        "train.activation_cache_mb=0",
        "models.tiny.device=cpu",
    ];
    dir.ok(&resume_args("run", &safe));
    assert_same(&dir, "run", "whole");
    assert_eq!(checkpoints(&run), [4, 5]);

    // The folder remembers the changed settings.
    let more = ["train.steps=8", "log.every=4", "train.chunk_tokens=16"];
    let mut arguments = vec!["run", "run", "--resume"];
    arguments.extend(set_args(&more));
    dir.ok(&arguments);
    assert_eq!(checkpoints(&run), [7, 8]);
    let turns = dir.open("run").turns;
    let logged: BTreeSet<_> = turns.iter().filter_map(|t| t["step"].as_u64()).collect();
    assert_eq!(Vec::from_iter(logged), [1, 2, 3, 4, 5, 8]);
}

#[test]
fn without_a_folder_the_newest_run_of_that_name_is_resumed() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let start = ["run", "scenario.toml", "--set", "train.steps=1"];
    dir.ok(&[&start[..], &["--resume"]].concat());
    dir.ok(&start);
    dir.ok(&["run", "scenario.toml", "--resume"]);
    assert_eq!(entry_names(&dir.path("runs"), "").len(), 2);
    assert_eq!(dir.open("runs/scenario").series("step"), [1.0]);
    assert_eq!(dir.open("runs/scenario-2").series("step"), [1.0, 2.0, 3.0]);
}

#[test]
fn a_folder_that_is_not_a_run_is_left_alone() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    dir.write("notes/thesis.txt", "mine");
    dir.write("other/metrics.jsonl", "{\"loss\": 1}\n");
    for folder in ["notes", "other"] {
        let before = read_tree(&dir.path(folder));
        let message = dir.fails(2, &resume_args(folder, &[]));
        assert!(!message.contains("with --resume"), "{message}");
        assert_eq!(read_tree(&dir.path(folder)), before);
    }
}
