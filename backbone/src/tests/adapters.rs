//! Adapters that change more than the layers' projections. `tests/reference/imports.py` made them.

use std::io::Write;

use serde_json::json;

use super::*;
use crate::weights::peft_names::is_frozen;

const ADAPTERS: [&str; 8] = [
    "llama-head",
    "qwen2-head",
    "qwen2-changed",
    "llama-saved",
    "qwen2-saved",
    "qwen2-tied",
    "qwen2-shared",
    "llama-pickled",
];

fn import(name: &str) -> (Reference, Weights) {
    let reference = Reference::new(name.split('-').next().unwrap());
    let weights = Weights::from_peft(&reference.model, &imports().join(name));
    (reference, weights.unwrap())
}

/// The loss is minus the sum of the log-probabilities.
fn gradient(
    mut backbone: Backbone,
    reference: &Reference,
    model: &Arc<Model>,
    weights: &Weights,
) -> Gradient {
    let mut sequences = reference.sequences(true);
    for sequence in &mut sequences {
        sequence.loss = Loss {
            advantage: 1.0,
            ..Loss::default()
        };
    }
    backbone.load(ID, model, weights).unwrap();
    backbone.gradient(ID, &sequences).unwrap()
}

#[test]
fn logprobs_and_gradients_match_peft() {
    compare_with_peft(|| backbones(LIMITS));
}

pub(super) fn compare_with_peft(backbones: impl Fn() -> Vec<Backbone>) {
    for name in ADAPTERS {
        let (reference, weights) = import(name);
        let mut expected =
            safetensors::load(&imports().join(name).join("expected.safetensors")).unwrap();
        let logprobs = values(&expected.remove("logprobs").unwrap());
        let trainable = weights.require_trainable(&reference.model, &imports().join(name));
        assert_eq!(trainable.is_ok(), !expected.is_empty(), "{name}");
        for backbone in backbones() {
            let found = gradient(backbone, &reference, &reference.model, &weights);
            let error = max_difference(&found.logprobs.concat(), &logprobs);
            assert!(error < 1e-4, "{name}: {error}");
            if trainable.is_ok() {
                assert_close(&on_host(&found), &expected, 2e-4, name);
            }
        }
        let keeps_a_base = weights.tensors.keys().any(|name| is_frozen(name));
        assert_eq!(keeps_a_base, name == "qwen2-changed", "{name}");
    }
}

#[test]
fn a_trained_adapter_is_the_same_saved_sent_exported_and_merged() {
    for name in ADAPTERS {
        let (reference, first) = import(name);
        let model = &reference.model;
        let before = gradient(cpu(LIMITS), &reference, model, &first);
        let (trained, _) = Optimizer::default()
            .step(&first, &before, 0.01, Optimizer::BETAS)
            .unwrap();
        let after = gradient(cpu(LIMITS), &reference, model, &trained)
            .logprobs
            .concat();
        assert!(
            max_difference(&after, &before.logprobs.concat()) > 0.01,
            "{name}"
        );

        let [peft, merged] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let saved = peft.path().join("saved");
        trained.save(&saved).unwrap();
        export_adapter(model, &trained, peft.path()).unwrap();
        export_model(model, &trained, merged.path()).unwrap();
        let sent = postcard::to_allocvec(&trained).unwrap();
        for (model, weights) in [
            (model.clone(), Weights::load(&saved).unwrap()),
            (model.clone(), postcard::from_bytes(&sent).unwrap()),
            (
                model.clone(),
                Weights::from_peft(model, peft.path()).unwrap(),
            ),
            (open(merged.path()).unwrap(), Weights::base()),
        ] {
            let found = gradient(cpu(LIMITS), &reference, &model, &weights).logprobs;
            assert!(max_difference(&found.concat(), &after) < 1e-4, "{name}");
        }
    }
}

#[test]
fn an_adapter_on_quantized_weights_trains_as_on_their_export() {
    for family in FAMILIES {
        let reference = Reference::new(family);
        let adapter = reference.adapter();
        let exact = gradient(cpu(LIMITS), &reference, &reference.model, &adapter);
        let errors = [Quantization::Q8_0, Quantization::Q4_0].map(|format| {
            let mut model = Arc::into_inner(open(&reference.folder).unwrap()).unwrap();
            model.quantization = Some(format);
            let folder = tempfile::tempdir().unwrap();
            export_model(&model, &Weights::base(), folder.path()).unwrap();
            let [quantized, exported] = [Arc::new(model), open(folder.path()).unwrap()]
                .map(|model| gradient(cpu(LIMITS), &reference, &model, &adapter));
            assert_eq!(quantized.logprobs, exported.logprobs, "{family}");
            assert_close(&on_host(&quantized), &on_host(&exported), 0.0, family);
            max_difference(&quantized.logprobs.concat(), &exact.logprobs.concat())
        });
        assert!(
            0.0 < errors[0] && errors[0] < errors[1],
            "{family}: {errors:?}"
        );
    }
}

#[test]
fn adapters_in_one_batch_each_sample_what_they_score() {
    let mut backbone = cpu(LIMITS);
    let (reference, head) = import("llama-head");
    let versions = [
        reference.adapter(),
        head,
        Weights::base(),
        import("llama-saved").1,
    ];
    let mut prompts = Vec::new();
    for (weights, id) in versions.iter().zip(0..) {
        backbone
            .load(VersionId(id), &reference.model, weights)
            .unwrap();
        prompts.push(SampleRequest {
            version: VersionId(id),
            ..sampling::prompt(&reference.cases.chats[0].ids, 1.0, [0, 6], 3)
        });
    }
    for (prompt, replies) in prompts.iter().zip(backbone.sample(&prompts).unwrap()) {
        for reply in replies {
            let scores = backbone.score(prompt.version, &[sampling::sequence(prompt, &reply)]);
            assert_eq!(scores.unwrap(), [reply.logprobs]);
        }
    }
}

#[test]
fn dropout_is_refused_only_for_training() {
    let Reference { model, folder, .. } = Reference::new("llama");
    let copy = copy_with_setting(
        &folder.join("adapter"),
        "adapter_config.json",
        "lora_dropout",
        json!(0.05),
    );
    let weights = Weights::from_peft(&model, copy.path()).unwrap();
    assert_refused(
        weights.require_trainable(&model, copy.path()),
        "\"lora_dropout\": 0",
    );
}

#[test]
fn a_pickle_that_is_not_plain_tensors_is_refused() {
    let Reference { model, .. } = Reference::new("llama");
    let doubling = [&b")"[..], &b"q\x00h\x00\x86".repeat(100), b"."].concat();
    for (pickle, cause) in [
        (b"cbuiltins\nprint\n)R.".to_vec(), "calls `builtins print`"),
        (b"X\xff\xff\xff\xff".to_vec(), "damaged"),
        (
            b"ctorch._utils\n_rebuild_tensor_v2\n)R.".to_vec(),
            "not a vector",
        ),
        (doubling, "nests deeper"),
        (vec![b'N'; 9 << 20], "limit of 8 MB"),
    ] {
        let copy = copy_of(&imports().join("llama-pickled"));
        let file = std::fs::File::create(copy.path().join("adapter_model.bin")).unwrap();
        let mut zip = zip::ZipWriter::new(file);
        zip.start_file("a/data.pkl", zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(&pickle).unwrap();
        zip.finish().unwrap();
        assert_refused(Weights::from_peft(&model, copy.path()), cause);
    }
}
