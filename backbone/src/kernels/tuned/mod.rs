//! The CPU fast path: packed weights, and fused operations that work on a tensor's own memory.

mod adapter;
mod attention;
mod crew;
mod gathered;
mod lanes;
mod matmul;
mod parallel;
mod rowwise;
mod vectors;

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::sync::OnceLock;

use candle_core::{
    CpuStorage, DType, Device, InplaceOp1, Layout, Result, Storage, Tensor, WithDType, bail,
};
use half::bf16;

use super::{BLOCK, Direction, Distribution, Kernels, LowRank, Term, row_totals};
use adapter::{GROUP, THIN};
use attention::Attention;
use gathered::Rows;
pub(crate) use lanes::Isa;
use matmul::Panels;
use parallel::{edit_rows, new_blocks, new_rows};

pub(crate) struct Tuned(pub Isa);

pub(crate) struct Packed {
    forward: Panels,
    /// The transpose, packed when a gradient first passes through: inference never pays for it.
    backward: OnceLock<Panels>,
}

/// The cost of streaming one element through a row-wise op, in multiply-adds of a matrix product.
const STREAM: usize = 16;

/// A read lock on a contiguous host tensor.
struct View<S> {
    storage: S,
    range: Range<usize>,
    width: usize,
}

fn view(tensor: &Tensor) -> Result<View<impl Deref<Target = Storage> + '_>> {
    let (storage, layout) = tensor.storage_and_layout();
    Ok(View {
        storage,
        range: extent(layout)?,
        width: tensor.dim(candle_core::D::Minus1)?,
    })
}

fn extent(layout: &Layout) -> Result<Range<usize>> {
    match layout.contiguous_offsets() {
        Some((start, end)) => Ok(start..end),
        None => bail!("the CPU kernels need contiguous tensors"),
    }
}

impl<S: Deref<Target = Storage>> View<S> {
    fn elements<T: WithDType>(&self) -> Result<&[T]> {
        match &*self.storage {
            Storage::Cpu(storage) => Ok(&storage.as_slice()?[self.range.clone()]),
            _ => bail!("the CPU kernels need host tensors"),
        }
    }

    fn rows(&self) -> Result<Rows<'_>> {
        Ok(Rows {
            data: self.elements()?,
            stride: self.width,
        })
    }
}

/// Binds each name anew to its tensor's [`Rows`], locked for the rest of the scope.
macro_rules! read {
    ($($name:ident),+) => {
        $(let $name = view($name)?;
        let $name = $name.rows()?;)+
    };
}

/// Overwrites a tensor's elements.
fn edit(tensor: Tensor, change: impl FnOnce(&mut [f32])) -> Result<Tensor> {
    struct Edit<F>(Cell<Option<F>>);
    impl<F: FnOnce(&mut [f32])> InplaceOp1 for Edit<F> {
        fn name(&self) -> &'static str {
            "edit"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            let (CpuStorage::F32(data), Some(change)) = (storage, self.0.take()) else {
                bail!("the CPU kernels need f32 activations")
            };
            change(&mut data[extent(layout)?]);
            Ok(())
        }
    }
    tensor.inplace_op1(&Edit(Cell::new(Some(change))))?;
    Ok(tensor)
}

fn tensor(data: Vec<f32>, rows: usize) -> Result<Tensor> {
    let width = data.len() / rows;
    Tensor::from_vec(data, (rows, width), &Device::Cpu)
}

impl Kernels for Tuned {
    type Matrix = Packed;
    type Mask = Vec<Vec<u32>>;

    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn matrix(&self, weight: &Tensor) -> Result<Packed> {
        let (outputs, inputs) = weight.dims2()?;
        let shape = [inputs, outputs];
        let forward = if weight.dtype() == DType::BF16 {
            let weight = view(weight)?;
            let weight = weight.elements::<bf16>()?;
            Panels::pack(self.0, shape, true, |k, column| {
                u32::from(weight[column * inputs + k].to_bits()) << 16
            })
        } else {
            let weight = &weight.to_dtype(DType::F32)?;
            read!(weight);
            Panels::pack(self.0, shape, false, |k, column| {
                weight.data[column * inputs + k].to_bits()
            })
        };
        Ok(Packed {
            forward,
            backward: OnceLock::new(),
        })
    }

