//! Scenario files as Windows editors and word processors save them.

use super::*;

const LETTER: &str = r#"# Déjà vu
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

fn desk(scenario: impl AsRef<[u8]>) -> Desk {
    let desk = desk_with("", "scenario.toml", scenario);
    desk.write("data/tasks.csv", "q\nthé\n");
    desk
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    for bytes in [
        LETTER.into(),
        LETTER.replace('\n', "\r\n").into(),
        LETTER.replace(" = ", "\t=\t").trim_end().into(),
        with_mark(LETTER),
        utf16(LETTER, u16::to_le_bytes),
        utf16(LETTER, u16::to_be_bytes),
    ] {
        let desk = desk(bytes);
        assert_eq!(desk.run("run", &[]).turns[0]["text"], "Café\nthé");
        desk.ok(&["run", "run", "--resume", "--set", "train.steps=2"]);
    }
}

#[test]
fn what_an_editor_spoils_is_named() {
    let spoilt = |old, new| Vec::from(LETTER.replace(old, new));
    let unmarked = utf16(&LETTER.replace(['é', 'à'], "e"), u16::to_le_bytes)[2..].to_vec();
    let faults = [
        (ansi(LETTER), ["scenario.toml:1", "UTF-8"]),
        (unmarked, ["scenario.toml:1", "UTF-8"]),
        (spoilt("\"echo\"", "“echo”"), ["scenario.toml:11", "quote"]),
        (
            spoilt("steps = ", "steps\u{a0}= "),
            ["scenario.toml:14", "space"],
        ),
        (spoilt("data/", "data\\"), ["scenario.toml:8", "backslash"]),
        (
            spoilt("data/", "C:\\Users\\"),
            ["scenario.toml:8", "backslash"],
        ),
        (
            spoilt("steps", "Steps"),
            ["scenario.toml:14", "mean `steps`"],
        ),
        (
            spoilt("[train]", "[trian]"),
            ["scenario.toml:13", "mean `train`"],
        ),
        (
            spoilt("= \"echo", "= \"ecko"),
            ["scenario.toml:11", "mean `echo`"],
        ),
    ]
    .into_iter()
    .filter_map(|(bytes, words)| {
        let message = desk(bytes).fails(2, &["check", "scenario.toml"]);
        let named = words.iter().all(|word| message.contains(word));
        (!named).then(|| format!("no {words:?} in:\n{message}"))
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
