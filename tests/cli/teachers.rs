//! A turn's `teacher`. `checks/test_token_advantages.py` holds its arithmetic against PyTorch.

use crate::support::*;

/// A coach is warmed up to answer `a` with `x` and `b` with `y`. The pupil has no reward.
const DISTIL: &str = r#"
models.tiny.init = { layers = 1, hidden = 32, heads = 2 }
policies.pupil = { model = "tiny", train = "full", lr = 0.003 }
policies.coach = { model = "tiny", train = "full", warm_up = { steps = 60, lr = 0.01 } }
policies.base = { model = "tiny", train = "frozen" }
roles.pupil.policy = "pupil"
roles.coach = { policy = "coach", examples = { draw.word = ["a", "b"], prompt = "{{ task.word }}", reply = "{{ {'a': 'x', 'b': 'y'}[task.word] }}" } }
tasks.draw.word = ["a", "b"]
train = { steps = 50, tasks_per_step = 8 }
log.tokens = true

[[turns]]
role = "pupil"
prompt = "{{ task.word }}"
choices = "['x', 'y', 'z']"
samples = 2
teacher = { policy = "coach", distil = 1 }
let.right = "pupil == {'a': 'x', 'b': 'y'}[task.word]"

[[turns]]
role = "coach"
prompt = "{{ task.word }}"
choices = "['x', 'y', 'z']"

[metrics]
right = "mean(right)"
"#;

fn late_mean(series: &[f64]) -> f64 {
    series[series.len() - 10..].iter().sum::<f64>() / 10.0
}

#[test]
fn a_pupil_without_a_reward_learns_what_its_teacher_knows() {
    let dir = TestDir::new(DISTIL);
    let taught = dir.run("taught", &[]);
    let control = dir.run("control", &["turns.pupil.teacher.policy=base"]);
    let [taught, control] = [&taught, &control].map(|run| late_mean(&run.series("right")));
    assert!(taught > 0.9 && control < 0.5, "{taught} {control}");
}

#[test]
fn a_teacher_changes_only_its_span_and_its_prompt_stays_its_own() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let turns = |teacher: &str| {
        format!(
            "turns=[{{ role = 'writer', prompt = 'Go.', choices = \"['ab1', 'cd2', 'ad1', 'cb2', 'ab2', 'cd1']\", samples = 8, \
             reward = \"'1' in writer\", teacher = {{ prompt = 'Hindsight: {{{{ writer }}}}', {teacher} }} }}]"
        )
    };
    let run = |out, teacher| {
        dir.run(
            out,
            &[
                &turns(teacher),
                "metrics={}",
                "log.tokens=true",
                "train.steps=1",
            ],
        )
    };
    let (plain, taught) = (
        run("plain", "reweight = 0"),
        run("taught", "reweight = 1, span = '^.'"),
    );
    let mut changed = 0;
    for (plain, taught) in plain.turns.iter().zip(&taught.turns) {
        assert_eq!(plain["prompt_ids"], taught["prompt_ids"]);
        let advantage = number(&plain["advantage"]);
        let tokens = Vec::from_iter(
            taught["token_advantages"]
                .as_array()
                .unwrap()
                .iter()
                .map(number),
        );
        assert_eq!(tokens[1..], [advantage; 3]);
        assert!((tokens[0] - advantage).abs() <= 0.2 * advantage.abs() + 1e-9);
        changed += usize::from(tokens[0] != advantage);
    }
    assert!(changed > 8, "{changed}");
}

#[test]
fn a_teacher_that_cannot_work_is_refused() {
    let dir = TestDir::new(DISTIL);
    for (setting, cause) in [
        ("turns.pupil.teacher.policy=couch", "coach"),
        (
            "turns.pupil.teacher={ distil = 1 }",
            "would agree with every token",
        ),
        (
            "turns.pupil.teacher={ policy = 'coach' }",
            "`distil`, `reweight` or both",
        ),
        ("turns.pupil.teacher.reweight=0.5", "no reward"),
        ("turns.pupil.teacher.span='('", "invalid regular expression"),
        (
            "turns.pupil.teacher.policy=pupil",
            "would agree with every token",
        ),
        (
            "policies.pupil.drop_equal_groups=true",
            "equal rewards teach something too",
        ),
        ("train.refill=2", "equal rewards teach something too"),
    ] {
        assert_contains(
            &dir.fails(2, &["check", "scenario.toml", "--set", setting]),
            &[cause],
        );
    }
    let source = repo_path("backbone/tests/reference/qwen2");
    let other = format!("models.other.source='{}'", source.display());
    for (out, settings, cause) in [
        (
            "named",
            &["turns.pupil.teacher.policy='{{ task.word }}'"][..],
            "policy `",
        ),
        (
            "negative",
            &["turns.pupil.teacher.distil='-step'"],
            "0 or more",
        ),
        (
            "foreign",
            &[
                &other,
                "policies.base.model=other",
                "turns.pupil.teacher.policy=base",
            ],
            "another tokenizer",
        ),
    ] {
        assert_contains(&dir.fails(2, &run_args("cpu", out, settings)), &[cause]);
    }
}
