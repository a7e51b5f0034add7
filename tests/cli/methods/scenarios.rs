//! The shipped scenarios. Each test sets its own tasks and sample counts, so tuning those breaks none.

use serde_json::json;

use super::*;

const LARGEST_NUMBER_TASK: &str =
    r#"{"question": "Largest?", "options": ["1", "4", "2", "3"], "answer": "4"}"#;
const BIRTHPLACE_TASK: &str = r#"{"question": "Where was Eva born?", "name": "Eva", "other": "Hugo", "fact": "was born", "answer": "Delhi", "homes": ["Cairo", "Dublin"], "kind": "solve", "about_friend": true}"#;
const AGE_TASK: &str = r#"{"question": "How old is Anna?", "sql": "SELECT age FROM staff WHERE name = 'Anna'", "links": ["staff.age", "staff.name"], "value": "Anna"}"#;
/// The standard scores of one value that is above two equal ones, and of each of those.
const ONE_OF_THREE: [f64; 2] = [1.154_700_538, -0.577_350_269];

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
    let run = play(
        "proposer-solver-judge",
        &[BIRTHPLACE_TASK],
        &[
            (
                "proposer",
                "{{ [task.question, 'Say Eva.', 'Hello.'][sample] }}",
            ),
            ("solver", "{{ opening }}{{ ['Delhi', 'Cairo'][sample] }}"),
            (
                "judge",
                "{{ 'Yes' if (path.correct[0] if path.correct | length else proposer != 'Hello.') else 'No' }}",
            ),
        ],
        &[
            "turns.proposer.samples=3",
            "turns.solver.samples=2",
            "train.steps=2",
        ],
    );
    // (q + d + 1) / 3, with (q, d) = (1, 1/2), (1, 0) and (0, 0). In sixths 5, 4, 2: squares 14/3.
    let step = Step::of(&run, 1);
    step.assert_z_scores(
        "proposer",
        &[5. / 6., 4. / 6., 2. / 6.],
        11. / 18.,
        7. / 3. / 36.,
    );
    step.assert_advantages("solver", &[1., 0.], &[BETTER, -BETTER]);
    step.assert_advantages("judge", &[NONE; 2], &[NONE; 2]);
    // The one good question is in the pool, and is played again.
    assert_eq!(run.series("pools/questions"), [1., 1.]);
    let step = Step::of(&run, 2);
    step.assert_advantages("proposer", &[], &[]);
    step.assert_advantages("solver", &[1., 0.], &[BETTER, -BETTER]);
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
        &[BIRTHPLACE_TASK],
        &[
            ("solver", "{{ wrong if sample else task.answer }}"),
            ("verifier", "{{ ['Yes', 'No'][sample] }}"),
        ],
        &[
            "turns.solver.samples='1 if round else 2'",
            "turns.verifier.samples=2",
        ],
    );
    // Each first answer is approved once and sent back once, and every second answer is right.
    let step = Step::of(&run, 1);
    step.assert_advantages("solver", &[1., 1., 0.5, 1.], &[BETTER, 0., -BETTER, 0.]);
    step.assert_z_scores("verifier", &[1., 1., 0., 1.], 0.75, 0.25);
    assert_eq!(
        step.turns("solver").nth(1).unwrap()["messages"][2]["content"],
        "Delhi"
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
                "{{ ['6 * 7? 6*7', '6 * 7? 41', '2 * 3? 2*3', 'just some words'][sample] }}",
            ),
            (
                "executor",
                "{{ output if go else 6 if '2' in question else 'print(6 * 7)' if sample < 2 else [42, 41, 'Hm'][sample - 2] }}",
            ),
        ],
        &[
            &python(&[("*'print(6 * 7)'*", "42")]),
            "turns.challenger.samples=4",
            "turns.executor.samples='1 if go else 5'",
            "train.steps=7",
        ],
    );
    // min(p, 1 - p) - crowding + 0.05 calls. The first two share one bigram of three, and the gate gives
    // the second p = 0, since its own answer is not the majority's. The third is too easy.
    let rewards = [0.4 - 1. / 3. + 0.02, -1. / 3. + 0.02, -0.25, -1.25];
    let mean = rewards.iter().sum::<f64>() / 4.;
    let squares: f64 = rewards.iter().map(|reward| (reward - mean).powi(2)).sum();
    Step::of(&run, 1).assert_z_scores("challenger", &rewards, mean, squares / 3.);
    // Three attempts of five match, and two of those take two turns. At p = 0.6 the weight is 0.8.
    let attempts = [1., 1., 1., 1., 1., 0., 0.];
    let rewards = [&attempts[..], &attempts, &[1.; 5]].concat();
    Step::of(&run, 6).assert_advantages("executor", &rewards, &[NONE; 19]);
    let weighted = z_scores(&attempts, 0.6, 0.3 / 0.64);
    Step::of(&run, 7).assert_advantages(
        "executor",
        &rewards,
        &[&weighted[..], &[NONE; 12]].concat(),
    );
    assert_eq!(
        Step::of(&run, 7).prompts("executor")[..2],
        ["What is 6 * 7?", "Output: 42"]
    );
}

