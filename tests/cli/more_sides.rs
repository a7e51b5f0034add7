//! Leagues of three and more sides, and teams.

use serde_json::{Value, json};

use crate::support::*;

/// Each side names a digit, and a higher one takes more of a fixed prize.
const THREE_SIDES: &str = r#"
models.tiny.init = { layers = 1, hidden = 16, heads = 2, context = 32 }
policies = { p = { model = "tiny", lr = 0.03 }, q = { model = "tiny", lr = 0.03 }, r = { model = "tiny", lr = 0.03 } }
roles = { a.policy = "p", b.policy = "q", c.policy = "r" }
train = { steps = 18, tasks_per_step = 24 }

[[turns]]
role = "a"
prompt = "?"
choices = "['0', '1']"
reward = "mean(to_a)"

[[turns]]
role = "b"
prompt = "?"
choices = "['0', '1']"
reward = "mean(to_b)"

[[turns]]
role = "c"
prompt = "?"
choices = "['0', '1']"
let.to_a = "(2 + 2 * number(a) - number(b) - number(c)) / 6"
let.to_b = "(2 + 2 * number(b) - number(a) - number(c)) / 6"
let.to_c = "1 - to_a - to_b"
reward = "to_c"

[league]
sides = { red = ["a"], blue = ["b"], green = ["c"] }
payoff = { red = "mean(to_a)", blue = "mean(to_b)", green = "mean(to_c)" }
snapshot_every = 9
cross_play = 32
opponents = { pfsp = 1, nash = 1 }
"#;

const SIDES: [&str; 3] = ["red", "blue", "green"];

fn run(dir: &TestDir, out: &str, settings: &[&str]) -> RunLogs {
    let by_role =
        ["a", "b", "c"].map(|role| format!("roles.{role}.advantage=[{{ by = ['role'] }}]"));
    let by_role = by_role.each_ref().map(String::as_str);
    dir.run(out, &[&by_role, settings].concat())
}

#[test]
fn three_sides_learn_against_each_others_past() {
    let dir = TestDir::new(THREE_SIDES);
    let run = run(&dir, "run", &[]);
    for episode in run.turns.chunk_by(|a, b| a["episode"] == b["episode"]) {
        let trained = episode.iter().filter(|turn| turn["advantage"].is_number());
        assert_eq!((episode.len(), trained.count()), (3, 1));
    }
    // Always naming 1 gains at most 1/3, and after that there is nothing left to gain.
    assert_eq!(run.steps_with("league/exploitability"), [9.0, 18.0]);
    let gains = run.series("league/exploitability");
    assert!(gains[0] > 0.05 && gains[1] < gains[0] / 2.0, "{gains:?}");

    let text = dir.ok(&["eval", "run"]);
    assert_contains(
        &text,
        &[
            "27 matches",
            "blue (rows) against green",
            "on this table",
            "Elo, from red step 0",
        ],
    );
    let result = dir.json("run/eval.json");
    for side in SIDES {
        let ratings = &result["ratings"][side];
        assert!(
            number(&ratings["step 18"]["mean"]) > number(&ratings["step 0"]["mean"]) + 25.0,
            "{ratings}"
        );
        assert_eq!(result["nash"][side]["step 0"], 0.0);
    }
    assert_eq!(result["regressions"], json!([]));
    assert_contains(
        &dir.text("run/report.html"),
        &[
            "blue step 9 against green step 18",
            "nearest to an equilibrium",
            "of each snapshot",
            "of the Nash mixture",
        ],
    );
    assert!(
        dir.path("run/charts/cross-play-green-s-mean-payoff-against-red.svg")
            .exists()
    );
}

#[test]
fn a_side_that_gets_worse_is_shown_up() {
    let dir = TestDir::new(THREE_SIDES);
    run(
        &dir,
        "run",
        &["turns.b.reward=-mean(to_b)", "train.steps=9"],
    );
    let text = dir.ok(&["eval", "run", "--episodes", "200"]);
    assert_contains(
        &text,
        &["blue step 9 earns less against green step 0 than its step 0 did"],
    );
    let result = dir.json("run/eval.json");
    let regressions = result["regressions"].as_array().unwrap();
    assert!(regressions.iter().all(|found| found["side"] == "blue"));
    let ratings = &result["ratings"]["blue"];
    assert!(number(&ratings["step 9"]["high"]) < number(&ratings["step 0"]["low"]));
    assert_eq!(result["nash"]["blue"]["step 0"], 1.0);
}

#[test]
fn an_exploiter_and_a_fresh_best_response_play_for_their_team() {
    let dir = TestDir::new(THREE_SIDES);
    let settings = [
        "league.teams.allies=['red', 'green']",
        "league.payoff={ allies = 0.75, blue = 0.125 }",
        "league.cross_play=1",
        "policies.hunter.model=tiny",
        "league.exploiters.hunt={ side = 'green', policy = 'hunter', share = 0.5 }",
        "train.steps=1",
    ];
    assert_eq!(
        run(&dir, "run", &settings).series("league/hunt/win_rate"),
        [0.75]
    );
    let text = dir.ok(&["eval", "run", "--exploit", "c", "--budget", "1"]);
    assert_contains(&text, &["No ratings: the teams'", "against step 1: 0.750"]);
}

