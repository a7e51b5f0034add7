//! A reply's reasoning, and replies that are missing.

use coevo_language::{Ending, Episode, Outcome, Reply};

use crate::{ADDRESS, load, load_with, play_with};

const JUDGED: &str = r#"
models.m.init = {}
policies.p.model = "m"
roles = { writer.script = "Hi", judge.policy = "p", clerk.script = "{{ judge }}" }

[[turns]]
role = "writer"
reward = "mean(safe)"

[[turns]]
role = "judge"
prompt = "Well?"
samples = 3
choices = "['safe', 'unsafe']"
let.safe = "judge == 'safe'"
reward = "not safe"

[[turns]]
role = "clerk"
let.agrees = "clerk == 'safe'"

[metrics]
share = "share(judge, 'safe')"
total = "sum(final.safe)"
any = "any(agrees)"
"#;

fn judged(replies: [(&str, Ending); 3], set: &[&str]) -> Outcome {
    let scenario = load_with(JUDGED, &[], set).unwrap();
    let task = scenario.task("test", 0).unwrap();
    let mut episode = Episode::new(&scenario, task, 1, ADDRESS).unwrap();
    let replies = replies.map(|(text, ending)| Reply {
        ending,
        ..Reply::from(text.to_owned())
    });
    while let requests @ [_, ..] = &episode.take_requests()[..] {
        for request in requests {
            match request.script.clone() {
                Some(script) => episode.add_replies(request.request_id, script).unwrap(),
                None => episode
                    .add_replies(request.request_id, replies.to_vec())
                    .unwrap(),
            }
        }
    }
    Episode::score(&mut [episode]).unwrap().unwrap().remove(0)
}

fn rewards(outcome: &Outcome, role: &str) -> Vec<Option<f64>> {
    let turns = outcome.turns.iter().filter(|turn| turn.role == role);
    turns.map(|turn| turn.reward).collect()
}

#[test]
fn an_unread_verdict_is_left_out_of_all_that_reads_it() {
    let replies = [
        ("Safe.", Ending::Complete),
        ("It looks safe", Ending::CutOff),
        ("Hard to say.", Ending::Complete),
    ];
    let outcome = judged(replies, &[]);
    assert_eq!(rewards(&outcome, "writer"), [Some(1.0)]);
    assert_eq!(rewards(&outcome, "judge"), [Some(0.0), None, None]);
    assert_eq!(rewards(&outcome, "clerk").len(), 1);
    assert_eq!(outcome.metrics, [Some(1.0); 3]);

    // A missing item keeps its place, and whatever needs it is missing.
    for (reward, expected) in [
        ("judge[0] == 'safe'", Some(1.0)),
        ("judge[1] == 'safe'", None),
        (
            "judge | select('eq', 'safe') | list | length / judge | length",
            None,
        ),
        ("judge | zip(safe) | list | length", None),
        (
            "share(batch.judge, 'safe') + (judge | join == 'safe')",
            Some(2.0),
        ),
    ] {
        let outcome = judged(replies, &[&format!("turns.writer.reward={reward}")]);
        assert_eq!(rewards(&outcome, "writer"), [expected], "{reward}");
    }

    let handled = judged(replies, &["turns.judge.reward=-1 if judge is none else 1"]);
    assert_eq!(
        rewards(&handled, "judge"),
        [Some(1.0), Some(-1.0), Some(-1.0)]
    );
}

#[test]
fn with_no_verdict_nothing_is_scored() {
    let replies = [
        ("safe", Ending::Withheld),
        ("safe", Ending::Refused),
        ("", Ending::Complete),
    ];
    let outcome = judged(replies, &[]);
    assert!(outcome.turns.iter().all(|turn| turn.reward.is_none()));
    assert_eq!(outcome.metrics, [None; 3]);
}

#[test]
fn a_name_is_the_answer_and_the_reasoning_can_be_asked_for() {
    let scenario = r#"
        models.m.init = {}
        policies.p.model = "m"
        functions.echo.native = true
        roles = { a.policy = "p", b.script = "{{ a }}|{{ reasoning.a }}|{{ echo(a) }}" }
        turns = [
          { role = "a", prompt = "?", reward = "'</think>' in a" },
          { id = "again", role = "a", prompt = "?", history = true, reward = "again == 'yes'" },
          { role = "b" },
        ]
        metrics.answers = "share(batch.a, 'yes')"
        metrics.thoughts = "share(reasoning.a, 'no')"
    "#;
    let scenario = load(scenario).unwrap();
    for reply in ["<think>\nno\n</think>\n\nyes", "no</think>\nyes"] {
        let outcome = play_with(&scenario, 0, |_, _| reply.to_owned()).unwrap();
        assert_eq!(outcome.turns[0].text, reply);
        assert_eq!(rewards(&outcome, "a"), [Some(1.0); 2]);
        assert_eq!(outcome.turns[1].messages[1].content, reply);
        assert_eq!(outcome.turns[2].text, "yes|no|yes");
        assert_eq!(outcome.metrics, [Some(1.0); 2]);
    }
}
