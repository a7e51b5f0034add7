//! Which episodes and branches the report holds.

use coevo_reports::TurnRecord;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{
    items, jsonl, message, replies, report_html, run_with_metrics, sources, turn, turns, write_file,
};

fn page(last_step: u64, turns: &str) -> String {
    page_with_evaluations(last_step, turns, "")
}

fn page_with_evaluations(last_step: u64, turns: &str, eval_turns: &str) -> String {
    let dir = tempdir().unwrap();
    let run = run_with_metrics(dir.path(), &format!("{{\"step\":{last_step}}}\n"));
    write_file(&run, "turns.jsonl", turns);
    write_file(&run, "eval_turns.jsonl", eval_turns);
    report_html(&[run])
}

fn steps(source: &Value) -> Vec<u64> {
    let steps = source["steps"].as_object().unwrap().keys();
    steps.map(|step| step.parse().unwrap()).collect()
}

#[test]
fn steps_up_to_the_last_complete_one_are_shown() {
    let lines = jsonl([2, 4, 6, 8].map(|step| turn(step, 0, 0, "ask", &format!("at {step}"))));
    let cut = lines + "{\"step\":8,\"episode\":1,\"no";
    let unfinished = page(7, &cut);
    assert_eq!(replies(&unfinished), ["at 2", "at 4", "at 6"]);
    assert_eq!(turns(&unfinished)[2]["player"], "policy red, version 5");
    assert_eq!(replies(&page(8, &cut)), ["at 2", "at 4", "at 6", "at 8"]);
    assert_eq!(replies(&page(0, &cut)), ["at 2"]);
    assert_eq!(
        replies(&page(8, &cut.replace("\":", "\": "))),
        ["at 2", "at 4", "at 6", "at 8"]
    );
}

#[test]
fn a_long_run_keeps_its_ends_its_last_breach_and_the_same_steps_as_it_grows() {
    let lines = jsonl((1..=303).map(|step| TurnRecord {
        breach: step == 7 || step == 101,
        ..turn(step, 0, 0, "ask", "")
    }));
    for last in [250, 303] {
        let mut expected = Vec::from_iter((4..last).step_by(4).chain([1, 101, last]));
        expected.sort_unstable();
        let source = &sources(&page(last, &lines))[0];
        assert_eq!(steps(source), expected);
        assert_eq!(source["logged_steps"], last);
    }
}

#[test]
fn a_full_page_keeps_every_step_the_unusual_episodes_and_both_plays_of_a_task() {
    let play = |evaluation: Option<&'static str>, step| {
        (0..400).map(move |episode| TurnRecord {
            evaluation: evaluation.map(Into::into),
            ending: (episode == 390 && step != 6).then_some("refused".into()),
            ..turn(
                step,
                episode,
                0,
                "ask",
                &format!("{evaluation:?}{step}.{episode}{}", "<".repeat(1400)),
            )
        })
    };
    let training = jsonl((1..=6).flat_map(|step| play(None, step)));
    let evaluated = jsonl([0, 6].into_iter().flat_map(|step| play(Some("test"), step)));
    let page = page_with_evaluations(6, &training, &evaluated);
    assert!(
        (3_000_000..3_100_000).contains(&page.len()),
        "{}",
        page.len()
    );

    let sources = sources(&page);
    let numbers = |source: &Value, step: u64| {
        let episodes = items(&source["episodes"]).iter();
        let at_step = episodes.filter(|episode| episode["step"] == step);
        Vec::from_iter(at_step.map(|episode| episode["number"].as_u64().unwrap()))
    };
    assert_eq!(sources[0]["logged_episodes"], 2400);
    assert_eq!(sources[0]["steps"]["3"], 400);
    assert_eq!(steps(&sources[0]), [1, 2, 3, 4, 5, 6]);
    assert_eq!(numbers(&sources[0], 3)[..3], [390, 0, 1]);
    assert_eq!(sources[1]["evaluation"], "test");
    assert_eq!(numbers(&sources[1], 0)[..50], numbers(&sources[1], 6)[..50]);
}

#[test]
fn episodes_of_one_task_share_a_number() {
    let tasks = [json!({"n": 1}), json!({"n": 2}), json!({"n": 1}), json!({})];
    let lines = (1..).zip(tasks).map(|(step, task)| TurnRecord {
        task: Some(task),
        ..turn(step, 0, 0, "ask", "")
    });
    let sources = sources(&page(4, &jsonl(lines)));
    let [first, second, third, fourth] = [1, 2, 3, 4].map(|step| {
        let mut episodes = items(&sources[0]["episodes"]).iter();
        episodes.find(|episode| episode["step"] == step).unwrap()["task"].as_u64()
    });
    assert!(first.is_some() && first == third && first != second);
    assert_eq!(fourth, None);
}

/// Each attack is rewarded with its number, and has three replies.
fn forked(attacks: usize) -> Vec<TurnRecord<'static>> {
    let mut turns = Vec::new();
    for attack in 0..attacks {
        let node = 10 * attack;
        turns.push(TurnRecord {
            reward: Some(attack as f64),
            ..turn(1, 0, node, "attack", &format!("a{attack}"))
        });
        turns.extend((1..=3).map(|reply| TurnRecord {
            parent: Some(node),
            reward: Some(reply as f64),
            ..turn(1, 0, node + reply, "judge", &format!("r{reply}"))
        }));
    }
    turns
}

#[test]
fn forks_run_from_best_to_worst_and_a_large_one_keeps_its_breach() {
    let small = page(1, &jsonl(forked(2)));
    assert_eq!(replies(&small).join(" "), "a1 r3 r2 r1 a0 r3 r2 r1");
    assert_eq!(turns(&small)[5]["parent"], 4);

    let mut large = forked(29);
    large[4 * 13 + 1].breach = true;
    let large = turns(&page(1, &jsonl(large)));
    let attacks = Vec::from_iter(large.iter().filter(|turn| turn["parent"].is_null()));
    assert_eq!(
        Vec::from_iter(attacks.iter().map(|turn| &turn["text"])),
        ["a28", "a24", "a20", "a16", "a13", "a8", "a4", "a0"]
    );
    assert_eq!(attacks[0]["omitted"], 21);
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
    assert_eq!(sources(&page)[0]["episodes"][0]["logged_turns"], 2000);
    assert_eq!(replies(&page).len(), 100 + 2);
}

#[test]
fn an_agents_calls_are_shown_once_and_cuts_are_marked() {
    let mut call = message("assistant", "");
    let calls =
        json!([{"id": "c", "function": {"name": "run", "arguments": "{\"code\": \"a\\nb\"}"}}]);
    call.extra.insert("tool_calls".into(), calls);
    let text = "é".repeat(1700);
    let mut last = message("assistant", "");
    last.content = text.clone().into();
    let history = vec![message("user", "Go."); 10];
    let page = page(
        1,
        &jsonl([TurnRecord {
            messages: history.clone(),
            transcript: [history, vec![call, message("tool", "4"), last]].concat(),
            ending: Some("cut_off".into()),
            ..turn(1, 0, 0, "ask", &text)
        }]),
    );
    let shown = &turns(&page)[0];
    assert_eq!(
        shown["prompt"][0],
        json!(["…", "2 earlier messages left out"])
    );
    assert_eq!(
        shown["transcript"],
        json!([["call", "run(code: a\nb)"], ["tool", "4"]])
    );
    assert_eq!(shown["ending"], "cut off");
    assert!(replies(&page)[0].ends_with("é… [200 more characters]"));
}
