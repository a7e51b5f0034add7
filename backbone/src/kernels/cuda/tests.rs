//! Compares each GPU kernel with the CPU's, on sizes that are no multiples of a vector, a tile or a block.

use candle_core::{DType, Device, Result, Tensor};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::kernels::arguments::*;
use crate::kernels::gpu::emulator::Emulator;
use crate::kernels::gpu::{Gpu, GpuTensor, Precision};
use crate::kernels::{CpuKernels, CudaKernels, DeviceTensor, Kernels};
use crate::model::layer::{Activation, Scoring};
use crate::tests::gpu::gpu;

/// The values are exact in bf16, so that only the kernels' own rounding shows.
fn random(rows: usize, columns: usize, seed: u64, scale: f32) -> Tensor {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let values = (0..rows * columns).map(|_| random.random_range(-scale..scale));
    let tensor = Tensor::from_vec(values.collect(), (rows, columns), &Device::Cpu);
    let rounded = tensor.and_then(|x| x.to_dtype(DType::BF16)?.to_dtype(DType::F32));
    rounded.unwrap()
}

/// Runs the body, which gives a list of tensors, as `$kernels`: on the CPU, and on a GPU in each
/// precision. bf16 runs twice, which in the emulator is in both orders, and must give the same bits.
macro_rules! agree {
    ($what:expr, |$kernels:ident| $body:expr) => {{
        let $kernels = CpuKernels::fastest();
        let expected = on_host(&Vec::from($body))?;
        let mut results = Vec::new();
        for (precision, reversed) in [
            (Precision::F32, true),
            (Precision::Bf16, false),
            (Precision::Bf16, true),
        ] {
            let $kernels = CudaKernels(gpu(precision, reversed));
            let actual = on_host(&Vec::from($body))?;
            assert_near(&actual, &expected, precision, &format!("{:?}", $what));
            results.push(actual);
        }
        assert!(
            results[1] == results[2],
            "{:?} depends on the order of threads",
            $what
        );
    }};
}

fn on_host(tensors: &[impl DeviceTensor]) -> Result<Vec<Vec<Vec<f32>>>> {
    tensors.iter().map(|x| x.to_host()?.to_vec2()).collect()
}

/// No element may be off by more than a fraction of its matrix's largest.
fn assert_near(
    actual: &[Vec<Vec<f32>>],
    expected: &[Vec<Vec<f32>>],
    precision: Precision,
    what: &str,
) {
    let tolerance = match precision {
        Precision::F32 => 2e-5,
        Precision::Bf16 => 2e-2,
    };
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!(
            [actual.len(), actual[0].len()],
            [expected.len(), expected[0].len()]
        );
        let largest = expected
            .concat()
            .iter()
            .fold(1e-2, |most, x| x.abs().max(most));
        for (at, (a, b)) in actual.concat().iter().zip(expected.concat()).enumerate() {
            let is_near = (a - b).abs() <= tolerance * largest;
            assert!(
                is_near,
                "{what} in {precision:?}, output {index} at {at}: {a} against {b}"
            );
        }
    }
}

