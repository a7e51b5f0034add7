//! Classifiers and embeddings. `tests/reference/pooling.py` made the models and the expected values.

use serde_json::json;

use super::*;

#[derive(Deserialize)]
struct Case {
    texts: Vec<String>,
    logits: Vec<f32>,
    mean: Option<Vec<f32>>,
}

const MODELS: [&str; 5] = ["bert", "roberta", "distilbert", "deberta-v2", "llama3"];

fn folder(name: &str) -> PathBuf {
    crate_folder().join("tests/reference/pooling").join(name)
}

fn open_as(folder: &Path, task: PoolingTask, truncates: bool) -> Result<PoolingModel> {
    let source = ModelSource::Folder(folder.to_owned());
    PoolingModel::open(&source, task, truncates, Arc::new(|_, _, _| {}))
}

/// Runs the cases as one batch, and checks that each gives the same bits alone.
fn outputs(model: &PoolingModel, cases: &[Case]) -> Vec<Vec<f32>> {
    let encode = |case: &Case| match &case.texts[..] {
        [first, second] => model.encode(PoolingInput::Pair(first, second)).unwrap(),
        texts => model.encode(PoolingInput::Text(&texts[0])).unwrap(),
    };
    let texts = Vec::from_iter(cases.iter().map(encode));
    let loaded = model.load().unwrap();
    let together = loaded.run(&Vec::from_iter(&texts)).unwrap();
    for (text, output) in texts.iter().zip(&together) {
        assert_eq!(&loaded.run(&[text]).unwrap()[0], output);
    }
    together
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], name: &str) {
    let is_close = found
        .iter()
        .zip(expected)
        .all(|(a, b)| (a - b).abs() < 2e-5);
    assert!(
        is_close && found.len() == expected.len(),
        "{name}: {found:?}, not {expected:?}"
    );
}

#[test]
fn every_classifier_gives_the_logits_of_transformers() {
    for name in MODELS {
        let cases: Vec<Case> = read_json(&folder(name).join("cases.json")).unwrap();
        let model = open_as(&folder(name), PoolingTask::Classify, false).unwrap();
        for (found, case) in outputs(&model, &cases).iter().zip(&cases) {
            assert_close(found, &case.logits, name);
        }
    }
}

#[test]
fn an_embedding_is_the_mean_hidden_state_and_is_normalized_if_its_files_say_so() {
    let cases: Vec<Case> = read_json(&folder("bert").join("cases.json")).unwrap();
    let copy = copy_of(&folder("bert"));
    let embed = || Ok(outputs(&open_as(copy.path(), PoolingTask::Embed, true)?, &cases).remove(0));
    let mean = cases[0].mean.clone().unwrap();
    assert_close(&embed().unwrap(), &mean, "mean");

    let set_module = |kind: &str| {
        let modules = json!([{"type": format!("sentence_transformers.models.{kind}")}]);
        std::fs::write(copy.path().join("modules.json"), modules.to_string()).unwrap();
    };
    set_module("Normalize");
    let length = mean.iter().map(|x| x * x).sum::<f32>().sqrt();
    assert_close(
        &embed().unwrap(),
        &Vec::from_iter(mean.iter().map(|x| x / length)),
        "unit",
    );
    set_module("Dense");
    assert_refused(embed(), "Dense");
}

#[test]
fn a_long_text_is_refused_or_truncated_and_a_special_token_stays_text() {
    let count = |truncates, text: &str| {
        let model = open_as(&folder("bert"), PoolingTask::Classify, truncates)?;
        model
            .encode(PoolingInput::Text(text))
            .map(|tokens| tokens.count())
    };
    assert_eq!(count(false, &"a ".repeat(38)).unwrap(), 40);
    assert_refused(count(false, &"a ".repeat(39)), "41 tokens");
    assert_eq!(count(true, &"a ".repeat(39)).unwrap(), 40);
    // The two around it, two brackets and three letters.
    assert_eq!(count(false, "[SEP]").unwrap(), 7);
}

#[test]
fn a_model_that_is_no_classifier_is_refused_by_name() {
    let classify = |folder: &Path| {
        open_as(folder, PoolingTask::Classify, false)?
            .load()
            .map(drop)
    };
    assert_refused(
        classify(&Reference::new("llama").folder),
        "LlamaForCausalLM",
    );
    for (model, key, value, cause) in [
        ("bert", "model_type", json!("mpnet"), "mpnet"),
        ("bert", "hidden_act", json!("swish"), "swish"),
        ("bert", "intermediate_size", json!(25), "[25, 16]"),
        (
            "bert",
            "num_hidden_layers",
            json!(3),
            "lack encoder.layer.2",
        ),
        (
            "deberta-v2",
            "conv_kernel_size",
            json!(3),
            "conv_kernel_size",
        ),
    ] {
        let copy = copy_with_setting(&folder(model), "config.json", key, value);
        assert_refused(classify(copy.path()), cause);
    }
}
