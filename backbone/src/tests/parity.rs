//! Log-probabilities, gradients and optimizer steps against PyTorch.

use super::*;
use crate::weights::peft_names::VALUE_HEAD;

fn expected(reference: &Reference, prefix: &str) -> Tensors {
    let all = safetensors::load(&reference.folder.join("expected.safetensors")).unwrap();
    let named = |(name, tensor): (String, _)| Some((name.strip_prefix(prefix)?.to_owned(), tensor));
    all.into_iter().filter_map(named).collect()
}

/// The two ways to train, each with its name in the reference file and its initial weights.
pub(super) fn training_methods(reference: &Reference) -> [(&'static str, Weights); 2] {
    [
        ("lora", reference.adapter()),
        ("full", Weights::full(&reference.model).unwrap()),
    ]
}

fn is_adapter(weights: &Weights) -> bool {
    matches!(weights.kind, crate::weights::WeightsKind::Lora { .. })
}

pub(super) fn gradient(
    backbone: &mut Backbone,
    reference: &Reference,
    weights: &Weights,
) -> Gradient {
    backbone.load(ID, &reference.model, weights).unwrap();
    backbone
        .gradient(ID, &reference.sequences(is_adapter(weights)))
        .unwrap()
}

#[test]
fn every_gradient_matches_pytorch() {
    compare_with_pytorch(|| backbones(LIMITS));
}

pub(super) fn compare_with_pytorch(backbones: impl Fn() -> Vec<Backbone>) {
    for family in FAMILIES {
        let reference = Reference::new(family);
        for (kind, weights) in training_methods(&reference) {
            for mut backbone in backbones() {
                let gradient = gradient(&mut backbone, &reference, &weights);
                let error = reference.logprob_error(&gradient, is_adapter(&weights));
                assert!(
                    error < 1e-4,
                    "{family} {kind}: log-probabilities are off by {error}"
                );
                let expected = expected(&reference, &format!("{kind}.grad."));
                assert_close(
                    &on_host(&gradient),
                    &expected,
                    2e-4,
                    &format!("{family} {kind}"),
                );
            }
        }
    }
}

/// PyTorch ran each sequence alone, so this also shows that sharing prefixes changes nothing.
#[test]
fn chunks_and_recomputation_leave_the_gradient_as_it_is() {
    let references = ["qwen3", "qwen3-moe", "gemma3", "phi3"].map(Reference::new);
    let methods = references
        .iter()
        .flat_map(|reference| training_methods(reference).map(|method| (reference, method)));
    for (reference, (kind, weights)) in methods {
        for (chunk_tokens, recompute) in [
            (0, false),
            (3, true),
            (11, false),
            (40, false),
            (9999, true),
        ] {
            let mut backbone = cpu(BatchLimits {
                chunk_tokens,
                recompute,
                ..LIMITS
            });
            let gradient = gradient(&mut backbone, reference, &weights);
            let expected = expected(reference, &format!("{kind}.grad."));
            assert_close(
                &on_host(&gradient),
                &expected,
                2e-4,
                &format!("{kind} by {chunk_tokens}"),
            );
        }
    }
}

#[test]
fn three_steps_match_pytorch() {
    for family in ["llama", "qwen2"] {
        let reference = Reference::new(family);
        for (kind, mut weights) in training_methods(&reference) {
            let mut backbone = cpu(LIMITS);
            let mut optimizer = Optimizer::default();
            for _ in 0..3 {
                let gradient = gradient(&mut backbone, &reference, &weights);
                weights = optimizer
                    .step(&weights, &gradient, reference.cases.lr, Optimizer::BETAS)
                    .unwrap()
                    .0;
            }
            let expected = expected(&reference, &format!("{kind}.after."));
            assert!(weights.tensors.keys().eq(expected.keys()));
            for (name, expected) in &expected {
                // A step moves a weight by about `lr`, whatever the size of its gradient.
                let error = max_difference(&values(&weights.tensors[name]), &values(expected));
                assert!(
                    f64::from(error) < 0.02 * reference.cases.lr,
                    "{family}: {name} is off by {error}"
                );
            }
        }
    }
}

#[test]
fn the_thread_count_changes_no_bit() {
    let shape = InitShape {
        layers: 1,
        hidden: 256,
        heads: 4,
        context: 256,
    };
    let model = Model::open(
        &ModelSource::Init {
            shape,
            seed: [1; 32],
        },
        Arc::new(|_, _, _| {}),
    );
    let model = Arc::new(model.unwrap());
    let weights = Weights::full(&model).unwrap();
    let sequences: Vec<_> = (0..6)
        .map(|i| Sequence {
            prompt: (0..30).collect(),
            tokens: (i..i + 20).collect(),
            choices: None,
            temperature: 1.0,
            min_tokens: 0,
            candidates: Vec::new(),
            loss: Loss {
                advantage: i as f32 - 2.5,
                ..Loss::default()
            },
        })
        .collect();
    let [one, five] = [1, 5].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap();
        pool.install(|| {
            let mut backbone = cpu(LIMITS);
            backbone.load(ID, &model, &weights).unwrap();
            on_host(&backbone.gradient(ID, &sequences).unwrap())
        })
    });
    assert_close(&one, &five, 0.0, "threads");
}

