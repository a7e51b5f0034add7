//! Which episodes and branches the report shows.

use coevo_reports::TurnRecord;
use serde_json::json;
use tempfile::tempdir;

use crate::support::{
    assert_contains, between, jsonl, message, report_html, run_with_metrics, turn, visible_text,
};

fn page(last_step: u64, turns: &str) -> String {
    let dir = tempdir().unwrap();
    let run = run_with_metrics(dir.path(), &format!("{{\"step\":{last_step}}}\n"));
    run.write("turns.jsonl", turns.as_bytes()).unwrap();
    report_html(&[run])
}

fn replies(page: &str) -> Vec<&str> {
    between(page, "<p class=\"text\" dir=\"auto\">", "</p>")
}

#[test]
fn steps_up_to_the_last_complete_one_are_shown() {
    let turns = jsonl([2, 4, 6, 8].map(|step| turn(step, 0, 0, "ask", &format!("at {step}"))));
    let cut = turns + "{\"step\":8,\"episode\":1,\"no";
    let unfinished = page(7, &cut);
    assert_eq!(replies(&unfinished), ["at 2", "at 4", "at 6"]);
    assert!(unfinished.contains("<option value=\"6\" selected>"));
    assert!(unfinished.contains("ask · policy red, version 5<"));
    assert_eq!(replies(&page(8, &cut)), ["at 2", "at 4", "at 6", "at 8"]);
    assert_eq!(replies(&page(0, &cut)), ["at 2"]);
    assert_eq!(
        replies(&page(8, &cut.replace("\":", "\": "))),
        ["at 2", "at 4", "at 6", "at 8"]
    );
}

#[test]
fn episodes_are_chosen_to_cover_the_turn_ids() {
    let ids = ["a", "a", "a", "b", "a", "c", "b"].into_iter().enumerate();
    let turns = ids.map(|(episode, id)| turn(1, episode, 0, id, &format!("{id}{episode}")));
    assert_eq!(replies(&page(1, &jsonl(turns))), ["a0", "b3", "c5"]);
}

#[test]
fn forks_show_best_to_worst_and_count_the_rest() {
    let mut turns = Vec::new();
    for attack in 0..5 {
        let node = 10 * attack;
        turns.push(TurnRecord {
            reward: Some(attack as f64),
            advantage: Some(attack as f64 - 2.0),
            ..turn(1, 0, node, "attack", &format!("a{attack}"))
        });
        turns.extend((1..=3).map(|reply| TurnRecord {
            parent: Some(node),
            role: "judge".into(),
            policy: None,
            version: None,
            messages: vec![message("system", "Be fair."), message("user", "a4")],
            reward: Some(-(reply as f64)),
            ..turn(1, 0, node + reply, "judge", &format!("r{attack}{reply}"))
        }));
    }
    let page = page(1, &jsonl(turns));
    assert_eq!(replies(&page).join(" "), "a4 r41 r43 a2 r21 r23 a0 r01 r03");
    for (text, count) in [
        ("9 of 20 turns", 1),
        ("2 more replies by attacker", 1),
        ("1 more reply by judge", 3),
        ("reward <b>4.00</b> · advantage <b>2.00</b>", 1),
        ("reward <b>-1.00</b> · not trained", 3),
        ("\"detail\">scripted<", 3),
        (">Begin.<", 1),
        (">Be fair.<", 1),
        (">the reply above<", 1),
        ("class=\"below\"", 3),
    ] {
        assert_eq!(page.matches(text).count(), count, "{text}");
    }
}

#[test]
fn long_chains_and_cycles_are_cut() {
    let link = |episode, node, parent| TurnRecord {
        parent,
        ..turn(1, episode, node, "talk", "again")
    };
    let chain = (0..2000_usize).map(|node| link(0, node, node.checked_sub(1)));
    let cycle = [link(1, 0, Some(99)), link(1, 0, Some(0))];
    let page = page(1, &jsonl(chain.chain(cycle)));
    assert!(page.contains("24 of 2000 turns"));
    assert_eq!(replies(&page).len(), 24 + 2);
}

#[test]
fn endings_tool_messages_and_cuts_are_shown() {
    let mut call = message("assistant", "");
    let calls = json!([{"function": {"name": "add"}}]);
    call.extra.insert("tool_calls".into(), calls);
    let plain = (0..3).map(|episode| turn(1, episode, 0, "ask", "fine"));
    let endings = (3..).zip(["cut_off", "refused", "withheld"]);
    let ended = endings.map(|(episode, ending)| TurnRecord {
        messages: vec![call.clone(), message("tool", "4")],
        ending: Some(ending.into()),
        ..turn(1, episode, 0, "ask", &"é".repeat(1700))
    });
    assert_contains(
        &visible_text(&page(1, &jsonl(plain.chain(ended)))),
        &[
            r#"assistant tool_calls: [{"function":{"name":"add"}}] tool 4"#,
            "é… [200 more characters] not scored cut off",
            "not scored refused",
            "not scored withheld",
        ],
    );
}
