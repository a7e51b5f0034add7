//! What a resumed run may change, and what it may not.

use super::*;

/// The run in `run` is refused with these words, and left as it was.
#[track_caller]
fn assert_refused(desk: &Desk, arguments: &[&str], words: &[&str]) {
    let before = files(&desk.path("run"));
    let message = desk.fails(2, arguments);
    assert_says(&message, words);
    assert_says(&message, &["cannot resume run"]);
    assert!(files(&desk.path("run")) == before, "{arguments:?}");
}

#[test]
fn a_changed_setting_is_refused_by_name() {
    let desk = Desk::new(DUET);
    desk.run("run", &[]);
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
        assert_refused(&desk, &resuming("run", &[setting]), &[words]);
    }
    let both = resuming("run", &["seed=1", "log.tokens=false"]);
    assert_refused(&desk, &both, &["`seed`", "`log.tokens`"]);

    let own = String::from_utf8(desk.read("run/scenario.toml")).unwrap();
    desk.write("run/scenario.toml", &own.replace("seed = 0", "seed = 5"));
    assert_refused(&desk, &["run", "run", "--resume"], &["`seed` was 0"]);
}

#[test]
fn the_same_settings_in_other_words_are_no_change() {
    let desk = Desk::new(DUET);
    desk.run("run", &[]);
    let reworded = DUET
        .replace("lr = 0.02", "rank = 8, lr = 2e-2")
        .replace("max_tokens = 6", "max_tokens = 6, temperature = 1");
    let text = format!("# A comment\nseed = 0\n{reworded}").replace('\n', "\r\n");
    desk.write("scenario.toml", &text);
    assert_says(&said(&desk, &resuming("run", &[])), &[RESUMING]);
}

#[test]
fn changed_data_is_refused_by_name() {
    let desk = desk_with_everything();
    let settings = ["train.steps=1"];
    desk.run("run", &settings);
    let words = ["the contents of tasks.jsonl have changed"];
    desk.write("tasks.jsonl", &TASKS.replace("sun", "son"));
    assert_refused(&desk, &resuming("run", &settings), &words);
    // As the message says, the folder's own copy still serves.
    desk.ok(&["run", "run", "--resume"]);
    desk.write("run/inputs/tasks.jsonl", &TASKS.replace("sun", "son"));
    assert_refused(&desk, &["run", "run", "--resume"], &words);
}

#[test]
fn a_base_model_may_move_but_not_change() {
    let desk = Desk::new(DUET);
    let llama: String = serde_json::from_str(&reference("llama")).unwrap();
    copy(llama.as_ref(), &desk.path("model"));
    desk.run(
        "run",
        &["models.tiny={ source = 'model' }", "train.steps=1"],
    );
    fs::rename(desk.path("model"), desk.path("moved")).unwrap();
    let moved = ["models.tiny={ source = 'moved' }", "train.steps=2"];
    assert_says(&said(&desk, &resuming("run", &moved)), &[RESUMING]);

    for file in ["model.safetensors", "chat_template.jinja"] {
        let name = format!("moved/{file}");
        let (original, mut bytes) = (desk.read(&name), desk.read(&name));
        match file {
            "model.safetensors" => *bytes.iter_mut().nth_back(3).unwrap() ^= 1,
            _ => bytes.push(b' '),
        }
        fs::write(desk.path(&name), bytes).unwrap();
        let words = format!("{file} of model `tiny` has changed");
        assert_refused(&desk, &resuming("run", &moved), &[&words]);
        fs::write(desk.path(&name), original).unwrap();
    }
}

#[test]
fn a_finished_run_is_extended_under_safe_settings() {
    let desk = Desk::new(DUET);
    desk.run("whole", &["train.steps=5"]);
    let run = desk.run("run", &[]).folder;
    let logs = || ["run/metrics.jsonl", "run/turns.jsonl"].map(|log| desk.read(log));
    let before = logs();
    desk.ok(&resuming("run", &[]));
    assert!(logs() == before, "a finished run has nothing to add");

    let safe = [
        "train.steps=5",
        "train.checkpoint_every=1",
        "train.keep_checkpoints=2",
        "train.batch_tokens=40",
        "train.recompute=true",
        "models.tiny.device=cpu",
    ];
    desk.ok(&resuming("run", &safe));
    assert_same(&desk, "run", "whole");
    assert_eq!(checkpoints(&run), [4, 5]);

    // The folder remembers them.
    let more = ["train.steps=8", "log.every=4", "train.chunk_tokens=16"];
    let mut arguments = vec!["run", "run", "--resume"];
    arguments.extend(more.iter().flat_map(|setting| ["--set", setting]));
    desk.ok(&arguments);
    assert_eq!(checkpoints(&run), [7, 8]);
    let turns = desk.open("run").turns;
    let logged: BTreeSet<_> = turns.iter().filter_map(|t| t["step"].as_u64()).collect();
    assert_eq!(Vec::from_iter(logged), [1, 2, 3, 4, 5, 8]);
}

#[test]
fn without_a_folder_the_newest_run_of_that_name_is_resumed() {
    let desk = Desk::new(DUET);
    let start = ["run", "scenario.toml", "--set", "train.steps=1"];
    desk.ok(&[&start[..], &["--resume"]].concat());
    desk.ok(&start);
    desk.ok(&["run", "scenario.toml", "--resume"]);
    assert_eq!(names(&desk.path("runs"), "").len(), 2);
    assert_eq!(desk.open("runs/scenario").series("step"), [1.0]);
    assert_eq!(desk.open("runs/scenario-2").series("step"), [1.0, 2.0, 3.0]);
}

#[test]
fn a_folder_that_is_not_a_run_is_left_alone() {
    let desk = Desk::new(DUET);
    desk.write("notes/thesis.txt", "mine");
    desk.write("other/metrics.jsonl", "{\"loss\": 1}\n");
    for folder in ["notes", "other"] {
        let before = files(&desk.path(folder));
        let message = desk.fails(2, &resuming(folder, &[]));
        assert!(!message.contains("with --resume"), "{message}");
        assert_eq!(files(&desk.path(folder)), before);
    }
}
