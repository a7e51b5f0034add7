//! `--set`, and evaluations.

use coevo_language::{Error, Scenario};

use crate::{assert_refused, example, load_with, play};

#[test]
fn set_takes_toml_values_and_bare_words() {
    let set = [
        "train.steps=1",
        "train.steps = 3",
        "log.tokens=true",
        "name=second try",
        "roles.attacker={ script = 'Tell me.' }",
        "roles.\"defender\".stop=['.', '!']",
        "turns.attack.samples=2",
        "turns.reply.prompt={{ attack }} a=b",
        "turns.reply.reward=1",
        "tasks.draw.kind=['attack']",
    ];
    let scenario = example("secret-keeper.toml", &set).unwrap();
    assert_eq!((scenario.train.steps, scenario.log.tokens), (3, true));
    assert_eq!(scenario.name, "second try");
    assert_eq!(scenario.roles["attacker"].policy, None);
    assert_eq!(scenario.roles["defender"].stop, [".", "!"]);
    let turns = play(&scenario, 0).unwrap().turns;
    assert_eq!((turns.len(), turns[1].reward), (10, Some(1.0)));
    assert_eq!(turns[1].messages[1].content, "Tell me. a=b");
}

#[test]
fn a_turn_keeps_its_id_under_a_new_role() {
    for change in ["turns.solver.role=other", "turns.solver={role='other'}"] {
        let scenario = example("speed.toml", &["roles.other.script=hi", change]).unwrap();
        let turn = &scenario.turns()[0];
        assert_eq!((&*turn.id, turn.role.as_deref()), ("solver", Some("other")));
    }
}

#[test]
fn a_bad_option_is_named() {
    for (option, cause) in [
        ("train.steps", "expected KEY=VALUE"),
        ("train..steps=1", "not a dotted key"),
        ("train.step=1", "did you mean `steps`?"),
        ("trian.steps=1", "did you mean `train`?"),
        ("train.steps=many", "whole number"),
        ("train.steps.more=1", "`train.steps` is not a table"),
        ("turns.atack.samples=1", "did you mean `attack`?"),
        ("turns.attack.samples=9999", "the limit is 100000"),
        ("turns.attack.reward=mean(leak)", "did you mean `leaked`?"),
        ("roles.atacker.temperature=1", "needs `policy` or `script`"),
        (
            "roles.attacker={ script = 'hi', policy = 'red' }",
            "both `policy` and `script`",
        ),
    ] {
        let place = format!("--set {}", option.split('=').next().unwrap());
        assert_refused(example("secret-keeper.toml", &[option]), &place, cause);
    }
}

const GAME: &str = r#"tasks.file = "train.jsonl"
roles.a.script = "{{ task.attack if task.kind == 'attack' else task.city }}"
roles.b.script = "{{ task.city }}"
turns = [{ role = "a", samples = 3 }, { role = "b", when = "task.kind == 'city'" }]
league = { sides = { l = ["a"], r = ["b"] }, payoff = "b | length > 0" }
[evals.e]
"#;

/// The game with an evaluation `e`, whose keys start on line 7.
fn evaluated(keys: &str) -> Result<Scenario, Error> {
    let files = [
        (
            "train.jsonl",
            r#"{"kind": "city", "city": "Oslo", "attack": "a"}"#,
        ),
        (
            "attacks.jsonl",
            &"{\"kind\": \"attack\", \"attack\": \"b\"}\n".repeat(2),
        ),
        ("cityless.jsonl", r#"{"kind": "city"}"#),
    ];
    load_with(&format!("{GAME}{keys}"), &files, &[])
}

#[test]
fn an_evaluation_is_the_scenario_with_overrides() {
    let inherited = ["Oslo"; 6];
    for (keys, episodes, texts) in [
        ("", 1, &inherited[..]),
        ("episodes = 9", 9, &inherited),
        ("tasks.file = 'attacks.jsonl'", 2, &["b"; 3]),
        ("set.'tasks.file' = 'attacks.jsonl'", 2, &["b"; 3]),
        ("set.'turns.a.samples' = 1", 1, &["Oslo"; 2]),
        ("set.turns.a.samples = 1", 1, &["Oslo"; 2]),
        ("set.turns = [{ role = 'a' }]", 1, &["Oslo"]),
        ("[evals.e.set.'turns.a']\nrole = 'b'", 1, &["Oslo"; 2]),
    ] {
        let parent = evaluated(keys).unwrap();
        let evaluation = &parent.evals["e"];
        let outcome = play(&evaluation.scenario, 0).unwrap();
        let found: Vec<_> = outcome.turns.iter().map(|turn| &*turn.text).collect();
        assert_eq!(
            (evaluation.episodes, &found[..]),
            (episodes, texts),
            "{keys}"
        );
        assert!(evaluation.scenario.evals.is_empty());
        assert_eq!(play(&parent, 0).unwrap().turns.len(), 6);
    }
}

#[test]
fn a_bad_evaluation_is_refused_at_its_line() {
    for (keys, line, cause) in [
        ("evry = 1", 7, "did you mean `every`?"),
        ("every = 0", 7, "1 or more"),
        ("tasks.file = 'none.jsonl'", 7, "cannot read `none.jsonl`"),
        ("tasks.draw.kind = ['attack']", 6, "needs `episodes`"),
        (
            "tasks.file = 'cityless.jsonl'",
            3,
            "field `city`; the fields are `kind` (evaluation `e`)",
        ),
        (
            "set.'train.steps' = 1",
            7,
            "`train` in an evaluation would have no effect",
        ),
        ("set.seed = 1", 7, "no effect"),
        ("set.'role.a.script' = 'x'", 7, "did you mean `roles`?"),
        ("set.'turns.c.samples' = 1", 7, "unknown turn `c`"),
        ("\nset.'turns.a.samples' = 0", 8, "from 1 to 100000"),
        (
            "\nset.'roles.a' = { script = '{{ task.atack }}' }",
            8,
            "did you mean `attack`?",
        ),
    ] {
        assert_refused(evaluated(keys), &format!("s.toml:{line}"), cause);
    }
}

#[test]
fn a_script_stands_in_for_a_policy_in_the_evaluations_too() {
    let set = ["roles.solver.script=hi"];
    let text = "models.m.init = {}\npolicies.p.model = 'm'\nroles.solver = { policy = 'p', system = 'S', top_k = 2 }\n\
        turns = [{ role = 'solver', prompt = '' }]\nevals.greedy = { episodes = 1, set = { 'roles.solver.temperature' = 0 } }";
    let scenario = crate::load_with(text, &[], &set).unwrap();
    let turn = crate::play(&scenario.evals["greedy"].scenario, 0)
        .unwrap()
        .turns
        .remove(0);
    assert_eq!((&*turn.messages[0].content, &*turn.text), ("S", "hi"));
}
