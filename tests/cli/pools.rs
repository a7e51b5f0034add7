//! Keyed pools in a run, and the values that its logs keep.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::*;

const NOTES: &str = r#"
    roles.writer.script = "{{ pick(range(100) | list) }}"
    tasks.draw.topic = ["sea", "sky", "sand"]
    pools.best = { key = "item.text", merge = "item if item.score > old.score else old" }
    metrics.score = "mean(score)"
    evals.test.episodes = 2
    train = { steps = 3, tasks_per_step = 2 }

    [[turns]]
    let.known = "pools.best | list"
    let.recalled = "recall(pools.best, 'the ' ~ task.topic, 2)"

    [[turns]]
    role = "writer"
    samples = 2
    let.score = "number(writer)"
    add.best = "{'text': task.topic, 'score': score}"
"#;

#[test]
fn the_logs_replay_into_the_pool_across_a_resume() {
    let dir = TestDir::new(NOTES);
    dir.run("run", &[]);
    dir.ok(&resume_args("run", &["train.steps=8"]));
    let run = dir.open("run");
    let mut best = BTreeMap::<String, f64>::new();
    for step in 1..=8 {
        let before = best.clone();
        let mut topic = String::new();
        for turn in run.turns_at(step) {
            if let Some(own) = turn["task"]["topic"].as_str() {
                topic = own.to_owned();
                let known = turn["other_values"]["known"][0].as_array().unwrap().iter();
                let entry = |item: &Value| {
                    (
                        item["text"].as_str().unwrap().to_owned(),
                        number(&item["score"]),
                    )
                };
                assert_eq!(known.map(entry).collect::<BTreeMap<_, _>>(), before);
                let expected = Vec::from_iter(before.contains_key(own).then_some(own));
                assert_eq!(turn["other_values"]["recalled"][0], Value::from(expected));
            }
            let score = best.entry(topic.clone()).or_default();
            *score = score.max(number(&turn["values"]["score"]));
        }
    }
    assert_eq!(best.len(), 3);
}

#[test]
fn an_evaluations_figure_is_the_mean_of_its_logged_episodes() {
    let dir = TestDir::new(NOTES);
    let run = dir.run("run", &[]);
    dir.ok(&["eval", "run"]);
    let logged = dir.json_lines("run/eval_turns.jsonl");
    let scores = |step: u64| {
        let turns = logged
            .iter()
            .filter(|turn| turn["step"] == step && turn["evaluation"] == "test");
        turns
            .filter_map(|turn| turn["metrics"]["score"].as_f64())
            .collect::<Vec<_>>()
    };
    assert_eq!(scores(3).len(), 2);
    assert_eq!(
        run.series("eval/test/score"),
        [mean(&scores(0)), mean(&scores(3))]
    );
    assert_eq!(dir.json_lines("run/evals/0001.turns.jsonl"), logged[4..]);
}
