//! Models and adapters as people bring them, the limits on their files, and runs that do not fit.

use crate::*;

/// With a tiny model as the folder `model`, on which `--set MODEL` puts both policies.
fn desk_with(family: &str) -> Desk {
    let desk = Desk::new(DUET);
    copy(family, &desk.path("model"));
    desk
}

const MODEL: &str = "models.tiny={ source = 'model' }";

fn copy(name: &str, to: &Path) {
    let from: PathBuf = serde_json::from_str(&reference(name)).unwrap();
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().flatten() {
        if entry.path().is_file() {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

fn edit(desk: &Desk, file: &str, key: &str, value: Value) {
    let mut json: Value = serde_json::from_slice(&desk.read(file)).unwrap();
    json[key] = value;
    desk.write(file, &json.to_string());
}

/// Under `ulimit` with that option at 2 GiB, and with 20 s of processor time.
fn capped(
    desk: &Desk,
    option: &str,
    arguments: &[&str],
    settings: &[&str],
) -> (Option<i32>, String) {
    let script = format!("ulimit -c 0; ulimit -t 20; ulimit {option} 2097152; exec \"$0\" \"$@\"");
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_coevo")]);
    command.args(arguments).current_dir(desk.path(""));
    command.args(settings.iter().flat_map(|setting| ["--set", setting]));
    let output = command.env("RAYON_NUM_THREADS", "1").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).replace('│', " ");
    let words: Vec<_> = message.split_whitespace().collect();
    (output.status.code(), words.join(" "))
}

#[track_caller]
fn assert_refused((status, message): (Option<i32>, String), cause: &str) {
    assert!(
        status == Some(2) && message.contains(cause),
        "no {cause:?}: {status:?} {message:.600}"
    );
}

const CHECK: [&str; 2] = ["check", "scenario.toml"];
const RUN: [&str; 6] = ["run", "scenario.toml", "--device", "cpu", "--out", "run"];

#[test]
fn an_adapter_of_any_form_trains_resumes_and_exports() {
    for name in [
        "llama-head",
        "llama-saved",
        "llama-pickled",
        "qwen2-changed",
    ] {
        let desk = desk_with(name.split('-').next().unwrap());
        copy(&format!("imports/{name}"), &desk.path("adapter"));
        let settings = [MODEL, "policies.first.adapter=adapter"];
        let whole = desk.run("whole", &settings);
        assert!(whole.moved("first"), "{name}");
        desk.run("parts", &[settings[0], settings[1], "train.steps=2"]);
        std::fs::remove_dir_all(desk.path("adapter")).unwrap();
        desk.ok(&["run", "parts", "--resume", "--set", "train.steps=3"]);
        let last = |run: &Run| run.weights("step-000003", "first");
        assert!(last(&desk.open("parts")) == last(&whole), "{name}");
        desk.ok(&["export", "parts", "--policy", "first", "--out", "adapter"]);
        assert_eq!(
            desk.read("adapter/tokenizer.json"),
            desk.read("model/tokenizer.json")
        );
        let again = desk.run("again", &[settings[0], settings[1], "train.steps=1"]);
        assert!(
            again.weights("snapshots/step-000000", "first") == last(&whole),
            "{name}"
        );
    }
}

#[test]
fn dropout_is_refused_for_a_new_run_that_trains_the_adapter() {
    let desk = desk_with("llama");
    copy("llama/adapter", &desk.path("adapter"));
    desk.run("old", &[MODEL, "policies.first.adapter=adapter"]);
    edit(
        &desk,
        "adapter/adapter_config.json",
        "lora_dropout",
        0.05.into(),
    );
    let trained = capped(
        &desk,
        "-v",
        &RUN,
        &[MODEL, "policies.first.adapter=adapter"],
    );
    assert_refused(trained, "\"lora_dropout\": 0");
    assert!(!desk.path("run").exists());
    let frozen = "policies.first={ model = 'tiny', train = 'frozen', adapter = 'adapter' }";
    desk.run("frozen", &[MODEL, frozen]);

    // As a version that took no notice of dropout left it.
    let copied = "inputs/adapters/first/adapter_config.json";
    edit(&desk, &format!("old/{copied}"), "lora_dropout", 0.05.into());
    let mut started: Value = serde_json::from_slice(&desk.read("old/inputs/started.json")).unwrap();
    started["sha256"]
        .as_object_mut()
        .unwrap()
        .remove(copied)
        .unwrap();
    desk.write("old/inputs/started.json", &started.to_string());
    desk.ok(&["run", "old", "--resume", "--set", "train.steps=4"]);
    desk.ok(&["eval", "old"]);
    desk.ok(&["export", "old", "--policy", "first", "--out", "out"]);
}

#[test]
fn a_base_model_trains() {
    let desk = desk_with("llama");
    for name in ["chat_template.jinja", "tokenizer_config.json"] {
        std::fs::remove_file(desk.path("model").join(name)).unwrap();
    }
    let run = desk.run("run", &[MODEL]);
    assert!(run.moved("first"));
    let mut texts = run.turns.iter().map(|turn| turn["text"].as_str().unwrap());
    assert!(texts.all(|text| text == text.trim()));
}

#[test]
fn a_runaway_chat_template_is_refused() {
    let looped = |first: &str, next: &str| {
        format!(
            "{{% set ns = namespace(x={first}) %}}{{% for _ in range(60000) %}}\
             {{% set ns.x = {next} %}}{{% endfor %}}{{{{ ns.x }}}}"
        )
    };
    let large = "larger than the limit";
    let desk = desk_with("llama");
    for (template, cause) in [
        ("{{ '{:9999999999}'.format(1) }}".to_owned(), large),
        (
            "{{ ('{0}' * 99999).format('x' * 99999) }}".to_owned(),
            large,
        ),
        ("{{ '%9999999999d' | format(1) }}".to_owned(), "limit"),
        (
            "{{ messages | tojson(indent=10000000000) }}".to_owned(),
            large,
        ),
        ("{{ messages | tojson(10000000000) }}".to_owned(), large),
        ("{{ 'a\nb' | indent(10000000000) }}".to_owned(), "limit"),
        ("{{ 'x' * 99999999 }}".to_owned(), large),
        ("{{ 'x' * 99999999999 }}".to_owned(), "limit"),
        ("{{ ['x' * 4000000] * 1000 }}".to_owned(), large),
        (
            "{% for _ in range(9999) %}{{ 'x' * 999 }}{% endfor %}".to_owned(),
            large,
        ),
        (
            "{% for _ in range(99999) %}{{ 'x' * 999999 }}{% endfor %}".to_owned(),
            "more work",
        ),
        (
            "{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}"
                .to_owned(),
            "more work",
        ),
        (
            "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}".to_owned(),
            "recursion limit",
        ),
        (looped("[]", "[ns.x]"), "nests deeper"),
        (looped("[1]", "ns.x | batch(1)"), "nests deeper"),
        (looped("[]", "[ns.x, ns.x]"), "limit"),
        (looped("'x'", "ns.x ~ ns.x"), large),
        (looped("1", "ns"), "cannot be kept"),
        (format!("{{{{ {} }}}}", "[".repeat(60_000)), "limit"),
        (format!("{{{{ 1{} }}}}", " + 1".repeat(60_000)), "limit"),
        (
            format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(60_000)),
            "limit",
        ),
        ("{% if a %}".repeat(60_000), "recursion limit"),
        ("x".repeat(2 << 20), "limit of 1 MB"),
    ] {
        desk.write("model/chat_template.jinja", &template);
        println!("{template:.100}");
        assert_refused(capped(&desk, "-v", &CHECK, &[MODEL]), cause);
    }
}

#[test]
fn model_files_past_their_limits_are_refused() {
    let settings = [MODEL, "policies.first.adapter=adapter"];
    let refused = |change: &dyn Fn(&Desk), cause: &str| {
        let desk = desk_with("llama");
        copy("llama/adapter", &desk.path("adapter"));
        change(&desk);
        assert_refused(capped(&desk, "-v", &CHECK, &settings), cause);
    };
    let enlarge = |path: PathBuf| {
        let file = std::fs::File::options().write(true).open(path);
        file.unwrap().set_len(8 << 30).unwrap();
    };
    for file in [
        "model/config.json",
        "model/tokenizer.json",
        "model/tokenizer_config.json",
        "model/generation_config.json",
        "adapter/adapter_config.json",
    ] {
        refused(&|desk| enlarge(desk.path(file)), "larger than the limit");
        refused(
            &|desk| desk.write(file, &"[".repeat(60_000)),
            "nests deeper",
        );
    }
    for file in [
        "model/model.safetensors",
        "adapter/adapter_model.safetensors",
    ] {
        refused(
            &|desk| desk.write(file, "\0\0\0\x05\0\0\0\0"),
            "limit of 8 MB",
        );
    }
    let zeros = format!("[{}0]", "0,".repeat(5_000_000));
    refused(
        &|desk| desk.write("model/tokenizer.json", &zeros),
        "4000000 values",
    );
    let layers = |desk: &Desk| {
        edit(
            desk,
            "model/config.json",
            "num_hidden_layers",
            4_000_000.into(),
        )
    };
    refused(&layers, "num_hidden_layers");
}

#[test]
fn a_run_that_will_not_fit_is_refused_with_the_key_to_lower() {
    let init = |layers: u32, hidden: u32| {
        format!(
            "models.tiny.init={{ layers = {layers}, hidden = {hidden}, heads = 2, context = 9000 }}"
        )
    };
    let long = ["roles.writer.max_tokens=4000", "train.tasks_per_step=64"];
    let ahead = [
        "policies.first.rank=4096",
        "train.max_staleness=64",
        "train.steps=200",
    ];
    for (model, settings, key) in [
        (init(24, 2048), &[][..], "`models.tiny.init`"),
        (
            init(8, 512),
            &["policies.first.rank=4096"],
            "`policies.first.rank`",
        ),
        (
            init(16, 512),
            &["policies.first.train=full"],
            "`policies.first.train`",
        ),
        (
            init(8, 128),
            &[long[0], long[1], "train.batch_tokens=9000000"],
            "`train.batch_tokens`",
        ),
        (
            init(8, 128),
            &[long[0], long[1], "train.chunk_tokens=9000000"],
            "`train.chunk_tokens`",
        ),
        (init(2, 64), &ahead, "`train.max_staleness`"),
    ] {
        for option in ["-v", "-d"] {
            let desk = Desk::new(DUET);
            let ended = capped(&desk, option, &RUN, &[&[&*model], settings].concat());
            assert!(
                ended.1.contains(&format!("`ulimit {option}`")),
                "{key}: {ended:?}"
            );
            assert_refused(ended, key);
            assert!(!desk.path("run").exists());
        }
    }
}

#[test]
fn budgets_that_the_scenario_cannot_fill_do_not_count() {
    let settings = [
        "train.batch_tokens=1000000000",
        "train.chunk_tokens=1000000000",
    ];
    let (status, message) = capped(&Desk::new(DUET), "-v", &RUN, &settings);
    assert_eq!(status, Some(0), "{message}");
}

#[test]
fn an_evaluation_that_will_not_fit_is_refused() {
    let desk = Desk::new(DUET);
    let model = "models.tiny.init={ layers = 4, hidden = 64, heads = 2, context = 9000 }";
    desk.run("run", &[model, "train.steps=0", "evals.test.episodes=1"]);
    let settings = [
        "evals.test.episodes=1000",
        "roles.writer.max_tokens=4000",
        "train.batch_tokens=9000000",
    ];
    assert_refused(
        capped(&desk, "-v", &["eval", "run"], &settings),
        "`train.batch_tokens`",
    );
}
