//! A list of booleans or numbers cannot be a condition.

use crate::expressions::{render, reward};
use crate::{assert_refused, load_with, play};

const LEAK: &str = "roles = { a.script = 'x', b.script = 'y' }
turns = [{ role = 'a', reward = '0' }, { role = 'b', samples = 2, let.leaked = 'false' }]";

fn checked(reward: &str) -> Result<coevo_language::Scenario, coevo_language::Error> {
    let scenario = load_with(LEAK, &[], &[&format!("turns.a.reward={reward}")])?;
    scenario.check_playable().map(|()| scenario)
}

#[test]
fn a_later_value_is_refused_as_a_condition_before_any_play() {
    for expression in [
        "1 if leaked else 0",
        "not leaked",
        "not final.leaked",
        "1 if step > 9 and below.leaked else 0",
        "batch.leaked and 1",
        "(leaked or false) * 1",
    ] {
        assert_refused(
            checked(expression),
            "--set turns.a.reward",
            "any(...) or all(...)",
        );
    }
}

#[test]
fn any_and_all_say_what_was_meant() {
    for (expression, expected) in [
        ("1 if any(leaked) else 0", 0.0),
        ("not all(final.leaked)", 1.0),
        (
            "any([none, 0, 2]) and all([true, none]) and all([]) and not any([])",
            1.0,
        ),
        // Whether a later turn was played at all.
        ("1 if below.b else 0", 1.0),
    ] {
        let outcome = play(&checked(expression).unwrap(), 0).unwrap();
        assert_eq!(outcome.turns[0].reward, Some(expected), "{expression}");
    }
}

#[test]
fn any_other_list_of_booleans_or_numbers_is_refused_in_play() {
    for expression in [
        "1 if [false] else 0",
        "not [0]",
        "1 if true and ([false] | list) else 0",
        "[false] | bool",
    ] {
        assert_refused(reward(expression), "s.toml:2", "any(...) or all(...)");
    }
    assert_refused(
        render("{% if [false] %}x{% endif %}"),
        "s.toml:1",
        "a list cannot be a condition",
    );
    assert_eq!(
        reward("not findall(r, 'x') and findall(r, 'H') and 1").unwrap(),
        Some(1.0)
    );
}

#[test]
fn a_value_may_still_be_called_all_or_reasoning() {
    let set = [
        "turns.b.let.all=2",
        "turns.b.let.reasoning=3",
        "turns.b.reward=all + reasoning",
    ];
    let outcome = play(&load_with(LEAK, &[], &set).unwrap(), 0).unwrap();
    assert_eq!(outcome.turns[1].reward, Some(5.0));
}
