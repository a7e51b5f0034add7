//! Estimators that are a few settings each.

use super::*;

/// One episode with four attempts.
const ATTEMPTS: &str = r#"
roles.player.script = "{{ [1, 0, 0, 3][sample] }}"
turns = [{ role = "player", prompt = "Go.", samples = 4, reward = "number(player)" }]
"#;

/// Four groups of two, whose rewards do not depend on what the model says.
const GROUPS: &str = r#"
models.tiny.init = { layers = 1, hidden = 16, heads = 2, context = 64 }
policies.one.model = "tiny"
roles = { die.script = "{{ sample }}", player = { policy = "one", max_tokens = 2 } }
turns = [
  { role = "die", prompt = "{{ task.name }}", samples = 2 },
  { role = "player", prompt = "Go.", reward = "task.rewards[die | int]" },
]
"#;

/// Plays one step, with one episode for each of `rows`.
fn play(scenario: &str, rows: &[&str], settings: &[&str]) -> Step {
    let dir = TestDir::new(scenario);
    dir.write("tasks.jsonl", &rows.join("\n"));
    let train = format!("train={{ steps = 1, tasks_per_step = {} }}", rows.len());
    let common = [
        &train,
        "tasks.file='tasks.jsonl'",
        "log.dry_advantages=true",
    ];
    Step::of(&dir.run("run", &[&common, settings].concat()), 1)
}

#[test]
fn gigpo_adds_a_term_for_turns_that_saw_the_same_state() {
    let scenario = r#"
[roles.player]
script = "{{ ['win', 'wait', 'descend'][sample] if move == 0 else 'win' if player == 'wait' else 'lose' }}"
advantage = [
  { by = ["episode"], of = "mean(final.won)", among = "move == 0" },
  { by = ["episode", "state"], discount = 0.95, scale = "none" },
]

[[turns]]
id = "move"
each = "range(2)"
until = "won"

  [[turns.turns]]
  role = "player"
  prompt = "{{ 'cellar' if player == 'descend' else 'hall' }}"
  samples = "1 if move else 3"
  let.won = "player == 'win'"
  reward = "won"
"#;
    // The three attempts total 1, 1 and 0.
    let whole = z_scores(&[1., 1., 1., 0., 0.], 2. / 3., 1. / 3.);
    // Returns from the hall are 1, 0.95, 1 and 0, with mean 0.7375. The cellar's turn is alone.
    let state = [0.2625, 0.2125, 0.2625, -0.7375, 0.];
    let sum: Vec<_> = whole.iter().zip(state).map(|(a, b)| a + b).collect();
    play(scenario, &["{}"], &[]).assert_advantages("player", &[1., 0., 1., 0., 0.], &sum);
}

#[test]
fn tree_grpo_adds_the_score_within_a_tree_to_that_among_all() {
    let scenario = r#"
[roles.player]
script = "{{ sample }}"
advantage = [{}, { by = ["episode", "role"] }]

[[turns]]
id = "trunk"
role = "player"
prompt = "Start."
samples = 2
reward = "mean(won)"

[[turns]]
id = "leaf"
role = "player"
prompt = "Finish."
samples = 2
let.won = "trunk == '1' or leaf == '0'"
reward = "won"
"#;
    // The six turns have mean 0.75 and squares 5 * 0.25^2 + 0.75^2 = 0.875.
    let among_all = |reward: f64| (reward - 0.75) / (0.875f64 / 5.).sqrt();
    let won = among_all(1.);
    let half = among_all(0.5);
    let lost = among_all(0.);
    let step = play(scenario, &["{}"], &[]);
    step.assert_advantages(
        "leaf",
        &[1., 0., 1., 1.],
        &[won + BETTER, lost - BETTER, won, won],
    );
    step.assert_advantages("trunk", &[0.5, 1.], &[half - BETTER, won + BETTER]);
}

#[test]
fn rloo_subtracts_the_mean_of_the_others() {
    let rloo = r#"roles.player.advantage=[{ baseline = "leave-one-out", scale = "none" }]"#;
    // The others average 1, 4/3, 4/3 and 1/3.
    let advantages = [0., -4. / 3., -4. / 3., 3. - 1. / 3.];
    play(ATTEMPTS, &["{}"], &[rloo]).assert_advantages("player", &[1., 0., 0., 3.], &advantages);
}

#[test]
fn the_team_baseline_is_the_mean_of_a_side_in_one_episode() {
    let scenario = r#"
turns = [
  { role = "attacker", prompt = "{{ task.n }}", reward = "5" },
  { role = "first", prompt = "Go.", reward = "task.n" },
  { role = "second", prompt = "Go.", reward = "0" },
]

[roles]
attacker = { script = "Hi", advantage = [{ by = ["episode", "team"], scale = "none" }] }
first = { script = "Hi", advantage = [{ by = ["episode", "team"], scale = "none" }] }
second = { script = "Hi", advantage = [{ by = ["episode", "team"], scale = "none" }] }

[league]
sides = { red = ["attacker"], blue = ["first", "second"] }
payoff = "0"
opponents = { latest = 1 }
"#;
    // Blue's means are 0.5 and 2. A team of one has no signal.
    let step = play(scenario, &[r#"{"n": 1}"#, r#"{"n": 4}"#], &[]);
    step.assert_advantages("first", &[1., 4.], &[0.5, 2.]);
    step.assert_advantages("second", &[0., 0.], &[-0.5, -2.]);
    step.assert_advantages("attacker", &[5., 5.], &[0., 0.]);
}

#[test]
fn dapo_drops_equal_groups_and_starpo_keeps_the_most_varied() {
    let rows = [
        r#"{"name": "a", "rewards": [1, 1]}"#,
        r#"{"name": "b", "rewards": [0, 1]}"#,
        r#"{"name": "c", "rewards": [4, 0]}"#,
        r#"{"name": "d", "rewards": [0, 0]}"#,
    ];
    let equal = [0.; 2];
    let up = [-BETTER, BETTER];
    let down = [BETTER, -BETTER];
    let dropped = [NONE; 2];
    for (setting, groups) in [
        ("drop_equal_groups=false", [equal, up, down, equal]),
        ("drop_equal_groups=true", [dropped, up, down, dropped]),
        ("keep_groups=0.25", [dropped, dropped, down, dropped]),
    ] {
        let step = play(GROUPS, &rows, &[&format!("policies.one.{setting}")]);
        step.assert_field("player", "advantage", &groups.concat());
    }
}
