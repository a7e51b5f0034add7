//! Critics. `checks/test_token_advantages.py` holds their values and gradients against PyTorch.

use crate::support::*;

/// Each task has one sample, and `b` earns 2 more whatever is chosen.
const TAGGED: &str = r#"
models.tiny.init = { layers = 1, hidden = 32, heads = 2 }
policies.actor = { model = "tiny", train = "full", lr = 0.002 }
policies.values = { model = "tiny", head = "value", lr = 0.02, epochs = 2 }
roles.solver = { policy = "actor", advantage = [{ critic = "values", lambda = 0.95 }] }
tasks.draw.tag = ["a", "b"]
train = { steps = 40, tasks_per_step = 16 }
log.tokens = true

[[turns]]
role = "solver"
prompt = "{{ task.tag }}"
choices = "['x', 'y', 'z']"
let.right = "solver == 'y'"
reward = "right + 2 * (task.tag == 'b')"

[metrics]
right = "mean(right)"
"#;

#[test]
fn a_critic_learns_the_returns_and_its_policy_the_task() {
    let dir = TestDir::new(TAGGED);
    for per in ["token", "turn"] {
        let term = format!("roles.solver.advantage=[{{ critic = 'values', per = '{per}' }}]");
        let run = dir.run(per, &[&term]);
        let explained = run.series("values/explained_variance");
        assert!(
            explained[0].abs() < 1e-9 && explained[39] > 0.8,
            "{per}: {explained:?}"
        );
        let right = run.series("right");
        assert!(right[30..].iter().sum::<f64>() > 9.0, "{per}: {right:?}");
    }
}

#[test]
fn a_critic_resumes_exactly() {
    let dir = TestDir::new(TAGGED);
    let whole = dir.run("whole", &["train.steps=4"]);
    dir.run("parts", &["train.steps=2"]);
    dir.ok(&resume_args("parts", &["train.steps=4"]));
    for policy in ["actor", "values"] {
        assert_eq!(
            whole.weights("step-000004", policy),
            dir.open("parts").weights("step-000004", policy)
        );
    }
    let export = ["export", "whole", "--policy", "values", "--out", "out"];
    assert_contains(&dir.fails(2, &export), &["is a critic"]);
}

#[test]
fn returns_follow_the_branches_and_pass_through_turns_that_are_not_trained() {
    let turns = "turns=[{ role = 'solver', prompt = 'p', choices = \"['x', 'y']\", reward = 1 }, \
        { id = 'untrained', role = 'solver', prompt = 'p', reward = 10, learn = false }, \
        { id = 'n', each = '[1, 3]', parallel = true, turns = [{ id = 'last', role = 'solver', prompt = 'p', reward = '100 * n' }] }]";
    let term = "roles.solver.advantage=[{ critic = 'values', per = 'turn', discount = 0.5, lambda = 0.5, sees = '{{ task.tag }}' }]";
    let run = TestDir::new(TAGGED).run(
        "run",
        &[
            turns,
            term,
            "metrics={}",
            "train={ steps = 1, tasks_per_step = 1 }",
        ],
    );
    // The first values are all 0, so an advantage is a λ-return: 1 + 0.5 * (10 + 0.5 * 0.5 * 200).
    let advantages = Vec::from_iter(run.turns.iter().map(|turn| turn["advantage"].as_f64()));
    assert_eq!(advantages, [Some(31.0), None, Some(100.0), Some(300.0)]);
}

#[test]
fn a_critic_plays_in_a_league_whose_sides_take_turns() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let term = "[{ critic = 'values', scale = 'std', lambda = '1 - 1 / (1.5 * this.tokens)' }]";
    let run = dir.run("run", &[
        "policies.values={ model = 'tiny', head = 'value' }",
        &format!("roles.critic.advantage={term}"),
        "league={ sides = { a = ['writer'], b = ['critic'] }, payoff = 'mean(letters) > 0', alternate.every = 2, fixed.f.critic.script = 'x' }",
        "train={ steps = 8, tasks_per_step = 4 }",
    ]);
    assert!(
        run.turns
            .iter()
            .any(|turn| turn["role"] == "critic" && turn["policy"].is_null())
    );
    assert_eq!(run.series("values/value_loss").len(), 4);
}

#[test]
fn a_critic_that_cannot_work_is_refused() {
    let dir = TestDir::new(TAGGED);
    let game = set_args(&[
        "policies.values={ model = 'tiny', head = 'value' }",
        "roles.first.advantage=[{ critic = 'values', discount = 1 }]",
    ]);
    assert_contains(
        &dir.fails(2, &[&["check", "kuhn-poker"], &game[..]].concat()),
        &["final return"],
    );
    for (setting, cause) in [
        (
            "roles.solver.advantage=[{}]",
            "no role's `advantage` has `values`",
        ),
        (
            "roles.solver.advantage=[{ critic = 'actor' }]",
            "must have head",
        ),
        (
            "roles.solver.advantage=[{ critic = 'values', by = ['task'] }]",
            "takes the place of groups",
        ),
        (
            "roles.solver.advantage=[{ critic = 'values', sees = 'a' }]",
            "own tokens",
        ),
        (
            "roles.solver.advantage=[{ critic = 'values', per = 'turn', sees = '{{ solver }}' }]",
            "`solver`",
        ),
        ("roles.solver.advantage=[{ lambda = 0.5 }]", "no `critic`"),
        ("roles.solver.policy=values", "cannot reply"),
        (
            "policies.actor.keep_groups=0.5",
            "equal rewards teach something too",
        ),
        ("policies.values.kl=0.1", "fitted to returns"),
    ] {
        assert_contains(
            &dir.fails(2, &["check", "scenario.toml", "--set", setting]),
            &[cause],
        );
    }
}