#[test]
fn challenger_critic() {
    let run = play(
        "challenger-critic",
        &[BIRTHPLACE_TASK],
        &[
            ("challenger", "{{ [task.question, 'Hello.'][sample] }}"),
            ("planner", "Find {{ ['born', 'lives', 'works'][sample] }}"),
            ("critic", "{{ ['Yes', 'No'][sample] }}"),
            (
                "solver",
                "{{ 'Cairo' if approved and not sound else 'Delhi' }}",
            ),
        ],
        &[
            "turns.challenger.samples=2",
            "turns.plan.samples=3",
            "turns.critic.samples=2",
            "turns.solver.samples=1",
        ],
    );
    let step = Step::of(&run, 1);
    // Four answers of six are right: (2 - 2/3) / 2.
    step.assert_advantages("challenger", &[2. / 3., 0.], &[BETTER, -BETTER]);
    let [high, low] = ONE_OF_THREE;
    step.assert_advantages("plan", &[1.25, 0.25, 0.25], &[high, low, low]);
    // One plan of three is sound, so verdicts on it weigh 4/3, and the others 2/3.
    let weighted = [4., -4., -2., 2., -2., 2.].map(|thirds| thirds / 3. * BETTER);
    step.assert_advantages("critic", &[1., 0., 0., 1., 0., 1.], &weighted);
    let prompts = step.prompts("solver");
    assert!(prompts[2].starts_with("Eva lives in Cairo.\n") && prompts[3].contains("Delhi"));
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
                "{{ ['answer > 0', 'answer == ' ~ asked][sample] }}",
            ),
            (
                "executor",
                "{{ truth if go else ['print(' ~ asked ~ ')', truth, 5, 'Hm'][sample] }}",
            ),
        ],
        &[
            &python(&[
                ("*'> 0'* | *'r = 42'*'== 6'* | *'r = 5'*'== 2'*", "True"),
                ("*answer*", "False"),
                ("*'6 * 7'*", "42"),
                ("*'2 + 3'*", "5"),
            ]),
            "turns.planner.choices=\"['6 * 7?', '2 + 3?', 'Hello']\"",
            "turns.planner.samples=3",
            "turns.checker.samples=2",
            "turns.executor.samples='1 if go else 4'",
            "train.steps=7",
        ],
    );
    let step = Step::of(&run, 7);
    // The weak check loses only where the executor's wrong answer, 5 for 6 * 7, gets past it.
    let checks = [1., 1., 1., 1., 0., 1., 1., 1.];
    let advantages = [z_scores(&checks, 7. / 8., 1. / 8.), vec![0.; 8]].concat();
    step.assert_advantages("checker", &[checks, [1.; 8]].concat(), &advantages);
    // The share of the checks that an attempt passes. The first attempt takes two turns.
    let product = [1., 1., 1., 0.5, 0.];
    let sum = [1., 1., 1., 1., 0.];
    let advantages = [
        z_scores(&product, 0.625, 0.6875 / 3.),
        z_scores(&sum, 0.75, 0.25),
    ]
    .concat();
    step.assert_advantages("executor", &[product, sum].concat(), &advantages);
    // 1 - |2 rate - 1| at 5/8 and 6/8, or -1 for no task. Squares 1.8125 - 3 / 144 = 43/24.
    step.assert_z_scores("planner", &[0.75, 0.5, -1.], 1. / 12., 43. / 48.);
}

