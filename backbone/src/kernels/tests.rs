//! Every tuned op against the plain one, with every instruction set that this processor has.
//! The sizes are ragged, and large enough to be split between threads.

use candle_core::{DType, Device, Result, Tensor};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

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
        fn check(isa: Isa, tuned: &[Tensor], plain: &[Tensor]) {
            assert_eq!(tuned.len(), plain.len());
            for (index, (tuned, plain)) in tuned.iter().zip(plain).enumerate() {
                assert_eq!(tuned.dims(), plain.dims());
                for (a, b) in values(tuned).into_iter().zip(values(plain)) {
                    let close = (a - b).abs() <= 1e-4 * (1.0 + b.abs());
                    assert!(close, "{isa:?}, output {index}: {a} against {b}");
                }
            }
        }
        let $kernels = Plain {
            device: Device::Cpu,
            dtype: DType::F32,
        };
        let plain: Vec<Tensor> = $body.into();
        for isa in Isa::available() {
            let $kernels = Tuned(isa);
            check(isa, &Vec::from($body), &plain);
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
                let (x, onto) = (random(rows, inputs, 2), random(rows, outputs, 3));
                let factors = [3, 70].map(|rank| {
                    let down = (random(rank, inputs, 4) * 0.1).unwrap();
                    (down, random(rank, outputs, 5))
                });
                // Two ranks, and a row between them that has no adapter.
                let adapters: Vec<_> = [0..rows / 2, rows / 2 + 1..rows]
                    .into_iter()
                    .zip(&factors)
                    .filter(|(rows, _)| !rows.is_empty())
                    .map(|(rows, (down, up))| LowRank { rows, down, up })
                    .collect();
                agree!(|kernels| {
                    let matrix = kernels.matrix(&weight)?;
                    let (y, mut all) =
                        kernels.linear(&x, &matrix, direction, &adapters, Some(&onto))?;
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
fn a_row_does_not_depend_on_its_batch() -> Result<()> {
    let x = random(45, 2100, 1);
    for isa in Isa::available() {
        let kernels = Tuned(isa);
        let matrix = kernels.matrix(&random(77, 2100, 2))?;
        let product = |x: &Tensor| kernels.linear(x, &matrix, Direction::Forward, &[], None);
        let (all, one) = (product(&x)?.0, product(&x.narrow(0, 44, 1)?)?.0);
        assert_eq!(values(&all.get(44)?), values(&one));
    }
    Ok(())
}

#[test]
fn weight_gradients() -> Result<()> {
    for (rows, left, right) in [(1, 3, 5), (300, 11, 577), (90, 130, 75)] {
        let (a, b) = (random(rows, left, 1), random(rows, right, 2));
        agree!(|kernels| [
            kernels.outer(&a, &b, None)?,
            kernels.outer(&a, &b, Some(random(left, right, 3)))?
        ]);
    }
    Ok(())
}

#[test]
fn norms_rotation_and_swiglu() -> Result<()> {
    for (rows, heads, head) in [(1, 1, 6), (90, 9, 66)] {
        let width = heads * head;
        let [x, y, dy] = [1, 2, 3].map(|seed| random(rows, width, seed));
        let wide = (&x * 90.0)?;
        let weight = random(1, width, 4).squeeze(0)?;
        let (cos, sin) = (random(rows, head / 2, 5), random(rows, head / 2, 6));
        agree!(|kernels| {
            let [dgate, dup] = kernels.swiglu_backward(&dy, &wide, &y)?;
            [
                kernels.rms_norm(&x, &weight, 1e-2)?,
                kernels.rms_norm_backward(&dy, &x, &weight, 1e-2, None)?,
                kernels.rms_norm_backward(&dy, &x, &weight, 1e-2, Some(&y))?,
                kernels.rotate(x.copy()?, &cos, &sin)?,
                kernels.swiglu(&wide, &y)?,
                dgate,
                dup,
            ]
        });
    }
    Ok(())
}

#[test]
fn tree_attention() -> Result<()> {
    for (rows, slots, key_heads, group, head) in [
        (1, 1, 1, 1, 2),
        (50, 70, 3, 3, 64),
        (33, 33, 2, 7, 150),
        (530, 530, 2, 2, 4),
    ] {
        let mut draws = ChaCha8Rng::seed_from_u64(0);
        let visible: Vec<Vec<u32>> = (slots - rows..slots)
            .map(|own| {
                (0..=own as u32)
                    .filter(|&s| s == own as u32 || draws.random_bool(0.7))
                    .collect()
            })
            .collect();
        let [q, dy] =
            [1, 2].map(|seed| (random(rows, key_heads * group * head, seed) * 3.0).unwrap());
        let [k, v] = [3, 4].map(|seed| random(slots, key_heads * head, seed));
        agree!(|kernels| {
            let mask = kernels.mask(visible.clone(), slots)?;
            let [dq, dk, dv] = kernels.attention_backward(&dy, [&q, &k, &v], &mask, head)?;
            [kernels.attention([&q, &k, &v], &mask, head)?, dq, dk, dv]
        });
    }
    Ok(())
}

#[test]
fn distributions() -> Result<()> {
    let only = Support::Only([0, 3, 7].into());
    let rows = [
        (1.0, Support::All),
        (0.7, Support::NotEnd),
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
    .map(|(row, token, weight, bonus)| Term {
        row,
        token,
        weight,
        bonus,
    });
    for vocab in [10, 256, 9001] {
        let logits = (random(rows.len(), vocab, 1) * 8.0)?;
        agree!(|kernels| {
            let logprobs = kernels.log_softmax(logits.copy()?, &rows, &[2, 7])?;
            let [blocks, entropy] = kernels.mass(&logprobs)?;
            let gradient = kernels.log_softmax_backward(logprobs.copy()?, &terms)?;
            [logprobs.clamp(-1e6, 0.0)?, blocks, entropy, gradient]
        });
    }
    Ok(())
}
