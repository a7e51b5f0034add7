//! The CPU's implementation of [`HostOps`].

use std::sync::{Arc, OnceLock};

use candle_core::{DType, Device, Result, Tensor};
use half::bf16;

use super::attention::Attention;
use super::lora::{self, MAX_THIN_WIDTH, ROW_GROUP};
use super::matmul::PackedMatrix;
use super::matrix::CpuMatrix;
use super::parallel::{edit_rows, new_blocks, new_rows};
use super::quantized::QuantizedMatrix;
use super::rowwise;
use super::simd::Isa;
use super::storage::{View, borrow_rows, edit_in_place, to_tensor, view};
use crate::kernels::arguments::{Direction, Distribution, LoraTerm, LossTerm, row_totals};
use crate::kernels::host::{HostOps, VOCAB_BLOCK};
use crate::model::layer::{Activation, Scoring};
use crate::model::quantization::QuantizedWeights;

/// What a row-wise operation costs per element, in multiply-adds of a matrix product.
const ELEMENT_COST: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuKernels {
    isa: Isa,
}

impl CpuKernels {
    /// The kernels for each instruction set that this processor has, the fastest first.
    pub fn available() -> Vec<Self> {
        Isa::available()
            .into_iter()
            .map(|isa| Self { isa })
            .collect()
    }

    pub fn fastest() -> Self {
        Self::available()[0]
    }
}

impl HostOps for CpuKernels {
    type Matrix = Arc<CpuMatrix>;
    type Mask = Vec<Vec<u32>>;

    fn load_matrix(&self, weight: &Tensor) -> Result<Self::Matrix> {
        let (outputs, inputs) = weight.dims2()?;
        let shape = [inputs, outputs];
        let forward = if weight.dtype() == DType::BF16 {
            let weight = view(weight)?;
            let weight = weight.elements::<bf16>()?;
            PackedMatrix::pack(self.isa, shape, true, |k, column| {
                u32::from(weight[column * inputs + k].to_bits()) << 16
            })
        } else {
            let weight = &weight.to_dtype(DType::F32)?;
            borrow_rows!(weight);
            PackedMatrix::pack(self.isa, shape, false, |k, column| {
                weight.data[column * inputs + k].to_bits()
            })
        };
        Ok(Arc::new(CpuMatrix::Float {
            forward,
            backward: OnceLock::new(),
        }))
    }

    fn load_quantized(&self, weights: &QuantizedWeights) -> Result<Self::Matrix> {
        let matrix = QuantizedMatrix::pack(self.isa, weights);
        Ok(Arc::new(CpuMatrix::Quantized(matrix)))
    }

    fn embed(&self, matrix: &Self::Matrix, ids: &[u32]) -> Result<Tensor> {
        let width = matrix.width(Direction::Backward);
        let [x] = new_rows(ids.len(), [width], 16 * ELEMENT_COST * width, |row, [x]| {
            matrix.read_row(ids[row] as usize, x);
        });
        to_tensor(x, ids.len())
    }

