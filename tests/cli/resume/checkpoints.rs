//! Which checkpoints are kept, what happens to damaged ones, and run folders that travel.

use std::path::Path;

use super::*;

const EACH_STEP: [&str; 2] = ["train.steps=3", "train.checkpoint_every=1"];

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

fn flip_a_bit(file: &Path) {
    edit(file, |bytes| *bytes.iter_mut().nth_back(5).unwrap() ^= 1);
}

fn halve(file: &Path) {
    edit(file, |bytes| bytes.truncate(bytes.len() / 2));
}

fn remove(file: &Path) {
    fs::remove_file(file).unwrap();
}

#[test]
fn the_last_checkpoints_and_every_snapshot_are_kept() {
    let dir = dir_with_everything();
    let run = dir.run("three", &["train.steps=7"]).folder;
    assert_eq!(checkpoints(&run), [4, 6, 7]);
    let run = dir.run("one", &["train.steps=7", "train.keep_checkpoints=1"]);
    assert_eq!(checkpoints(&run.folder), [7]);
    assert_same(&dir, "one", "three");
    let snapshots = entry_names(&run.folder.join("checkpoints/snapshots"), "");
    assert!(snapshots.contains("step-000000") && snapshots.contains("step-000004"));
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let whole = dir.run("whole", &EACH_STEP).folder;
    for (number, (file, damage)) in [
        ("first.safetensors", flip_a_bit as fn(&Path)),
        ("second.safetensors", remove),
        ("optimizers/second.safetensors", halve),
        ("state.json", halve),
        ("pools.json", remove),
        ("SHA256SUMS", halve),
        ("SHA256SUMS", remove),
    ]
    .into_iter()
    .enumerate()
    {
        let out = format!("run-{number}");
        copy_dir(&whole, &dir.path(&out));
        damage(&dir.path(&format!("{out}/checkpoints/step-000003/{file}")));
        let warning = ["step-000003 is damaged", file, "using step 2 instead"];
        let model = format!("model-{number}");
        assert_contains(&dir.stderr_of(&export_args(&out, &model)), &warning);
        assert_contains(&dir.stderr_of(&resume_args(&out, &EACH_STEP)), &warning);
        assert_same(&dir, &out, "whole");
    }
}

#[test]
fn with_every_checkpoint_damaged_nothing_is_touched() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &EACH_STEP).folder;
    for step in checkpoints(&run) {
        flip_a_bit(&run.join(format!("checkpoints/step-{step:06}/first.safetensors")));
    }
    let before = read_tree(&run);
    let message = dir.fails(2, &resume_args("run", &EACH_STEP));
    assert_contains(&message, &["step-000001 is damaged", "step-000003"]);
    assert!(read_tree(&run) == before);
}

#[test]
fn a_damaged_snapshot_is_named() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &[]).folder;
    flip_a_bit(&run.join("checkpoints/snapshots/step-000000/first.safetensors"));
    let message = dir.fails(2, &resume_args("run", &["train.steps=4"]));
    assert_contains(&message, &["snapshots/step-000000 is damaged"]);
    assert_eq!(checkpoints(&run), [0, 3]);
}

#[test]
fn a_log_that_lost_its_end_is_made_again() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let whole = dir.run("whole", &EACH_STEP).folder;
    for log in ["turns", "metrics"] {
        copy_dir(&whole, &dir.path(log));
        edit(&dir.path(&format!("{log}/{log}.jsonl")), |bytes| {
            bytes.truncate(bytes.len() - 10)
        });
        let message = dir.stderr_of(&resume_args(log, &EACH_STEP));
        assert_contains(&message, &["cut short", "using step 2 instead"]);
        assert_same(&dir, log, "whole");
    }
}

/// The largest file is the one that people delete, or leave out of a copy.
#[test]
fn a_missing_log_does_not_cost_the_trained_weights() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &[]).folder;
    remove(&run.join("turns.jsonl"));
    let message = dir.fails(2, &resume_args("run", &["train.steps=4"]));
    assert_contains(&message, &["turns.jsonl"]);
    assert_eq!(checkpoints(&run), [0, 3]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let run = dir.run("run", &EACH_STEP).folder;
    dir.write("run/checkpoints/step-000003/state.json", r#"{"format": 2}"#);
    let before = read_tree(&run);
    for arguments in [
        &resume_args("run", &EACH_STEP)[..],
        &["eval", "run"],
        &export_args("run", "model"),
    ] {
        let message = dir.fails(2, arguments);
        assert_contains(&message, &["step-000003 has format 2", "newer coevo"]);
    }
    assert!(read_tree(&run) == before);
}

#[test]
fn a_moved_or_copied_folder_resumes_evaluates_and_exports() {
    let home = dir_with_everything();
    let away = TestDir::new("");
    home.run("run", &["train.steps=6"]);
    let finish = |dir: &TestDir, run: &str| {
        dir.ok(&["eval", run, "--device", "cpu", "--episodes", "1"]);
        let message = dir.stderr_of(&["run", run, "--resume", "--device", "cpu"]);
        assert_contains(&message, &[&format!("{RESUMING} 4")]);
        let model = format!("{run}.model");
        dir.ok(&export_args(run, &model));
        let evaluation = dir.read(&format!("{run}/eval.json"));
        (evaluation, read_tree(&dir.path(&model)))
    };
    copy_dir(&home.path("run"), &away.path("whole"));
    fs::remove_dir_all(home.path("run/checkpoints/step-000006")).unwrap();
    copy_dir(&home.path("run"), &away.path("a copy/été"));
    fs::rename(home.path("run"), away.path("moved")).unwrap();
    drop(home);

    assert!(finish(&away, "moved") == finish(&away, "a copy/été"));
    assert_same(&away, "moved", "whole");
    assert_same(&away, "a copy/été", "whole");
}