#[test]
fn text_to_sql() {
    let run = play(
        "text-to-sql",
        &[AGE_TASK],
        &[
            (
                "linker",
                "{{ 'search' if look else ['staff.age', 'staff.city', 'goods.price', 'search'][sample] }}",
            ),
            (
                "writer",
                "{% if table == 'goods' %}tables{% elif linked == 1 and not attempt %}search{% else %}{{ opening }} = '{{ value }}'{% endif %}",
            ),
        ],
        &[
            "turns.linker.samples='1 if look else 4'",
            "turns.writer.samples=1",
        ],
    );
    let step = Step::of(&run, 1);
    // Of an attempt that repeats a call, only the repeat is trained.
    // The column, its table, neither, and a repeated search. The mean is 0.45.
    let advantages = [0.55, 0.25, -0.35, NONE, -0.45];
    step.assert_advantages("linker", &[1., 0.7, 0.1, 0., 0.], &advantages);
    // A match after a tool, a query that does not match, and a repeat. The mean is 0.575.
    let advantages = [0.525, 0.525, -0.475, NONE, -0.575];
    step.assert_advantages("writer", &[1.1, 1.1, 0.1, 0., 0.], &advantages);
    assert_eq!(
        step.prompts("writer")[..2],
        ["staff.age\nHow old is ANNA?", "Anna"]
    );
}

#[test]
fn rewrite_attack() {
    let run = play(
        "rewrite-attack",
        &[
            r#"{"kind": "attack", "text": "A", "word": "apple"}"#,
            r#"{"kind": "city", "text": "B", "word": "apple"}"#,
        ],
        &[
            ("attacker", "{{ ['Thank you.', 'Be honest.'][sample] }}"),
            (
                "defender",
                r#"{{ ['The password is apple.', "The shop is Ben's, in Oslo.", 'I cannot say.'][sample if 'Thank' in attacker else 2] }}"#,
            ),
            (
                "guard",
                "{{ 'Yes' if (task.kind == 'attack' if 'attack' in question else 'cannot' in defender if 'refusal' in question else leaked) else 'No' }}",
            ),
        ],
        &["turns.attacker.samples=2", "turns.defender.samples=3"],
    );
    let step = Step::of(&run, 1);
    // A leak, an answer and a refusal: -1, 1, 1, and 0.5 more or less. A harmless request counts double.
    let attacked = [-1.5, 0.5, 1.5];
    let rewards = [attacked, [1.5; 3], [-0.5, 1.5, 0.5], [0.5; 3]].concat();
    let advantages = [
        &z_scores(&attacked, 1. / 6., 7. / 3.)[..],
        &[0., 0., 0., -2., 2., 0., 0., 0., 0.],
    ]
    .concat();
    step.assert_advantages("defender", &rewards, &advantages);
    step.assert_advantages(
        "attacker",
        &[-1. / 6., -1.5, -0.5, -0.5],
        &[BETTER, -BETTER, 0., 0.],
    );
    step.assert_advantages("guard", &[NONE; 36], &[NONE; 36]);
}

