//! Blocks, joins, history, `keep`, `score`, pools and calls, with trees worked by hand.

use coevo_language::{Outcome, Scenario};
use serde_json::{Value, json};

use crate::{assert_refused, load, load_with, play};

/// A model's reply is the number of its sample. `add.seen` shows what a turn can see.
const HEAD: &str = r#"models.m.init = {}
policies.p.model = "m"
roles = { x = { policy = "p", system = "S" }, y.policy = "p" }
pools.seen.size = 3
functions.same.command = ["same"]
"#;

fn scenario(turns: &str) -> Scenario {
    load(&format!("{HEAD}{turns}")).unwrap()
}

/// What the turns added to the pool `seen`.
fn seen(outcome: &Outcome) -> Value {
    outcome
        .pool_additions
        .iter()
        .map(|(_, value)| value.clone())
        .collect()
}

/// Each turn's messages on one line, with a role as its first letter.
fn chats(outcome: &Outcome) -> Vec<String> {
    let chat = |turn: &coevo_language::Turn| {
        let messages = turn
            .messages
            .iter()
            .map(|m| format!("{}:{}", &m.role[..1], m.content));
        messages.collect::<Vec<_>>().join(" ")
    };
    outcome.turns.iter().map(chat).collect()
}

#[test]
fn a_block_repeats_until_told_and_names_are_bound_again() {
    let outcome = play(&scenario(r#"turns = [
        { id = "pass", each = "['a', 'b', 'c']", until = "total >= 2", turns = [
            { role = "x", prompt = "{{ pass }}{{ y or '-' }}", history = true, samples = "2 if pass == 'a' else 1",
              let.total = "(total or 0) + 1 + number(x)", add.seen = "[path.total, below.total, final.total, final.y]" },
            { role = "y", when = "pass == 'a'", prompt = "?" },
        ] },
        { add.seen = "[pass, batch.total]" },
    ]"#), 0).unwrap();
    // Sample 0 needs a second pass, in which the skipped `y` keeps its value; sample 1 stops at once.
    assert_eq!(
        chats(&outcome),
        ["s:S u:a-", "u:?", "s:S u:a- a:0 u:b0", "s:S u:a-", "u:?"]
    );
    assert_eq!(
        Vec::from_iter(outcome.turns.iter().map(|turn| turn.parent)),
        [None, Some(0), Some(1), None, Some(3)]
    );
    let batch = json!([1, 2, 2]);
    assert_eq!(
        seen(&outcome),
        json!([
            [[1], [2], [2], ["0"]],
            [[1, 2], [], [2], ["0"]],
            ["b", batch],
            [[2], [], [2], ["0"]],
            ["a", batch]
        ])
    );
}

#[test]
fn history_can_be_held_to_a_pass() {
    let outcome = play(&scenario(r#"turns = [{ id = "outer", each = "range(2)", turns = [{ id = "inner", each = "range(2)", turns = [
        { role = "y", prompt = "{{ outer }}{{ inner }}", history = "outer" },
    ] }] }]"#), 0).unwrap();
    assert_eq!(
        chats(&outcome),
        ["u:00", "u:00 a:0 u:01", "u:10", "u:10 a:0 u:11"]
    );
}

#[test]
fn only_the_best_sample_goes_on_and_all_are_scored() {
    let outcome = play(&scenario(r#"turns = [
        { role = "x", prompt = "", samples = 4, keep = "[none, 2, 2, 1][number(x)]", reward = "final.y | length" },
        { role = "y", prompt = "{{ x }}" },
    ]"#), 0).unwrap();
    let found = outcome
        .turns
        .iter()
        .map(|turn| (turn.id.as_str(), turn.reward));
    assert_eq!(
        Vec::from_iter(found),
        [
            ("x", Some(0.0)),
            ("x", Some(1.0)),
            ("y", None),
            ("x", Some(0.0)),
            ("x", Some(0.0))
        ]
    );
    assert_eq!(chats(&outcome)[2], "u:1");
}

#[test]
fn parallel_passes_are_asked_together_and_joined() {
    let scenario = scenario(
        r#"turns = [
        { id = "item", each = "[10, 20, 30]", parallel = true, turns = [
            { role = "x", when = "item != 20", prompt = "{{ item }} after {{ x or 'nothing' }}", samples = "2 if item == 30 else 1",
              let.n = "item + number(x)", score.twice = "2 * n", add.seen = "[below.total, final.total]" },
        ] },
        { id = "empty", each = "[]", parallel = true, turns = [{ role = "y", prompt = "" }] },
        { let.total = "sum(n)", add.seen = "[item, x, twice, y]" },
    ]"#,
    );
    assert_eq!(
        scenario
            .preview_requests(scenario.task("", 0).unwrap())
            .unwrap()
            .len(),
        2
    );
    let outcome = play(&scenario, 0).unwrap();
    assert_eq!(
        chats(&outcome),
        [
            "s:S u:10 after nothing",
            "s:S u:30 after nothing",
            "s:S u:30 after nothing"
        ]
    );
    let ahead = json!([[71], [71]]);
    assert_eq!(
        seen(&outcome),
        json!([
            ahead,
            ahead,
            ahead,
            [
                [10, 20, 30, 30],
                ["0", null, "0", "1"],
                [20, null, 60, 62],
                []
            ]
        ])
    );
}