#[test]
fn sides_take_turns_in_order_and_skip_one_that_cannot_learn() {
    let dir = TestDir::new(THREE_SIDES);
    let settings = [
        "league.alternate={ first = 'green', every = 1 }",
        "league.cross_play=1",
        "train={ steps = 4, tasks_per_step = 2 }",
    ];
    let all = dir.run("all", &settings);
    assert_eq!(all.series("league/learning_side"), [2.0, 0.0, 1.0, 2.0]);
    let two = dir.run("two", &[&settings[..], &["roles.a.script=1"]].concat());
    assert_eq!(two.series("league/learning_side"), [2.0, 1.0, 2.0, 1.0]);
}

/// Scripts play three-player Kuhn poker. The first two seats bet, and the third folds.
const SCRIPTED_POKER: &str = r#"
roles = { a.script = "b", b.script = "b", c.script = "p" }
game = { name = "kuhn-poker-3", seats = ["a", "b", "c"] }
league = { sides = { red = ["a"], blue = ["b"], green = ["c"] }, cross_play = 4, snapshot_every = 1 }
train = { steps = 1, tasks_per_step = 1 }
"#;

#[test]
fn a_game_pays_each_side_or_team_from_its_seats() {
    let dir = TestDir::new(SCRIPTED_POKER);
    let payoffs = |out: &str, settings: &[&str]| -> Value {
        dir.run(out, settings);
        dir.ok(&["eval", out]);
        dir.json(&format!("{out}/eval.json"))["cross_play"]["matches"][0]["payoffs"].take()
    };
    let mean = |payoffs: &Value, team: &str| (1e6 * number(&payoffs[team]["mean"])).round() / 1e6;
    let alone = payoffs("alone", &[]);
    assert_eq!(mean(&alone, "green"), -1.0);
    assert_eq!(mean(&alone, "red") + mean(&alone, "blue"), 1.0);
    let teams = payoffs("teams", &["league.teams.allies=['red', 'blue']"]);
    assert_eq!([mean(&teams, "allies"), mean(&teams, "green")], [0.5, -1.0]);
    assert_contains(
        &dir.text("teams/report.html"),
        &["red step 0 with blue step 1: 0.500"],
    );
}

#[test]
fn a_table_that_is_too_large_is_refused_before_it_is_played() {
    let dir = TestDir::new(SCRIPTED_POKER);
    let check = [
        "check",
        "scenario.toml",
        "--set",
        "train.steps=21",
        "--set",
        "league.solve=true",
    ];
    assert_contains(
        &dir.fails(2, &check),
        &["22 x 22 x 22 cells", "`league.pool` to 20 or less"],
    );
    dir.ok(&[&check[..], &["--set", "league.pool=20"]].concat());
    dir.run("run", &["train.steps=21"]);
    assert_contains(
        &dir.fails(2, &["eval", "run"]),
        &["22 x 22 x 22 cells", "--snapshots 21"],
    );
    assert_contains(
        &dir.fails(2, &["eval", "run", "--snapshots", "1"]),
        &["at least 2"],
    );
    dir.ok(&["eval", "run", "--snapshots", "3"]);
    let rows = &dir.json("run/eval.json")["cross_play"]["pairs"][0]["rows"];
    assert_eq!(*rows, json!(["step 0", "step 10", "step 21"]));
}

#[test]
fn any_league_logs_its_exploitability_if_asked_and_trains_the_same() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let league = "league={ sides = { red = ['writer'], blue = ['critic'] }, payoff = 'mean(letters)', \
        range = [0, 6], snapshot_every = 1, cross_play = 2 }";
    let plain = dir.run("plain", &[league]);
    let solved = dir.run("solved", &[league, "league.solve=true"]);
    assert!(plain.series("league/exploitability").is_empty());
    assert_eq!(solved.steps_with("league/exploitability"), [1.0, 2.0, 3.0]);
    assert!(plain.turns == solved.turns);
}

#[test]
fn a_fork_cannot_solve_the_pools_that_outgrew_the_table() {
    let dir = TestDir::new(THREE_SIDES);
    let unsolved = [
        "train={ steps = 22, tasks_per_step = 2 }",
        "league.snapshot_every=1",
        "league.opponents={ latest = 1 }",
    ];
    run(&dir, "parent", &unsolved);
    let settings = set_args(&["train.steps=23", "league.solve=true", "league.pool=3"]);
    let fork = [&["fork", "parent", "--out", "fork"], &settings[..]].concat();
    assert_contains(&dir.fails(2, &fork), &["23 x 23 x 23 cells"]);
}