    fn linear(
        &self,
        x: &Tensor,
        matrix: &Self::Matrix,
        direction: Direction,
        loras: &[LoraTerm<Tensor>],
        addend: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let rows = x.dim(0)?;
        borrow_rows!(x);
        let addend = addend.map(view).transpose()?;
        let addend = addend.as_ref().map(View::rows).transpose()?;
        let views = loras
            .iter()
            .map(|term| Ok([view(term.down)?, view(term.up)?]))
            .collect::<Result<Vec<_>>>()?;
        let factors = views
            .iter()
            .map(|[down, up]| Ok([down.rows()?, up.rows()?]))
            .collect::<Result<Vec<_>>>()?;
        let rank = |term: usize| factors[term][0].data.len() / x.stride;
        let max_rank = (0..loras.len()).map(rank).max().unwrap_or(0);

        // The output starts as the addend plus the LoRA terms, and the product is added to that.
        let width = matrix.width(direction);
        let work = ELEMENT_COST * width + 2 * max_rank * (x.stride + width);
        let widths = [width, max_rank];
        let [mut y, hidden] = new_blocks(rows, ROW_GROUP, widths, work, |block, [y, hidden]| {
            if let Some(addend) = addend {
                y.copy_from_slice(&addend.data[block.start * width..block.end * width]);
            }
            for (term, &factors) in loras.iter().zip(&factors) {
                let start = term.rows.start.max(block.start);
                let end = term.rows.end.min(block.end);
                if start < end {
                    let x = &x.data[start * x.stride..end * x.stride];
                    let in_block = start - block.start..end - block.start;
                    let hidden = &mut hidden[in_block.start * max_rank..];
                    let y = &mut y[in_block.start * width..in_block.end * width];
                    lora::add_lora_term(self.isa, x, factors, hidden, max_rank, y);
                }
            }
        });
        matrix.add_product(self.isa, x, direction, &mut y);

        let hidden = to_tensor(hidden, rows)?;
        let lora_hidden = loras.iter().enumerate().map(|(i, LoraTerm { rows, .. })| {
            hidden
                .narrow(0, rows.start, rows.len())?
                .narrow(1, 0, rank(i))
        });
        Ok((to_tensor(y, rows)?, lora_hidden.collect::<Result<_>>()?))
    }

    fn transposed_matmul(&self, a: &Tensor, b: &Tensor, addend: Option<Tensor>) -> Result<Tensor> {
        let rows = a.dim(0)?;
        borrow_rows!(a, b);
        let addend = match addend {
            Some(addend) => addend,
            None => Tensor::zeros((a.stride, b.stride), DType::F32, &Device::Cpu)?,
        };
        edit_in_place(addend, |sum| {
            if a.stride <= MAX_THIN_WIDTH {
                // Packing `b` would cost more than the product.
                let work = 2 * ROW_GROUP * b.data.len();
                edit_rows(sum, ROW_GROUP * b.stride, work, |group, sum| {
                    lora::thin_transposed_matmul(self.isa, a.skip(group * ROW_GROUP), b, sum);
                });
            } else {
                let bits = |k: usize, column: usize| b.data[k * b.stride + column].to_bits();
                let packed = PackedMatrix::pack(self.isa, [rows, b.stride], false, bits);
                packed.multiply(a.data, [1, a.stride], sum);
            }
        })
    }

    fn rms_norm(&self, x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        borrow_rows!(x, weight);
        let [y] = new_rows(rows, [width], ELEMENT_COST * width, |row, [y]| {
            rowwise::rms_norm(self.isa, x.row(row), weight.data, eps, y);
        });
        to_tensor(y, rows)
    }

    fn rms_norm_backward(
        &self,
        dy: &Tensor,
        x: &Tensor,
        weight: &Tensor,
        eps: f32,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        borrow_rows!(dy, x, weight);
        let addend = addend.map(view).transpose()?;
        let addend = addend.as_ref().map(View::rows).transpose()?;
        let [dx] = new_rows(rows, [width], 2 * ELEMENT_COST * width, |row, [dx]| {
            rowwise::rms_norm_backward(self.isa, dy.row(row), x.row(row), weight.data, eps, dx);
            if let Some(addend) = addend {
                dx.iter_mut()
                    .zip(addend.row(row))
                    .for_each(|(a, b)| *a += b);
            }
        });
        to_tensor(dx, rows)
    }

    fn rope(&self, x: Tensor, cos: &Tensor, sin: &Tensor, head_dim: usize) -> Result<Tensor> {
        let width = x.dim(1)?;
        borrow_rows!(cos, sin);
        edit_in_place(x, |x| {
            edit_rows(x, width, ELEMENT_COST * width, |row, x| {
                rowwise::rope(self.isa, x, cos.row(row), sin.row(row), head_dim);
            });
        })
    }

    fn attention_mask(&self, visible: Vec<Vec<u32>>, _slots: usize) -> Result<Self::Mask> {
        Ok(visible)
    }

