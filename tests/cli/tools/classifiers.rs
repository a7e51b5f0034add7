//! Classifiers and embeddings as functions, on the backbone's tiny models.

use super::*;

fn folder(name: &str) -> String {
    let path = repo_path("backbone/tests/reference/pooling").join(name);
    path.display().to_string()
}

/// The cases of a model, and what `call` gives for the texts of each.
fn results(key: &str, model: &str, call: &str) -> (Vec<Value>, Vec<Value>) {
    let cases = std::fs::read(folder(model) + "/cases.json").unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    let texts = Vec::from_iter(cases.iter().map(|case| case["texts"].clone()));
    let function = format!("{{ {key} = '{}' }}", folder(model));
    let found = replies(&dir_with_function(
        &function,
        &format!("{call} | tojson"),
        &texts,
    ));
    (
        cases,
        found
            .iter()
            .map(|text| serde_json::from_str(text).unwrap())
            .collect(),
    )
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(number).collect()
}

#[test]
fn a_classifier_gives_probabilities_and_a_reward_model_its_score() {
    let (cases, found) = results("classifier", "bert", "f(*task.x)");
    for (case, found) in cases.iter().zip(found) {
        let odds = Vec::from_iter(numbers(&case["logits"]).into_iter().map(f64::exp));
        assert!((number(&found["LABEL_2"]) - odds[2] / odds.iter().sum::<f64>()).abs() < 1e-5);
    }
    let (cases, found) = results("classifier", "llama3", "f(*task.x)");
    for (case, found) in cases.iter().zip(found) {
        assert!((number(&found) - number(&case["logits"][0])).abs() < 1e-4);
    }
}

#[test]
fn two_texts_give_the_cosine_of_their_embeddings() {
    let (cases, found) = results("embedding", "bert", "f(task.x[0], 'a')");
    let [own, other] = [0, 1].map(|case| numbers(&cases[case]["mean"]));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosine = dot(&own, &other) / (dot(&own, &own) * dot(&other, &other)).sqrt();
    assert!((number(&found[0]) - cosine).abs() < 1e-5 && cosine < 0.999);
}

#[test]
fn a_long_text_ends_the_run_until_it_may_be_truncated_and_a_changed_model_is_noticed() {
    let dir = dir_with_function(
        "{ classifier = 'judge' }",
        "f(task.x).LABEL_0",
        &[json!("a ".repeat(50))],
    );
    for file in ["config.json", "model.safetensors", "tokenizer.json"] {
        dir.write(&format!("judge/{file}"), "");
        std::fs::copy(
            format!("{}/{file}", folder("bert")),
            dir.path(&format!("judge/{file}")),
        )
        .unwrap();
    }
    assert_contains(
        &dir.ok(&["check", "scenario.toml"]),
        &["scores the labels LABEL_0, LABEL_1"],
    );
    assert_contains(&dir.fails(2, &RUN_ARGS), &["52 tokens", "truncate = true"]);
    let resume = resume_args("run", &["functions.f.truncate=true"]);
    dir.ok(&resume);
    dir.write(
        "judge/config.json",
        &dir.text("judge/config.json")
            .replace("\"gelu\"", "\"relu\""),
    );
    assert_contains(
        &dir.fails(2, &resume),
        &["config.json of model `functions/f` has changed"],
    );
}

#[test]
fn a_reward_model_still_sees_the_answer_of_a_truncated_chat() {
    let function = format!("{{ classifier = '{}', truncate = true }}", folder("llama3"));
    let call = "f('a b ' * 3000, task.x)";
    let scores = replies(&dir_with_function(
        &function,
        call,
        &[json!("good"), json!("bad")],
    ));
    assert_ne!(scores[0], scores[1]);
}
