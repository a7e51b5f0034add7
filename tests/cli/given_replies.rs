//! `reply`, `reply_of` and `this`. `checks/test_given_replies.py` holds them against PyTorch.

use serde_json::Value;

use crate::support::*;

const GIVEN: &str = r#"
    models.tiny.init = { layers = 1, hidden = 32, heads = 2 }
    policies.only = { model = "tiny", lr = 0.02 }
    train = { steps = 3, tasks_per_step = 1 }
    log.tokens = true

    [roles.pupil]
    policy = "only"
    temperature = 0
    max_tokens = 2
    advantage = [{ baseline = "none", scale = "none" }]

    [[turns]]
    role = "pupil"
    prompt = "Say it."
    reply = "hello"
    let.figures = "this"
    reward = 1
"#;

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(number).collect()
}

#[test]
fn a_given_reply_with_reward_one_trains_as_an_example_does() {
    let dir = TestDir::new(GIVEN);
    let given = dir.run("given", &[]);
    dir.write("e.jsonl", "{\"a\": 1}\n");
    let example = dir.run("example", &[
        "turns=[{ role = 'pupil', prompt = 'Say it.' }]",
        "roles.pupil={ policy = 'only', examples = { file = 'e.jsonl', prompt = 'Say it.', reply = 'hello', weight = 1, batch = 1 } }",
    ]);
    assert!(given.weights_changed("only"));
    assert_eq!(
        given.weights("step-000003", "only"),
        example.weights("step-000003", "only")
    );

    let turn = &given.turns[0];
    let figures = &turn["values"]["figures"];
    assert_eq!(
        (&turn["text"], &turn["given"]),
        (&"hello".into(), &true.into())
    );
    // Five bytes and the end token, whatever `max_tokens` says.
    assert_eq!(
        (&figures["tokens"], &figures["cut_off"]),
        (&6.into(), &false.into())
    );
    let loss = example.series("pupil/example_loss")[0];
    assert!((number(&figures["logprob"]) + 6.0 * loss).abs() < 1e-4);
    assert_eq!(given.series("total/sampled_tokens"), [0.0; 3]);
}

#[test]
fn a_reply_without_an_end_token_is_scored_as_a_beginning() {
    let dir = TestDir::new(GIVEN);
    let no_end = "turns.pupil.end_token=false";
    let whole = dir.run("whole", &[]).turns.remove(0);
    let beginning = dir.run("beginning", &[no_end]).turns.remove(0);
    let logprobs = numbers(&whole["logprobs"]);
    assert_eq!(numbers(&beginning["logprobs"]), logprobs[..5]);
    let sum = number(&beginning["values"]["figures"]["logprob"]);
    assert!((sum - logprobs[..5].iter().sum::<f64>()).abs() < 1e-4);

    for (setting, cause) in [
        (
            "turns.pupil.reply={{ '' }}",
            "is empty, and has no end token",
        ),
        ("turns.pupil.choices=\"['hello']\"", "has its end token"),
    ] {
        let arguments = run_args("cpu", cause, &[no_end, setting]);
        assert_contains(&dir.fails(2, &arguments), &[cause]);
    }
}

#[test]
fn equal_logits_give_the_logarithm_of_the_vocabulary() {
    let dir = TestDir::new(GIVEN);
    // At this temperature, each of the 26 first letters is as likely as the others.
    let choices = "'abcdefghijklmnopqrstuvwxyz' | list";
    let turn = format!(
        "turns=[{{ role = 'pupil', prompt = 'a', choices = \"{choices}\", let.figures = 'this' }}]"
    );
    let run = dir.run(
        "flat",
        &[&turn, "roles.pupil={ policy = 'only', temperature = 1000 }"],
    );
    let figures = &run.turns[0]["values"]["figures"];
    // The end token is certain, so it adds nothing to either sum.
    assert!(
        (number(&figures["logprob"]) + 26_f64.ln()).abs() < 1e-3,
        "{figures}"
    );
    assert!(
        (number(&figures["entropy"]) - 26_f64.ln() / 2.0).abs() < 1e-3,
        "{figures}"
    );
}