    fn attention(
        &self,
        [q, k, v]: [&Tensor; 3],
        mask: &Self::Mask,
        scoring: Scoring,
    ) -> Result<Tensor> {
        borrow_rows!(q, k, v);
        let y = Attention::new([q, k, v], mask, scoring).forward(self.isa);
        to_tensor(y, mask.len())
    }

    fn attention_backward(
        &self,
        dy: &Tensor,
        [q, k, v]: [&Tensor; 3],
        mask: &Self::Mask,
        scoring: Scoring,
    ) -> Result<[Tensor; 3]> {
        let rows = mask.len();
        let slots = k.dim(0)?;
        borrow_rows!(dy, q, k, v);
        let [dq, dk, dv] = Attention::new([q, k, v], mask, scoring).backward(self.isa, dy);
        Ok([
            to_tensor(dq, rows)?,
            to_tensor(dk, slots)?,
            to_tensor(dv, slots)?,
        ])
    }

    fn glu(&self, activation: Activation, gate: &Tensor, up: &Tensor) -> Result<Tensor> {
        let (rows, width) = gate.dims2()?;
        borrow_rows!(gate, up);
        let [y] = new_rows(rows, [width], 2 * ELEMENT_COST * width, |row, [y]| {
            rowwise::glu(
                self.isa,
                activation.coefficients(),
                gate.row(row),
                up.row(row),
                y,
            );
        });
        to_tensor(y, rows)
    }

    fn glu_backward(
        &self,
        activation: Activation,
        dy: &Tensor,
        gate: &Tensor,
        up: &Tensor,
    ) -> Result<[Tensor; 2]> {
        let (rows, width) = gate.dims2()?;
        borrow_rows!(dy, gate, up);
        let work = 3 * ELEMENT_COST * width;
        let [dgate, dup] = new_rows(rows, [width; 2], work, |row, [dgate, dup]| {
            let inputs = [dy, gate, up].map(|input| input.row(row));
            rowwise::glu_backward(self.isa, activation.coefficients(), inputs, dgate, dup);
        });
        Ok([to_tensor(dgate, rows)?, to_tensor(dup, rows)?])
    }

    fn log_softmax(
        &self,
        logits: Tensor,
        rows: &[Distribution],
        eos_ids: &[u32],
    ) -> Result<Tensor> {
        let vocab = logits.dim(1)?;
        edit_in_place(logits, |logits| {
            edit_rows(logits, vocab, 2 * ELEMENT_COST * vocab, |row, logits| {
                rowwise::log_softmax(self.isa, logits, &rows[row], eos_ids);
            });
        })
    }

    fn block_probs_and_entropy(&self, logprobs: &Tensor) -> Result<[Tensor; 2]> {
        let (rows, vocab) = logprobs.dims2()?;
        borrow_rows!(logprobs);
        let widths = [vocab.div_ceil(VOCAB_BLOCK), 1];
        let work = ELEMENT_COST * vocab;
        let [blocks, entropy] = new_rows(rows, widths, work, |row, [blocks, entropy]| {
            entropy[0] = rowwise::block_probs_and_entropy(self.isa, logprobs.row(row), blocks);
        });
        Ok([to_tensor(blocks, rows)?, to_tensor(entropy, rows)?])
    }

    fn log_softmax_backward(&self, logprobs: Tensor, terms: &[LossTerm]) -> Result<Tensor> {
        let (rows, vocab) = logprobs.dims2()?;
        let [logprob_weights, entropy_weights] = row_totals(terms, rows);
        edit_in_place(logprobs, |gradient| {
            edit_rows(gradient, vocab, ELEMENT_COST * vocab, |row, logprobs| {
                rowwise::dense_logits_gradient(
                    self.isa,
                    logprobs,
                    logprob_weights[row],
                    entropy_weights[row],
                );
            });
            for term in terms {
                gradient[term.row * vocab + term.token as usize] += term.logprob_weight;
            }
        })
    }
}
