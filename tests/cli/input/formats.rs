//! The same rows give the same run in every format.

use serde_json::Value;

use super::*;

/// The rows of `tests/data/rows.jsonl`, which the other fixtures hold too.
fn rows() -> Vec<Value> {
    let text = String::from_utf8(fixture("rows.jsonl")).unwrap();
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}

/// The rows as a spreadsheet saves them, with quotes only where they are needed.
fn sheet(separator: &str, decimal: &str) -> String {
    let cell = |value: &Value| {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string().replace('.', decimal),
            Value::Bool(flag) => flag.to_string().to_uppercase(),
            nested => nested.to_string(),
        };
        if text.contains(separator) || text.contains(['"', '\n']) {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text
        }
    };
    let rows = rows();
    let names = rows[0].as_object().unwrap().keys();
    let mut lines = vec![names.cloned().collect::<Vec<_>>()];
    for row in &rows {
        lines.push(row.as_object().unwrap().values().map(cell).collect());
    }
    lines.iter().map(|c| c.join(separator) + "\n").collect()
}

fn assert_all_hold_the_rows(files: Vec<(&'static str, Vec<u8>)>) {
    assert_read_as(
        files
            .into_iter()
            .map(|(n, bytes)| (n, bytes, rows().into())),
    );
}

#[test]
fn json_in_its_forms() {
    let lines = String::from_utf8(fixture("rows.jsonl")).unwrap();
    let array = format!("{:#}\n", Value::from(rows()));
    let played = tasks("rows.jsonl", &lines).unwrap();
    assert!(rows().iter().all(|row| played.contains(row)));
    assert_all_hold_the_rows(vec![
        ("datasets.json", fixture("datasets.json")),
        ("pandas.json", fixture("pandas.json")),
        ("marked.jsonl", with_bom(&lines)),
        ("marked.json", with_bom(&array)),
        ("unicode.jsonl", utf16(&lines, u16::to_le_bytes)),
        ("unicode.json", utf16(&array, u16::to_be_bytes)),
        ("blank.jsonl", lines.replace('\n', "\n\n \t\n").into()),
        ("unended.ndjson", lines.trim_end().into()),
        ("TÂCHES 日本.JSON", array.into()),
    ]);
}

#[test]
fn csv_and_tsv_in_their_forms() {
    let commas = sheet(",", ".");
    let semicolons = sheet(";", ",");
    let tabs = sheet("\t", ".");
    let (header, body) = commas.split_once('\n').unwrap();
    let spaced = format!(" {} \n{body}", header.replace(',', " , "));
    let blank = format!("\n\n{header}\n\n,,,,,,\n{body}\n \n,,,,,,\n");
    assert_all_hold_the_rows(vec![
        ("plain.csv", commas.clone().into()),
        ("unended.csv", commas.trim_end().into()),
        ("marked.csv", with_bom(&commas)),
        ("unicode.csv", utf16(&commas, u16::to_be_bytes)),
        ("spaced.csv", spaced.into()),
        ("blank.csv", blank.into()),
        ("title.csv", format!("Tasks\n\n{commas}").into()),
        (
            "padded.csv",
            format!("Tasks,,,,,,\n,,,,,,\n{commas}").into(),
        ),
        ("semicolons.csv", sheet(";", ".").into()),
        ("decimal-commas.csv", with_bom(&semicolons)),
        ("sep.csv", with_bom(&format!("sep=;\n{semicolons}"))),
        ("plain.tsv", tabs.clone().into()),
        ("unicode.tsv", utf16(&tabs, u16::to_le_bytes)),
        ("tabs.csv", tabs.clone().into()),
        ("UPPER.TSV", tabs.into()),
        ("UPPER.CSV", commas.into()),
    ]);
}

#[test]
fn parquet_as_datasets_and_pandas_write_it() {
    assert_all_hold_the_rows(vec![("UPPER.PARQUET", fixture("datasets.parquet"))]);
    let expected = tasks("rows.jsonl", fixture("rows.jsonl")).unwrap();
    for name in ["pandas", "pandas-zstd", "pandas-gzip"].map(|name| format!("{name}.parquet")) {
        let mut found = tasks(&name, fixture(&name)).unwrap();
        for task in &mut found {
            task.as_object_mut().unwrap().remove("__index_level_0__");
        }
        assert_eq!(found, expected, "{name}");
    }
    let row = json!({
        "single": 0.5, "missing": null, "absent": null,
        "large": "text", "day": "2024-02-29", "price": "1.50",
    });
    assert_read_as([("types.parquet", fixture("types.parquet"), json!([row]))]);
}

/// They write nested cells as Python prints them, so only the flat ones can be the same.
#[test]
fn csv_as_datasets_and_pandas_write_it() {
    let flat = "{{ [task.code, task.question, task.answer, task.weight, task.hard] | tojson }}";
    let [expected, found @ ..] = ["rows.jsonl", "datasets.csv", "pandas.csv"]
        .map(|name| replies(name, fixture(name), flat).unwrap());
    assert_eq!(found, [expected.clone(), expected]);
    for name in ["datasets.csv", "pandas.csv"] {
        let message = replies(name, fixture(name), "{{ task.meta.level }}").unwrap_err();
        assert_contains(&message, &[name]);
    }
}

/// `DataFrame.to_json(path)` writes one object of columns, which must not pass for one task.
#[test]
fn json_by_columns_is_read_or_refused() {
    match tasks("columns.json", fixture("pandas-columns.json")) {
        Ok(found) => assert!(rows().contains(&found[0]), "{}", found[0]),
        Err(message) => assert_contains(&message, &["columns.json", "records"]),
    }
}

#[test]
fn a_model_trains_alike_on_nested_fields_and_chats_from_any_format() {
    let scenario = WRITER_AND_CRITIC
        .replace("[tasks.draw]\ntopic = [\"sea\", \"sky\"]", "")
        .replace("context = 96", "context = 128")
        .replace("prompt = \"{{ task.topic }}\"", "messages = \"task.chat\"")
        .replace(
            "{{ writer }}",
            "{{ task.meta.tags | join('+') }} {{ task.code }}",
        );
    let [expected, others @ ..] = [
        ("rows.jsonl", fixture("rows.jsonl")),
        ("rows.json", fixture("pandas.json")),
        ("rows.parquet", fixture("datasets.parquet")),
        ("rows.csv", with_bom(&sheet(";", ","))),
        ("rows.tsv", utf16(&sheet("\t", "."), u16::to_le_bytes)),
    ]
    .map(|(name, bytes)| {
        let dir = dir_with_file(&scenario, name, bytes);
        let run = dir.run("run", &[&format!("tasks.file={name}")]);
        assert!(run.weights_changed("first"));
        (run.weights("step-000003", "first"), run.turns)
    });
    assert!(others.iter().all(|other| *other == expected));
    let seen: Vec<_> = expected.1.iter().map(|turn| &turn["messages"]).collect();
    assert!(rows().iter().all(|row| seen.contains(&&row["chat"])));
    assert!(seen.iter().any(|m| m[0]["content"] == "drink+été 007"));
}

#[test]
fn messages_join_the_system_prompt_and_the_prompt() {
    let dir = TestDir::new(ECHO);
    let say = |role, content| json!({"role": role, "content": content});
    let settings = [
        "tasks.file=rows.jsonl",
        "roles.echo.system=Own.",
        "turns.echo.messages=task.chat",
        "turns.echo.prompt=Last.",
    ];
    let chat = [
        say("system", "Given."),
        say("User", "?"),
        say("assistant", "!"),
    ];
    dir.write("rows.jsonl", &json!({"chat": chat}).to_string());
    let expected = json!([
        say("system", "Own.\n\nGiven."),
        say("user", "?"),
        say("assistant", "!"),
        say("user", "Last."),
    ]);
    assert_eq!(dir.run("run", &settings).turns[0]["messages"], expected);

    for (chat, cause) in [
        (json!([]), "is empty"),
        (json!("Hello"), "a list"),
        (
            json!([say("robot", "4")]),
            "system, user, assistant or tool",
        ),
        (json!([{"who": "human", "value": "Hi"}]), "`role`"),
        (json!([{"role": "user", "content": null}]), "`content`"),
    ] {
        dir.write("rows.jsonl", &format!("\n{}", json!({"chat": chat})));
        let mut arguments = vec!["check", "scenario.toml"];
        arguments.extend(set_args(&settings));
        assert_contains(&dir.fails(2, &arguments), &[cause, "rows.jsonl:2"]);
    }
}

#[test]
fn a_text_file_gives_a_row_a_line() {
    let rows = json!([{"text": "one, two"}, {"text": "007"}]);
    assert_read_as([("lines.txt", with_bom("one, two\n\n007\n"), rows)]);
}

#[test]
fn a_file_that_cannot_be_read_says_where_and_why() {
    let parquet = fixture("datasets.parquet");
    for (name, bytes, words) in [
        (
            "a.csv",
            ansi("q\ntea\ncafé\n"),
            &["a.csv:3", "CSV UTF-8"][..],
        ),
        (
            "a.csv",
            "q,a\n1,2\n\n3,4,5\n".into(),
            &["a.csv:4", "quotes"],
        ),
        (
            "a.csv",
            "q,a\n1,\"2\n3,4\n".into(),
            &["a.csv:2", "never closed"],
        ),
        ("a.csv", "q, q\n1,2\n".into(), &["a.csv:1", "`q` twice"]),
        ("a.csv", with_bom("q,a\n"), &["no rows"]),
        ("a.csv", Vec::new(), &["no rows"]),
        (
            "a.json",
            "[\n{},\n{},\n]".into(),
            &["a.json:4", "invalid JSON"],
        ),
        (
            "a.json",
            "[\n{},\n\"q\"\n]".into(),
            &["a.json:3", "JSON object"],
        ),
        (
            "a.jsonl",
            "{}\n{\"q\": nan}\n".into(),
            &["a.jsonl:2", "invalid JSON"],
        ),
        ("a.dat", "q,a\n1,2\n".into(), &["a.dat:1", ".csv"]),
        (
            "a.xlsx",
            b"PK\x03\x04\xff".into(),
            &["save its sheet as CSV"],
        ),
        (
            "a.parquet",
            parquet[..3000].into(),
            &["a.parquet", "Parquet"],
        ),
        ("a.parquet", "version https://git-lfs".into(), &["Parquet"]),
    ] {
        assert_contains(&tasks(name, bytes).unwrap_err(), words);
    }
}

/// Parquet has no checksums, so damage may go unseen; but it never shows as a crash.
#[test]
fn damage_to_a_parquet_file_never_crashes() {
    let whole = fixture("datasets.parquet");
    for at in (4..whole.len()).step_by(149) {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x15;
        let dir = dir_with_file(ECHO, "a.parquet", bytes);
        let mut check = dir.command(&["check", "scenario.toml", "--set", "tasks.file=a.parquet"]);
        let output = check.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        let clean = matches!(output.status.code(), Some(0 | 2)) && !message.contains("panicked");
        assert!(clean, "byte {at}: {message}");
    }
}

#[test]
fn tool_calls_reach_a_local_model() {
    let call = json!({"type": "function", "function": {"name": "add", "arguments": "{\"a\": 1}"}});
    let chat = json!([
        {"role": "user", "content": "Sum?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": {"sum": 41}},
    ]);
    let dir = dir_with_file(
        WRITER_AND_CRITIC,
        "rows.jsonl",
        json!({"chat": chat}).to_string(),
    );
    let turns =
        "turns=[{ role = 'writer', messages = 'task.chat', let = { letters = 0, capitals = 0 } }]";
    let run = dir.run(
        "run",
        &[
            "tasks.file=rows.jsonl",
            "models.tiny.init.context=256",
            "train.steps=1",
            turns,
        ],
    );
    // This model's tokens are bytes, numbered from `!`.
    let ids = run.turns[0]["prompt_ids"].as_array().unwrap().iter();
    let bytes: Vec<_> = ids
        .filter_map(|id| u8::try_from(id.as_u64()? + u64::from(b'!')).ok())
        .collect();
    assert_contains(&String::from_utf8_lossy(&bytes), &["add", r#"{"sum":41}"#]);
    assert_eq!(run.turns[0]["messages"][1]["tool_calls"][0], call);
}
