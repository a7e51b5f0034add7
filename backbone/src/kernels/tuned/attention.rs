//! Attention on the token tree: a row visits its ancestors' slots and no others.

use super::Isa;
use super::lanes::{Lanes, per_isa};
use super::parallel;
use super::vectors::{Rows, dot, dots, exp, max, mix, scatter, sum};

pub(super) struct Attention<'a> {
    q: Rows<'a>,
    k: Rows<'a>,
    v: Rows<'a>,
    visible: &'a [Vec<u32>],
    head: usize,
}

impl<'a> Attention<'a> {
    pub fn new([q, k, v]: [Rows<'a>; 3], visible: &'a [Vec<u32>], head: usize) -> Self {
        Self {
            q,
            k,
            v,
            visible,
            head,
        }
    }

    fn heads(&self) -> usize {
        self.q.stride / self.head
    }

    /// Query heads per key head.
    fn group(&self) -> usize {
        self.q.stride / self.k.stride
    }

    fn scale(&self) -> f32 {
        1.0 / (self.head as f32).sqrt()
    }

    /// The cost of one row of one head, on average.
    fn work(&self) -> usize {
        let visits: usize = self.visible.iter().map(Vec::len).sum();
        4 * self.head * visits / self.visible.len()
    }

    /// The columns of `q`, `k` and `v` that a query head reads.
    #[inline(always)]
    fn of_head(&self, index: usize) -> [Rows<'a>; 3] {
        let key_index = index / self.group();
        [(self.q, index), (self.k, key_index), (self.v, key_index)].map(|(rows, index)| Rows {
            data: &rows.data[index * self.head..],
            stride: rows.stride,
        })
    }

    pub fn forward(&self, isa: Isa) -> Vec<f32> {
        let work = self.work() * self.heads();
        let [output] = parallel::new_rows(self.visible.len(), [self.q.stride], work, |row, [y]| {
            forward_row(isa, self, row, y);
        });
        output
    }

    /// The gradients of `q`, `k` and `v`.
    pub fn backward(&self, isa: Isa, dy: &[f32]) -> [Vec<f32>; 3] {
        let (rows, head) = (self.visible.len(), self.head);
        let slots = self.k.data.len() / self.k.stride;
        // Many rows add to one slot, so a task is a whole head, with gradients of its own.
        let lens = [rows, slots, slots];
        let work = 3 * rows * self.work();
        let by_head = parallel::new_rows(self.heads(), lens.map(|len| len * head), work, |i, d| {
            backward_head(isa, self, dy, i, d);
        });
        let groups = [1, self.group(), self.group()];
        std::array::from_fn(|i| {
            let width = self.q.stride / groups[i];
            let [gradient] = parallel::new_rows(lens[i], [width], 16 * width, |row, [sums]| {
                for (index, of_head) in by_head[i].chunks_exact(lens[i] * head).enumerate() {
                    let sums = &mut sums[index / groups[i] * head..][..head];
                    for (sum, term) in sums.iter_mut().zip(&of_head[row * head..]) {
                        *sum += term;
                    }
                }
            });
            gradient
        })
    }
}

/// Room for one weight per visible slot, padded so that the loops over it have no scalar tail.
#[inline(always)]
fn padded(visible: &[u32]) -> usize {
    visible.len().next_multiple_of(16)
}

/// Fills `weights`, which is [`padded`], with the softmax of the scores.
#[inline(always)]
fn attend<V: Lanes>(query: &[f32], keys: Rows, visible: &[u32], scale: f32, weights: &mut [f32]) {
    let (scores, padding) = weights.split_at_mut(visible.len());
    dots::<V>(query, keys, visible, scores);
    padding.fill(f32::NEG_INFINITY);
    let top = max(weights);
    for lanes in weights.as_chunks_mut::<16>().0 {
        for weight in lanes {
            *weight = exp((*weight - top) * scale);
        }
    }
    let share = 1.0 / sum(weights);
    for weight in weights {
        *weight *= share;
    }
}

per_isa! {
    fn forward_row<V>(attention: &Attention, row: usize, output: &mut [f32]) {
        let visible = &attention.visible[row];
        let mut weights = vec![0.0; padded(visible)];
        for (index, output) in output.chunks_exact_mut(attention.head).enumerate() {
            let [q, k, v] = attention.of_head(index);
            let query = q.get(row as u32, attention.head);
            attend::<V>(query, k, visible, attention.scale(), &mut weights);
            mix::<V>(&weights, v, visible, output);
        }
    }
}

per_isa! {
    fn backward_head<V>(attention: &Attention, dy: &[f32], index: usize, gradients: [&mut [f32]; 3]) {
        let [dq, dk, dv] = gradients;
        let [q, k, v] = attention.of_head(index);
        let (head, scale) = (attention.head, attention.scale());
        let (mut weights, mut dscores) = (Vec::new(), Vec::new());
        for (row, (visible, dq)) in attention.visible.iter().zip(dq.chunks_exact_mut(head)).enumerate() {
            weights.resize(padded(visible), 0.0);
            dscores.resize(padded(visible), 0.0);
            let query = q.get(row as u32, head);
            let dy = &dy[row * q.stride + index * head..][..head];
            attend::<V>(query, k, visible, scale, &mut weights);
            dots::<V>(dy, v, visible, &mut dscores[..visible.len()]);
            let mean = dot(&weights, &dscores);
            for (dscore, weight) in dscores.iter_mut().zip(&weights) {
                *dscore = (*dscore - mean) * weight * scale;
            }
            mix::<V>(&dscores, k, visible, dq);
            scatter::<V>(&dscores, query, visible, dk);
            scatter::<V>(&weights, dy, visible, dv);
        }
    }
}
