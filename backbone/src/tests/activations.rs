//! The update's reuse of what sampling computed.

use super::sampling::{prompt, sequence};
use super::*;
use crate::runner::{ModelRunner, Runner};
use crate::train::Mode;
use crate::transformer::PrefixTree;

/// Samples from `weights` beside another adapter. Returns the share of the update's tokens that were
/// kept, and the gradient.
fn sample_and_train(
    reference: &Reference,
    weights: &Weights,
    activation_bytes: usize,
    recompute: bool,
) -> (f64, Gradient) {
    let mut runner = ModelRunner::new(vec![CpuKernels::fastest()], activation_bytes);
    let (other, own) = (VersionId(0), VersionId(1));
    let model = &reference.model;
    runner.load(other, model, &reference.adapter()).unwrap();
    runner.load(own, model, weights).unwrap();
    let request = |version, ids: &[u32]| SampleRequest {
        version,
        is_trained: version == own,
        ..prompt(ids, 2.0, [6, 6], 3)
    };
    let requests = [
        request(other, &[5, 6, 7]),
        request(own, &[5, 6, 7]),
        request(own, &[5, 6, 9, 4]),
    ];
    let replies = runner.sample(&requests, 8192).unwrap();
    let mut sequences = Vec::new();
    let mut tree = PrefixTree::default();
    for (request, replies) in requests.iter().zip(&replies).skip(1) {
        for reply in replies {
            let mut sequence = sequence(request, reply);
            sequence.loss.advantage = sequences.len() as f32 - 2.5;
            tree.insert(0, &[&request.ids[..], &reply.tokens[..5]].concat());
            sequences.push(sequence);
        }
    }
    let kept = runner.activations.replay(own, false, &tree).kept_rows();
    let gradient = runner.evaluate(own, &sequences, 12, Mode::Gradient { recompute });
    (kept as f64 / tree.len() as f64, gradient.unwrap())
}

#[test]
fn what_is_kept_changes_no_bit_of_a_gradient() {
    for family in FAMILIES {
        let reference = Reference::new(family);
        for weights in [
            reference.adapter(),
            Weights::full(&reference.model).unwrap(),
        ] {
            let (none, expected) = sample_and_train(&reference, &weights, 0, false);
            let mut shares = vec![none];
            for (bytes, recompute) in [(80_000, false), (80_000, true), (1 << 30, false)] {
                let (share, gradient) = sample_and_train(&reference, &weights, bytes, recompute);
                assert_eq!(gradient.logprobs, expected.logprobs, "{family}");
                for (name, tensor) in &on_host(&expected) {
                    assert_eq!(values(&on_host(&gradient)[name]), values(tensor), "{name}");
                }
                shares.push(share);
            }
            let is_partial = 0.0 < shares[1] && shares[1] < 1.0;
            assert!(is_partial, "{family}: {shares:?}");
            assert_eq!((shares[0], shares[3]), (0.0, 1.0), "{family}");
        }
    }
}

#[test]
fn only_the_trained_replies_of_the_present_step_and_weights_are_kept() {
    let reference = Reference::new("llama");
    let mut runner = ModelRunner::new(vec![CpuKernels::fastest()], 1 << 30);
    let adapter = reference.adapter();
    runner.load(ID, &reference.model, &adapter).unwrap();
    let kept = |runner: &ModelRunner<_>, ids: &[u32]| {
        let mut tree = PrefixTree::default();
        tree.insert(0, ids);
        runner.activations.replay(ID, false, &tree).kept_rows()
    };
    let trained = [prompt(&[5, 6], 1.0, [1, 1], 1)];
    let untrained = [SampleRequest {
        is_trained: false,
        ..prompt(&[7, 8], 1.0, [1, 1], 1)
    }];

    let replies = runner.sample(&trained, 8192).unwrap();
    runner.sample(&untrained, 8192).unwrap();
    assert_eq!([kept(&runner, &[5, 6]), kept(&runner, &[7, 8])], [2, 0]);

    let sequences = [sequence(&trained[0], &replies[0][0])];
    let mode = Mode::Gradient { recompute: false };
    runner.evaluate(ID, &sequences, 512, mode).unwrap();
    assert_eq!(kept(&runner, &[5, 6]), 2, "another role may follow");
    runner.sample(&untrained, 8192).unwrap();
    assert_eq!(kept(&runner, &[5, 6]), 0);

    runner.sample(&trained, 8192).unwrap();
    runner.load(ID, &reference.model, &Weights::base()).unwrap();
    assert_eq!(kept(&runner, &[5, 6]), 0);
}
