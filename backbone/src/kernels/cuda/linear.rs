//! A linear module on a GPU. One kernel computes the input and starts the output as the addend, the bias
//! and each row's LoRA term. cuBLAS then adds the product with the weights.

use std::ops::Range;

use candle_core::Result;

use crate::kernels::arguments::{Direction, Input, LinearCall, LoraTerm};
use crate::kernels::gpu::{Arguments, GpuTensor, Precision, arguments, gemm, row_threads};
use crate::kernels::tensor::DeviceTensor;

/// As in `linear.cuh`.
const MAX_SEGMENTS: usize = 16;
const MAX_RANK: usize = 256;

/// The kernel reads an adapter once for each row. Past this many rows of one, cuBLAS is faster.
const MAX_ROWS_PER_ADAPTER: usize = 128;

type Term<'a> = LoraTerm<'a, GpuTensor>;

/// The fields of `PrepareLinear` that follow the input.
#[derive(Clone, Copy, Default)]
struct Start<'a> {
    y: Option<&'a GpuTensor>,
    addend: Option<&'a GpuTensor>,
    bias: Option<&'a GpuTensor>,
    hidden: Option<&'a GpuTensor>,
    terms: &'a [Term<'a>],
}

/// `x` in the form that products read.
pub(super) fn operand(x: &GpuTensor) -> Result<GpuTensor> {
    evaluate(Input::Plain(x))
}

pub(super) fn evaluate(input: Input<GpuTensor>) -> Result<GpuTensor> {
    let x = room_for(input)?;
    prepare(input, &x, 0..x.size()[0], Start::default())?;
    Ok(x)
}

/// Where the input's value will be.
fn room_for(input: Input<GpuTensor>) -> Result<GpuTensor> {
    match input {
        Input::Plain(x) if x.is_operand() => Ok(x.clone()),
        Input::Plain(x) | Input::Normed { x, .. } | Input::Activated(_, [x, _]) => {
            GpuTensor::new(x.gpu(), x.size(), x.gpu().precision)
        }
    }
}

pub(super) fn linear(
    call: &LinearCall<GpuTensor, GpuTensor>,
) -> Result<(GpuTensor, Vec<GpuTensor>)> {
    let weights = match call.direction {
        Direction::Forward => call.matrix.transposed()?,
        Direction::Backward => call.matrix.clone(),
    };
    let gpu = weights.gpu();
    let x = room_for(call.input)?;
    let ([rows, _], [inputs, outputs]) = (x.size(), weights.size());
    let precision = match call.addend {
        _ if call.is_precise => Precision::F32,
        Some(addend) => addend.precision,
        None => gpu.precision,
    };
    let y = GpuTensor::new(gpu, [rows, outputs], precision)?;
    let terms = call.loras;
    let rank = |term: &Term| term.down.size()[0];
    let max_rank = terms.iter().map(rank).max().unwrap_or(0);
    // With rows of whole vectors, cuBLAS can use its fast kernels for any rank.
    let all_hidden = GpuTensor::new(gpu, [rows, max_rank.next_multiple_of(8)], gpu.precision)?;
    let view = |term: &Term| all_hidden.view([term.rows.start, 0], [term.rows.len(), rank(term)]);
    let hidden: Vec<_> = terms.iter().map(view).collect();

    let adapted: usize = terms.iter().map(|term| term.rows.len()).sum();
    let is_fused = adapted <= MAX_ROWS_PER_ADAPTER * terms.len()
        && (1..=MAX_RANK).contains(&max_rank)
        && x.is_aligned()
        && (inputs | outputs).is_multiple_of(8);
    let has_gaps = !terms.is_empty() && adapted < rows;
    let is_started = is_fused || has_gaps || call.addend.or(call.bias).is_some();
    let start = Start {
        y: is_started.then_some(&y),
        addend: call.addend,
        bias: call.bias,
        hidden: Some(&all_hidden),
        terms: &[],
    };
    if is_fused {
        let mut first = 0;
        for (index, some) in terms.chunks(MAX_SEGMENTS).enumerate() {
            let next = terms.get((index + 1) * MAX_SEGMENTS);
            let end = next.map_or(rows, |term| term.rows.start);
            let start = Start {
                terms: some,
                ..start
            };
            prepare(call.input, &x, first..end, start)?;
            first = end;
        }
    } else {
        prepare(call.input, &x, 0..rows, start)?;
        // The term comes before the product. Added to a product that is already rounded, a small one
        // would be lost.
        for (term, hidden) in terms.iter().zip(&hidden) {
            let (x, y) = (
                x.row_range(term.rows.clone())?,
                y.row_range(term.rows.clone())?,
            );
            gemm(hidden, &x, &term.down.transposed()?, false)?;
            gemm(&y, hidden, term.up, is_started)?;
        }
    }
    gemm(&y, &x, &weights, is_started || !terms.is_empty())?;
    Ok((y, hidden))
}

/// Writes some rows of the input's value to `value`, and of whatever `start` names.
fn prepare(
    input: Input<GpuTensor>,
    value: &GpuTensor,
    rows: Range<usize>,
    start: Start,
) -> Result<()> {
    let (x, second, kind, eps, activation) = match input {
        Input::Plain(x) if x.is_operand() && start.y.is_none() => return Ok(()),
        Input::Plain(x) => (x, None, 0u32, 0.0, [0.0; 2]),
        Input::Normed { x, weight, eps } => (x, Some(weight), 1, eps, [0.0; 2]),
        Input::Activated(activation, [gate, up]) => {
            (gate, Some(up), 2, 0.0, activation.coefficients())
        }
    };
    let mut arguments = arguments![
        x,
        second,
        kind,
        eps,
        activation,
        value,
        [start.y, start.addend, start.bias, start.hidden],
        [rows.start, start.terms.len()],
    ];
    for index in 0..MAX_SEGMENTS {
        push_segment(&mut arguments, start.terms.get(index));
    }
    let width = second.unwrap_or(x).size()[1];
    // With few rows, each needs a whole multiprocessor to keep enough loads in flight.
    let threads = match start.terms {
        [] => row_threads(width),
        _ => (4 * row_threads(width.max(start.y.map_or(0, |y| y.size()[1])))).min(1024),
    };
    let kernel = match x.gpu().precision {
        Precision::Bf16 => "prepare_linear_bf16",
        Precision::F32 => "prepare_linear_f32",
    };
    let grid = [rows.len(), x.size()[1] / width];
    x.gpu().launch(kernel, grid, threads, arguments)
}

fn push_segment(arguments: &mut Arguments, term: Option<&Term>) {
    let Some(term) = term else {
        return arguments.push([0u64; 6]);
    };
    let corners = [0, 1].map(|index| term.corners.get(index).copied().unwrap_or(term.up.size()));
    arguments.push([term.down.address, term.up.address]);
    arguments.push([term.rows.start, term.rows.end, term.up.size()[0]]);
    arguments.push([0, 1].map(|axis| corners.map(|corner| corner[axis])));
    arguments.align(8);
}