#[test]
fn a_gradient_that_is_not_finite_is_refused() {
    let reference = Reference::new("llama");
    let weights = reference.adapter();
    let mut sequences = reference.sequences(true);
    sequences[0].loss.advantage = f32::NAN;
    let mut backbone = cpu(LIMITS);
    backbone.load(ID, &reference.model, &weights).unwrap();
    let gradient = backbone.gradient(ID, &sequences).unwrap();
    let error = Optimizer::default()
        .step(&weights, &gradient, 0.1, Optimizer::BETAS)
        .unwrap_err();
    assert!(error.to_string().contains("not finite"));
}

/// Moves the weights a little along the gradient, and computes the loss from log-probabilities
/// alone. The slope that results must be the gradient's norm.
#[test]
fn entropy_and_kl_gradients_match_finite_differences() {
    let reference = Reference::new("llama");
    let model = &reference.model;
    let weights = reference.adapter();
    let choices = Arc::new(model.choices(&["a", "b", "c"].map(String::from)).unwrap());
    let sequences = |loss: &Loss| -> Vec<_> {
        let sequence = |tokens: &Vec<u32>| Sequence {
            prompt: reference.cases.chats[0].ids.clone().into(),
            tokens: tokens.clone(),
            temperature: 3.0,
            min_tokens: 0,
            choices: Some(choices.clone()),
            candidates: Vec::new(),
            loss: loss.clone(),
        };
        choices.tokens().iter().map(sequence).collect()
    };
    let entropy: fn(&[f32]) -> f32 =
        |logprobs| 3.0 * logprobs.iter().map(|l| l.exp() * l).sum::<f32>();
    let kl: fn(&[f32]) -> f32 = |logprobs| {
        logprobs
            .iter()
            .map(|l| (-2.0 - l).exp() + 2.0 + l - 1.0)
            .sum()
    };
    for (loss, value) in [
        (
            Loss {
                entropy_coef: 1.0,
                ..Loss::default()
            },
            entropy,
        ),
        (
            Loss {
                kl_coef: 1.0,
                ref_logprobs: Some(vec![-2.0, 0.0]),
                ..Loss::default()
            },
            kl,
        ),
    ] {
        for mut backbone in backbones(LIMITS) {
            backbone.load(ID, model, &weights).unwrap();
            let gradient = on_host(&backbone.gradient(ID, &sequences(&loss)).unwrap());
            let norm = gradient
                .values()
                .flat_map(values)
                .map(|g| g * g)
                .sum::<f32>()
                .sqrt();
            let [ahead, behind] = [0.003, -0.003].map(|step| {
                let mut moved = weights.clone();
                for (name, tensor) in &mut moved.tensors {
                    *tensor =
                        (&*tensor + (&gradient[name] * f64::from(step / norm)).unwrap()).unwrap();
                }
                backbone.load(ID, model, &moved).unwrap();
                let scores = backbone.score(ID, &sequences(&loss)).unwrap();
                value(
                    &scores
                        .iter()
                        .map(|logprobs| logprobs[0])
                        .collect::<Vec<_>>(),
                )
            });
            let slope = (ahead - behind) / 0.006;
            assert!(
                (slope / norm - 1.0).abs() < 0.02,
                "{loss:?}: {slope} against {norm}"
            );
        }
    }
}

/// `checks/test_token_advantages.py` holds the CPU's against PyTorch.
#[test]
fn a_critics_gradient_matches_finite_differences() {
    check_critic(backbones(LIMITS));
}

pub(super) fn check_critic(backbones: Vec<Backbone>) {
    let reference = Reference::new("llama");
    let model = &reference.model;
    let mut weights = reference.adapter().with_value_head(model).unwrap();
    let head = weights.tensors.get_mut(VALUE_HEAD).unwrap();
    *head = (&*head + 0.1).unwrap();
    let mut sequences = reference.sequences(true);
    for sequence in &mut sequences {
        sequence.loss = Loss {
            advantage: 1.0,
            value_target: Some(0.5),
            ..Loss::default()
        };
    }
    for mut backbone in backbones {
        backbone.load(ID, model, &weights).unwrap();
        let gradient = on_host(&backbone.gradient(ID, &sequences).unwrap());
        for is_head in [true, false] {
            let part = || {
                gradient
                    .iter()
                    .filter(|(name, _)| (*name == VALUE_HEAD) == is_head)
            };
            let norm = part()
                .flat_map(|(_, tensor)| values(tensor))
                .map(|g| g * g)
                .sum::<f32>()
                .sqrt();
            let [ahead, behind] = [0.003, -0.003].map(|step| {
                let mut moved = weights.clone();
                for (name, gradient) in part() {
                    let tensor = moved.tensors.get_mut(name).unwrap();
                    *tensor = (&*tensor + (gradient * f64::from(step / norm)).unwrap()).unwrap();
                }
                backbone.load(ID, model, &moved).unwrap();
                let values = backbone.score(ID, &sequences).unwrap();
                values
                    .iter()
                    .flatten()
                    .map(|value| (value - 0.5).powi(2))
                    .sum::<f32>()
            });
            let slope = (ahead - behind) / 0.006;
            assert!((slope / norm - 1.0).abs() < 0.02, "{slope} against {norm}");
        }
    }
}
