//! The whole backbone on the GPU's kernels. They run in the emulator, or on the GPU that `COEVO_DEVICE`
//! names. `cargo test --workspace --lib -- --ignored` runs these and the tests of single kernels.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::parity::{gradient, training_methods};
use super::sampling::{prompt, sequence};
use super::*;
use crate::kernels::NamedTensors;
use crate::kernels::gpu::emulator::{Emulator, Watch, Watched};
use crate::kernels::gpu::{Driver, Gpu, Precision};
use crate::self_check::compare_with_cpu;

fn driver(reversed: bool) -> Box<dyn Driver> {
    match std::env::var("COEVO_DEVICE").map(|name| name.parse().unwrap()) {
        #[cfg(feature = "cuda")]
        Ok(Device::Cuda(index)) => {
            assert!(index < crate::kernels::gpu::gpu_count().unwrap());
            Box::new(crate::kernels::gpu::Nvidia::open(index).unwrap())
        }
        Ok(Device::Cpu) | Err(_) => Box::new(Emulator::start(reversed)),
        #[cfg(not(feature = "cuda"))]
        Ok(device) => panic!("{device} needs the feature `cuda`"),
    }
}

/// With `reversed`, the emulator runs threads and blocks from the last to the first.
pub(crate) fn gpu(precision: Precision, reversed: bool) -> Arc<Gpu> {
    Gpu::new(Watched(driver(reversed), Arc::default()), precision)
}

pub(super) fn watched(precision: Precision, watch: Watch) -> (Arc<Gpu>, Arc<Mutex<Watch>>) {
    let watch = Arc::new(Mutex::new(watch));
    let gpu = Gpu::new(Watched(driver(false), watch.clone()), precision);
    (gpu, watch)
}

pub(super) fn random_model(layers: usize, hidden: usize) -> Arc<Model> {
    let shape = InitShape {
        layers,
        hidden,
        heads: 2,
        context: 512,
    };
    let seed = [1; 32];
    Arc::new(Model::open(&ModelSource::Init { shape, seed }, Arc::new(|_, _, _| {})).unwrap())
}

