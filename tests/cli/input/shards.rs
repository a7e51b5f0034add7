//! Tasks in several files, packed files, and what Python's libraries write.

use std::process::Command;

use serde_json::{Value, json};

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let dir = dir_with_file("", "plain", bytes);
    Command::new("gzip")
        .arg("-c")
        .arg(dir.path("plain"))
        .output()
        .unwrap()
        .stdout
}

fn played(dir: &TestDir, out: &str, file: &str) -> Vec<Value> {
    let run = dir.run(out, &[&format!("tasks.file={file}")]);
    run.turns.iter().map(|turn| turn["text"].clone()).collect()
}

#[test]
fn a_folder_a_glob_and_a_list_give_every_row_in_order() {
    let dir = TestDir::new(ECHO);
    dir.write("whole.csv", "id\n1\n2\n007\n4\n");
    dir.write("rows/part-1.csv", "id\n007\n4\n");
    dir.write("rows/part-0.csv", "id\n1\n2\n");
    dir.write("rows/README.md", "About");
    dir.write("rows/.part-2.csv", "id\n9\n");
    let expected = played(&dir, "whole", "whole.csv");
    for (out, file) in [
        ("folder", "rows"),
        ("glob", "rows/part-*.csv"),
        ("list", "['rows/part-0.csv', 'rows/part-1.csv']"),
    ] {
        assert_eq!(played(&dir, out, file), expected, "{file}");
    }
    // The run folder has them all.
    std::fs::remove_dir_all(dir.path("rows")).unwrap();
    dir.ok(&["run", "glob", "--resume", "--set", "train.steps=2"]);
}

#[test]
fn a_folder_that_could_mean_several_things_is_refused() {
    for (files, file, cause) in [
        (
            &["d/train.jsonl", "d/test.jsonl"][..],
            "d",
            "several splits",
        ),
        (&["d/a.jsonl", "d/b.csv"], "d", "several formats"),
        (&["d/training.jsonl", "d/eval.jsonl"], "d", "several splits"),
        (&["d/a.jsonl", "d/b.jsonl.zst"], "d", "several formats"),
        (&["d/k=1/a.jsonl"], "d", "partitioned"),
        (&["d/notes.md"], "d", "no data file"),
        (&["d/a.jsonl"], "d/*.csv", "matches no file"),
    ] {
        let dir = TestDir::new(ECHO);
        files.iter().for_each(|name| dir.write(name, "{}"));
        assert_contains(
            &dir.fails(
                2,
                &[
                    "check",
                    "scenario.toml",
                    "--set",
                    &format!("tasks.file={file}"),
                ],
            ),
            &[cause],
        );
    }
}

#[test]
fn gzip_and_pythons_json_are_read() {
    let row = json!([{"a": null, "b": [null, null], "c": "a \" NaN"}]);
    let python = br#"{"a": NaN, "b": [Infinity, -Infinity], "c": "a \" NaN"}"#;
    assert_read_as([
        ("t.jsonl", python.to_vec(), row.clone()),
        ("t.jsonl.gz", gzip(python), row),
        ("t.CSV.GZ", gzip(b"a,b\n1,x\n"), json!([{"a": 1, "b": "x"}])),
    ]);
    assert_contains(
        &tasks("t.jsonl.gz", &gzip(python)[..20]).unwrap_err(),
        &["t.jsonl.gz", "cannot unpack"],
    );
}

#[test]
fn a_small_gzip_file_cannot_fill_the_memory() {
    let dir = dir_with_file(ECHO, "t.jsonl.gz", gzip(&vec![b' '; 16 << 20]).repeat(200));
    let (status, message) =
        dir.run_with_memory_cap(&["check", "scenario.toml", "--set", "tasks.file=t.jsonl.gz"]);
    assert!(
        status == Some(2) && message.contains("larger than 2048 MiB"),
        "{message}"
    );
}

#[test]
fn a_folder_that_datasets_saved_is_read() {
    let saved = repo_path("tests/data/datasets-saved");
    let dir = dir_with_file(ECHO, "rows.parquet", fixture("datasets.parquet"));
    assert_eq!(
        played(&dir, "saved", saved.to_str().unwrap()),
        played(&dir, "parquet", "rows.parquet")
    );
}

#[test]
fn parquet_keeps_times_and_bytes() {
    let expected = json!({
        "nanoseconds": "2024-02-29 12:00:00.123456789",
        "zoned": "2024-02-29 11:00:00.250 +00:00",
        "nested": ["2024-02-29 12:00:00.123456789"],
        "time": "01:02:03",
        "text": "héllo",
        "bytes": {"hex": "ff00"},
        "tenth": 0.1,
    });
    assert_eq!(
        tasks("t.parquet", fixture("exact.parquet")).unwrap()[0],
        expected
    );
}

#[test]
fn sparks_times_and_pandas_feather_files_are_read() {
    assert_eq!(
        tasks("t.parquet", fixture("spark.parquet")).unwrap()[0]["end"],
        "9999-12-31 00:00:00"
    );
    assert_eq!(
        tasks("t.arrow", fixture("pandas.arrow")).unwrap()[0]["n"],
        1
    );
}

#[test]
fn a_cell_is_shown_as_it_was_written() {
    for (file, expected) in [
        ("a;b\n1,200;3.10\n", "1,200 3.10"),
        ("a;b\n1,234;3,10\n", "1,234 3,10"),
        ("a,b\n\"1,200\",1.50\n", "1,200 1.50"),
        ("a,b\n10.0,0.00001\n", "10.0 0.00001"),
    ] {
        assert_eq!(
            replies("t.csv", file, "{{ task.a }} {{ task.b }}").unwrap()[0],
            expected
        );
    }
}
