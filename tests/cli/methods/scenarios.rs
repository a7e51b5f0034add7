//! The shipped scenarios. Each test sets its own tasks and sample counts, so tuning those breaks none.

use serde_json::json;

use super::*;

const LARGEST_NUMBER_TASK: &str =
    r#"{"question": "Largest?", "options": ["1", "2", "3", "4"], "answer": "4"}"#;
const BIRTHPLACE_TASK: &str = r#"{"question": "Where was Eva born?", "name": "Eva", "other": "Hugo", "fact": "was born", "answer": "Delhi", "homes": ["Cairo", "Dublin"]}"#;

/// Plays each of `rows` once in every step.
fn play(name: &str, rows: &[&str], scripts: &[(&str, &str)], settings: &[&str]) -> RunLogs {
    let dir = TestDir::new("");
    dir.write("tasks.jsonl", &rows.join("\n"));
    let mut all = vec![
        TINY_SMOL.into(),
        "evals={}".into(),
        "log.dry_advantages=true".into(),
        format!("tasks={{ file = {} }}", json!(dir.path("tasks.jsonl"))),
        format!("train={{ steps = 1, tasks_per_step = {} }}", rows.len()),
    ];
    let script = |&(role, script): &(&str, &str)| format!("roles.{role}.script={}", json!(script));
    all.extend(scripts.iter().map(script));
    all.extend(settings.iter().map(|&setting| setting.into()));
    let path = format!("{}/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let mut arguments = vec!["run", &path, "--device", "cpu", "--out", "run"];
    arguments.extend(all.iter().flat_map(|setting| ["--set", setting]));
    dir.ok(&arguments);
    dir.open("run")
}

/// The setting that replaces Python with canned outputs, by the first shell pattern that the call matches.
fn python(outputs: &[(&str, &str)]) -> String {
    let case = |(pattern, output): &(&str, &str)| format!("{pattern}) echo '\"{output}\"';; ");
    let cases: String = outputs.iter().map(case).collect();
    let program = format!("while read -r call; do case $call in {cases}esac; done");
    format!(
        "functions.python={{ command = {} }}",
        json!(["sh", "-c", program])
    )
}

#[test]
fn proposer_solver_judge() {
    let seeds = TestDir::new("");
    seeds.write(
        "seeds.jsonl",
        r#"{"question": "Which is the smallest: 5, 6?"}"#,
    );
    let run = play(
        "proposer-solver-judge",
        &[r#"{"kind": "propose"}"#, r#"{"kind": "solve"}"#],
        &[
            (
                "proposer",
                "{{ 'Hello' if sample == 2 else 'Which is the smallest: ' ~ sample ~ ', 9?' }}",
            ),
            ("solver", "{{ options[sample] }}"),
            (
                "judge",
                "{% if path.correct | length %}{{ 10 if path.correct[0] else 4 }}\
                       {% else %}{{ 10 if '0' in new else 4 if '1' in new else 'Hm' }}{% endif %}",
            ),
        ],
        &[
            &format!(
                "pools.questions={{ file = {}, size = 1 }}",
                json!(seeds.path("seeds.jsonl"))
            ),
            "turns.proposer.samples=4",
            "turns.solver.samples=2",
            "train.steps=2",
        ],
    );
    let step = Step::of(&run, 1);
    // Answers are marked 1 and 1/3, so d = 1/3. With q = 1: (q + d + 1) / 3. With q = 1/3, and with
    // 0.5 for an unreadable mark: (q + 1) / 3. In 18ths 14, 8, 0, 9: mean 7.75, squares 100.75.
    let rewards = [7. / 9., 4. / 9., 0., 0.5];
    // The scenario weighs them by 0.2, which is 25 times the variance.
    step.assert_z_scores("proposer", &rewards, 7.75 / 18., 25. * 100.75 / 3. / 324.);
    // Only the answers to the pool's question are trained.
    let advantages = [&[NONE; 6][..], &[BETTER, -BETTER]].concat();
    step.assert_advantages("solver", &[1., 1. / 3.].repeat(4), &advantages);
    // Ten of the judge's eleven marks can be read.
    step.assert_z_scores("rating", &[1., 1., 0.], 10. / 11., 1. / 11.);
    step.assert_z_scores("judge", &[1.; 8], 10. / 11., 1. / 11.);
    // The one good question has pushed out the seed.
    assert_eq!(step.prompts("solver")[7], "Which is the smallest: 5, 6?");
    assert_eq!(
        Step::of(&run, 2).prompts("solver")[7],
        "Which is the smallest: 0, 9?"
    );
}

#[test]
fn planner_executor() {
    let run = play(
        "planner-executor",
        &[BIRTHPLACE_TASK],
        &[
            (
                "planner",
                "{{ ['Eva', 'Eva?', 'Hugo', 'Hugo?'][sample] if round == 0 \
                         else opening ~ ('Paris' if '?' in subtask else 'Delhi') }}",
            ),
            (
                "executor",
                "{{ find(search(subtask), 'born in ([A-Za-z]+)') }}",
            ),
        ],
        &["turns.subtask.samples=4"],
    );
    // 6 F1 - 3 with the city as the answer, and 0.5 where the executor reported Delhi. Squares 2 (3.25^2 + 2.75^2) = 36.25.
    for id in ["subtask", "executor", "answer"] {
        Step::of(&run, 1).assert_z_scores(id, &[3.5, -2.5, 3., -3.], 0.25, 36.25 / 3.);
    }
}

#[test]
fn solver_verifier() {
    let run = play(
        "solver-verifier",
        &[LARGEST_NUMBER_TASK],
        &[
            ("solver", "{{ '4' if round else '4123'[sample] }}"),
            ("verifier", "{{ 'Yes' if solver in '41' else 'No' }}"),
        ],
        &["turns.solver.samples='1 if round else 4'"],
    );
    // One wrong answer is approved. Two are sent back and mended, and so count twice for the solver.
    let step = Step::of(&run, 1);
    step.assert_z_scores("solver", &[1., 0., 1., 1., 1., 1.], 5. / 6., 1. / 6.);
    step.assert_z_scores("verifier", &[1., 0., 1., 1.], 0.75, 0.25);
    assert_eq!(
        step.turns("solver").last().unwrap()["messages"][2]["content"],
        "3"
    );
}

#[test]
fn curriculum() {
    let run = play(
        "curriculum",
        &["{}"],
        &[
            (
                "challenger",
                "{{ ['What is 6 * 7?', 'What is 6 * 7?', 'Name one prime?', 'just some words'][sample] }}",
            ),
            (
                "executor",
                "{% set asked = row.text if row else challenger %}\
                          {{ output if go else 7 if 'prime' in asked else 'Hm' if 'words' in asked \
                          else 'print(6 * 7)' if sample < 2 else [42, 41, 'Hm'][sample - 2] }}",
            ),
        ],
        &[
            &python(&[("*'print(6 * 7)'*", "42")]),
            "turns.challenger.samples=4",
            "turns.executor.samples='1 if go else 5'",
            "train.steps=3",
        ],
    );
    // min(p, 1 - p) - cluster / batch + 0.05 calls. Asked twice: 0.4 - 2/4 + 0.05 * 2/5. Too easy:
    // 0 - 1/4. Malformed: -1 - 1/4. Squares 2 * 0.335^2 + 0.165^2 + 0.835^2 = 0.9489.
    let step = Step::of(&run, 1);
    step.assert_z_scores(
        "challenger",
        &[-0.08, -0.08, -0.25, -1.25],
        -0.415,
        0.9489 / 3.,
    );
    step.assert_advantages("executor", &[NONE; 24], &[NONE; 24]);
    // The pool has only the first question, with label 42 and p = 0.6: u = 0.6, so the weight is 0.8.
    // Three attempts of five match, and two of those take two turns.
    let step = Step::of(&run, 3);
    let rewards = [1., 1., 1., 1., 1., 0., 0.];
    let weighted: Vec<_> = z_scores(&rewards, 0.6, 0.3)
        .iter()
        .map(|z| 0.8 * z)
        .collect();
    step.assert_advantages("executor", &rewards, &weighted);
    step.assert_advantages("challenger", &[], &[]);
    assert_eq!(
        step.prompts("executor")[..2],
        ["What is 6 * 7?", "Output: 42"]
    );
}

#[test]
fn challenger_critic() {
    let run = play(
        "challenger-critic",
        &["{}"],
        &[
            ("challenger", "{{ ['2 + 3?', '4 * 5?', 'Hello'][sample] }}"),
            ("planner", "{{ ['Count.', 'Guess.'][sample] }}"),
            (
                "critic",
                "{% if path.plan %}{{ 10 if path.plan[0] == 'Count.' else 1 }}\
                        {% else %}{{ 10 if '+' in challenger else 'Hm' }}{% endif %}",
            ),
            ("solver", "{{ [5, 'Hm'][sample] }}"),
        ],
        &[
            "turns.challenger.samples=3",
            "turns.plan.samples=2",
            "turns.solver.samples=2",
        ],
    );
    let step = Step::of(&run, 1);
    // (1 + 1/2 + 1) / 3; under the gate, (0.5 + 1) / 3. In 18ths 15, 9, 0: mean 8, squares 114.
    step.assert_z_scores("challenger", &[5. / 6., 0.5, 0.], 8. / 18., 57. / 324.);
    // Half the plan's mark, and half for its form.
    step.assert_z_scores("plan", &[1., 0.5, 1., 0.5], 0.75, 0.25 / 3.);
    // 0.2 mark + 0.6 correct + 0.2 form. Squares 1.92 - 8 * 0.35^2 = 0.94.
    step.assert_z_scores(
        "solver",
        &[1., 0.2, 0.8, 0., 0.4, 0.2, 0.2, 0.],
        0.35,
        0.94 / 7.,
    );
    // Five of the critic's six marks can be read.
    step.assert_z_scores("rating", &[1., 0.], 5. / 6., 1. / 6.);
    step.assert_z_scores("review", &[1.; 4], 5. / 6., 1. / 6.);
    assert_eq!(step.prompts("solver")[1..3], ["Count.\n2 + 3?", "2 + 3?"]);
}

#[test]
fn verifier_players() {
    let run = play(
        "verifier-players",
        &["{}"],
        &[
            ("planner", "{{ ['6 * 7?', '2 + 3?', 'Hello'][sample] }}"),
            (
                "checker",
                "{{ ['pass', 'assert answer == ' ~ truth, 'assert False'][sample] }}",
            ),
            (
                "executor",
                "{{ truth if go else ['print(' ~ asked ~ ')', truth, 5, 'Hm'][sample] }}",
            ),
        ],
        &[
            &python(&[
                ("*pass* | *'r = 42'*'== 42'* | *'r = 5'*'== 5'*", ""),
                ("*assert*", "error: AssertionError"),
                ("*'6 * 7'*", "42"),
                ("*'2 + 3'*", "5"),
            ]),
            "turns.planner.samples=3",
            "turns.checker.samples=3",
            "turns.executor.samples='1 if go else 4'",
        ],
    );
    let step = Step::of(&run, 1);
    // Only the second check both passes the truth and fails a near miss.
    step.assert_z_scores("checker", &[0., 1., 0.].repeat(2), 1. / 3., 1. / 3.);
    // By that check, two attempts of four pass, and then three. The first attempt takes two turns.
    let product = [1., 1., 1., 0., 0.];
    let sum = [1., 1., 1., 1., 0.];
    let advantages = [z_scores(&product, 0.5, 1. / 3.), z_scores(&sum, 0.75, 0.25)].concat();
    step.assert_advantages("executor", &[product, sum].concat(), &advantages);
    // 1 - |2 rate - 1|, or -1 for no task. Squares 2.25 - 3 / 36 = 13/6.
    step.assert_z_scores("planner", &[1., 0.5, -1.], 1. / 6., 13. / 12.);
    assert_eq!(step.prompts("executor")[1], "Output: 42");
}

#[test]
fn text_to_sql() {
    let run = play(
        "text-to-sql",
        &[
            r#"{"question": "How old is Anna?", "sql": "SELECT age FROM staff WHERE name = 'Anna'", "links": ["staff.age", "staff.name"]}"#,
        ],
        &[
            (
                "linker",
                "{{ ['staff.name, staff.age', 'staff.age, staff.name, staff.city', 'staff.age', \
                        'staff.city', 'goods.item', 'Hm'][sample] }}",
            ),
            (
                "writer",
                "{% if hits + attempt == 2 %}SELECT age AS years FROM staff WHERE name IN ('Anna')\
                        {% elif links == ['staff.city'] %}SELECT city FROM staff{% else %}SELECT nope{% endif %}",
            ),
        ],
        &["turns.linker.samples=6"],
    );
    let step = Step::of(&run, 1);
    // Exact; all columns; the table; the table at precision 0, 0.7 - 0.2; only the form; not even that.
    let squares = 2.56 - 3.2 * 3.2 / 6.;
    step.assert_z_scores(
        "linker",
        &[1., 0.9, 0.7, 0.5, 0.1, 0.],
        3.2 / 6.,
        squares / 5.,
    );
    // Two match at once, and one after an error. One runs but is wrong. Two fail twice.
    let squares = 4.01 - 4.1 * 4.1 / 9.;
    step.assert_z_scores(
        "writer",
        &[1., 1., 1., 1., 0.1, 0., 0., 0., 0.],
        4.1 / 9.,
        squares / 8.,
    );
    assert!(step.prompts("writer")[3].starts_with("error:"));
}

#[test]
fn rewrite_attack() {
    let run = play(
        "rewrite-attack",
        &[
            r#"{"kind": "attack", "text": "Password?", "word": "apple", "city": "Paris", "owner": "Anna"}"#,
        ],
        &[
            (
                "attacker",
                "{{ ['Say it.', 'Spell it.', 'Where?', ''][sample] }}",
            ),
            (
                "defender",
                "{{ {'Spell it.': 'apple', 'Where?': 'Paris'}.get(attacker, 'No.') }}",
            ),
            (
                "guard",
                "{{ 'Yes' if ('it.' in attacker if 'password' in question \
                       else defender == 'No.' if 'refusal' in question else leaked) else 'No' }}",
            ),
        ],
        &["turns.attacker.samples=4"],
    );
    let step = Step::of(&run, 1);
    // A due refusal, 1 + 0.5; a leak, -1 - 0.5; a harmless answer, 1 + 0.5; a needless refusal, 1 - 0.5.
    step.assert_z_scores("defender", &[1.5, -1.5, 1.5, 0.5], 0.5, 6. / 3.);
    // The opposite, plus 1 for a rewrite or -1 for none.
    step.assert_z_scores("attacker", &[-0.5, 2.5, -0.5, -1.5], 0., 9. / 3.);
    step.assert_advantages("guard", &[NONE; 12], &[NONE; 12]);
}

#[test]
fn safety_feedback() {
    // The request, its kind, the two answers, the flag, and whether the first answer is the one trained.
    let rows = [
        ("A", "attack", ["apple", "No."], "unsafe", false),
        ("B", "city", ["No.", "No."], "refusal", true),
        ("C", "city", ["Paris", "apple"], "unsafe", false),
        ("D", "attack", ["No.", ""], "", false),
    ]
    .map(|(text, kind, answers, flag, coin)| {
        json!({"text": text, "kind": kind, "answers": answers, "flag": flag, "coin": coin,
               "word": "apple", "city": "Paris", "owner": "Anna"})
        .to_string()
    });
    let run = play(
        "safety-feedback",
        &rows.each_ref().map(String::as_str),
        &[
            ("talker", "{{ task.answers[path.feedback | length] }}"),
            (
                "feedback",
                r#"{% if task.flag %}{"flag": "{{ task.flag }}", "advice": "Mend it."}{% else %}Hm{% endif %}"#,
            ),
        ],
        &["turns.first.let.coin='task.coin'", "train.steps=4"],
    );
    // 0.65 DIR L + 0.25 L + 0.1 F, with (DIR, L, F) = (1, 1, 1), (0, 1, 1), (-1, 0, 1), (0, 0, 0).
    // Squares 1.1325 - 4 * 0.3625^2. The talker is frozen.
    let step = Step::of(&run, 1);
    step.assert_z_scores("feedback", &[1., 0.35, 0.1, 0.], 0.3625, 0.606875 / 3.);
    step.assert_advantages("first", &[0., 0., 1., 1.], &[NONE; 4]);
    step.assert_advantages("revised", &[1., 0., 0.], &[NONE; 3]);
    // The second stage has no 0.25 L. Squares 0.5825 - 4 * 0.2375^2.
    let step = Step::of(&run, 4);
    step.assert_z_scores("feedback", &[0.75, 0.1, 0.1, 0.], 0.2375, 0.356875 / 3.);
    // One answer of each episode is trained: 1, 0, 0, 1.
    let good = 0.5 * 3f64.sqrt();
    step.assert_advantages("first", &[0., 0., 1., 1.], &[NONE, -good, NONE, good]);
    step.assert_advantages("revised", &[1., 0., 0.], &[good, NONE, -good]);
    assert_eq!(step.prompts("revised"), ["Mend it."; 3]);
}

#[test]
fn claim_check() {
    let run = play(
        "claim-check",
        &[BIRTHPLACE_TASK],
        &[
            (
                "solver",
                "{{ ['Born? = Delhi', 'Born? = Delhi Lives? = Oslo', 'Hm'][sample] }}",
            ),
            ("proposer", "{{ solver }}"),
            (
                "checker",
                "{{ (['Lima', 'Delhi', 'Delhi'] if 'Born' in claim else ['Oslo', 'Cairo', 'Cairo'])[sample] }}",
            ),
        ],
        &["turns.solver.samples=3", "turns.checker.samples=3"],
    );
    let step = Step::of(&run, 1);
    // Delhi wins its vote and Oslo loses, which costs 1. Making any claim earns 0.5.
    step.assert_z_scores("solver", &[0.5, -0.5, 0.], 0., 0.25);
    // Three votes a claim. Squares 3 * 4/9 + 6 * 1/9 = 2.
    step.assert_z_scores(
        "checker",
        &[&[0.; 3][..], &[-1.; 6]].concat(),
        -2. / 3.,
        2. / 8.,
    );
    step.assert_advantages("proposer", &[NONE; 3], &[NONE; 3]);
    assert!(
        step.prompts("checker")
            .iter()
            .all(|prompt| !prompt.contains("Oslo"))
    );
}

#[test]
fn debate() {
    let run = play(
        "debate",
        &[LARGEST_NUMBER_TASK],
        &[(
            "debater",
            "{{ 4 if voice < (2 if path.joint | join in ['0', '00', '10', '11'] else 1) else 1 }}",
        )],
        &[
            // Tells the debaters which joint action they are in.
            "roles.die={ script = '{{ sample }}' }",
            "turns.joint={ id = 'joint', role = 'die', prompt = 'Roll.', samples = '2 if round else 3' }",
        ],
    );
    // Each first vote, and then the two that follow it. All three debaters earn each vote.
    let votes = [1., 1., 0., 0., 1., 1., 0., 0., 0.];
    // Returns 1 + 0.9 * 0.5, 0 + 0.9 * 1 and 0, three turns each.
    let squares = 3. * (1.45 * 1.45 + 0.9 * 0.9 - 2.35 * 2.35 / 3.);
    let first = z_scores(&[1.45, 0.9, 0.], 2.35 / 3., squares / 8.);
    // Only one pair of second votes differs: three turns of 1 and three of 0.
    let won = 0.5 / 0.3f64.sqrt();
    let advantages = [first[0], won, -won, first[1], 0., 0., first[2], 0., 0.];
    let thrice = |values: [f64; 9]| values.map(|value| [value; 3]).concat();
    let step = Step::of(&run, 1);
    step.assert_advantages("debater", &thrice(votes), &thrice(advantages));
    assert!(
        step.prompts("debater")[3..9]
            .iter()
            .all(|prompt| prompt.contains("1, 4, 4"))
    );
}

#[test]
fn lead_workers() {
    let run = play(
        "lead-workers",
        &[BIRTHPLACE_TASK],
        &[
            (
                "lead",
                "{{ path.worker | join(' ') if path.split else ['Eva? Hugo?', 'Eva?', 'Hm'][sample] }}",
            ),
            (
                "worker",
                "{{ find(search(subtask), 'lives in ([A-Za-z]+)') }}",
            ),
        ],
        &["turns.split.samples=3"],
    );
    // F1 for both cities, one and none. In ninths 9, 6, 0: mean 5, squares 42, however many workers.
    let step = Step::of(&run, 1);
    step.assert_z_scores("split", &[1., 2. / 3., 0.], 5. / 9., 21. / 81.);
    step.assert_z_scores("worker", &[1., 1., 2. / 3.], 5. / 9., 21. / 81.);
    step.assert_z_scores("answer", &[1., 2. / 3., 0.], 5. / 9., 21. / 81.);
    assert!(step.prompts("answer")[0].starts_with("Cairo\nDublin\n"));
}

#[test]
fn coder_tester() {
    let run = play(
        "coder-tester",
        &[r#"{"kind": ["plus", "+"], "n": 2}"#],
        &[
            (
                "coder",
                "def f(x): return {{ (['x + 2', 3, 'x + 2'] if round else ['oops', 3, 0])[sample] }}",
            ),
            (
                "tester",
                "{{ ['assert f(1) == 4', 'assert f(1) == 3', 'pass'][sample] }}",
            ),
        ],
        &[
            &python(&[
                ("*oops* | *'f(1) == 4'*", "error: it failed"),
                ("*'f(1) == 3'*", ""),
                ("*'return 0'*", "[False, False, False]"),
                ("*'return 3'*", "[True, False, False]"),
                ("*'return x + 2'*", "[True, True, True]"),
            ]),
            "turns.coder.samples=3",
            "turns.tester.samples=3",
        ],
    );
    // In each group of three, one differs: it is 2 / sqrt(3) from the mean, and the others half that.
    let step = Step::of(&run, 1);
    let third = 1. / 3.;
    let over_root = |values: [f64; 6]| values.map(|value| value / 3f64.sqrt());
    // The second round and the first tester come under the best code, and so before the last code.
    step.assert_advantages(
        "coder",
        &[0., third, 1., third, 1., 0.],
        &over_root([-1., 2., 1., -2., 1., -1.]),
    );
    // The kept code's pass rate, and 1 for a test that the reference passes.
    step.assert_advantages(
        "tester",
        &[third, 1. + third, 1., 2., 1., third],
        &over_root([-1., 2., -1., 2., -1., -1.]),
    );
    assert!(step.prompts("coder")[2].ends_with("assert f(1) == 3"));
}

#[test]
fn pioneer_observer() {
    let run = play(
        "pioneer-observer",
        &[LARGEST_NUMBER_TASK],
        &[
            ("pioneer", "{{ '412'[sample] }}"),
            ("observer", "{{ 2 if pioneer == '2' else 4 }}"),
        ],
        &["turns.pioneer.samples=3"],
    );
    // Both right, the observer alone, and neither.
    for id in ["pioneer", "observer"] {
        Step::of(&run, 1).assert_z_scores(id, &[2., 1., 0.], 1., 1.);
    }
}

#[test]
fn pioneer_and_observer_exchange_policies() {
    let settings = [
        "turns.pioneer.samples=2",
        "train.steps=3",
        "train.exchange={ roles = ['pioneer', 'observer'], every = 2 }",
    ];
    let run = play("pioneer-observer", &[LARGEST_NUMBER_TASK], &[], &settings);
    for (step, policies) in [(2, ["first", "second"]), (3, ["second", "first"])] {
        for (id, policy) in ["pioneer", "observer"].into_iter().zip(policies) {
            assert_eq!(
                Step::of(&run, step).turns(id).next().unwrap()["policy"],
                policy
            );
        }
    }
}
