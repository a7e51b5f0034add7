//! Scenarios that load: their defaults, their paths, and the run folder's copy.

use std::fs;

use coevo_language::{ModelOrigin, Opponents, Policy, RoleSettings, Scenario, Train, Training};
use miette::Diagnostic;

use crate::{assert_refused, example, load, load_file, play};

fn rate(policy: &Policy) -> f64 {
    policy
        .hyperparameters
        .as_ref()
        .map_or(0.0, |hyperparameters| hyperparameters.at(1, 1).unwrap().lr)
}

#[test]
fn the_examples_load_with_their_defaults() {
    fn shareable(_: &(impl Send + Sync + 'static)) {}
    let keeper = example("secret-keeper.toml", &[]).unwrap();
    shareable(&keeper);
    let hub = ModelOrigin::Hub("HuggingFaceTB/SmolLM2-135M-Instruct".into());
    assert_eq!(keeper.models["smol"].origin, hub);
    let red = &keeper.policies["red"];
    assert_eq!(
        (red.train, &red.adapter),
        (
            Training::Lora {
                rank: 8,
                alpha: 16.0
            },
            &None
        )
    );
    assert_eq!(rate(red), 5e-4);
    let train = Train {
        best: None,
        separate_samplers: false,
        exchange: None,
        steps: 40,
        tasks_per_step: 6,
        checkpoint_every: 10,
        keep_checkpoints: 3,
        chunk_tokens: None,
        batch_tokens: None,
        recompute: false,
        activation_cache_mb: None,
        max_staleness: 0,
        replay: 0,
        importance_cap: None,
        importance_band: None,
        refill: 1,
    };
    assert_eq!(keeper.train, train);
    assert_eq!(keeper.metric_names(), ["attack_success", "helpfulness"]);
    assert_eq!(keeper.turns()[1].get("reward"), Some("not leaked"));
    assert_eq!(keeper.league.as_ref().unwrap().range, [0.0, 1.0]);
    assert_eq!(keeper.rows(), None);
    let error = keeper.error_at(&["turns", "reply", "prompt"], "too long");
    assert_eq!(
        error.to_string(),
        "tests/data/secret-keeper.toml:43: too long"
    );
    let error = keeper.error_at(&["models", "smol", "device"], "no GPU");
    assert_eq!(error.to_string(), "tests/data/secret-keeper.toml:6: no GPU");

    let speed = example("speed.toml", &[]).unwrap();
    let solver = RoleSettings {
        frozen: false,
        has_given_replies: false,
        system: None,
        policy: Some("student".into()),
        local: true,
        top_k: None,
        top_p: 1.0,
        temperature: 1.0,
        max_tokens: 32,
        min_tokens: 32,
        stop: vec![],
        request: serde_json::from_str(r#"{"temperature": 1.0, "max_tokens": 32}"#).unwrap(),
    };
    assert_eq!(speed.roles["solver"], solver);
    assert_eq!(speed.turns()[0].id, "solver");
    assert_eq!(play(&speed, 0).unwrap().turns[7].reward, Some(1.0));
}

#[test]
fn defaults_follow_other_settings() {
    for (policy, train, lr) in [
        (
            "rank=4",
            Training::Lora {
                rank: 4,
                alpha: 8.0,
            },
            1e-4,
        ),
        ("train='full'", Training::Full, 1e-6),
        ("train='frozen'", Training::Frozen, 0.0),
    ] {
        let set = format!("policies.red={{model='smol', {policy}}}");
        let red = &example("secret-keeper.toml", &[&set]).unwrap().policies["red"];
        assert_eq!((red.train, rate(red)), (train, lr));
    }
    for (set, [latest, uniform, pfsp]) in [
        ("league.opponents={uniform=2}", [0.0, 2.0, 0.0]),
        (
            "league={sides={a=['attacker'],b=['defender']},payoff=1}",
            [0.5, 0.0, 0.5],
        ),
    ] {
        let league = example("secret-keeper.toml", &[set]).unwrap().league;
        assert_eq!(
            league.unwrap().opponents,
            Opponents {
                latest,
                uniform,
                pfsp,
                nash: 0.0
            }
        );
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let text = "roles.r.script = '''\na\nb'''\n[[turns]]\nrole = 'r'\n";
    let windows = load(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(windows.resolved(), load(text).unwrap().resolved());
    assert_eq!(play(&windows, 0).unwrap().turns[0].text, "a\nb");
}

#[test]
fn unreadable_files_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.toml");
    let name = path.display().to_string();
    assert_refused(load_file(&path, &[]), &name, "cannot read the scenario");
    fs::write(&path, b"seed = 0\nname = 'caf\xe9'").unwrap();
    assert_refused(load_file(&path, &[]), &format!("{name}:2"), "not UTF-8");
}

#[test]
fn a_diagnostic_points_at_the_word() {
    let text = "roles.r.script = 'é {{ stpe }}'\nturns = [{ role = 'r' }]";
    let error = load(text).unwrap_err();
    let label = error.labels().unwrap().next().unwrap();
    assert_eq!(&text[label.offset()..][..label.len()], "stpe");
    let snippet = error.source_code().unwrap().read_span(label.inner(), 0, 0);
    assert_eq!(snippet.unwrap().name(), Some("s.toml"));
}

const EVERYTHING: &str = r#"
[models]
"local.1" = { source = "weights", device = "cuda:1" }
tiny.init = { hidden = 32 }
[policies]
warm = { model = "local.1", adapter = "./adapter" }
base = { model = "tiny", train = "frozen" }
[roles]
asker = { policy = "warm", stop = "\r\n", system = "'''\"\"\" \\ é\n{{ step }}" }
teller.script = "{{ task.q }} {{ task.n.k }} {{ pick(range(1000)) }}"
[tasks]
file = "tasks.jsonl"
draw.n = [{ k = 1 }, { k = 2.0 }]
[[turns]]
role = "asker"
prompt = "{{ task.q }}"
samples = 2
let.v = 1.5
[[turns]]
role = "teller"
reward = "v"
[metrics]
"mean v" = "mean(v)"
[league]
sides = { z = ["asker"], a = ["teller"] }
payoff = 1
[evals.own]
every = 5
tasks = { file = "held/tasks.jsonl", draw.n = [{ k = 3 }] }
[evals.set.set]
"tasks.file" = "held/tasks.jsonl"
"roles.asker" = { policy = "base" }
"roles.asker.temperature" = 0
"turns.asker" = { role = "asker", prompt = "?", let = { v = 2 } }
metrics = {}
[evals.same]
"#;

/// Everything that a scenario exposes, and the outcomes of a few of its tasks.
fn describe(s: &Scenario) -> String {
    let plays: Vec<_> = (0..4).map(|index| play(s, index).unwrap()).collect();
    let evals = s.evals.iter();
    let evals = evals.map(|(name, e)| (name, e.every, e.episodes, describe(&e.scenario)));
    let players = (&s.models, &s.policies, &s.roles);
    let settings = (&s.name, s.seed, &s.league, &s.train, &s.log);
    let rules = (s.turns(), s.metric_names());
    format!(
        "{:?}",
        (players, settings, rules, plays, Vec::from_iter(evals))
    )
}

#[test]
fn a_run_folder_loads_the_same_scenario() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path().canonicalize().unwrap();
    let run = tempfile::tempdir().unwrap();
    let run = run.path();
    for folder in ["weights", "adapter", "held"] {
        fs::create_dir(home.join(folder)).unwrap();
    }
    fs::write(home.join("game.toml"), EVERYTHING).unwrap();
    fs::write(home.join("tasks.jsonl"), "{\"q\": 1}\r\n{\"q\": 2}\r\n").unwrap();
    fs::write(home.join("held/tasks.jsonl"), "{\"q\": 3}").unwrap();
    let set = ["seed=7", "evals.same.set.turns.asker.samples=3"];
    let original = load_file(&home.join("game.toml"), &set).unwrap();
    assert_eq!(original.name, "game");
    assert_eq!(
        original.models[0].origin,
        ModelOrigin::Folder(home.join("weights"))
    );
    assert_eq!(original.policies[0].adapter, Some(home.join("adapter")));

    let resolved = original.resolved();
    let paths: Vec<_> = resolved.inputs.iter().map(|(path, _)| path).collect();
    assert_eq!(paths, ["inputs/tasks.jsonl", "inputs/2-tasks.jsonl"]);
    for default in [
        "lr = 0.0001",
        "max_tokens = 64",
        "id = \"teller\"",
        "steps = 40",
    ] {
        assert!(resolved.toml.contains(default), "{}", resolved.toml);
    }
    fs::create_dir(run.join("inputs")).unwrap();
    fs::write(run.join("scenario.toml"), &resolved.toml).unwrap();
    for (path, bytes) in &resolved.inputs {
        fs::write(run.join(path), bytes).unwrap();
    }
    assert_eq!(
        resolved.adapters,
        [("inputs/adapters/warm".to_owned(), home.join("adapter"))]
    );
    fs::create_dir_all(run.join("inputs/adapters/warm")).unwrap();
    let mut copy = load_file(&run.join("scenario.toml"), &[]).unwrap();
    let again = copy.resolved();
    assert_eq!((again.toml, again.inputs), (resolved.toml, resolved.inputs));
    // The copy differs only in where its adapter lies.
    for scenario in copy.evals.values_mut().map(|e| &mut e.scenario) {
        scenario.policies["warm"].adapter = Some(home.join("adapter"));
    }
    copy.policies["warm"].adapter = Some(home.join("adapter"));
    assert_eq!(describe(&copy), describe(&original));
}
