//! Attention on the token tree: a row visits its ancestors' slots and no others.
//!
//! The query heads that share a key head are computed together, and read its keys once.

use super::Isa;
use super::gathered::{Chosen, Rows, Weights, dots, mix, scatter};
use super::lanes::{Lanes, per_isa};
use super::parallel::new_rows;
use super::vectors::{dot, exp, max, sum};

/// Many rows add to one slot's gradient, so the backward pass deals the rows into this many hands,
/// each with sums of its own. It is a constant because it decides the order of those sums.
const HANDS: usize = 4;

pub(super) struct Attention<'a> {
    q: Rows<'a>,
    k: Rows<'a>,
    v: Rows<'a>,
    visible: &'a [Vec<u32>],
    head: usize,
    key_heads: usize,
    /// The width of the queries that share a key head.
    group: usize,
}

impl<'a> Attention<'a> {
    pub fn new([q, k, v]: [Rows<'a>; 3], visible: &'a [Vec<u32>], head: usize) -> Self {
        let key_heads = k.stride / head;
        Self {
            q,
            k,
            v,
            visible,
            head,
            key_heads,
            group: q.stride / key_heads,
        }
    }

    fn scale(&self) -> f32 {
        1.0 / (self.head as f32).sqrt()
    }

    /// The cost of one row on one key head, on average.
    fn work(&self) -> usize {
        let visits: usize = self.visible.iter().map(Vec::len).sum();
        4 * self.group * visits / self.visible.len()
    }

    /// A row's queries for one key head, and the keys and values that it sees.
    #[inline(always)]
    fn visit(&self, row: usize, key_head: usize) -> (&'a [f32], Chosen<'a>, Chosen<'a>) {
        let (visible, column) = (&self.visible[row], key_head * self.head);
        (
            &self.q.row(row)[key_head * self.group..][..self.group],
            self.k.from(column).choose(visible, self.head),
            self.v.from(column).choose(visible, self.head),
        )
    }

    /// The room for a row's weights on one head, padded so that loops over it have no scalar tail.
    fn padded(&self, row: usize) -> usize {
        self.visible[row].len().next_multiple_of(16)
    }

    /// Makes `weights` the softmax of the scores, one padded row for each query.
    #[inline(always)]
    fn attend<V: Lanes>(&self, row: usize, queries: &[f32], keys: Chosen, weights: &mut Vec<f32>) {
        let (stride, scale) = (self.padded(row), self.scale());
        weights.clear();
        weights.resize(self.group / self.head * stride, f32::NEG_INFINITY);
        dots::<V>(queries, keys, weights, stride);
        for weights in weights.chunks_exact_mut(stride) {
            let top = max(weights);
            for weight in weights.iter_mut() {
                *weight = exp((*weight - top) * scale);
            }
            let share = 1.0 / sum(weights);
            for weight in weights {
                *weight *= share;
            }
        }
    }

    pub fn forward(&self, isa: Isa) -> Vec<f32> {
        let work = self.work() * self.key_heads;
        let [output] = new_rows(self.visible.len(), [self.q.stride], work, |row, [y]| {
            forward_row(isa, self, row, y);
        });
        output
    }

    /// The gradients of `q`, `k` and `v`.
    pub fn backward(&self, isa: Isa, dy: Rows) -> [Vec<f32>; 3] {
        let Self {
            head,
            key_heads,
            group,
            ..
        } = *self;
        let (rows, slots) = (self.visible.len(), self.k.data.len() / self.k.stride);
        let dealt = rows.div_ceil(HANDS);
        let lens = [dealt * group, slots * head, slots * head];
        let [dq, dk, dv] = new_rows(
            key_heads * HANDS,
            lens,
            3 * dealt * self.work(),
            |task, sums| {
                backward_hand(isa, self, dy, [task / HANDS, task % HANDS], sums);
            },
        );
        let work = 16 * self.q.stride;
        let [dq] = new_rows(rows, [self.q.stride], work, |row, [output]| {
            for (key_head, output) in output.chunks_exact_mut(group).enumerate() {
                let task = key_head * HANDS + row % HANDS;
                output.copy_from_slice(&dq[task * lens[0] + row / HANDS * group..][..group]);
            }
        });
        let [dk, dv] = new_rows(slots, [self.k.stride; 2], work, |slot, outputs| {
            for (output, by_task) in outputs.into_iter().zip([&dk, &dv]) {
                for (task, terms) in by_task.chunks_exact(slots * head).enumerate() {
                    let sums = &mut output[task / HANDS * head..][..head];
                    sums.iter_mut()
                        .zip(&terms[slot * head..])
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
        for (key_head, output) in output.chunks_exact_mut(attention.group).enumerate() {
            let (queries, keys, values) = attention.visit(row, key_head);
            attention.attend::<V>(row, queries, keys, &mut weights);
            let strides = [attention.padded(row), 1];
            mix::<V>(Weights { data: &weights, strides }, values, output);
        }
    }
}

per_isa! {
    fn backward_hand<V>(attention: &Attention, dy: Rows, task: [usize; 2], sums: [&mut [f32]; 3]) {
        let ([key_head, hand], [dq, dk, dv]) = (task, sums);
        let Attention { head, group, visible, .. } = *attention;
        let (mut weights, mut dscores) = (Vec::new(), Vec::new());
        let rows = (hand..visible.len()).step_by(HANDS);
        for (row, dq) in rows.zip(dq.chunks_exact_mut(group)) {
            let (queries, keys, values) = attention.visit(row, key_head);
            let (stride, scale) = (attention.padded(row), attention.scale());
            let dy = &dy.row(row)[key_head * group..][..group];
            attention.attend::<V>(row, queries, keys, &mut weights);
            dscores.clear();
            dscores.resize(weights.len(), 0.0);
            dots::<V>(dy, values, &mut dscores, stride);
            for (dscores, weights) in dscores.chunks_mut(stride).zip(weights.chunks(stride)) {
                let mean = dot(weights, dscores);
                for (dscore, weight) in dscores.iter_mut().zip(weights) {
                    *dscore = (*dscore - mean) * weight * scale;
                }
            }
            mix::<V>(Weights { data: &dscores, strides: [stride, 1] }, keys, dq);
            scatter::<V>(Rows { data: &dscores, stride }, queries, &visible[row], dk, head);
            scatter::<V>(Rows { data: &weights, stride }, dy, &visible[row], dv, head);
        }
    }
}
