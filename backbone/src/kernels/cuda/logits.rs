//! Drawing and scoring tokens on a GPU. The logits never leave it.

use std::collections::BTreeMap;

use candle_core::Result;

use crate::kernels::arguments::{Draw, Drawn, Logits, LossTerm, Support, Truncation, row_totals};
use crate::kernels::gpu::{Arguments, GpuTensor, Precision, Table, arguments};
use crate::kernels::tensor::DeviceTensor;

/// The 32-bit words of a `Drawn` and of a `Softmax` in `logits.cuh`.
const DRAWN_WORDS: usize = 3;
const SOFTMAX_WORDS: usize = 4;

pub(crate) struct GpuLogprobs {
    logits: GpuTensor,
    softmaxes: GpuTensor,
}

fn threads(vocabulary: usize) -> usize {
    (vocabulary / 8).next_multiple_of(32).clamp(64, 1024)
}

pub(super) fn draw(
    logits: Logits<GpuTensor>,
    draws: &[(usize, Draw)],
) -> Result<(GpuLogprobs, Vec<Drawn>)> {
    let gpu = logits.values.gpu();
    let [rows, vocabulary] = logits.values.size();
    let mut tokens = logits.eos_ids.to_vec();
    let mut distributions = Arguments::default();
    for (row, distribution) in logits.rows.iter().enumerate() {
        distributions.push(distribution.temperature);
        distributions.push(match &distribution.support {
            Support::All => [0, 0, 0],
            Support::NoEos => [1, 0, logits.eos_ids.len()],
            Support::Only(only) => {
                tokens.extend(&only[..]);
                [2, tokens.len() - only.len(), tokens.len()]
            }
        });
        distributions.push([row, row + 1].map(|end| draws.partition_point(|each| each.0 < end)));
    }

    let candidate_words = vocabulary.div_ceil(32);
    let mut words = DRAWN_WORDS * draws.len();
    let mut list = Arguments::default();
    for &(_, draw) in draws {
        let all = Truncation {
            top_k: vocabulary,
            top_p: 1.0,
        };
        let (kind, token, point, truncation) = match draw {
            Draw::Given(token) => (0, token, 0.0, all),
            Draw::Greedy => (1, 0, 0.0, all),
            Draw::Random(point) => (2, 0, point, all),
            Draw::Truncated(point, truncation) => (3, 0, point, truncation),
        };
        list.push(point);
        list.push([kind, token, truncation.top_k.min(vocabulary) as u32]);
        list.push(truncation.top_p as f32);
        list.push(words);
        list.align(8);
        words += candidate_words * usize::from(matches!(draw, Draw::Truncated(..)));
    }

    let table = Table::new(
        gpu,
        [&distributions.0, &list.0, bytemuck::cast_slice(&tokens)],
    )?;
    let softmaxes = GpuTensor::new(gpu, [rows, SOFTMAX_WORDS], Precision::F32)?;
    let results = GpuTensor::new(gpu, [1, words], Precision::F32)?;
    let outputs = [softmaxes.address, results.address];
    let arguments = arguments![&logits.values, table.addresses, outputs];
    gpu.launch("draw_tokens", [rows, 1], threads(vocabulary), arguments)?;

    let results = results.read::<u32>()?;
    let (drawn, candidates) = results.split_at(DRAWN_WORDS * draws.len());
    let mut candidates = candidates.chunks(candidate_words);
    let drawn = drawn
        .chunks(DRAWN_WORDS)
        .zip(draws)
        .map(|(words, (_, draw))| Drawn {
            token: words[0],
            logprob: f32::from_bits(words[1]),
            entropy: f32::from_bits(words[2]).into(),
            candidates: match draw {
                Draw::Truncated(..) => candidates.next().map(|bits| set_bits(bits).collect()),
                _ => None,
            },
        });
    let logprobs = GpuLogprobs {
        logits: logits.values,
        softmaxes,
    };
    Ok((logprobs, drawn.collect()))
}

fn set_bits(words: &[u32]) -> impl Iterator<Item = u32> {
    let nonzero = (0..).zip(words).filter(|(_, word)| **word != 0);
    nonzero.flat_map(|(index, &word)| {
        let set = (0..32).filter(move |bit| word >> bit & 1 == 1);
        set.map(move |bit| 32 * index + bit)
    })
}

pub(super) fn backward(
    GpuLogprobs { logits, softmaxes }: &GpuLogprobs,
    terms: &[LossTerm],
) -> Result<GpuTensor> {
    let gpu = logits.gpu();
    let [rows, vocabulary] = logits.size();
    let mut by_row = vec![BTreeMap::<u32, f32>::new(); rows];
    for term in terms {
        *by_row[term.row].entry(term.token).or_default() += term.logprob_weight;
    }
    let [logprob_weights, entropy_weights] = row_totals(terms, rows);
    let (mut losses, mut targets, mut count) = (Arguments::default(), Arguments::default(), 0);
    for (row, weights) in by_row.iter().enumerate() {
        losses.push([logprob_weights[row], entropy_weights[row]]);
        losses.push([count, count + weights.len()]);
        count += weights.len();
        for (token, weight) in weights {
            targets.push(token);
            targets.push(weight);
        }
    }
    let table = Table::new(gpu, [&losses.0, &targets.0])?;
    let dlogits = GpuTensor::new(gpu, logits.size(), gpu.precision)?;
    let arguments = arguments![&dlogits, logits, softmaxes.address, table.addresses];
    gpu.launch("logits_backward", [rows, 1], threads(vocabulary), arguments)?;
    Ok(dlogits)
}
