//! Leagues whose sides do not share one payoff, and what an outside game is sent and may answer.

use crate::support::*;

const BARGAIN: &str = r#"
tasks.draw.worth = [8]
roles = { seller.script = "6", buyer.script = "yes" }
game = { command = ["sh", "game.sh"], seats = ["seller", "buyer"], moves = "free", range = [0, 8] }
metrics.price = "figures.get('price')"
train = { steps = 1, tasks_per_step = 2 }

[league]
sides = { sells = ["seller"], buys = ["buyer"] }
opponents = { latest = 1, nash = 1 }
cross_play = 2
fixed.walks.buyer.script = "no"
"#;

/// A deal pays the price and what is left of the task's worth, and no deal pays nothing.
const GAME: &str = r#"
while read -r line; do
    worth=${line##*:}; worth=${worth%%\}*}
    case $line in
    *'"moves": []'*) echo '{"seat": 0, "view": "Price?"}' ;;
    *yes*) echo '{"returns": [6, '$((worth - 6))'], "price": 6}' ;;
    *'"no"'*) echo '{"returns": [0, 0]}' ;;
    *) echo '{"seat": 1, "view": "Deal?"}' ;;
    esac
done
"#;

#[test]
fn each_side_of_a_bargain_has_its_own_payoff() {
    let dir = TestDir::new(BARGAIN);
    dir.write("game.sh", GAME);
    assert_eq!(dir.run("run", &[]).series("price"), [6.0]);
    assert_contains(
        &dir.ok(&["eval", "run"]),
        &["Mean payoff of buys", "No ratings"],
    );
    let result = dir.json("run/eval.json");
    let table = &result["cross_play"];
    assert_eq!(
        [&table["columns"][0], &table["columns"][2]],
        ["step 0", "walks"]
    );
    let means =
        [0, 2].map(|column| [0, 1].map(|side| number(&table["payoffs"][side][0][column]["mean"])));
    assert_eq!(means, [[6.0, 2.0], [0.0, 0.0]]);
    // Walking away leaves the seller least, and is no good to the buyer.
    assert_eq!(result["nash"]["buys"]["walks"], 0.0);
    assert!(result["ratings"].is_null() && result["regressions"] == serde_json::json!([]));
}

#[test]
fn turns_can_pay_each_side_its_own() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let league = "league={ sides = { a = ['writer'], b = ['critic'] }, payoff = { a = 0.25, b = 'mean(capitals) / 6' }, cross_play = 2 }";
    dir.run("run", &[league]);
    dir.ok(&["eval", "run"]);
    let payoffs = &dir.json("run/eval.json")["cross_play"]["payoffs"];
    assert_eq!(payoffs[0][0][0]["mean"], 0.25);
    assert!(number(&payoffs[1][0][0]["mean"]) < 0.5);
}

#[test]
fn a_side_that_cannot_learn_is_never_the_learner() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let league = "league={ sides = { a = ['writer'], b = ['critic'] }, payoff = 0.5, opponents.uniform = 1 }";
    for (out, more) in [
        ("scripted", &["roles.writer.script=Hi"][..]),
        (
            "frozen",
            &["policies.first={ model = 'tiny', train = 'frozen' }"],
        ),
        (
            "in-turn",
            &["roles.writer.script=Hi", "league.alternate.every=1"],
        ),
    ] {
        let run = dir.run(out, &[&[league], more].concat());
        let mut critics = run.turns.iter().filter(|turn| turn["role"] == "critic");
        assert!(critics.all(|turn| turn["advantage"].is_number()), "{out}");
    }
}

#[test]
fn a_seats_reward_is_a_mean_over_games() {
    let dir = TestDir::new(
        r#"
        roles = { first.script = "{{ pick(legal) }}", second.script = "{{ pick(legal) }}" }
        game = { name = "kuhn-poker", seats = ["first", "second"] }
        metrics.gain = "returns[0]"
        train = { steps = 2, tasks_per_step = 64 }
        "#,
    );
    let run = dir.run("run", &[]);
    assert!(run.series("first/turns")[0] > 64.0);
    assert_eq!(run.series("first/reward"), run.series("gain"));
}
