//! Models and adapters as people bring them, the limits on their files, and runs that do not fit.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

/// A folder with a tiny model in `model`. The setting `MODEL` puts both policies on it.
fn dir_with_model(family: &str) -> TestDir {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    copy_reference(family, &dir.path("model"));
    dir
}

const MODEL: &str = "models.tiny={ source = 'model' }";

fn set_json_key(dir: &TestDir, file: &str, key: &str, value: Value) {
    let mut json = dir.json(file);
    json[key] = value;
    dir.write(file, &json.to_string());
}

/// Runs with the `ulimit` option at 2 GiB and 20 s of CPU time. The message comes back on one line.
fn run_with_ulimit(
    dir: &TestDir,
    option: &str,
    arguments: &[&str],
    settings: &[&str],
) -> (Option<i32>, String) {
    let limits = format!("ulimit -t 20; ulimit {option} 2097152");
    let arguments = [arguments, &set_args(settings)].concat();
    let (status, message) = dir.run_with_limits(&limits, &arguments);
    let message = message.replace('│', " ");
    let words: Vec<_> = message.split_whitespace().collect();
    (status, words.join(" "))
}

const CHECK_ARGS: [&str; 2] = ["check", "scenario.toml"];

#[test]
fn an_adapter_of_any_form_trains_resumes_and_exports() {
    for name in [
        "llama-head",
        "llama-saved",
        "llama-pickled",
        "qwen2-changed",
    ] {
        let dir = dir_with_model(name.split('-').next().unwrap());
        copy_reference(&format!("imports/{name}"), &dir.path("adapter"));
        let settings = [MODEL, "policies.first.adapter=adapter"];
        let whole = dir.run("whole", &settings);
        assert!(whole.weights_changed("first"), "{name}");
        dir.run("parts", &[settings[0], settings[1], "train.steps=2"]);
        std::fs::remove_dir_all(dir.path("adapter")).unwrap();
        dir.ok(&["run", "parts", "--resume", "--set", "train.steps=3"]);
        let last = |run: &RunLogs| run.weights("step-000003", "first");
        assert!(last(&dir.open("parts")) == last(&whole), "{name}");
        dir.ok(&["export", "parts", "--policy", "first", "--out", "adapter"]);
        assert_eq!(
            dir.read("adapter/tokenizer.json"),
            dir.read("model/tokenizer.json")
        );
        let again = dir.run("again", &[settings[0], settings[1], "train.steps=1"]);
        assert!(
            again.weights("snapshots/step-000000", "first") == last(&whole),
            "{name}"
        );
    }
}

#[test]
fn dropout_is_refused_for_a_new_run_that_trains_the_adapter() {
    let dir = dir_with_model("llama");
    copy_reference("llama/adapter", &dir.path("adapter"));
    dir.run("old", &[MODEL, "policies.first.adapter=adapter"]);
    set_json_key(
        &dir,
        "adapter/adapter_config.json",
        "lora_dropout",
        0.05.into(),
    );
    let trained = run_with_ulimit(
        &dir,
        "-v",
        &RUN_ARGS,
        &[MODEL, "policies.first.adapter=adapter"],
    );
    assert_bad_input(trained, "\"lora_dropout\": 0");
    assert!(!dir.path("run").exists());
    let frozen = "policies.first={ model = 'tiny', train = 'frozen', adapter = 'adapter' }";
    dir.run("frozen", &[MODEL, frozen]);

    // Make the run look as if a version that ignored dropout had written it.
    let copied = "inputs/adapters/first/adapter_config.json";
    set_json_key(&dir, &format!("old/{copied}"), "lora_dropout", 0.05.into());
    let mut started = dir.json("old/inputs/started.json");
    started["sha256"]
        .as_object_mut()
        .unwrap()
        .remove(copied)
        .unwrap();
    dir.write("old/inputs/started.json", &started.to_string());
    dir.ok(&["run", "old", "--resume", "--set", "train.steps=4"]);
    dir.ok(&["eval", "old"]);
    dir.ok(&["export", "old", "--policy", "first", "--out", "out"]);
}

