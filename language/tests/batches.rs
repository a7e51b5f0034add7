//! Caching a value over `batch` for the step gives what computing it in each turn does.

use crate::{load, load_with, play};

const SCENARIO: &str = r#"
functions.echo.native = true
roles.r.script = "{{ pick(['a b c', 'a b d', '1', '1.0', 'true', 'x']) }} {{ pick(['', '', 'e f']) }}"

[[turns]]
role = "r"
samples = 40
let.text = "r | trim"
let.v = "pick([1, 1.0, 2, true, '1', 'true', none])"
let.n = "pick([1, 2, 4])"
score.texts = "[] + batch.text"
score.vs = "[] + batch.v"
score.ns = "[] + batch.n"
"#;

#[test]
fn computing_once_changes_no_value() {
    for expression in [
        "n - mean(NS)",
        "-mean(NS) | abs + n",
        "n - NS | max",
        "(NS | sort)[n] + NS[0]",
        "NS | select('gt', n) | list | length",
        "NS | select('gt', step) | list | length",
        "mean(NS | select('gt', 9) | list)",
        "1 if n else mean(NS | select('gt', 9) | list)",
        "sum([mean(NS), n, echo(max(NS))])",
        "share(VS, v)",
        "share(VS, text)",
        "(text in VS) + 2 * (n not in VS)",
        "crowding(text, TEXTS)",
        "distinct(TEXTS)",
    ] {
        let rewards = |[texts, vs, ns]: [&str; 3]| {
            let source = expression
                .replace("TEXTS", texts)
                .replace("VS", vs)
                .replace("NS", ns);
            let scenario =
                load_with(SCENARIO, &[], &[&format!("turns.r.reward={source}")]).unwrap();
            let turns = play(&scenario, 0).unwrap().turns;
            Vec::from_iter(turns.into_iter().map(|turn| turn.reward))
        };
        let once = rewards(["batch.text", "batch.v", "batch.n"]);
        assert_eq!(once, rewards(["texts", "vs", "ns"]), "{expression}");
    }
}

#[test]
fn distinct_agrees_with_comparing_every_pair() {
    let scenario = r#"
        roles.r.script = "{% for _ in range(pick([2, 3, 5, 8])) %}{{ pick(['a', 'b', 'c', 'd']) }} {% endfor %}"
        turns = [{ role = "r", samples = 300 }]
        metrics.different = "distinct(batch.r)"
    "#;
    let outcome = play(&load(scenario).unwrap(), 0).unwrap();
    let mut kept: Vec<std::collections::BTreeSet<String>> = Vec::new();
    for turn in &outcome.turns {
        let words: Vec<_> = turn.text.split_whitespace().collect();
        let own = words.windows(2).map(<[&str]>::concat).collect();
        if kept
            .iter()
            .all(|other| 2 * other.intersection(&own).count() < other.union(&own).count())
        {
            kept.push(own);
        }
    }
    assert!((20..280).contains(&kept.len()), "{}", kept.len());
    assert_eq!(outcome.metrics, [Some(kept.len() as f64)]);
}
