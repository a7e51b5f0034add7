//! Compares every CPU kernel with the reference, for every instruction set that this processor
//! has. The sizes are not multiples of a vector, and are large enough to be split between threads.

use candle_core::{DType, Device, Result, Tensor};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::CpuKernels;
use crate::kernels::arguments::{Direction, Distribution, LoraTerm, LossTerm, Support};
use crate::kernels::host::{HostOps, ReferenceOps};
use crate::model::layer::{Activation, Scoring};
use crate::model::quantization::{Quantization, QuantizedWeights};

fn random(rows: usize, columns: usize, seed: u64) -> Tensor {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let values = (0..rows * columns).map(|_| random.random_range(-1f32..1.0));
    Tensor::from_vec(values.collect(), (rows, columns), &Device::Cpu).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

/// Runs the body, which gives a list of tensors, with each implementation as `$kernels`.
macro_rules! agree {
    (|$kernels:ident| $body:expr) => {{
        fn check(kernels: CpuKernels, cpu: &[Tensor], reference: &[Tensor]) {
            assert_eq!(cpu.len(), reference.len());
            for (index, (cpu, reference)) in cpu.iter().zip(reference).enumerate() {
                assert_eq!(cpu.dims(), reference.dims());
                for (a, b) in values(cpu).into_iter().zip(values(reference)) {
                    let close = (a - b).abs() <= 1e-4 * (1.0 + b.abs());
                    assert!(close, "{kernels:?}, output {index}: {a} against {b}");
                }
            }
        }
        let $kernels = ReferenceOps;
        let reference: Vec<Tensor> = $body.into();
        for $kernels in CpuKernels::available() {
            check($kernels, &Vec::from($body), &reference);
        }
    }};
}

#[test]
fn linear_layers() -> Result<()> {
    for (rows, inputs, outputs) in [(1, 7, 5), (13, 70, 97), (150, 2100, 45), (37, 64, 2200)] {
        for dtype in [DType::F32, DType::BF16, DType::F16] {
            for direction in [Direction::Forward, Direction::Backward] {
                let weight = match direction {
                    Direction::Forward => random(outputs, inputs, 1),
                    Direction::Backward => random(inputs, outputs, 1),
                };
                let weight = (weight * 0.3)?.to_dtype(dtype)?;
                let x = random(rows, inputs, 2);
                let addend = random(rows, outputs, 3);
                let factors = [3, 70].map(|rank| {
                    let down = (random(rank, inputs, 4) * 0.1).unwrap();
                    (down, random(rank, outputs, 5))
                });
                // Two ranks, and a row between them that has no adapter.
                let loras: Vec<_> = [0..rows / 2, rows / 2 + 1..rows]
                    .into_iter()
                    .zip(&factors)
                    .filter(|(rows, _)| !rows.is_empty())
                    .map(|(rows, (down, up))| LoraTerm {
                        rows,
                        down,
                        up,
                        corners: &[],
                    })
                    .collect();
                agree!(|kernels| {
                    let matrix = kernels.load_matrix(&weight)?;
                    let (y, mut all) =
                        kernels.linear(&x, &matrix, direction, &loras, Some(&addend))?;
                    let (bare, _) = kernels.linear(&x, &matrix, direction, &[], None)?;
                    all.extend([y, bare, kernels.embed(&matrix, &[4, 0, 4])?]);
                    all
                });
            }
        }
    }
    Ok(())
}

#[test]
fn a_quantized_matrix_acts_exactly_as_its_rounded_weights_do() -> Result<()> {
    for (rows, inputs, outputs) in [(1, 7, 5), (13, 70, 97), (150, 2100, 45), (37, 64, 2200)] {
        for format in [Quantization::Q8_0, Quantization::Q4_0] {
            let weights = QuantizedWeights::new(&random(outputs, inputs, 1), format)?;
            for kernels in CpuKernels::available() {
                let results = |matrix| -> Result<_> {
                    let product = |width, direction| {
                        kernels.linear(&random(rows, width, 2), &matrix, direction, &[], None)
                    };
                    Ok([
                        values(&product(inputs, Direction::Forward)?.0),
                        values(&product(outputs, Direction::Backward)?.0),
                        values(&kernels.embed(&matrix, &[4, 0, outputs as u32 - 1])?),
                    ])
                };
                let quantized = results(kernels.load_quantized(&weights)?)?;
                let rounded = results(kernels.load_matrix(&weights.to_tensor()?)?)?;
                assert!(
                    quantized == rounded,
                    "{kernels:?}, {format:?}, {inputs} inputs"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn a_row_does_not_depend_on_its_batch() -> Result<()> {
    let x = random(45, 2100, 1);
    for kernels in CpuKernels::available() {
        let matrix = kernels.load_matrix(&random(77, 2100, 2))?;
        let product = |x: &Tensor| kernels.linear(x, &matrix, Direction::Forward, &[], None);
        let (all, _) = product(&x)?;
        let (one, _) = product(&x.narrow(0, 44, 1)?)?;
        assert_eq!(values(&all.get(44)?), values(&one));
    }
    Ok(())
}

#[test]
fn weight_gradients() -> Result<()> {
    for (rows, left, right) in [(1, 3, 5), (300, 11, 577), (90, 130, 75)] {
        let a = random(rows, left, 1);
        let b = random(rows, right, 2);
        agree!(|kernels| [
            kernels.transposed_matmul(&a, &b, None)?,
            kernels.transposed_matmul(&a, &b, Some(random(left, right, 3)))?
        ]);
    }
    Ok(())
}

#[test]
fn norms_rotation_and_activations() -> Result<()> {
    for (rows, heads, head_dim, pairs, activation) in [
        (1, 1, 6, 3, Activation::Silu),
        (90, 9, 66, 33, Activation::Silu),
        (90, 9, 66, 19, Activation::GeluTanh),
    ] {
        let width = heads * head_dim;
        let [x, y, dy] = [1, 2, 3].map(|seed| random(rows, width, seed));
        let wide = (&x * 90.0)?;
        let weight = random(1, width, 4).squeeze(0)?;
        let cos = random(rows, pairs, 5);
        let sin = random(rows, pairs, 6);
        agree!(|kernels| {
            let [dgate, dup] = kernels.glu_backward(activation, &dy, &wide, &y)?;
            [
                kernels.rms_norm(&x, &weight, 1e-2)?,
                kernels.rms_norm_backward(&dy, &x, &weight, 1e-2, None)?,
                kernels.rms_norm_backward(&dy, &x, &weight, 1e-2, Some(&y))?,
                kernels.rope(x.copy()?, &cos, &sin, head_dim)?,
                kernels.glu(activation, &wide, &y)?,
                dgate,
                dup,
            ]
        });
    }
    Ok(())
}

#[test]
fn tree_attention() -> Result<()> {
    for (rows, slots, kv_heads, group, head_dim, cap) in [
        (1, 1, 1, 1, 2, None),
        (50, 70, 3, 3, 64, None),
        (50, 70, 3, 3, 64, Some(1.5)),
        (33, 33, 2, 7, 150, None),
        (530, 530, 2, 2, 4, Some(50.0)),
    ] {
        let scale = 0.8 / (head_dim as f32).sqrt();
        let scoring = Scoring {
            head_dim,
            scale,
            cap,
        };
        let mut draws = ChaCha8Rng::seed_from_u64(0);
        let visible: Vec<Vec<u32>> = (slots - rows..slots)
            .map(|own| {
                (0..=own as u32)
                    .filter(|&s| s == own as u32 || draws.random_bool(0.7))
                    .collect()
            })
            .collect();
        let [q, dy] =
            [1, 2].map(|seed| (random(rows, kv_heads * group * head_dim, seed) * 3.0).unwrap());
        let [k, v] = [3, 4].map(|seed| random(slots, kv_heads * head_dim, seed));
        agree!(|kernels| {
            let mask = kernels.attention_mask(visible.clone(), slots)?;
            let [dq, dk, dv] = kernels.attention_backward(&dy, [&q, &k, &v], &mask, scoring)?;
            [kernels.attention([&q, &k, &v], &mask, scoring)?, dq, dk, dv]
        });
    }
    Ok(())
}

#[test]
fn distributions() -> Result<()> {
    let only = Support::Only([0, 3, 7].into());
    let rows = [
        (1.0, Support::All),
        (0.7, Support::NoEos),
        (0.05, Support::All),
        (3.0, only),
    ]
    .map(|(temperature, support)| Distribution {
        temperature,
        support,
    });
    let terms = [
        (0, 2, 0.5, 0.0),
        (0, 2, 0.25, 0.0),
        (0, 9, -1.0, 0.0),
        (1, 1, 1.0, 0.5),
        (3, 0, 2.0, 3.0),
    ]
    .map(|(row, token, logprob_weight, entropy_weight)| LossTerm {
        row,
        token,
        logprob_weight,
        entropy_weight,
    });
    for vocab in [10, 256, 9001] {
        let logits = (random(rows.len(), vocab, 1) * 8.0)?;
        agree!(|kernels| {
            let logprobs = kernels.log_softmax(logits.copy()?, &rows, &[2, 7])?;
            let [blocks, entropy] = kernels.block_probs_and_entropy(&logprobs)?;
            let gradient = kernels.log_softmax_backward(logprobs.copy()?, &terms)?;
            [logprobs.clamp(-1e6, 0.0)?, blocks, entropy, gradient]
        });
    }
    Ok(())
}
