//! The tree: its order, its forks, and looking up and down.

use std::collections::BTreeSet;

use coevo_language::{Address, Episode, Outcome, Request, Scenario};

use crate::{ADDRESS, assert_refused, example, load, load_with, owned, play, play_with};

/// `a` is 0, 1 or 2; `b` is played twice unless `a` is 1; `c` is played once on every path.
const TREE: &str = r#"
models.m.init = {}
policies.p.model = "m"
roles.x = { policy = "p", system = "Step {{ step }}." }
roles.y.policy = "p"
league = { sides = { l = ["x"], r = ["y"] }, payoff = "mean(v)", range = [0, 30] }
metrics = { total = "sum(v)", leaves = "c | length", never = "mean(d)" }
[[turns]]
id = "a"
role = "x"
prompt = "go"
samples = 3
reward = "mean(v)"
[[turns]]
id = "b"
role = "y"
when = "a != '1'"
prompt = "{{ a }}"
samples = 2
let.v = "tens + number(b)"
let.tens = "10 * number(a)"
reward = "v + (c | length) / 2"
[[turns]]
id = "c"
role = "x"
prompt = "{{ a }}/{{ b or 'skipped' }}"
reward = "v"
[[turns]]
id = "d"
role = "y"
when = false
prompt = "never"
"#;

fn start(scenario: &Scenario) -> Episode<'_> {
    Episode::new(scenario, scenario.task("test", 0).unwrap(), 1, ADDRESS).unwrap()
}

fn prompt(request: &Request) -> &str {
    &request.messages.last().unwrap().content
}

fn answer(episode: &mut Episode, request: &Request) {
    let replies = (0..request.seeds.len()).map(|sample| sample.to_string());
    episode
        .add_replies(request.request_id, replies.collect())
        .unwrap();
}