fn upload<K: Kernels, const N: usize>(kernels: &K, tensors: [&Tensor; N]) -> [K::Tensor; N] {
    tensors.map(|x| kernels.upload(&x.copy().unwrap()).unwrap())
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn linear_modules() -> Result<()> {
    // Each with the rows of an adapter. The third needs two launches, and the last two go to cuBLAS.
    for case @ (rows, inputs, outputs, segment) in [
        (1, 8, 24, 1),
        (7, 2104, 72, 2),
        (37, 16, 2120, 1),
        (13, 70, 97, 5),
        (290, 24, 40, 140),
    ] {
        for direction in [Direction::Forward, Direction::Backward] {
            let scale = 1.0 / (inputs as f32).sqrt();
            let weight = match direction {
                Direction::Forward => random(outputs, inputs, 1, scale),
                Direction::Backward => random(inputs, outputs, 1, scale),
            };
            let [x, second] = [2, 3].map(|seed| random(rows, inputs, seed, 2.0));
            let (addend, bias) = (random(rows, outputs, 4, 1.0), random(1, outputs, 5, 1.0));
            let norm = random(1, inputs, 6, 1.0);
            // One adapter is of three stacked projections, whose borders cut through vectors.
            let corners = [[2, 11], [3, 20]];
            let blocks = [(2, 0..11), (1, 11..20), (2, 20..outputs)];
            agree!(case, |kernels| {
                let [weight, x, second, addend, bias, norm] =
                    upload(&kernels, [&weight, &x, &second, &addend, &bias, &norm]);
                let block = |first, rows, columns, scale| {
                    let [tensor] =
                        upload(&kernels, [&random(rows, columns, 7 + first as u64, scale)]);
                    (first, Scaled { tensor, scale: 0.5 })
                };
                let matrix = |columns, blocks| BlockMatrix { columns, blocks };
                let stacked = blocks
                    .iter()
                    .map(|(rank, columns)| block(columns.start, *rank, columns.len(), 1.0));
                let factors = kernels.load_factors(vec![
                    matrix(inputs, vec![block(0, 5, inputs, scale)]),
                    matrix(outputs, stacked.collect()),
                    matrix(inputs, vec![block(0, 37, inputs, scale)]),
                    matrix(outputs, vec![block(0, 37, outputs, 1.0)]),
                ])?;
                // The row after each segment has no adapter.
                let starts = (0..rows).step_by(segment + 1).enumerate();
                let loras = Vec::from_iter(starts.map(|(index, start)| LoraTerm {
                    rows: start..rows.min(start + segment),
                    down: &factors[index % 2 * 2],
                    up: &factors[index % 2 * 2 + 1],
                    corners: if index % 2 == 0 { &corners } else { &[] },
                }));
                let (weight, both) = (kernels.load_matrix(&weight)?, [x.clone(), second]);
                let mut all = vec![kernels.embed(&weight, &[4, 0, 4])?];
                for (input, loras, bias, addend) in [
                    (Input::Plain(&x), &[][..], None, None),
                    (Input::Plain(&x), &loras[..1], None, None),
                    (
                        Input::Normed {
                            x: &x,
                            weight: &norm,
                            eps: 0.01,
                        },
                        &loras,
                        Some(&bias),
                        None,
                    ),
                    (
                        Input::Activated(Activation::GeluTanh, &both),
                        &loras,
                        Some(&bias),
                        Some(&addend),
                    ),
                ] {
                    let call = LinearCall::new(input, &weight, direction);
                    let (y, hidden) = kernels.linear(LinearCall {
                        loras,
                        bias,
                        addend,
                        ..call
                    })?;
                    all.extend([y].into_iter().chain(hidden));
                }
                all
            });
        }
    }
    Ok(())
}

fn arithmetic<K: Kernels>(
    kernels: &K,
    tensors: [&Tensor; 2],
    ids: &[u32],
) -> Result<Vec<K::Tensor>> {
    let [x, y] = upload(kernels, tensors);
    let [rows, columns] = x.size();
    let (row, column) = (y.row_range(rows - 1..rows)?, y.column_range(1..2)?);
    let halves = [x.column_range(0..2)?, x.column_range(2..columns)?];
    let product = kernels.transposed_matmul(&x, &halves[1], None)?;
    Ok(vec![
        x.plus(&row)?
            .times(&column)?
            .tanh()?
            .scale_and_shift(2.0, 1.0)?,
        x.row_sums()?,
        x.column_sums()?,
        K::Tensor::join_columns(&halves)?,
        K::Tensor::join_columns(&[halves[1].clone(), column, halves[0].clone()])?,
        K::Tensor::join_rows(&[x.clone(), row])?.transposed()?,
        x.clone().add_rows(ids, &y.select_rows(ids)?)?,
        kernels.transposed_matmul(&y, &halves[1], Some(product))?,
        kernels
            .kv_cache([rows + 3, columns], Some(x.clone()))?
            .row_range(0..rows)?,
        x,
    ])
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn simple_arithmetic() -> Result<()> {
    for case @ (rows, columns) in [(1, 3), (9, 16), (70, 301)] {
        let [x, y] = [1, 2].map(|seed| random(rows, columns, seed, 1.0));
        let ids = [rows as u32 - 1, 0, rows as u32 / 2, 0];
        agree!(case, |kernels| arithmetic(&kernels, [&x, &y], &ids)?);
    }
    Ok(())
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn norms_and_activations() -> Result<()> {
    for case @ (rows, heads, width, activation) in [
        (1, 1, 6, Activation::Silu),
        (5, 3, 66, Activation::GeluTanh),
        (3, 2, 2304, Activation::Silu),
    ] {
        let [x, y, dy] = [1, 2, 3].map(|seed| random(rows, heads * width, seed, 1.0));
        let (wide, weight) = (
            random(rows, heads * width, 4, 90.0),
            random(1, width, 5, 1.0),
        );
        agree!(case, |kernels| {
            let [x, y, dy, wide, weight] = upload(&kernels, [&x, &y, &dy, &wide, &weight]);
            let addend = Some(&y).filter(|_| heads == 1);
            let mut all = vec![
                kernels.evaluate(Input::Normed {
                    x: &x,
                    weight: &weight,
                    eps: 0.01,
                })?,
                kernels.rms_norm_backward(&dy, &x, &weight, 0.01, addend)?,
            ];
            for gate in [x, wide] {
                let both = [gate, y.clone()];
                all.push(kernels.evaluate(Input::Activated(activation, &both))?);
                all.extend(kernels.glu_backward(activation, &dy, &both)?);
            }
            all
        });
    }
    Ok(())
}

/// Each node's parent and position. Most continue the node before them, and a few branch off or are roots.
fn random_tree(nodes: usize, branching: f64) -> [Vec<u32>; 2] {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let (mut parents, mut positions) = (vec![0], vec![0]);
    for node in 1..nodes {
        let branches = random.random_bool(branching);
        let parent = if branches {
            random.random_range(0..node)
        } else {
            node - 1
        };
        let is_root = branches && random.random_bool(0.2);
        parents.push(parent as u32);
        positions.push(if is_root { 0 } else { positions[parent] + 1 });
    }
    [parents, positions]
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn attention_over_a_tree() -> Result<()> {
    const ALL: usize = usize::MAX;
    for case @ (nodes, branching, keys, group, head_dim, pairs, window, cap) in [
        (1, 0.0, 1, 1, 2, 1, ALL, None),
        (150, 0.0, 1, 1, 8, 4, ALL, None),
        (70, 0.1, 2, 3, 64, 32, ALL, None),
        (70, 0.5, 1, 7, 6, 2, 5, Some(1.5)),
        (45, 0.05, 1, 2, 72, 19, 19, None),
        (9, 0.3, 1, 17, 150, 75, ALL, Some(50.0)),
        (530, 0.2, 8, 1, 2, 1, 40, None),
    ] {
        let [parents, positions] = random_tree(nodes, branching);
        let heads = Heads {
            queries: keys * group,
            keys,
        };
        let scale = 0.8 / (head_dim as f32).sqrt();
        let scoring = Scoring {
            head_dim,
            scale,
            cap,
        };
        let [q, dy] = [1, 2].map(|seed| random(nodes, heads.queries * head_dim, seed, 3.0));
        let [k, v] = [3, 4].map(|seed| random(nodes, keys * head_dim, seed, 1.0));
        let angles = random(nodes, pairs, 5, 3.0);
        let (cos, sin) = (angles.cos()?, angles.sin()?);
        let all_nodes = Vec::from_iter(0..nodes);
        let ancestry = Ancestry {
            parents: &parents,
            positions: &positions,
            nodes: &all_nodes,
            window,
        };
        agree!(case, |kernels| {
            let rotation = |[cos, sin]: [_; 2]| Rotation { cos, sin, head_dim };
            let whole = rotation(upload(&kernels, [&cos, &sin]));
            let mask = kernels.attention_mask(ancestry, heads, true)?;
            let qkv = kernels.rope(
                upload(&kernels, [&q, &k, &v]),
                &whole,
                Direction::Forward,
                None,
            )?;
            let attended = kernels.attention(&qkv, &mask, scoring)?;
            let [dy] = upload(&kernels, [&dy]);
            let dqkv = kernels.attention_backward(&dy, &qkv, &attended, &mask, scoring)?;
            let mut all = Vec::from(kernels.rope(dqkv, &whole, Direction::Backward, None)?);
            all.push(attended.y);

            // The same through the KV cache, and then a few rows again in another order, as in decoding.
            let slots = || kernels.kv_cache([nodes + 2, keys * head_dim], None);
            let cache = [slots()?, slots()?];
            for nodes in [
                all_nodes.clone(),
                Vec::from_iter((0..nodes).rev().step_by(23)),
            ] {
                let ids = Vec::from_iter(nodes.iter().map(|&node| node as u32));
                let [q, k, v, cos, sin] =
                    [&q, &k, &v, &cos, &sin].map(|x| x.select_rows(&ids).unwrap());
                let mask = kernels.attention_mask(
                    Ancestry {
                        nodes: &nodes,
                        ..ancestry
                    },
                    heads,
                    false,
                )?;
                let (qkv, rotation) = (
                    upload(&kernels, [&q, &k, &v]),
                    rotation(upload(&kernels, [&cos, &sin])),
                );
                let qkv =
                    kernels.rope(qkv, &rotation, Direction::Forward, Some((&cache, &mask)))?;
                all.push(kernels.attention(&qkv, &mask, scoring)?.y);
            }
            all
        });
    }
    Ok(())
}

fn logits<'a, K: Kernels>(kernels: &K, values: &Tensor) -> Logits<'a, K::Tensor> {
    let only = Support::Only([0, 3, 7].into());
    let rows = [
        (1.0, Support::All),
        (0.7, Support::NoEos),
        (0.05, Support::All),
        (3.0, only),
    ];
    let [values] = upload(kernels, [values]);
    let rows = rows.map(|(temperature, support)| Distribution {
        temperature,
        support,
    });
    Logits {
        values,
        rows: rows.into(),
        eos_ids: &[2, 7],
    }
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn the_loss_of_logits() -> Result<()> {
    let terms = [
        (0, 2, 0.5, 0.0),
        (0, 2, 0.25, 0.0),
        (0, 9, -1.0, 0.0),
        (1, 1, 1.0, 0.5),
        (3, 0, 2.0, 3.0),
    ];
    let targets = terms.map(|(row, token, ..)| (row, token));
    let terms = terms.map(|(row, token, logprob_weight, entropy_weight)| LossTerm {
        row,
        token,
        logprob_weight,
        entropy_weight,
    });
    for vocabulary in [10, 256, 9001] {
        let values = random(4, vocabulary, 1, 8.0);
        agree!(vocabulary, |kernels| {
            let (logprobs, scores) = kernels.log_softmax(logits(&kernels, &values), &targets)?;
            let scores = kernels.upload(&Tensor::new(scores, &Device::Cpu)?)?;
            [scores, kernels.log_softmax_backward(logprobs, &terms)?]
        });
    }
    Ok(())
}

#[test]
#[ignore = "needs g++ or a GPU"]
fn draws_are_the_cpus() -> Result<()> {
    let truncations = [
        (3, 1.0),
        (usize::MAX, 0.8),
        (40, 0.5),
        (usize::MAX, 0.0),
        (5000, 0.99),
    ];
    let mut kinds = vec![Draw::Given(3), Draw::Greedy];
    for (point, (top_k, top_p)) in [0.0, 0.137, 0.52, 0.9, 0.9971].into_iter().zip(truncations) {
        kinds.extend([
            Draw::Random(point),
            Draw::Truncated(point, Truncation { top_k, top_p }),
        ]);
    }
    let draws = Vec::from_iter((0..4).flat_map(|row| kinds.iter().map(move |&kind| (row, kind))));
    for vocabulary in [10, 257, 9001] {
        // Rounding to bf16 leaves many ties, which go to the lowest id. None underflows in the cold row.
        let values = random(4, vocabulary, 1, 2.0);
        let cpu = CpuKernels::fastest();
        let expected = cpu.draw(logits(&cpu, &values), &draws)?;
        for reversed in [false, true] {
            let kernels = CudaKernels(gpu(Precision::Bf16, reversed));
            let actual = kernels.draw(logits(&kernels, &values), &draws)?;
            assert_eq!(actual.len(), draws.len());
            for (index, (a, b)) in actual.iter().zip(&expected).enumerate() {
                let what = format!("draw {index} of {vocabulary}");
                assert_eq!((a.token, &a.candidates), (b.token, &b.candidates), "{what}");
                assert!(
                    (a.logprob - b.logprob).abs() < 1e-4,
                    "{what}: {a:?} against {b:?}"
                );
                assert!(
                    (a.entropy - b.entropy).abs() < 1e-4,
                    "{what}: {a:?} against {b:?}"
                );
            }
            let damaged = (&values * f64::NAN)?;
            let drawn = kernels.draw(logits(&kernels, &damaged), &draws)?;
            assert!(drawn.iter().all(|each| each.logprob.is_nan()));
        }
    }
    Ok(())
}

/// This prints the sanitizer's report.
#[test]
#[ignore = "needs g++"]
fn the_emulator_notices_a_read_past_a_buffer() -> Result<()> {
    if std::env::var("COEVO_DEVICE").is_ok_and(|device| device != "cpu") {
        return Ok(());
    }
    let gpu = Gpu::new(Emulator::start(false), Precision::Bf16);
    let x = GpuTensor::upload(&gpu, &random(3, 8, 1, 1.0))?;
    x.select_rows(&[2])?.to_host()?;
    assert!(x.select_rows(&[3]).and_then(|y| y.to_host()).is_err());
    Ok(())
}
