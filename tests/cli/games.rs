//! Games through the binary: built in, and as an outside program.

use serde_json::Value;

use crate::support::*;

const SCRIPTED: &str = r#"
game = { name = "tic-tac-toe", seats = ["x", "o"] }
roles.x.script = "{{ legal[0] }}"
roles.o.script = "{{ legal[-1] }}"
metrics.x_wins = "returns[0] > 0"
train = { steps = 1, tasks_per_step = 1 }
"#;

fn moves(run: &RunLogs) -> Vec<(&str, f64)> {
    run.turns
        .iter()
        .map(|turn| (turn["text"].as_str().unwrap(), number(&turn["reward"])))
        .collect()
}

#[test]
fn each_move_is_a_turn_that_earns_its_seats_return() {
    let run = TestDir::new(SCRIPTED).run("run", &[]);
    assert_eq!(
        moves(&run),
        [("0", 1.0), ("8", -1.0), ("1", 1.0), ("7", -1.0), ("2", 1.0)]
    );
    assert_eq!(run.turns[2]["messages"][0]["content"], "x.......o");
    assert_eq!(run.turns[4]["parent"], 3);
    assert_eq!(run.series("x_wins"), [1.0]);
}

#[test]
fn a_poker_hand_that_is_over_gives_both_hidden_cards() {
    let dir = TestDir::new(
        r#"
        game = { name = "leduc-poker", seats = ["first", "second"] }
        roles.first.script = "r"
        roles.second.script = "f"
        metrics.first_card = "{'J': 0, 'Q': 1, 'K': 2}[figures.cards[0]]"
        metrics.second_card = "{'J': 0, 'Q': 1, 'K': 2}[figures.cards[1]]"
        train = { steps = 12, tasks_per_step = 1 }
        "#,
    );
    let run = dir.run("run", &[]);
    for role in ["first", "second"] {
        let turns = run.turns.iter().filter(|turn| turn["role"] == role);
        let seen = turns.map(|turn| {
            let view = turn["messages"][0]["content"].as_str().unwrap();
            "JQK".find(&view[..1]).unwrap() as f64
        });
        assert_eq!(run.series(&format!("{role}_card")), Vec::from_iter(seen));
    }
    assert_ne!(run.series("first_card"), run.series("second_card"));
}

#[test]
fn a_free_move_is_read_from_the_text_and_an_illegal_one_forfeits() {
    let dir = TestDir::new(SCRIPTED);
    let settings = [
        "game.moves=free",
        "roles.x.script='Not 3, I take 4!'",
        "roles.o.script='3'",
    ];
    let run = dir.run("run", &settings);
    // Both squares are taken by the time that x speaks again.
    assert_eq!(
        moves(&run),
        [
            ("Not 3, I take 4!", -1.5),
            ("3", 1.0),
            ("Not 3, I take 4!", -1.5)
        ]
    );
    let message = dir.fails(2, &["run", "scenario.toml", "--set", "roles.o.script='0'"]);
    assert!(message.contains("\"0\" is not one of"), "{message}");
}

/// Exploitability in Kuhn poker from a table keyed as OpenSpiel keys it, by trying all 64 pure
/// strategies of each seat. It shares nothing with the engine's solver.
fn kuhn_exploitability(table: &Value) -> f64 {
    fn value(bet: &dyn Fn(usize, usize, &str) -> f64) -> f64 {
        let deals = (0..3)
            .flat_map(|a| (0..3).map(move |b| (a, b)))
            .filter(|(a, b)| a != b);
        let hand = |(a, b): (usize, usize)| {
            let win = if a > b { 1.0 } else { -1.0 };
            let either = |p: f64, bets: f64, passes: f64| p * bets + (1.0 - p) * passes;
            let checked = either(
                bet(1, b, "p"),
                either(bet(0, a, "pb"), 2.0 * win, -1.0),
                win,
            );
            either(
                bet(0, a, ""),
                either(bet(1, b, "b"), 2.0 * win, 1.0),
                checked,
            )
        };
        deals.map(hand).sum::<f64>() / 6.0
    }
    let best = |responder: usize, sign: f64| {
        let values = (0..64).map(|plan: usize| {
            sign * value(&|seat, card, history| match seat == responder {
                true => (plan >> (2 * card + usize::from(history.ends_with('b'))) & 1) as f64,
                false => number(&table[format!("{card}{history}")][1]),
            })
        });
        values.fold(f64::MIN, f64::max)
    };
    (best(0, 1.0) + best(1, -1.0)) / 2.0
}

#[test]
fn kuhn_poker_learns_and_its_exploitability_can_be_checked() {
    let dir = TestDir::new("");
    let mut arguments = vec!["run", "kuhn-poker", "--device", "cpu", "--out", "run"];
    for setting in [
        "train.steps=300",
        "train.tasks_per_step=64",
        "league.snapshot_every=150",
        "league.cross_play=50",
    ] {
        arguments.extend(["--set", setting]);
    }
    dir.ok(&arguments);
    let curve = dir.open("run").series("eval/exact/exploitability");
    assert!(curve[0] > 0.3 && curve[3] < 0.2, "{curve:?}");

    for (step, logged) in [("0", curve[0]), ("300", curve[3])] {
        dir.ok(&["eval", "run", "--device", "cpu", "--step", step]);
        let result = dir.json("run/eval.json");
        assert_eq!(result["policy_table"].as_object().unwrap().len(), 12);
        assert_eq!(number(&result["exploitability"]), logged);
        assert!((kuhn_exploitability(&result["policy_table"]) - logged).abs() < 1e-9);
    }
}

/// A game of one move, in which the seat earns 1 for saying "a".
#[cfg(unix)]
const PROGRAM: &str = r#"while read -r line; do case "$line" in
    *'["a"]'*) echo '{"returns": [1]}';;
    *'["b"]'*) echo '{"returns": [0]}';;
    *) echo '{"seat": 0, "view": "pick", "legal": ["a", "b"]}';;
esac; done"#;

#[cfg(unix)]
#[test]
fn an_outside_program_is_a_game_and_its_failures_have_causes() {
    let dir = TestDir::new(
        r#"
        models.tiny.init = { layers = 1, hidden = 16, heads = 2 }
        policies.only = { model = "tiny", train = "full", lr = 0.02 }
        roles.player.policy = "only"
        game = { command = ["sh", "game.sh"], seats = ["player"], timeout = 2 }
        train = { steps = 15, tasks_per_step = 32 }
        "#,
    );
    dir.write("game.sh", PROGRAM);
    let rewards = dir.run("run", &[]).series("player/reward");
    assert!(rewards[0] < 0.9 && rewards[14] > 0.95, "{rewards:?}");
    for (program, status, cause) in [
        ("echo 'no such rule' >&2; exit 3", 1, "no such rule"),
        (
            "read -r line; echo '{\"returns\": [9]}'",
            2,
            "outside `game.range`",
        ),
        ("exec sleep 30", 1, "no answer in 2s"),
        (
            "read -r line; echo '{\"seat\": 4, \"view\": \"\"}'",
            2,
            "scenario.toml:5",
        ),
    ] {
        dir.write("game.sh", program);
        let message = dir.fails(status, &["run", "scenario.toml"]);
        assert!(message.contains(cause), "{message}");
    }
}
