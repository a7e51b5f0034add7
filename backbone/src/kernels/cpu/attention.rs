//! Attention on the prefix tree, where a row reads only the KV cache slots of its ancestors.
//!
//! The query heads that share a key and value head are computed together, so its keys are read
//! once.

use super::math::{dot, exp, max, sum, tanh};
use super::parallel::new_rows;
use super::simd::{Isa, SimdVector, per_isa};
use super::small_matmul::{
    Rows, SelectedRows, StridedMatrix, add_weighted_rows, dot_rows, scatter_add,
};
use crate::model::layer::Scoring;

/// Many rows add to the gradient of one slot. So the backward pass splits the rows into this many
/// stripes, by `row % STRIPES`, and each stripe has its own sums. The number is fixed, and not that
/// of the threads, because it decides the order of those sums.
const STRIPES: usize = 4;

pub(super) struct Attention<'a> {
    q: Rows<'a>,
    k: Rows<'a>,
    v: Rows<'a>,
    visible: &'a [Vec<u32>],
    head_dim: usize,
    scale: f32,
    cap: Option<f32>,
    kv_heads: usize,
    /// The total width of the query heads that share a key and value head.
    group_width: usize,
}

impl<'a> Attention<'a> {
    pub fn new([q, k, v]: [Rows<'a>; 3], visible: &'a [Vec<u32>], scoring: Scoring) -> Self {
        let Scoring {
            head_dim,
            scale,
            cap,
        } = scoring;
        let kv_heads = k.stride / head_dim;
        Self {
            q,
            k,
            v,
            visible,
            head_dim,
            scale,
            cap,
            kv_heads,
            group_width: q.stride / kv_heads,
        }
    }

    /// The average cost of one row for one key and value head.
    fn work(&self) -> usize {
        let attended: usize = self.visible.iter().map(Vec::len).sum();
        4 * self.group_width * attended / self.visible.len()
    }

    /// A row's queries for one key and value head, and the keys and values that it attends to.
    #[inline(always)]
    fn inputs(
        &self,
        row: usize,
        kv_head: usize,
    ) -> (&'a [f32], SelectedRows<'a>, SelectedRows<'a>) {
        let visible = &self.visible[row];
        let column = kv_head * self.head_dim;
        (
            &self.q.row(row)[kv_head * self.group_width..][..self.group_width],
            self.k.skip(column).select(visible, self.head_dim),
            self.v.skip(column).select(visible, self.head_dim),
        )
    }

    /// The number of a row's weights for one head, padded so that loops have no scalar tail.
    fn padded_len(&self, row: usize) -> usize {
        self.visible[row].len().next_multiple_of(16)
    }

    /// Makes `weights` the softmax of the scores, one padded row for each query. With a cap, `capped`
    /// gets `tanh(scores / cap)` in the same layout.
    #[inline(always)]
    fn softmax_scores<V: SimdVector>(
        &self,
        row: usize,
        queries: &[f32],
        keys: SelectedRows,
        weights: &mut Vec<f32>,
        capped: &mut Vec<f32>,
    ) {
        let stride = self.padded_len(row);
        let mut scale = self.scale;
        weights.clear();
        weights.resize(self.group_width / self.head_dim * stride, f32::NEG_INFINITY);
        dot_rows::<V>(queries, keys, weights, stride);
        if let Some(cap) = self.cap {
            for weights in weights.chunks_exact_mut(stride) {
                for weight in &mut weights[..self.visible[row].len()] {
                    *weight = tanh(*weight * (scale / cap));
                }
            }
            capped.clear();
            capped.extend(weights.iter().map(|weight| weight.max(-1.0)));
            scale = cap;
        }
        for weights in weights.chunks_exact_mut(stride) {
            let max_score = max(weights);
            for weight in weights.iter_mut() {
                *weight = exp((*weight - max_score) * scale);
            }
            let inverse_sum = 1.0 / sum(weights);
            for weight in weights {
                *weight *= inverse_sum;
            }
        }
    }

    pub fn forward(&self, isa: Isa) -> Vec<f32> {
        let work = self.work() * self.kv_heads;
        let [output] = new_rows(self.visible.len(), [self.q.stride], work, |row, [y]| {
            forward_row(isa, self, row, y);
        });
        output
    }

    /// The gradients of `q`, `k` and `v`.
    pub fn backward(&self, isa: Isa, dy: Rows) -> [Vec<f32>; 3] {
        let Self {
            head_dim,
            kv_heads,
            group_width,
            ..
        } = *self;
        let rows = self.visible.len();
        let slots = self.k.data.len() / self.k.stride;
        let stripe_rows = rows.div_ceil(STRIPES);
        let lens = [
            stripe_rows * group_width,
            slots * head_dim,
            slots * head_dim,
        ];
        // There is one task for each stripe of each key and value head.
        let [dq, dk, dv] = new_rows(
            kv_heads * STRIPES,
            lens,
            3 * stripe_rows * self.work(),
            |task, sums| {
                backward_stripe(isa, self, dy, [task / STRIPES, task % STRIPES], sums);
            },
        );
        // Put the rows of `dq` back in order, and add up the stripes of `dk` and `dv`.
        let work = 16 * self.q.stride;
        let [dq] = new_rows(rows, [self.q.stride], work, |row, [output]| {
            for (kv_head, output) in output.chunks_exact_mut(group_width).enumerate() {
                let task = kv_head * STRIPES + row % STRIPES;
                output.copy_from_slice(
                    &dq[task * lens[0] + row / STRIPES * group_width..][..group_width],
                );
            }
        });
        let [dk, dv] = new_rows(slots, [self.k.stride; 2], work, |slot, outputs| {
            for (output, by_task) in outputs.into_iter().zip([&dk, &dv]) {
                for (task, terms) in by_task.chunks_exact(slots * head_dim).enumerate() {
                    let sums = &mut output[task / STRIPES * head_dim..][..head_dim];
                    sums.iter_mut()
                        .zip(&terms[slot * head_dim..])
                        .for_each(|(sum, term)| *sum += term);
                }
            }
        });
        [dq, dk, dv]
    }
}

per_isa! {
    fn forward_row<V>(attention: &Attention, row: usize, output: &mut [f32]) {
        let mut weights = Vec::new();
        let mut capped = Vec::new();
        for (kv_head, output) in output.chunks_exact_mut(attention.group_width).enumerate() {
            let (queries, keys, values) = attention.inputs(row, kv_head);
            attention.softmax_scores::<V>(row, queries, keys, &mut weights, &mut capped);
            let strides = [attention.padded_len(row), 1];
            add_weighted_rows::<V>(StridedMatrix { data: &weights, strides }, values, output);
        }
    }
}

per_isa! {
    fn backward_stripe<V>(
        attention: &Attention, dy: Rows, task: [usize; 2], sums: [&mut [f32]; 3],
    ) {
        let [kv_head, stripe] = task;
        let [dq, dk, dv] = sums;
        let Attention { head_dim, scale, group_width, visible, .. } = *attention;
        let mut weights = Vec::new();
        let mut capped = Vec::new();
        let mut dscores = Vec::new();
        let rows = (stripe..visible.len()).step_by(STRIPES);
        for (row, dq) in rows.zip(dq.chunks_exact_mut(group_width)) {
            let (queries, keys, values) = attention.inputs(row, kv_head);
            let stride = attention.padded_len(row);
            let dy = &dy.row(row)[kv_head * group_width..][..group_width];
            attention.softmax_scores::<V>(row, queries, keys, &mut weights, &mut capped);
            dscores.clear();
            dscores.resize(weights.len(), 0.0);
            dot_rows::<V>(dy, values, &mut dscores, stride);
            for (dscores, weights) in dscores.chunks_mut(stride).zip(weights.chunks(stride)) {
                let mean = dot(weights, dscores);
                for (dscore, weight) in dscores.iter_mut().zip(weights) {
                    *dscore = (*dscore - mean) * weight * scale;
                }
            }
            for (dscore, tanh) in dscores.iter_mut().zip(&capped) {
                *dscore *= 1.0 - tanh * tanh;
            }
            let strides = [stride, 1];
            add_weighted_rows::<V>(StridedMatrix { data: &dscores, strides }, keys, dq);
            let slots = &visible[row];
            scatter_add::<V>(Rows { data: &dscores, stride }, queries, slots, dk, head_dim);
            scatter_add::<V>(Rows { data: &weights, stride }, dy, slots, dv, head_dim);
        }
    }
}
