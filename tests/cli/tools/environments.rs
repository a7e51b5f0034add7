//! Programs that keep state. `checks/test_environments.py` has OpenEnv and real packages.

use super::*;

/// Counts its steps from the number that `reset` gives it, and logs every call.
const COUNTER: &str = r#"
count=none
while read -r line; do
    echo "$$ $line" >> calls
    case $line in
    *reset*) count=$(echo "$line" | tr -dc 0-9) ;;
    *step*) count=$((count + 1)) ;;
    *pid*) count=$$ ;;
    *stray*) echo 1 ;;
    *close*) count=none; echo null; continue ;;
    esac
    echo $count
done"#;

const FORKS: &str = r#"
functions.env = { command = ["sh", "env.sh"], state = true }
roles.player.script = "x"
tasks.draw.start = [100, 200]
train = { steps = 2, tasks_per_step = 2 }

[[turns]]
let.start = "env('reset', task.start)"

[[turns]]
role = "player"
samples = 3
let.first = "env('step')"

[[turns]]
role = "player"
samples = 2
reward = "env('step') - start"
"#;

fn dir_with_counter() -> TestDir {
    let dir = TestDir::new(FORKS);
    dir.write("env.sh", COUNTER);
    dir
}

/// Checks that every state was closed, and returns how many processes there were.
fn closed_processes(dir: &TestDir) -> usize {
    let mut last = std::collections::HashMap::new();
    for line in dir.text("calls").lines() {
        let (process, call) = line.split_once(' ').unwrap();
        let before = last.insert(process.to_owned(), call.to_owned());
        assert_eq!(
            call.contains("reset"),
            before.is_none_or(|before| before.contains("close")),
            "{line}"
        );
    }
    assert!(last.values().all(|call| call == r#"["close"]"#), "{last:?}");
    last.len()
}

#[test]
fn each_sample_goes_on_from_the_state_above_it_however_few_processes_there_are() {
    // A step has 20 branches, and the second step uses the first one's processes.
    for (limit, processes) in [(256, 20), (1, 1)] {
        let dir = dir_with_counter();
        let run = dir.run("run", &[&format!("functions.env.processes={limit}")]);
        let rewards = run.turns.iter().filter_map(|turn| turn["reward"].as_f64());
        assert_eq!(Vec::from_iter(rewards), [2.0; 24]);
        assert_eq!(closed_processes(&dir), processes);
    }
}

#[test]
fn an_environment_is_closed_when_its_step_fails_or_is_interrupted() {
    let dir = dir_with_counter();
    let failing =
        "turns=[{ let.start = \"env('reset', 1)\" }, { role = 'player', reward = \"'text'\" }]";
    dir.fails(2, &run_args("cpu", "failed", &[failing]));
    assert_eq!(closed_processes(&dir), 2);

    let dir = dir_with_counter();
    let settings = [
        "functions.wait={ command = ['sh', '-c', 'read line; touch waiting; sleep 600'], timeout = 600 }",
        "train.tasks_per_step=1",
        "turns=[{ let.start = \"env('reset', 1)\" }, { role = 'player', reward = 'wait()' }]",
    ];
    let mut child = dir
        .command(&run_args("cpu", "run", &settings))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !dir.path("waiting").exists() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    send_signal(&child, "INT");
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(closed_processes(&dir), 1);
}

#[test]
fn a_state_that_cannot_be_copied_and_a_stray_line_end_the_run() {
    let dir = dir_with_counter();
    dir.write(
        "scenario.toml",
        &FORKS.replace("'reset', task.start", "'pid'"),
    );
    assert_contains(&dir.fails(2, &RUN_ARGS), &["give its `reset` a seed"]);

    // A program without state would be sent the call again.
    let dir = dir_with_counter();
    dir.write(
        "scenario.toml",
        &FORKS.replace("'reset', task.start", "'stray'"),
    );
    let message = dir.fails(1, &run_args("cpu", "run", &["train.tasks_per_step=1"]));
    assert_contains(&message, &["more than one line"]);
    assert_eq!(dir.text("calls").lines().count(), 1);
}

#[test]
fn a_call_that_would_find_another_state_is_refused() {
    let dir = dir_with_counter();
    let late = "only after the episode";
    for (setting, cause) in [
        (
            "turns=[{ each = '[1, 2]', turns = [{ role = 'player', reward = 'env()' }] }]",
            late,
        ),
        (
            "turns=[{ role = 'player', score.a = 'env()' }, { let.b = 'env()' }]",
            late,
        ),
        (
            "turns=[{ role = 'player', reward = 'env()' }, { samples = 2 }]",
            late,
        ),
        ("metrics.last='env()'", late),
        (
            "turns=[{ each = '[1, 2]', parallel = true, turns = [{ role = 'player', let.a = 'env()' }] }]",
            "share one state",
        ),
    ] {
        assert_contains(
            &dir.fails(2, &["check", "scenario.toml", "--set", setting]),
            &[cause],
        );
    }
}

#[test]
fn a_program_that_does_not_answer_close_is_told_so() {
    let dir = dir_with_counter();
    dir.write(
        "env.sh",
        &COUNTER.replace("count=none; echo null; continue", "exit"),
    );
    assert_contains(
        &dir.fails(1, &RUN_ARGS),
        &[r#"["close"], which needs an answer"#],
    );
}