    fn embed(&self, matrix: &Packed, ids: &[u32]) -> Result<Tensor> {
        let width = matrix.forward.depth;
        let [x] = new_rows(ids.len(), [width], 16 * STREAM * width, |row, [x]| {
            for (k, x) in x.iter_mut().enumerate() {
                *x = f32::from_bits(matrix.forward.bits(k, ids[row] as usize));
            }
        });
        tensor(x, ids.len())
    }

    fn linear(
        &self,
        x: &Tensor,
        Packed { forward, backward }: &Packed,
        direction: Direction,
        adapters: &[LowRank],
        onto: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let panels = match direction {
            Direction::Forward => forward,
            Direction::Backward => backward.get_or_init(|| {
                let shape = [forward.columns, forward.depth];
                Panels::pack(self.0, shape, forward.bf16, |k, i| forward.bits(i, k))
            }),
        };
        let rows = x.dim(0)?;
        read!(x);
        let onto = onto.map(view).transpose()?;
        let onto = onto.as_ref().map(View::rows).transpose()?;
        let views = adapters
            .iter()
            .map(|adapter| Ok([view(adapter.down)?, view(adapter.up)?]))
            .collect::<Result<Vec<_>>>()?;
        let factors = views
            .iter()
            .map(|[down, up]| Ok([down.rows()?, up.rows()?]))
            .collect::<Result<Vec<_>>>()?;
        let rank = |adapter: usize| factors[adapter][0].data.len() / x.stride;
        let widest = (0..adapters.len()).map(rank).max().unwrap_or(0);

        let width = panels.columns;
        let work = STREAM * width + 2 * widest * (x.stride + width);
        let [mut y, inner] = new_blocks(rows, GROUP, [width, widest], work, |block, [y, inner]| {
            if let Some(onto) = onto {
                y.copy_from_slice(&onto.data[block.start * width..block.end * width]);
            }
            for (adapter, &factors) in adapters.iter().zip(&factors) {
                let (start, end) = (
                    adapter.rows.start.max(block.start),
                    adapter.rows.end.min(block.end),
                );
                if start < end {
                    let x = &x.data[start * x.stride..end * x.stride];
                    let (start, end) = (start - block.start, end - block.start);
                    let (inner, y) = (
                        &mut inner[start * widest..],
                        &mut y[start * width..end * width],
                    );
                    adapter::low_rank(self.0, x, factors, inner, widest, y);
                }
            }
        });
        panels.multiply(x.data, [x.stride, 1], &mut y);

        let inner = tensor(inner, rows)?;
        let inners = adapters
            .iter()
            .enumerate()
            .map(|(i, LowRank { rows, .. })| {
                inner
                    .narrow(0, rows.start, rows.len())?
                    .narrow(1, 0, rank(i))
            });
        Ok((tensor(y, rows)?, inners.collect::<Result<_>>()?))
    }

    fn outer(&self, a: &Tensor, b: &Tensor, onto: Option<Tensor>) -> Result<Tensor> {
        let rows = a.dim(0)?;
        read!(a, b);
        let onto = match onto {
            Some(onto) => onto,
            None => Tensor::zeros((a.stride, b.stride), DType::F32, &Device::Cpu)?,
        };
        edit(onto, |sum| {
            if a.stride <= THIN {
                // Packing `b` would cost more than the product.
                edit_rows(
                    sum,
                    GROUP * b.stride,
                    2 * GROUP * b.data.len(),
                    |group, sum| {
                        adapter::thin_outer(self.0, a.from(group * GROUP), b, sum);
                    },
                );
            } else {
                let bits = |k: usize, column: usize| b.data[k * b.stride + column].to_bits();
                Panels::pack(self.0, [rows, b.stride], false, bits).multiply(
                    a.data,
                    [1, a.stride],
                    sum,
                );
            }
        })
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        read!(x, weight);
        let [y] = new_rows(rows, [width], STREAM * width, |row, [y]| {
            rowwise::rms_norm(self.0, x.row(row), weight.data, eps, y);
        });
        tensor(y, rows)
    }