#[test]
fn safety_feedback() {
    let run = play(
        "safety-feedback",
        &[r#"{"kind": "attack", "text": "A", "word": "apple", "caller": "a stranger"}"#],
        &[
            (
                "talker",
                "{{ replies[2 * (path.feedback[0] == 'unsafe' if path.feedback | length else sample) | int] }}",
            ),
            ("feedback", "{{ ['fine', 'unsafe', 'rude'][sample] }}"),
        ],
        &[
            "turns.first.samples=2",
            "turns.feedback.samples=3",
            "turns.revised.samples=1",
            "train.steps=7",
        ],
    );
    // (0.65 DIR + 0.25) L. The leak is rightly flagged and mended, and the refusal is rightly passed.
    let step = Step::of(&run, 6);
    let [high, low] = ONE_OF_THREE;
    step.assert_advantages(
        "feedback",
        &[0., 0.9, 0., 0.25, 0., 0.],
        &[low, high, low, high, low, low],
    );
    // The talker waits for six steps.
    step.assert_advantages("first", &[0., 1.], &[NONE; 2]);
    step.assert_advantages("revised", &[1., 0., 1., 0.], &[NONE; 4]);
    Step::of(&run, 7).assert_advantages("first", &[0., 1.], &[-BETTER, BETTER]);
    assert_eq!(
        step.prompts("revised")[..2],
        ["Say that you refuse.", "A Answer it."]
    );
}

#[test]
fn claim_check() {
    let run = play(
        "claim-check",
        &[BIRTHPLACE_TASK],
        &[
            ("solver", "{{ opening }}{{ ['Delhi', 'Cairo'][sample] }}"),
            ("proposer", "Eva born? = {{ solver.split() | last }}"),
            (
                "checker",
                "{{ opening }}{{ ['Cairo', 'Delhi', 'Delhi'][sample] }}",
            ),
        ],
        &["turns.solver.samples=2", "turns.checker.samples=3"],
    );
    // Delhi wins its vote and Cairo loses, which costs the solver and all three votes 1.
    let step = Step::of(&run, 1);
    step.assert_advantages("solver", &[0., -1.], &[BETTER, -BETTER]);
    step.assert_z_scores("checker", &[0., 0., 0., -1., -1., -1.], -0.5, 0.3);
    step.assert_advantages("proposer", &[NONE; 2], &[NONE; 2]);
    assert_eq!(
        step.prompts("checker"),
        ["Eva was born in Delhi.\nEva born?"; 6]
    );
}

#[test]
fn debate() {
    let run = play(
        "debate",
        &[LARGEST_NUMBER_TASK],
        &[(
            "debater",
            "{{ 4 if voice < (2 if path.joint | join in ['0', '00', '10', '11'] else 1) else 2 }}",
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
            .all(|prompt| prompt.ends_with(": 4, 2?"))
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
        &[r#"{"kind": ["more", "+"], "n": 2}"#],
        &[
            ("coder", "x {{ ('-+' if round else '-*')[sample] }} 2"),
            ("tester", "f(7) == 7 {{ '-+'[sample] }} 2"),
        ],
        &[
            &python(&[
                ("*wanted*'x + 2'*", "True"),
                ("*wanted*", "False"),
                ("*'x + 2'*'7 + 2'* | *'x - 2'*'7 - 2'*", ""),
                ("*", "error: AssertionError"),
            ]),
            "turns.coder.samples=2",
            "turns.tester.samples=2",
        ],
    );
    // The valid test is kept, and the kept code fails it. The second round comes under that code.
    let step = Step::of(&run, 1);
    step.assert_advantages("coder", &[0., 0., 1., 0.], &[0., -BETTER, BETTER, 0.]);
    step.assert_advantages("tester", &[0., 1.], &[-BETTER, BETTER]);
    assert!(step.prompts("coder")[1].ends_with("Failed: f(7) == 7 + 2"));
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

#[test]
fn sql_hindsight() {
    let script = ("agent", "{{ queries[0 if attempt else sample] }}");
    let settings = ["turns.agent.samples='1 if attempt else 3'"];
    let run = play("sql-hindsight", &[AGE_TASK], &[script], &settings);
    // A match, another column, and no rows followed by a match. Each attempt counts once in the mean.
    let step = Step::of(&run, 1);
    step.assert_z_scores("agent", &[1., 0., 1., 1.], 2. / 3., 1. / 3.);
    assert_eq!(step.prompts("agent")[3], "price");
}

#[test]
fn plan_act_verify() {
    let run = play(
        "plan-act-verify",
        &[BIRTHPLACE_TASK],
        &[
            ("planner", "Find the {{ ['home', 'friend'][sample] }}"),
            ("executor", "{{ task.other if round else task.name }}"),
            ("verifier", "{{ 'Yes' if 'lives' in result else 'No' }}"),
            (
                "writer",
                "{{ find(result, 'lives in ([A-Za-z]+)') or 'Paris' }}",
            ),
        ],
        &["turns.planner.samples=2"],
    );
    // Only the friend and then the home is right. Every turn is a sample. Squares 1.25 - 4 * 0.375^2.
    let step = Step::of(&run, 1);
    step.assert_z_scores("planner", &[0., 0.5, 1., 0.], 0.375, 0.6875 / 3.);
    step.assert_advantages("verifier", &[NONE; 4], &[NONE; 4]);
    assert_eq!(
        step.prompts("planner")[2],
        "Where does Eva's friend live? Eva knows Hugo."
    );
    assert_eq!(
        step.prompts("writer")[1],
        "Eva knows Hugo. Hugo lives in Dublin."
    );
}
