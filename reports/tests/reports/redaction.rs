//! No output holds more of a server's URL than its origin.

use std::fs;

use coevo_reports::{TurnRecord, comparison, write_report_with_secrets};
use serde_json::json;
use tempfile::tempdir;

use crate::support::{
    assert_contains, collapse_whitespace, exploit, jsonl, message, run_with_scenario, turn,
    visible_text, write_file,
};

#[test]
fn only_the_scheme_host_and_port_of_an_endpoint_are_shown() {
    let dir = tempdir().unwrap();
    let urls = [
        "https://judge.test:8443/v1?key=SECRET",
        "https://judge.test:8443/SECRET/v1",
        "http://me:SECRET@other.test/v1#SECRET",
    ];
    let runs = [0, 1, 2].map(|index| {
        let url = urls[index];
        let scenario = format!(
            "# Was http://old.test/SECRET\n\
             metrics.wins = ''\n\
             models.judge = {{ endpoint = '{url}', source = 'big' }}\n\
             functions.f.mcp = ['proxy', '--to=http://tools.test/SECRET']\n\
             roles.a.system = 'Read https://docs.test/guide'\n\
             turns = [{{ role = 'a', when = \"task.url == '{url}'\" }}]"
        );
        let metrics = "{\"step\":1,\"wins\":1}\n{\"step\":\"SECRET\"}\n";
        let run = run_with_scenario(&dir.path().join(index.to_string()), &scenario, metrics);
        let set = [
            "models.judge.endpoint=http://third.test/a b/SECRET".to_owned(),
            "models.judge={endpoint = 'http://third.test?k=a SECRET', source = 'x'}".to_owned(),
            format!("models.\"judge\".endpoint = \"{url}\""),
        ];
        write_file(
            &run,
            "eval.json",
            json!({"step": 1, "set": set, "exploit": exploit("a", 0.5)}),
        );
        let warning = format!("{url}/chat/completions is slow");
        write_file(&run, "notes.jsonl", json!({"step": 1, "warning": warning}));
        let turn = TurnRecord {
            messages: vec![message("user", url)],
            transcript: vec![message("tool", url)],
            error: Some(url.into()),
            task: Some(json!({ "url": url })),
            ..turn(1, 0, 0, "ask", &format!("I am at {url}"))
        };
        write_file(&run, "turns.jsonl", jsonl([turn]));
        run
    });
    let out = dir.path().join("all.html");
    write_report_with_secrets(&runs, &out).unwrap();
    let printed = comparison(&runs).unwrap();
    let charts = fs::read_dir(dir.path().join("all-charts")).unwrap();
    let files = charts.map(|entry| entry.unwrap().path());
    for file in files.chain([out.clone(), dir.path().join("all-metrics.csv")]) {
        let text = fs::read_to_string(&file).unwrap();
        assert!(
            !text.contains("SECRET") && !text.contains(";v1") && !text.contains("/v1"),
            "{file:?}"
        );
    }
    assert!(!printed.contains("SECRET"), "{printed}");
    assert_contains(
        &collapse_whitespace(&printed),
        &[
            "endpoint = https://judge.test:8443 (value 2)",
            "endpoint = http://other.test,",
        ],
    );
    assert_contains(
        &visible_text(&fs::read_to_string(out).unwrap()),
        &[
            "endpoint = \"https://judge.test:8443\"",
            "--set models.judge.endpoint=http://third.test ",
            "https://docs.test/guide",
        ],
    );
}
