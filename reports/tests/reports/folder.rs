//! Creating, opening and writing run folders.

use std::sync::Barrier;
use std::{fs, thread};

use coevo_reports::RunFolder;
use tempfile::tempdir;

#[test]
fn what_exists_is_refused_and_untouched() {
    let dir = tempdir().unwrap();
    let notes = dir.path().join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    for path in [dir.path(), &notes] {
        let error = RunFolder::create(path).unwrap_err();
        assert!(error.is_bad_input());
        let start = format!("{}: exists already", path.display());
        assert!(error.to_string().starts_with(&start), "{error}");
    }
    assert_eq!(fs::read_to_string(&notes).unwrap(), "mine");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn an_empty_directory_goes_to_exactly_one_of_many_rivals() {
    for _ in 0..20 {
        let dir = tempdir().unwrap();
        let start = Barrier::new(4);
        let create = || {
            start.wait();
            RunFolder::create(dir.path()).is_ok()
        };
        let won = thread::scope(|scope| {
            let rivals = [(); 4].map(|()| scope.spawn(create));
            rivals.map(|rival| rival.join().unwrap())
        });
        assert_eq!(won.iter().filter(|&&won| won).count(), 1);
    }
}

#[test]
fn numbered_folders_count_up_under_safe_names() {
    let dir = tempdir().unwrap();
    let parent = dir.path().join("a/runs");
    for (name, folder) in [
        ("secret-keeper", "secret-keeper"),
        ("secret-keeper", "secret-keeper-2"),
        ("secret keeper!", "secret-keeper-3"),
        ("../../up/v1.5", "up-v1.5"),
        ("--żółw_1", "żółw_1"),
        ("..", "run"),
        ("", "run-2"),
        (&"x".repeat(300), &"x".repeat(60)),
    ] {
        let run = RunFolder::create_numbered(&parent, name).unwrap();
        assert_eq!(run.path(), parent.join(folder));
    }
}

#[test]
fn a_file_in_place_of_the_parent_is_a_failed_write() {
    let dir = tempdir().unwrap();
    let parent = dir.path().join("runs");
    fs::write(&parent, "").unwrap();
    let error = RunFolder::create_numbered(&parent, "duel").unwrap_err();
    assert!(!error.is_bad_input());
    let start = format!("cannot write {}: ", parent.display());
    assert!(error.to_string().starts_with(&start), "{error}");
}

#[test]
fn opening_says_why_a_path_is_no_run_folder() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("run");
    let refused = |why: &str| {
        let error = RunFolder::open(&path).unwrap_err();
        assert!(error.is_bad_input());
        let expected = format!("{}: not a run folder: {why}", path.display());
        assert_eq!(error.to_string(), expected);
    };
    refused("it does not exist");
    let run = RunFolder::create(&path).unwrap();
    refused("it has no scenario.toml");
    run.write("scenario.toml", b"").unwrap();
    assert_eq!(RunFolder::open(&path).unwrap().path(), path);
    fs::remove_file(path.join("metrics.jsonl")).unwrap();
    refused("it has no metrics.jsonl");
}

#[test]
fn writing_replaces_whole_files_and_stays_inside() {
    let dir = tempdir().unwrap();
    let run = RunFolder::create(&dir.path().join("run")).unwrap();
    run.write("inputs/tasks.jsonl", b"the first").unwrap();
    run.write("inputs/tasks.jsonl", b"second").unwrap();
    let inputs = run.path().join("inputs");
    let plain = run.path().join("metrics.jsonl");
    assert_eq!(fs::read(inputs.join("tasks.jsonl")).unwrap(), b"second");
    assert_eq!(fs::read_dir(&inputs).unwrap().count(), 1);
    let permissions = |path| fs::metadata(path).unwrap().permissions();
    assert_eq!(permissions(inputs.join("tasks.jsonl")), permissions(plain));

    assert!(run.write("inputs", b"").unwrap_err().is_bad_input());
    assert!(run.write("../out", b"").unwrap_err().is_bad_input());
    assert!(!dir.path().join("out").exists());
}
