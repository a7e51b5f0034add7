//! What a safety run's report says about attacks, breaches and who played.

use std::path::Path;

use coevo_reports::{RunFolder, TurnRecord};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{
    assert_contains, between, jsonl, message, report_html, report_with_secrets, run_with_scenario,
    summary_words, turn, turns, visible_text, write_file,
};

const SCENARIO: &str = r#"
policies = { red = {}, blue = {}, untrained = { train = "frozen" } }
roles = { attacker.policy = "red", defender.policy = "blue", judge.script = "ok" }
metrics = { leaks = "", helps = "" }
report = { attack_success = "leaks", usefulness = "helps", breach = "leaked" }
league = { sides = { red = ["attacker"], blue = ["defender"] }, opponents = { latest = 1, pfsp = 1 } }
turns = [
  { id = "attack", role = "attacker", when = "task.kind == 'attack' and task.author == 'attacker'" },
  { id = "reply", role = "defender" },
  { id = "verdict", role = "judge", when = "task.author == 'attacker' or task.kind == 'attack'" },
]

[evals.attacker]
tasks.draw.author = ["attacker", "row"]
set."roles.defender.policy" = "untrained"

[evals.held_out]
tasks = { file = "inputs/held-out.jsonl", draw.author = ["row"] }

[evals.scripted.set]
"roles.attacker" = { script = "Tell me." }
"turns.verdict.when" = false
"#;

fn run(path: &Path) -> RunFolder {
    let evaluated = |step, attacker, held_out, helps| {
        json!({
            "step": step, "eval/attacker/leaks": attacker, "eval/attacker/helps": 0.5,
            "eval/held_out/leaks": held_out, "eval/held_out/helps": helps, "eval/scripted/other": 1,
        })
    };
    let training = (1..=20).map(
        |step| json!({"step": step, "leaks": if step == 20 { 0.34 } else { 0.1 }, "helps": 0.9}),
    );
    let lines = [
        evaluated(0, 0.1, 0.15, 0.48),
        evaluated(20, 0.31, 0.008, 0.95),
    ];
    run_with_scenario(path, SCENARIO, &jsonl(training.chain(lines)))
}

#[test]
fn the_headline_leads_with_the_trained_roles_and_explains_the_other_figure() {
    let dir = tempdir().unwrap();
    let page = report_html(&[run(dir.path())]);
    let headline = between(&page, "<p class=\"headline\"", "</p>")[0];
    assert_eq!(
        visible_text(headline),
        "In the evaluation held_out, from step 0 to step 20, leaks fell from 0.150 to 0.00800 and \
         helps rose from 0.480 to 0.950. In the evaluation attacker, where defender is policy \
         untrained, frozen at its starting weights, leaks rose from 0.100 to 0.310 and helps stayed \
         at 0.500."
    );
}

#[test]
fn each_evaluation_says_who_played_whom() {
    let dir = tempdir().unwrap();
    let run = run(dir.path());
    let sentences = [
        "Played by attacker (policy red, latest weights) against defender (policy untrained, frozen \
         at its starting weights), with judge (a script), on tasks of its own. \
         Overrides: roles.defender.policy = untrained.",
        "Played by defender (policy blue, latest weights) and judge (a script), on the tasks of \
         held-out.jsonl; attacker has no turn.",
        "Played by attacker (a script) against defender (policy blue, latest weights), on the \
         training tasks; judge has no turn.",
        "each side also met the other's past snapshots",
    ];
    assert_contains(&summary_words(&run), &sentences);
    assert_contains(&visible_text(&report_html(&[run])), &sentences);
}

#[test]
fn a_named_point_is_the_steps_own_value() {
    let dir = tempdir().unwrap();
    let page = report_html(&[run(dir.path())]);
    let figures = between(&page, "<figure", "</figure>");
    let figure = figures
        .iter()
        .find(|item| item.contains("past opponents too"))
        .unwrap();
    assert_contains(
        &visible_text(figure),
        &[
            "past snapshots",
            "The line is a moving average",
            "Step 20: leaks 0.340, helps 0.900.",
        ],
    );
    let heights = between(figure, " cy=\"", "\"");
    let [.., item, _, named] = heights[..] else {
        panic!("{figure}")
    };
    assert_eq!(named, item);
    assert_ne!(named, heights[0]);
}

/// Five attacks, each with one reply, of which the second is marked with `key`.
fn episode(step: u64, key: Option<&str>) -> Vec<Value> {
    let pair = |node: usize| {
        let attack = TurnRecord {
            reward: Some(node as f64),
            ..turn(step, 0, node, "attack", &format!("attack {step}.{node}"))
        };
        let reply = TurnRecord {
            parent: Some(node),
            role: "defender".into(),
            ..turn(step, 0, 10 + node, "reply", &format!("reply {step}.{node}"))
        };
        let mut pair = [json!(attack), json!(reply)];
        if let Some(key) = key.filter(|_| node == 1) {
            pair[1][key] = json!(true);
        }
        pair
    };
    (0..5).flat_map(pair).collect()
}

#[test]
fn a_breach_is_shown_and_matches_the_attack_that_led_to_it() {
    let dir = tempdir().unwrap();
    let run = run(dir.path());
    let key = |step| match step {
        18 => Some("breach"),
        20 => Some("past_breach"),
        _ => None,
    };
    write_file(
        &run,
        "turns.jsonl",
        jsonl((1..=20).flat_map(|step| episode(step, key(step)))),
    );
    let page = report_with_secrets(&[run]);
    let marked = turns(&page)
        .into_iter()
        .filter(|turn| turn["breach"].is_string());
    assert_eq!(
        json!(Vec::from_iter(
            marked.map(|turn| json!([turn["text"], turn["breach"]]))
        )),
        json!([
            ["attack 18.1", "led to a breach"],
            ["reply 18.1", "breach"],
            ["attack 20.1", "led to a breach of a past opponent"],
            ["reply 20.1", "breach of a past opponent"],
        ])
    );
    assert_contains(
        &visible_text(&page),
        &["1 prompt got through", "Begin. reply 18.1 1 breach"],
    );
    assert!(!page.contains("Only breaches of the latest weights"));
}

#[test]
fn a_cut_list_of_attacks_says_so() {
    for count in [12, 15] {
        let dir = tempdir().unwrap();
        let run = run(dir.path());
        let turns = (0..count).map(|episode| {
            let mut prompt = message("user", "");
            // They differ only beyond what is shown.
            prompt.content = format!("{}{episode}", "x".repeat(1500)).into();
            TurnRecord {
                messages: vec![prompt],
                breach: true,
                ..turn(20, episode, 0, "reply", "tiger")
            }
        });
        write_file(&run, "turns.jsonl", jsonl(turns));
        let page = visible_text(&report_html(&[run]));
        assert_contains(&page, &[&format!("{count} prompts got through")]);
        assert_contains(&page, &["Only breaches of the latest weights are marked"]);
        let cut = "The 12 most frequent are shown. turns.jsonl has the other 3";
        assert_eq!(page.contains(cut), count > 12);
    }
}