pub(super) fn trained_on(requests: &[SampleRequest], replies: &[Vec<Reply>]) -> Vec<Sequence> {
    let pairs = requests.iter().zip(replies);
    let all = pairs.flat_map(|(request, replies)| replies.iter().map(|x| sequence(request, x)));
    let with_loss = |(mut sequence, index): (Sequence, u8)| {
        sequence.loss.advantage = f32::from(index % 3) - 0.8;
        sequence
    };
    all.zip(0..).map(with_loss).collect()
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn in_f32_every_gradient_matches_pytorch_and_peft() {
    let gpu = gpu(Precision::F32, false);
    let backbones = || vec![Backbone::on_gpus(std::slice::from_ref(&gpu), LIMITS)];
    parity::compare_with_pytorch(backbones);
    adapters::compare_with_peft(backbones);
    parity::check_critic(backbones());
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn in_bf16_every_family_stays_near_the_cpu() {
    let gpu = gpu(Precision::Bf16, true);
    for (index, family) in FAMILIES.into_iter().enumerate() {
        let reference = Reference::new(family);
        let (kind, weights) = &training_methods(&reference)[index % 2];
        let limits = BatchLimits {
            chunk_tokens: [512, 40, 512][index % 3],
            recompute: index % 3 == 1,
            ..LIMITS
        };
        // A ratio that rounding moves past the clip would lose its whole gradient.
        let mut sequences = reference.sequences(true);
        sequences
            .iter_mut()
            .for_each(|each| each.loss.old_logprobs = None);
        let [ours, exact] = [
            Backbone::on_gpus(std::slice::from_ref(&gpu), limits),
            cpu(LIMITS),
        ]
        .map(|mut backbone| {
            backbone.load(ID, &reference.model, weights).unwrap();
            backbone.gradient(ID, &sequences).unwrap()
        });
        let error = max_difference(&ours.logprobs.concat(), &exact.logprobs.concat());
        let [ours, exact] =
            [ours, exact].map(|x| Vec::from_iter(on_host(&x).values().flat_map(values)));
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let cosine = dot(&ours, &exact) / (dot(&ours, &ours) * dot(&exact, &exact)).sqrt();
        assert!(1e-4 < error && error < 0.5, "{family} {kind}: {error}");
        assert!(cosine > 0.995, "{family} {kind}: {cosine}");
    }
}

/// Three versions share the batches, the cache is too small for them all, and each turn continues the last.
/// Tokens that are equally likely but for rounding may swap the last place among the candidates.
fn assert_same_candidates(
    cpu: &mut Backbone,
    request: &SampleRequest,
    actual: &Reply,
    expected: &Reply,
) {
    let counts = |reply: &Reply| Vec::from_iter(reply.candidates.iter().map(|x| x.len()));
    assert_eq!(counts(actual), counts(expected));
    for position in 0..expected.candidates.len() {
        let [ours, theirs] =
            [actual, expected].map(|x| BTreeSet::from_iter(&x.candidates[position][..]));
        let swapped = ours.symmetric_difference(&theirs).map(|&&token| {
            let sequence = Sequence {
                tokens: [&expected.tokens[..position], &[token]].concat(),
                candidates: Vec::new(),
                ..sequence(request, expected)
            };
            cpu.score(request.version, &[sequence]).unwrap()[0][position]
        });
        let logprobs = Vec::from_iter(swapped);
        assert!(
            logprobs.iter().all(|x| (x - logprobs[0]).abs() < 1e-5),
            "{logprobs:?}"
        );
    }
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn in_f32_the_replies_are_the_cpus() {
    let (gpu, watch) = watched(Precision::F32, Watch::default());
    for family in ["llama", "qwen2", "qwen3-moe", "gemma3", "phi3"] {
        let reference = Reference::new(family);
        let model = &reference.model;
        let limits = BatchLimits {
            batch_tokens: 50,
            ..LIMITS
        };
        let mut backbones = [
            Backbone::on_gpus(std::slice::from_ref(&gpu), limits),
            cpu(LIMITS),
        ];
        let versions = [
            reference.adapter(),
            Weights::base(),
            crate::self_check::adapter(model, [3; 32]).unwrap(),
        ];
        for (backbone, (weights, id)) in
            (0..2).flat_map(|i| versions.iter().zip(0..).map(move |x| (i, x)))
        {
            backbones[backbone]
                .load(VersionId(id), model, weights)
                .unwrap();
        }
        let mut chats = [vec![5, 6, 7], vec![5, 6], vec![9], vec![5, 6, 7, 8]];
        for _ in 0..2 {
            let requests = chats.iter().zip(0..).map(|(ids, index)| {
                let mut request = prompt(ids, [2.0, 0.0, 1.0, 3.0][index], [2, 7], 2);
                request.version = VersionId(index as u64 % 3);
                Arc::make_mut(&mut request.sampling).truncation =
                    (index == 3).then_some(Truncation {
                        top_k: 20,
                        top_p: 0.9,
                    });
                request
            });
            let requests = Vec::from_iter(requests);
            let [actual, expected] = backbones.each_mut().map(|x| x.sample(&requests).unwrap());
            let asked = requests.iter().flat_map(|x| x.seeds.iter().map(move |_| x));
            for ((actual, expected), request) in
                actual.concat().iter().zip(expected.concat()).zip(asked)
            {
                assert_eq!(actual.tokens, expected.tokens, "{family}");
                assert_same_candidates(&mut backbones[1], request, actual, &expected);
                assert!(
                    max_difference(&actual.logprobs, &expected.logprobs) < 1e-3,
                    "{family}"
                );
                assert!((actual.entropy - expected.entropy).abs() < 1e-2, "{family}");
            }
            for (ids, replies) in chats.iter_mut().zip(expected) {
                ids.extend(&replies[0].tokens);
            }
        }
    }
    assert!(watch.lock().unwrap().graph_launches > 0);
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn the_optimizer_has_the_hosts_bits_and_sends_no_gradient_to_the_host() {
    let reference = Reference::new("qwen2");
    let (gpu, watch) = watched(Precision::F32, Watch::default());
    let file = tempfile::NamedTempFile::new().unwrap();
    for (kind, mut weights) in training_methods(&reference) {
        let mut backbone = Backbone::on_gpus(std::slice::from_ref(&gpu), LIMITS);
        let [mut optimizer, mut on_cpu] = [(); 2].map(|()| Optimizer::default());
        for step in 0..5 {
            // The third step has no room on the GPU, and the last follows a checkpoint.
            watch.lock().unwrap().claimed_free = (step == 2).then_some(0);
            if step == 4 {
                optimizer.save(file.path()).unwrap();
                optimizer = Optimizer::load(file.path()).unwrap();
            }
            let before = watch.lock().unwrap().bytes_read;
            let mut sum = gradient(&mut backbone, &reference, &weights);
            sum.add(gradient(&mut backbone, &reference, &weights))
                .unwrap();
            let (new, norm) = optimizer
                .step(&weights, &sum, 0.01, Optimizer::BETAS)
                .unwrap();
            let copies = (watch.lock().unwrap().bytes_read - before) as f64 / weights.bytes();
            assert_eq!(copies < 1.9, step != 2, "{kind}, step {step}: {copies}");

            sum.tensors = NamedTensors::Host(on_host(&sum));
            let (expected, expected_norm) =
                on_cpu.step(&weights, &sum, 0.01, Optimizer::BETAS).unwrap();
            assert!((norm / expected_norm - 1.0).abs() < 1e-12);
            assert_close(&new.tensors, &expected.tensors, 0.0, kind);
            weights = new;
        }
        // The weights that stayed on the GPU are the same as those that the host has.
        let sent = Weights::new(weights.kind, weights.tensors.clone());
        let [(resident, few), (sent, many)] = [weights, sent].map(|weights| {
            let before = watch.lock().unwrap().bytes_written;
            let logprobs = gradient(&mut backbone, &reference, &weights).logprobs;
            (logprobs, watch.lock().unwrap().bytes_written - before)
        });
        assert_eq!(resident, sent);
        assert!(few < many, "{kind}");
    }
}

/// A call of cuBLAS counts as one launch.
#[test]
#[ignore = "needs g++ or a GPU"]
fn launches_and_waits_are_few() {
    const LAYERS: usize = 30;
    let model = random_model(LAYERS, 16);
    let (gpu, watch) = watched(Precision::Bf16, Watch::default());
    let mut backbone = Backbone::on_gpus(std::slice::from_ref(&gpu), LIMITS);
    let versions = [0, 1].map(|seed| Weights::lora(&model, 2, 4.0, [seed; 32]).unwrap());
    let mut optimizer = Optimizer::default();
    let counts = || {
        let watch = watch.lock().unwrap();
        [
            watch.launches.len(),
            watch.graph_launches,
            watch.waits,
            watch.bytes_read,
        ]
    };
    let since = |before: [usize; 4]| std::array::from_fn::<_, 4, _>(|i| counts()[i] - before[i]);

    let [short, long] = [6, 7].map(|tokens| {
        let requests = [0, 1].map(|id| {
            backbone
                .load(VersionId(id), &model, &versions[id as usize])
                .unwrap();
            SampleRequest {
                version: VersionId(id),
                ..prompt(&[1, 2, 3], 1.0, [tokens; 2], 1)
            }
        });
        let before = counts();
        backbone.sample(&requests).unwrap();
        since(before)
    });
    let [launches, _, waits, bytes] = std::array::from_fn(|i| long[i].saturating_sub(short[i]));
    assert_eq!(launches, 10 * LAYERS + 5);
    assert!(long[1] >= 2, "the layers become one launch of a graph");
    // A token, its log-probability and the entropy come back for each reply.
    assert_eq!([waits, bytes], [1, 2 * 12]);

    let request = [prompt(&Vec::from_iter(0..130), 1.0, [1; 2], 2)];
    let replies = [1, 2].map(|token| Reply {
        tokens: vec![token; 3],
        ..Reply::default()
    });
    let before = counts();
    let gradient = backbone.gradient(ID, &trained_on(&request, &[replies.into()]));
    let (weights, _) = optimizer
        .step(&versions[0], &gradient.unwrap(), 0.1, Optimizer::BETAS)
        .unwrap();
    backbone.load(ID, &model, &weights).unwrap();
    let [launches, _, waits, _] = since(before);
    assert_eq!(launches, 49 * LAYERS + 18);
    // The log-probabilities, the norms of the gradient and of the new weights, and those weights.
    assert_eq!(waits, 4);
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn the_check_at_start_up_notices_any_kernel_that_does_nothing() {
    let (gpu, watch) = watched(Precision::Bf16, Watch::default());
    compare_with_cpu(&gpu, Device::Cuda(0)).unwrap();
    compare_with_cpu(&self::gpu(Precision::F32, true), Device::Cuda(0)).unwrap();
    let Watch {
        graph_launches,
        launches,
        ..
    } = std::mem::take(&mut *watch.lock().unwrap());
    assert!(graph_launches > 0);
    // A real GPU would run on with whatever its memory held, and might fault.
    if std::env::var("COEVO_DEVICE").is_ok_and(|device| device != "cpu") {
        return;
    }
    for kernel in BTreeSet::from_iter(launches) {
        let broken = Watch {
            skipped: Some(kernel),
            ..Watch::default()
        };
        let error = compare_with_cpu(&watched(Precision::Bf16, broken).0, Device::Cuda(3));
        let text = error.expect_err(kernel).to_string();
        assert!(
            text.starts_with("cuda:3 does not compute what the CPU does"),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn a_gradient_that_fits_only_once_goes_to_the_host() {
    let model = random_model(1, 128);
    let weights = Weights::full(&model).unwrap();
    let reply = Reply {
        tokens: vec![3],
        ..Reply::default()
    };
    let sequences = trained_on(&[prompt(&[1, 2], 1.0, [1; 2], 1)], &[vec![reply]]);
    let (gpu, watch) = watched(Precision::F32, Watch::default());
    let mut backbone = Backbone::on_gpus(std::slice::from_ref(&gpu), LIMITS);
    backbone.load(ID, &model, &weights).unwrap();
    let mut sum = backbone.gradient(ID, &sequences).unwrap();
    let once = on_host(&sum);
    gpu.free_unused().unwrap();
    let used = watch.lock().unwrap().used_bytes();
    watch.lock().unwrap().capacity = Some(used + weights.bytes() as usize * 3 / 2);
    let crowded = backbone.gradient(ID, &sequences).unwrap();
    assert!(matches!(crowded.tensors, NamedTensors::Host(_)));
    assert_close(&on_host(&crowded), &once, 0.0, "crowded");
    sum.add(crowded).unwrap();
    assert!(matches!(sum.tensors, NamedTensors::Host(_)));
    let twice = once.into_iter().map(|(name, x)| (name, (x * 2.0).unwrap()));
    assert_close(&on_host(&sum), &twice.collect(), 0.0, "sum");
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn a_gpu_that_is_short_of_memory_gives_the_same_results() {
    let model = random_model(2, 32);
    let weights = crate::self_check::adapter(&model, [0; 32]).unwrap();
    let requests =
        [3, 40, 77, 90].map(|first| prompt(&Vec::from_iter(first..first + 12), 1.0, [5; 2], 3));
    let mut on_cpu = cpu(LIMITS);
    on_cpu.load(ID, &model, &weights).unwrap();
    let expected = on_cpu.sample(&requests).unwrap();
    let sequences = trained_on(&requests, &expected);
    let expected_gradient = on_host(&on_cpu.gradient(ID, &sequences).unwrap());
    let jobs = [Job::Sample(requests.into()), Job::Gradient(ID, sequences)];

    // The memory that the weights leave, and whether the device owns up to that.
    for (room, is_honest) in [(300_000, false), (300_000, true), (2000, false)] {
        let (gpu, watch) = watched(Precision::F32, Watch::default());
        watch.lock().unwrap().claimed_free = is_honest.then_some(room / 16);
        let mut backbone = Backbone::on_gpus(std::slice::from_ref(&gpu), LIMITS);
        backbone.load(ID, &model, &weights).unwrap();
        gpu.free_unused().unwrap();
        let used = watch.lock().unwrap().used_bytes();
        watch.lock().unwrap().capacity = Some(used + room / 3);
        let sampled = backbone.run(&jobs[0]);
        watch.lock().unwrap().capacity = Some(used + room);
        let trained = backbone.run(&jobs[1]);
        if room == 2000 {
            assert!(matches!(sampled, Err(Error::OutOfMemory)));
            assert!(matches!(trained, Err(Error::OutOfMemory)));
            continue;
        }
        let (sampled, trained) = (sampled.unwrap(), trained.unwrap());
        let tokens =
            |all: &[Vec<Reply>]| Vec::from_iter(all.concat().into_iter().map(|x| x.tokens));
        assert_eq!(tokens(&sampled.replies), tokens(&expected));
        assert_close(
            &on_host(&trained.gradient),
            &expected_gradient,
            2e-4,
            "halved",
        );
        assert_eq!(
            [sampled.notices, trained.notices].map(|x| !x.is_empty()),
            [!is_honest; 2]
        );
    }
}