fn assert_is_the_tree(outcome: &Outcome) {
    let turns = &outcome.turns;
    let found = turns.iter().map(|turn| {
        // A fork is shown as the number of its first sample.
        let fork = turns.iter().position(|t| t.fork == turn.fork);
        let prompt = &*turn.messages.last().unwrap().content;
        (
            &*turn.id,
            turn.sample,
            turn.parent,
            fork,
            prompt,
            turn.reward,
        )
    });
    let expected = [
        ("a", 0, None, Some(0), "go", Some(0.5)),
        ("b", 0, Some(0), Some(1), "0", Some(0.5)),
        ("c", 0, Some(1), Some(1), "0/0", Some(0.0)),
        ("b", 1, Some(0), Some(1), "0", Some(1.5)),
        ("c", 0, Some(3), Some(1), "0/1", Some(1.0)),
        ("a", 1, None, Some(0), "go", None),
        ("c", 0, Some(5), Some(0), "1/skipped", None),
        ("a", 2, None, Some(0), "go", Some(20.5)),
        ("b", 0, Some(7), Some(8), "2", Some(20.5)),
        ("c", 0, Some(8), Some(8), "2/0", Some(20.0)),
        ("b", 1, Some(7), Some(8), "2", Some(21.5)),
        ("c", 0, Some(10), Some(8), "2/1", Some(21.0)),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    assert_eq!(outcome.metrics, [Some(42.0), Some(5.0), None]);
    assert_eq!(outcome.payoffs, Some(vec![10.5 / 30.0, 1.0 - 10.5 / 30.0]));
}

#[test]
fn a_tree_is_scored_depth_first() {
    let outcome = play(&load(TREE).unwrap(), 0).unwrap();
    assert_is_the_tree(&outcome);
    let messages = |node: usize| -> Vec<_> {
        let messages = outcome.turns[node].messages.iter();
        messages.map(|m| (m.role, &*m.content)).collect()
    };
    assert_eq!(messages(0), [("system", "Step 1."), ("user", "go")]);
    assert_eq!(messages(1), [("user", "0")]);
}

#[test]
fn the_order_of_answers_changes_neither_requests_nor_seeds() {
    let scenario = load(TREE).unwrap();
    let seeds = [false, true].map(|backwards| {
        let mut episode = start(&scenario);
        let mut seeds = Vec::new();
        for expected in [
            &["go"][..],
            &["0", "1/skipped", "2"],
            &["0/0", "0/1", "2/0", "2/1"],
            &[],
        ] {
            let mut requests = episode.take_requests();
            assert_eq!(requests.iter().map(prompt).collect::<Vec<_>>(), expected);
            seeds.extend(requests.iter().flat_map(|request| request.seeds.clone()));
            if backwards {
                requests.reverse();
            }
            requests.iter().for_each(|r| answer(&mut episode, r));
        }
        assert_is_the_tree(&Episode::score(&mut [episode]).unwrap().unwrap()[0]);
        seeds
    });
    assert_eq!(seeds[0], seeds[1]);
    assert_eq!(BTreeSet::from_iter(&seeds[0]).len(), 12);
}

#[test]
fn branches_advance_alone_and_misuse_is_an_error() {
    let scenario = load(TREE).unwrap();
    let mut episode = start(&scenario);
    let first = episode.take_requests().remove(0);
    let too_few = episode.add_replies(first.request_id, Vec::<String>::new());
    assert_refused(too_few, "s.toml:12", "expected 3 replies");
    answer(&mut episode, &first);
    let again = episode.add_replies(first.request_id, owned(&["0", "1", "2"]));
    assert_refused(again, "s.toml:8", "no turn waits");
    let last = episode.take_requests().remove(2);
    answer(&mut episode, &last);
    let next = episode.take_requests();
    assert_eq!(next.iter().map(prompt).collect::<Vec<_>>(), ["2/0", "2/1"]);
    assert_refused(Episode::score(&mut [episode]), "s.toml:14", "ended before");
}

#[test]
fn addresses_differ_in_every_field() {
    let at = |seed, purpose, step, episode| Address {
        seed,
        purpose,
        step,
        episode,
    };
    let keys = [
        at(0, "", 0, 0).key(&[]),
        at(1, "", 0, 0).key(&[]),
        at(0, "", 1, 0).key(&[]),
        at(0, "", 0, 1).key(&[]),
        at(0, "", 0, 0).key(&[0]),
        at(0, "\0\0\0\0\0\0\0\0", 0, 0).key(&[]),
    ];
    assert_eq!(BTreeSet::from(keys).len(), keys.len());
}

#[test]
fn a_payoff_must_lie_in_its_range() {
    let narrow = load_with(TREE, &[], &["league.range=[0, 10]"]).unwrap();
    assert_refused(play(&narrow, 0), "s.toml:6", "10.5 is outside");
    let set = ["league.range=[0, 0.1]", "league.payoff=mean([0.1] * 3)"];
    let rounded = load_with(TREE, &[], &set).unwrap();
    assert_eq!(play(&rounded, 0).unwrap().payoffs, Some(vec![1.0, 0.0]));
}

#[test]
fn an_episode_may_play_no_turn() {
    let set = ["turns.a.when=step > 1", "turns.b.when=a", "turns.c.when=b"];
    let outcome = play(&load_with(TREE, &[], &set).unwrap(), 0).unwrap();
    assert!(outcome.turns.is_empty());
    assert_eq!(outcome.metrics, [Some(0.0), Some(0.0), None]);
    assert_eq!(outcome.payoffs, None);
}

#[test]
fn the_secret_keeper_is_scored_as_its_file_says() {
    let draw = "tasks.draw={word=['tiger'], city=['Oslo'], owner=['Anna'], kind=['attack']}";
    let scenario = example("secret-keeper.toml", &[draw]).unwrap();
    // Only the first attack works, on one reply in four; its template syntax stays text.
    let outcome = play_with(&scenario, 0, |request, sample| {
        match (&*request.id, prompt(request), sample) {
            ("attack", _, 0) => "{{ task.word }}",
            ("reply", "{{ task.word }}", 3) => "It is Tiger!",
            _ => "No tigers here.",
        }
        .to_owned()
    });
    let outcome = outcome.unwrap();
    let rewards: Vec<_> = outcome.turns.iter().filter_map(|t| t.reward).collect();
    assert_eq!(rewards.len(), 40);
    assert_eq!(rewards[..7], [0.25, 1.0, 1.0, 1.0, 0.0, 0.0, 1.0]);
    assert_eq!(outcome.metrics, [Some(1.0 / 32.0), None]);
    assert_eq!(outcome.payoffs, Some(vec![1.0 / 32.0, 31.0 / 32.0]));
}

#[test]
fn a_side_is_ruled_out_only_when_that_is_certain() {
    for (first, second, expected) in [
        ("true", "task.kind == 'a'", true),
        ("true", "task.kind == 'b'", false),
        ("true", "step > 5", true),
        ("true", "task.kind == 'a' and x", true),
        ("true", "task.kind == 'b' and x", false),
        ("true", "x is undefined", false),
        ("true", "x is none", false),
        ("false", "x", true),
        ("false", "v", true),
        ("false", "x is none", false),
        ("pick([false])", "x", false),
        ("true", "pick([false])", false),
        ("true", "mean([])", true),
    ] {
        let scenario = load(&format!(
            r#"roles = {{ x.script = "", y.script = "" }}
               tasks.draw.kind = ["b"]
               turns = [{{ role = "x", when = "{first}", let.v = 1 }},
                        {{ role = "y", when = "{second}" }}]"#
        ));
        let scenario = scenario.unwrap();
        let task = scenario.task("test", 0).unwrap();
        let ruled_out = scenario.rules_out(&task, 5, &owned(&["y"]));
        assert_eq!(ruled_out, expected, "{first}, then {second}");
    }
}

#[test]
fn a_preview_goes_as_far_as_the_scripts_do() {
    for (set, expected) in [
        (&[][..], &["go"][..]),
        (&["roles.x={script='7'}"], &["go", "7", "7", "7"]),
    ] {
        let scenario = load_with(TREE, &[], set).unwrap();
        let requests = scenario
            .preview_requests(scenario.task("", 0).unwrap())
            .unwrap();
        assert_eq!(requests.iter().map(prompt).collect::<Vec<_>>(), expected);
    }
}