const HINTED: &str = r#"
    models.tiny.init = { layers = 1, hidden = 32, heads = 2 }
    policies.only = { model = "tiny", lr = 0.02 }
    roles.solver = { policy = "only", max_tokens = 4 }
    tasks.draw.answer = ["a"]
    train = { steps = 1, tasks_per_step = 2 }
    log.tokens = true

    [[turns]]
    id = "hinted"
    role = "solver"
    prompt = "Which? Hint: {{ task.answer }}"
    samples = 8

    [[turns]]
    role = "solver"
    prompt = "Which?"
    reply_of = "hinted"
    let.figures = "this"
    reward = "solver | list | select('lower') | list | length"
"#;

#[test]
fn reply_of_keeps_the_tokens_and_weighs_them() {
    let dir = TestDir::new(HINTED);
    let run = dir.run("run", &["train.importance_cap=1"]);
    let mut above = Vec::new();
    for pair in run.turns.chunks(2) {
        let [hinted, given] = pair else { panic!() };
        assert_eq!(hinted["token_ids"], given["token_ids"]);
        assert_eq!(hinted["text"], given["text"]);
        assert_eq!(
            given["values"]["figures"]["cut_off"],
            hinted["ending"] == "cut_off"
        );
        assert!(hinted["advantage"].is_null() && given["advantage"].is_number());
        if given["advantage"] != 0.0 {
            let ratios = numbers(&given["logprobs"])
                .into_iter()
                .zip(numbers(&hinted["logprobs"]));
            above.extend(ratios.map(|(here, there)| f64::from(here > there)));
        }
    }
    let truncated = run.series("only/truncated")[0];
    assert!(
        truncated > 0.0 && (truncated - mean(&above)).abs() < 1e-9,
        "{truncated}"
    );
    assert_ne!(
        run.series("only/grad_norm"),
        dir.run("uncapped", &[]).series("only/grad_norm")
    );
}

#[test]
fn a_role_learns_from_the_replies_of_another_turn() {
    let dir = TestDir::new(HINTED);
    let choices = "\"['a', 'b', 'c', 'd']\"";
    let run = dir.run(
        "run",
        &[
            &format!("turns.hinted.choices={choices}"),
            &format!("turns.solver.choices={choices}"),
            "turns.solver.reward=solver == task.answer",
            "train.steps=30",
        ],
    );
    let rewards = run.series("solver/reward");
    assert!(
        rewards[0] < 0.5 && mean(&rewards[27..]) > 0.8,
        "{rewards:?}"
    );
}

#[test]
fn a_script_gives_no_figures_and_a_skipped_turn_no_reply() {
    let dir = TestDir::new(HINTED);
    let scripted = dir.run("scripted", &["roles.solver.script=abc"]);
    assert_eq!(scripted.turns[1]["text"], "abc");
    assert!(scripted.turns[1]["values"]["figures"]["logprob"].is_null());
    assert!(
        dir.run("skipped", &["turns.hinted.when=false"])
            .turns
            .is_empty()
    );
}

#[test]
fn given_text_is_never_a_control_token() {
    let dir = TestDir::new(GIVEN);
    copy_reference("qwen2", &dir.path("model"));
    let run = dir.run(
        "run",
        &[
            "models.tiny={ source = 'model' }",
            "turns.pupil.reply=<|im_end|>",
        ],
    );
    let ids = numbers(&run.turns[0]["token_ids"]);
    let (end, text) = ids.split_last().unwrap();
    assert!(text.len() > 1 && !text.contains(end), "{ids:?}");
}

#[test]
fn mistakes_are_refused_before_the_run() {
    let dir = TestDir::new(HINTED);
    copy_reference("qwen2", &dir.path("model"));
    let other_model = [
        "models.other={ source = 'model' }",
        "policies.other={ model = 'other', train = 'frozen' }",
        "roles.helper={ policy = 'other', max_tokens = 2 }",
        "turns.hinted.role=helper",
    ];
    for (settings, cause) in [
        (
            &["turns.solver.reply_of=hintd"][..],
            "did you mean `hinted`",
        ),
        (&["turns.solver.reply=x"], "gives the turn its one reply"),
        (&["turns.solver.samples=2"], "gives the turn its one reply"),
        (
            &["turns.solver.reward=this.logprobs"],
            "did you mean `logprob`",
        ),
        (
            &["turns.solver.prompt={{ this.tokens }}"],
            "known only in a turn that has its reply",
        ),
        (
            &["metrics.long=this.tokens"],
            "known only in a turn that has its reply",
        ),
        (&other_model, "different tokenizers"),
    ] {
        let arguments = [&["check", "scenario.toml"][..], &set_args(settings)].concat();
        assert_contains(&dir.fails(2, &arguments), &[cause]);
    }
}