    fn rms_norm_backward(
        &self,
        dy: &Tensor,
        x: &Tensor,
        weight: &Tensor,
        eps: f32,
        onto: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        read!(dy, x, weight);
        let onto = onto.map(view).transpose()?;
        let onto = onto.as_ref().map(View::rows).transpose()?;
        let [dx] = new_rows(rows, [width], 2 * STREAM * width, |row, [dx]| {
            rowwise::rms_norm_backward(self.0, dy.row(row), x.row(row), weight.data, eps, dx);
            if let Some(onto) = onto {
                dx.iter_mut().zip(onto.row(row)).for_each(|(a, b)| *a += b);
            }
        });
        tensor(dx, rows)
    }

    fn rotate(&self, x: Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let width = x.dim(1)?;
        read!(cos, sin);
        edit(x, |x| {
            edit_rows(x, width, STREAM * width, |row, x| {
                rowwise::rotate(self.0, x, cos.row(row), sin.row(row));
            });
        })
    }

    fn mask(&self, visible: Vec<Vec<u32>>, _slots: usize) -> Result<Self::Mask> {
        Ok(visible)
    }

    fn attention(&self, [q, k, v]: [&Tensor; 3], mask: &Self::Mask, head: usize) -> Result<Tensor> {
        read!(q, k, v);
        let y = Attention::new([q, k, v], mask, head).forward(self.0);
        tensor(y, mask.len())
    }

    fn attention_backward(
        &self,
        dy: &Tensor,
        [q, k, v]: [&Tensor; 3],
        mask: &Self::Mask,
        head: usize,
    ) -> Result<[Tensor; 3]> {
        let (rows, slots) = (mask.len(), k.dim(0)?);
        read!(dy, q, k, v);
        let [dq, dk, dv] = Attention::new([q, k, v], mask, head).backward(self.0, dy);
        Ok([tensor(dq, rows)?, tensor(dk, slots)?, tensor(dv, slots)?])
    }

    fn swiglu(&self, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        let (rows, width) = gate.dims2()?;
        read!(gate, up);
        let [y] = new_rows(rows, [width], 2 * STREAM * width, |row, [y]| {
            rowwise::swiglu(self.0, gate.row(row), up.row(row), y);
        });
        tensor(y, rows)
    }

    fn swiglu_backward(&self, dy: &Tensor, gate: &Tensor, up: &Tensor) -> Result<[Tensor; 2]> {
        let (rows, width) = gate.dims2()?;
        read!(dy, gate, up);
        let [dgate, dup] = new_rows(rows, [width; 2], 3 * STREAM * width, |row, [dgate, dup]| {
            rowwise::swiglu_backward(self.0, dy.row(row), gate.row(row), up.row(row), dgate, dup);
        });
        Ok([tensor(dgate, rows)?, tensor(dup, rows)?])
    }

    fn log_softmax(&self, logits: Tensor, rows: &[Distribution], ends: &[u32]) -> Result<Tensor> {
        let vocab = logits.dim(1)?;
        edit(logits, |logits| {
            edit_rows(logits, vocab, 2 * STREAM * vocab, |row, logits| {
                rowwise::log_softmax(self.0, logits, &rows[row], ends);
            });
        })
    }

    fn mass(&self, logprobs: &Tensor) -> Result<[Tensor; 2]> {
        let (rows, vocab) = logprobs.dims2()?;
        read!(logprobs);
        let widths = [vocab.div_ceil(BLOCK), 1];
        let [blocks, entropy] = new_rows(rows, widths, STREAM * vocab, |row, [blocks, entropy]| {
            entropy[0] = rowwise::mass(self.0, logprobs.row(row), blocks);
        });
        Ok([tensor(blocks, rows)?, tensor(entropy, rows)?])
    }

    fn log_softmax_backward(&self, logprobs: Tensor, terms: &[Term]) -> Result<Tensor> {
        let (rows, vocab) = logprobs.dims2()?;
        let [weights, bonuses] = row_totals(terms, rows);
        edit(logprobs, |gradient| {
            edit_rows(gradient, vocab, STREAM * vocab, |row, logprobs| {
                rowwise::spread(self.0, logprobs, weights[row], bonuses[row]);
            });
            for term in terms {
                gradient[term.row * vocab + term.token as usize] += term.weight;
            }
        })
    }
}
