//! Which checkpoints are kept, what happens to damaged ones, and run folders that travel.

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
    let desk = desk_with_everything();
    let run = desk.run("three", &["train.steps=7"]).folder;
    assert_eq!(checkpoints(&run), [4, 6, 7]);
    let run = desk.run("one", &["train.steps=7", "train.keep_checkpoints=1"]);
    assert_eq!(checkpoints(&run.folder), [7]);
    assert_same(&desk, "one", "three");
    let snapshots = names(&run.folder.join("checkpoints/snapshots"), "");
    assert!(snapshots.contains("step-000000") && snapshots.contains("step-000004"));
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let desk = Desk::new(DUET);
    let whole = desk.run("whole", &EACH_STEP).folder;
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
        copy(&whole, &desk.path(&out));
        damage(&desk.path(&format!("{out}/checkpoints/step-000003/{file}")));
        let warning = ["step-000003 is damaged", file, "using step 2 instead"];
        let model = format!("model-{number}");
        assert_says(&said(&desk, &exporting(&out, &model)), &warning);
        assert_says(&said(&desk, &resuming(&out, &EACH_STEP)), &warning);
        assert_same(&desk, &out, "whole");
    }
}

#[test]
fn with_every_checkpoint_damaged_nothing_is_touched() {
    let desk = Desk::new(DUET);
    let run = desk.run("run", &EACH_STEP).folder;
    for step in checkpoints(&run) {
        flip_a_bit(&run.join(format!("checkpoints/step-{step:06}/first.safetensors")));
    }
    let before = files(&run);
    let message = desk.fails(2, &resuming("run", &EACH_STEP));
    assert_says(&message, &["step-000001 is damaged", "step-000003"]);
    assert!(files(&run) == before);
}

#[test]
fn a_damaged_snapshot_is_named() {
    let desk = Desk::new(DUET);
    let run = desk.run("run", &[]).folder;
    flip_a_bit(&run.join("checkpoints/snapshots/step-000000/first.safetensors"));
    let message = desk.fails(2, &resuming("run", &["train.steps=4"]));
    assert_says(&message, &["snapshots/step-000000 is damaged"]);
    assert_eq!(checkpoints(&run), [0, 3]);
}

#[test]
fn a_log_that_lost_its_end_is_made_again() {
    let desk = Desk::new(DUET);
    let whole = desk.run("whole", &EACH_STEP).folder;
    for log in ["turns", "metrics"] {
        copy(&whole, &desk.path(log));
        edit(&desk.path(&format!("{log}/{log}.jsonl")), |bytes| {
            bytes.truncate(bytes.len() - 10)
        });
        let message = said(&desk, &resuming(log, &EACH_STEP));
        assert_says(&message, &["cut short", "using step 2 instead"]);
        assert_same(&desk, log, "whole");
    }
}

/// The largest file is the one that people delete, or leave out of a copy.
#[test]
fn a_missing_log_does_not_cost_the_trained_weights() {
    let desk = Desk::new(DUET);
    let run = desk.run("run", &[]).folder;
    remove(&run.join("turns.jsonl"));
    let message = desk.fails(2, &resuming("run", &["train.steps=4"]));
    assert_says(&message, &["turns.jsonl"]);
    assert_eq!(checkpoints(&run), [0, 3]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let desk = Desk::new(DUET);
    let run = desk.run("run", &EACH_STEP).folder;
    desk.write("run/checkpoints/step-000003/state.json", r#"{"format": 2}"#);
    let before = files(&run);
    for arguments in [
        &resuming("run", &EACH_STEP)[..],
        &["eval", "run"],
        &exporting("run", "model"),
    ] {
        let message = desk.fails(2, arguments);
        assert_says(&message, &["step-000003 has format 2", "newer coevo"]);
    }
    assert!(files(&run) == before);
}

#[test]
fn a_moved_or_copied_folder_resumes_evaluates_and_exports() {
    let (home, away) = (desk_with_everything(), Desk::new(""));
    home.run("run", &["train.steps=6"]);
    let finish = |desk: &Desk, run: &str| {
        desk.ok(&["eval", run, "--device", "cpu", "--episodes", "1"]);
        let message = said(desk, &["run", run, "--resume", "--device", "cpu"]);
        assert_says(&message, &[&format!("{RESUMING} 4")]);
        let model = format!("{run}.model");
        desk.ok(&exporting(run, &model));
        let evaluation = desk.read(&format!("{run}/eval.json"));
        (evaluation, files(&desk.path(&model)))
    };
    copy(&home.path("run"), &away.path("whole"));
    fs::remove_dir_all(home.path("run/checkpoints/step-000006")).unwrap();
    copy(&home.path("run"), &away.path("a copy/été"));
    fs::rename(home.path("run"), away.path("moved")).unwrap();
    drop(home);

    assert!(finish(&away, "moved") == finish(&away, "a copy/été"));
    assert_same(&away, "moved", "whole");
    assert_same(&away, "a copy/été", "whole");
}
