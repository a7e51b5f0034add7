//! Before a GPU is used, it samples from a small model and takes a gradient, and so does the CPU.

use std::sync::Arc;

use candle_core::Tensor;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::device::Device;
use crate::kernels::gpu::Gpu;
use crate::kernels::{CpuKernels, CudaKernels, NamedTensors};
use crate::model::init::kaiming_uniform;
use crate::model::{InitShape, Model, ModelSource};
use crate::runner::{ModelRunner, Runner};
use crate::sample::{SampleRequest, SamplingParams};
use crate::train::{Gradient, Loss, Mode, Optimizer, Sequence};
use crate::weights::{VersionId, Weights};
use crate::{Error, Result};

/// Both are several times what bf16 gives, and a fraction of what a kernel that does nothing gives.
const MAX_LOGPROB_ERROR: f32 = 0.05;
const MAX_RELATIVE_ERROR: f32 = 0.1;

const SHAPE: InitShape = InitShape {
    layers: 2,
    hidden: 64,
    heads: 2,
    context: 256,
};
/// With its replies, the longer prompt has so many rows that cuBLAS computes its LoRA terms.
const PROMPT_LENGTHS: [u32; 2] = [130, 9];
const REPLY_TOKENS: usize = 7;

pub(crate) fn compare_with_cpu(gpu: &Arc<Gpu>, device: Device) -> Result<()> {
    let cause = match find_difference(gpu) {
        Ok(None) => return Ok(()),
        Ok(Some(difference)) => difference,
        Err(Error::OutOfMemory) => return Err(Error::OutOfMemory),
        Err(error) => format!("it failed with \"{error}\""),
    };
    Err(Error::Failure(format!(
        "{device} does not compute what the CPU does on a small test model: {cause}. The GPU, its \
         driver or cuBLAS may be at fault; use another device, such as `--device cpu`"
    )))
}

/// An adapter that changes the model, which a new one does not.
pub(crate) fn adapter(model: &Model, seed: [u8; 32]) -> Result<Weights> {
    let mut weights = Weights::lora(model, 8, 8.0, seed)?;
    let mut rng = ChaCha8Rng::from_seed(seed);
    for tensor in weights.tensors.values_mut() {
        *tensor = kaiming_uniform(tensor.dims2()?.into(), &mut rng)?;
    }
    Ok(weights)
}

fn relative_error(actual: &Tensor, expected: &Tensor) -> Result<f32> {
    let norm = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    Ok(norm(&(actual - expected)?)? / norm(expected)?)
}

fn find_difference(gpu: &Arc<Gpu>) -> Result<Option<String>> {
    let source = ModelSource::Init {
        shape: SHAPE,
        seed: [0; 32],
    };
    let model = Arc::new(Model::open(&source, Arc::new(|_, _, _| ()))?);
    let mut on_gpu = ModelRunner::new(vec![CudaKernels(gpu.clone())], 0);
    let mut on_cpu = ModelRunner::new(vec![CpuKernels::fastest()], 0);
    let (mut requests, mut adapters) = (Vec::new(), Vec::new());
    for (index, length) in (0..).zip(PROMPT_LENGTHS) {
        let (version, weights) = (VersionId(index.into()), adapter(&model, [index; 32])?);
        on_gpu.load(version, &model, &weights)?;
        on_cpu.load(version, &model, &weights)?;
        adapters.push(weights);
        requests.push(SampleRequest {
            version,
            ids: (0..length).map(|token| token * token % 251).collect(),
            sampling: Arc::new(SamplingParams {
                temperature: 1.0,
                min_tokens: REPLY_TOKENS,
                max_tokens: REPLY_TOKENS,
                stop: Vec::new(),
                truncation: None,
            }),
            choices: None,
            seeds: vec![[1; 32], [2; 32]],
            given: Vec::new(),
            is_trained: false,
            streaming: None,
        });
    }

    let sampled = on_gpu.sample(&requests, SHAPE.context)?;
    for ((request, replies), weights) in requests.iter().zip(sampled).zip(adapters) {
        let sequences = replies
            .iter()
            .zip([1.0, -0.5])
            .map(|(reply, advantage)| Sequence {
                prompt: request.ids.clone(),
                tokens: reply.tokens.clone(),
                temperature: 1.0,
                min_tokens: REPLY_TOKENS,
                choices: None,
                candidates: Vec::new(),
                loss: Loss {
                    advantage,
                    ..Loss::default()
                },
            });
        let sequences = Vec::from_iter(sequences);
        let [actual, expected] = [&mut on_gpu as &mut dyn Runner, &mut on_cpu].map(|runner| {
            let mode = Mode::Gradient { recompute: false };
            runner.evaluate(request.version, &sequences, SHAPE.context, mode)
        });
        let (actual, expected) = (actual?, expected?);

        let sampled = Vec::from_iter(replies.into_iter().map(|reply| reply.logprobs));
        for (work, logprobs) in [("sampling", &sampled), ("training", &actual.logprobs)] {
            let pairs = logprobs.iter().flatten().zip(expected.logprobs.concat());
            let mut errors = pairs.map(|(actual, expected)| (actual - expected).abs());
            if let Some(error) = errors.find(|error| error.is_nan() || *error > MAX_LOGPROB_ERROR) {
                return Ok(Some(format!(
                    "a log-probability in {work} is off by {error:.2}"
                )));
            }
        }
        let (gradient, expected) = (actual.tensors.to_host()?, expected.tensors.to_host()?);
        for (name, expected) in &expected {
            let error = relative_error(&gradient[name], expected)?;
            if error.is_nan() || error > MAX_RELATIVE_ERROR {
                let percent = 100.0 * error;
                return Ok(Some(format!(
                    "the gradient of {name} is off by {percent:.0}%"
                )));
            }
        }

        let copy = Gradient {
            tensors: NamedTensors::Host(gradient),
            logprobs: Vec::new(),
        };
        let [actual, expected] = [&actual, &copy]
            .map(|gradient| Optimizer::default().step(&weights, gradient, 0.1, Optimizer::BETAS));
        let (actual, expected) = (actual?.0.tensors, expected?.0.tensors);
        for (name, expected) in &expected {
            let error = relative_error(&actual[name], expected)?;
            if error.is_nan() || error > 1e-5 {
                return Ok(Some(format!("the optimizer's step on {name} differs")));
            }
        }
    }
    Ok(None)
}