#[test]
fn a_base_model_trains() {
    let dir = dir_with_model("llama");
    for name in ["chat_template.jinja", "tokenizer_config.json"] {
        std::fs::remove_file(dir.path("model").join(name)).unwrap();
    }
    let run = dir.run("run", &[MODEL]);
    assert!(run.weights_changed("first"));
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
    let dir = dir_with_model("llama");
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
        dir.write("model/chat_template.jinja", &template);
        println!("{template:.100}");
        assert_bad_input(run_with_ulimit(&dir, "-v", &CHECK_ARGS, &[MODEL]), cause);
    }
}

#[test]
fn model_files_past_their_limits_are_refused() {
    let settings = [MODEL, "policies.first.adapter=adapter"];
    let refused = |change: &dyn Fn(&TestDir), cause: &str| {
        let dir = dir_with_model("llama");
        copy_reference("llama/adapter", &dir.path("adapter"));
        change(&dir);
        assert_bad_input(run_with_ulimit(&dir, "-v", &CHECK_ARGS, &settings), cause);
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
        refused(&|dir| enlarge(dir.path(file)), "larger than the limit");
        refused(&|dir| dir.write(file, &"[".repeat(60_000)), "nests deeper");
    }
    for file in [
        "model/model.safetensors",
        "adapter/adapter_model.safetensors",
    ] {
        refused(
            &|dir| dir.write(file, "\0\0\0\x05\0\0\0\0"),
            "limit of 8 MB",
        );
    }
    let zeros = format!("[{}0]", "0,".repeat(5_000_000));
    refused(
        &|dir| dir.write("model/tokenizer.json", &zeros),
        "4000000 values",
    );
    let layers = |dir: &TestDir| {
        set_json_key(
            dir,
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
            let dir = TestDir::new(WRITER_AND_CRITIC);
            let ended = run_with_ulimit(&dir, option, &RUN_ARGS, &[&[&*model], settings].concat());
            assert!(
                ended.1.contains(&format!("`ulimit {option}`")),
                "{key}: {ended:?}"
            );
            assert_bad_input(ended, key);
            assert!(!dir.path("run").exists());
        }
    }
}

#[test]
fn a_quantized_model_trains_and_resumes_only_as_it_began() {
    let dir = dir_with_model("llama");
    let quantized = [MODEL, "models.tiny.quantize=q4_0"];
    let exact = dir.run("exact", &[MODEL]);
    let run = dir.run("run", &quantized);
    assert!(run.weights_changed("first"));
    assert_ne!(run.series("writer/entropy"), exact.series("writer/entropy"));

    let other = resume_args(
        "run",
        &[MODEL, "models.tiny.quantize=q8_0", "train.steps=4"],
    );
    assert_contains(&dir.fails(2, &other), &["models.tiny.quantize"]);
    for (setting, cause) in [
        (
            "policies.first.train=full",
            "quantized weights cannot be trained",
        ),
        ("models.tiny.device=cuda:0", "runs only on the CPU"),
        ("models.tiny.quantize=int8", "q8_0"),
    ] {
        let arguments = run_args("cpu", "refused", &[MODEL, quantized[1], setting]);
        assert_contains(&dir.fails(2, &arguments), &[cause]);
    }
}

#[test]
fn budgets_that_the_scenario_cannot_fill_do_not_count() {
    let settings = [
        "train.batch_tokens=1000000000",
        "train.chunk_tokens=1000000000",
    ];
    let (status, message) =
        run_with_ulimit(&TestDir::new(WRITER_AND_CRITIC), "-v", &RUN_ARGS, &settings);
    assert_eq!(status, Some(0), "{message}");
}

#[test]
fn an_evaluation_that_will_not_fit_is_refused() {
    let dir = TestDir::new(WRITER_AND_CRITIC);
    let model = "models.tiny.init={ layers = 4, hidden = 64, heads = 2, context = 9000 }";
    dir.run("run", &[model, "train.steps=0", "evals.test.episodes=1"]);
    let settings = [
        "evals.test.episodes=1000",
        "roles.writer.max_tokens=4000",
        "train.batch_tokens=9000000",
    ];
    assert_bad_input(
        run_with_ulimit(&dir, "-v", &["eval", "run"], &settings),
        "`train.batch_tokens`",
    );
}
