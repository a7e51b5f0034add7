//! Scenario files as Windows editors and word processors save them.

use super::*;

const ACCENTED: &str = r#"# Déjà vu
[roles.echo]
script = """
Café
{{ task.q }}"""

[tasks]
file = "data/tasks.csv"

[[turns]]
role = "echo"

[train]
steps = 1
"#;

fn dir_with_scenario(scenario: impl AsRef<[u8]>) -> TestDir {
    let dir = dir_with_file("", "scenario.toml", scenario);
    dir.write("data/tasks.csv", "q\nthé\n");
    dir
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    for bytes in [
        ACCENTED.into(),
        ACCENTED.replace('\n', "\r\n").into(),
        ACCENTED.replace(" = ", "\t=\t").trim_end().into(),
        with_bom(ACCENTED),
        utf16(ACCENTED, u16::to_le_bytes),
        utf16(ACCENTED, u16::to_be_bytes),
    ] {
        let dir = dir_with_scenario(bytes);
        assert_eq!(dir.run("run", &[]).turns[0]["text"], "Café\nthé");
        dir.ok(&["run", "run", "--resume", "--set", "train.steps=2"]);
    }
}

#[test]
fn what_an_editor_spoils_is_named() {
    let edited = |old, new| Vec::from(ACCENTED.replace(old, new));
    let unmarked = utf16(&ACCENTED.replace(['é', 'à'], "e"), u16::to_le_bytes)[2..].to_vec();
    let faults = [
        (ansi(ACCENTED), ["scenario.toml:1", "UTF-8"]),
        (unmarked, ["scenario.toml:1", "UTF-8"]),
        (edited("\"echo\"", "“echo”"), ["scenario.toml:11", "quote"]),
        (
            edited("steps = ", "steps\u{a0}= "),
            ["scenario.toml:14", "space"],
        ),
        (edited("data/", "data\\"), ["scenario.toml:8", "backslash"]),
        (
            edited("data/", "C:\\Users\\"),
            ["scenario.toml:8", "backslash"],
        ),
        (
            edited("steps", "Steps"),
            ["scenario.toml:14", "mean `steps`"],
        ),
        (
            edited("[train]", "[trian]"),
            ["scenario.toml:13", "mean `train`"],
        ),
        (
            edited("= \"echo", "= \"ecko"),
            ["scenario.toml:11", "mean `echo`"],
        ),
    ]
    .into_iter()
    .filter_map(|(bytes, words)| {
        let message = dir_with_scenario(bytes).fails(2, &["check", "scenario.toml"]);
        let named = words.iter().all(|word| message.contains(word));
        (!named).then(|| format!("no {words:?} in:\n{message}"))
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
