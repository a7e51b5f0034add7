//! A model whose layers are divided among devices, against the same model on one.

use super::gpu::{gpu, random_model, trained_on, watched};
use super::parity::{gradient, training_methods};
use super::sampling::prompt;
use super::*;
use crate::kernels::gpu::Precision;
use crate::kernels::gpu::emulator::Watch;
use crate::transformer::divide_layers;

fn cpus(count: usize, limits: BatchLimits) -> Backbone {
    Backbone::new(&Devices::first(count, false), limits).unwrap()
}

/// The replies to two prompts, and then the gradient of a loss on them.
fn sample_and_train(
    backbone: &mut Backbone,
    model: &Arc<Model>,
    weights: &Weights,
) -> Result<(Vec<Vec<u32>>, Gradient)> {
    backbone.load(ID, model, weights)?;
    let requests = [&[5, 6, 7][..], &[5, 9]].map(|ids| prompt(ids, 1.0, [4; 2], 2));
    let replies = backbone.sample(&requests)?;
    let gradient = backbone.gradient(ID, &trained_on(&requests, &replies))?;
    let tokens = replies.concat().into_iter().map(|reply| reply.tokens);
    Ok((tokens.collect(), gradient))
}

#[test]
fn a_split_model_has_the_bits_of_a_whole_one() {
    for (index, family) in FAMILIES.into_iter().enumerate() {
        let reference = Reference::new(family);
        let limits = BatchLimits {
            chunk_tokens: [512, 3][index % 2],
            recompute: index % 3 == 1,
            activation_bytes: [1 << 30, 0, 0][index % 3],
            ..LIMITS
        };
        let shares = divide_layers(&reference.model.config, 5);
        assert!(shares.iter().filter(|layers| !layers.is_empty()).count() > 1);
        for (kind, weights) in training_methods(&reference) {
            let run =
                |count| sample_and_train(&mut cpus(count, limits), &reference.model, &weights);
            let (replies, whole) = run(1).unwrap();
            for count in [2, 5] {
                let what = format!("{family} {kind} on {count}");
                let (split_replies, split) = run(count).unwrap();
                assert_eq!(split_replies, replies, "{what}");
                assert_eq!(split.logprobs, whole.logprobs, "{what}");
                assert_close(&on_host(&split), &on_host(&whole), 0.0, &what);
            }
        }
    }
}

/// Each emulated GPU is a process of its own, so a tensor on the wrong device cannot go unnoticed.
#[test]
#[ignore = "needs g++ or a GPU"]
fn three_gpus_have_the_bits_of_one() {
    let gpus = [(); 3].map(|()| gpu(Precision::Bf16, false));
    for family in ["llama", "qwen3-moe", "gemma3"] {
        let reference = Reference::new(family);
        for (kind, weights) in training_methods(&reference) {
            let [whole, split] = [&gpus[..1], &gpus]
                .map(|gpus| gradient(&mut Backbone::on_gpus(gpus, LIMITS), &reference, &weights));
            assert_eq!(split.logprobs, whole.logprobs, "{family} {kind}");
            assert_close(&on_host(&split), &on_host(&whole), 0.0, family);
        }
    }
    let gpus = [(); 2].map(|()| gpu(Precision::F32, false));
    let backbones = || vec![Backbone::on_gpus(&gpus, LIMITS)];
    adapters::compare_with_peft(backbones);
    parity::check_critic(backbones());
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn a_model_too_large_for_one_gpu_trains_on_three() {
    let model = random_model(6, 128);
    let weights = crate::self_check::adapter(&model, [0; 32]).unwrap();
    let capacity = Some(model.num_parameters() * size_of::<f32>() * 3 / 4);
    let run = |count| {
        let small = |_| {
            watched(
                Precision::F32,
                Watch {
                    capacity,
                    ..Watch::default()
                },
            )
            .0
        };
        let gpus = Vec::from_iter((0..count).map(small));
        sample_and_train(&mut Backbone::on_gpus(&gpus, LIMITS), &model, &weights)
    };
    assert!(matches!(run(1), Err(Error::OutOfMemory)));
    let (replies, split) = run(3).unwrap();
    let (expected, whole) = sample_and_train(&mut cpu(LIMITS), &model, &weights).unwrap();
    assert_eq!(replies, expected);
    assert_close(&on_host(&split), &on_host(&whole), 2e-4, "split");
}