#[test]
fn a_function_can_be_called_from_any_key() {
    let outcome = play(&scenario(r#"metrics.m = "same(mean(share_of))"
        turns = [{ id = "i", when = "same(true)", each = "same([1, 2, 3])", until = "same(i == 2)", turns = [
        { role = "x", prompt = "{% for n in range(2) %}{{ same(n + i) }}{% endfor %}", samples = "same(2)", choices = "same(['0', '1'])",
          let = { b = "same(a) + same(i)", a = "same(number(x))" }, keep = "same(b)",
          score = { share_of = "same(b / whole)", whole = "same(sum(batch.b))" }, reward = "same(same(share_of))", learn = "same(b > 1)",
          add.seen = "same(b) if a else none" },
    ] }]"#), 0).unwrap();
    let found = outcome
        .turns
        .iter()
        .map(|turn| (turn.reward.unwrap() * 8.0, turn.learn));
    assert_eq!(
        Vec::from_iter(found),
        [(1.0, false), (2.0, true), (2.0, true), (3.0, true)]
    );
    assert_eq!(chats(&outcome)[3], "s:S u:23");
    assert_eq!(seen(&outcome), json!([2, 3]));
    assert_eq!(outcome.metrics[0], Some(0.25));
}

#[test]
fn a_pool_keeps_its_newest_items() {
    let text =
        format!("{HEAD}turns = [{{ role = 'x', prompt = '', samples = 2, add.seen = 'x' }}]");
    let scenario = load_with(&text, &[("p.csv", "n\n1\n2")], &["pools.seen.file=p.csv"]).unwrap();
    let grown = scenario
        .pools
        .with_additions(play(&scenario, 0).unwrap().pool_additions.iter())
        .unwrap();
    assert_eq!(grown.to_json(), json!({"seen": [{"n": 2}, "0", "1"]}));
    assert_eq!(
        scenario.pools.with_contents(grown.to_json()).to_json(),
        grown.to_json()
    );
}

#[test]
fn a_resolved_block_loads_as_it_was() {
    let turns = "turns = [{ each = 'range(2)', turns = [{ turns = [{ role = 'x', prompt = 'a' }] }, { role = 'y', prompt = 'b' }] }, { id = 'z' }]";
    let scenario = load_with(&format!("{HEAD}{turns}"), &[], &["turns.x.samples=3"]).unwrap();
    assert_eq!(
        load(&scenario.resolved().toml).unwrap().turns(),
        scenario.turns()
    );
    assert_eq!(scenario.max_replies(), Some(3 + 3 + 9 + 9));
}

#[test]
fn what_cannot_work_is_refused() {
    for (turns, cause) in [
        (
            "{ role = 'x', prompt = '{{ below.x }}' }",
            "known only once",
        ),
        (
            "{ role = 'x', prompt = '', score.s = '1' }, { role = 'y', prompt = '{{ s }}' }",
            "is a `score`",
        ),
        (
            "{ role = 'x', prompt = '', score.a = 'mean(b)' }, { score.b = 'a' }",
            "a cycle among values",
        ),
        ("{ let.a = 'a + 1' }", "a cycle among values"),
        ("{ score.a = 'final.ax' }", "did you mean `a`"),
        ("{ score.a = 'final' }", "needs a name"),
        ("{ add.scene = '1' }", "did you mean `seen`"),
        ("{ let.a = 'pools.scene' }", "unknown pool"),
        ("{ let.a = 'sane(1)' }", "did you mean `same`"),
        ("{ let.same = '1' }", "already names a function"),
        ("{ reward = '1' }", "no `role`"),
        ("{ role = 'x', prompt = '', each = '[1]' }", "only a block"),
        (
            "{ role = 'x', prompt = '', history = 'round' }",
            "unknown enclosing block",
        ),
        (
            "{ each = '[1]', until = 'true', parallel = true, turns = [{}] }",
            "all start at once",
        ),
        (
            "{ each = 'range(20)', turns = [{ role = 'x', prompt = '', samples = 2 }] }",
            "could reach",
        ),
    ] {
        assert_refused(load(&format!("{HEAD}turns = [{turns}]")), "s.toml:6", cause);
    }
    for (turns, cause) in [
        ("{ each = \"'abc'\", turns = [{}] }", "expected a list"),
        ("{ samples = 'step - 1' }", "a whole number from 1"),
        (
            "{ each = 'range(19 + step)', turns = [{ samples = 2 }] }",
            "limit of 100000 turns",
        ),
    ] {
        assert_refused(
            play(&scenario(&format!("turns = [{turns}]")), 0),
            "s.toml:6",
            cause,
        );
    }
}

#[test]
fn final_has_an_item_for_each_branch_of_a_join() {
    let turns = "turns = [{ add.seen = 'final.n' }, { id = 'i', each = '[10, 20]', parallel = true, turns = [
        { parallel = true, turns = [{ role = 'x', prompt = '', samples = 2, let.n = 'i + number(x)' }] }] }]";
    assert_eq!(
        seen(&play(&scenario(turns), 0).unwrap()),
        json!([[10, 11, 20, 21]])
    );
}

#[test]
fn turns_of_one_id_draw_their_conditions_apart() {
    let turn =
        |prompt| format!("{{ role = 'y', when = 'pick([true, false])', prompt = '{prompt}' }}");
    let scenario = scenario(&format!("turns = [{}, {}]", turn("a"), turn("b")));
    let seen: std::collections::BTreeSet<_> = (0..64)
        .map(|index| chats(&play(&scenario, index).unwrap()))
        .collect();
    assert_eq!(seen.len(), 4);
}
