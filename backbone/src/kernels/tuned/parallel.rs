//! Splitting work between threads. Every output element is computed whole by one task, so the
//! split never shows in a result.

use std::ops::Range;

use super::crew::each;

/// Work, in rough multiply-adds of a matrix product, below which a task is not worth handing over.
const LEAST_WORK: usize = 100_000;
/// Work above which a thread's share is cut up, so that a slow thread's rest can be taken from it.
const AMPLE_WORK: usize = 8_000_000;

/// Into how many tasks to cut this much work.
pub(super) fn tasks(work: usize) -> usize {
    let threads = rayon::current_num_threads();
    let busy = (work / LEAST_WORK).clamp(1, threads);
    busy * (work / (threads * AMPLE_WORK)).clamp(1, 8)
}

/// The `index`th of `parts` nearly equal parts of `0..len`.
pub(super) fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

/// An output that tasks write disjoint parts of.
pub(super) struct Shared<T>(*mut T);

// SAFETY: those who dereference the pointer keep to disjoint parts.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub fn new(output: &mut [T]) -> Self {
        Self(output.as_mut_ptr())
    }

    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

/// Makes `N` matrices of the given widths, `block` rows at a time. `fill` gets those rows zeroed;
/// `work` is the cost of one row.
pub(super) fn new_blocks<const N: usize>(
    rows: usize,
    block: usize,
    widths: [usize; N],
    work: usize,
    fill: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
) -> [Vec<f32>; N] {
    // Zeroing up front would be serial, and would pull every line into the wrong core's cache.
    let mut outputs = widths.map(|width| Vec::<f32>::with_capacity(rows * width));
    let shared = outputs.each_mut().map(|output| Shared(output.as_mut_ptr()));
    each_of(rows.div_ceil(block), rows * work, |index| {
        let rows = index * block..rows.min((index + 1) * block);
        let slices = std::array::from_fn(|i| {
            let (start, len) = (shared[i].at(rows.start * widths[i]), rows.len() * widths[i]);
            // SAFETY: the rows lie within the capacity, belong to this call alone, and are
            // initialised before a reference to them is made.
            unsafe {
                start.write_bytes(0, len);
                std::slice::from_raw_parts_mut(start, len)
            }
        });
        fill(rows, slices);
    });
    for (output, width) in outputs.iter_mut().zip(widths) {
        // SAFETY: every row was initialised above.
        unsafe { output.set_len(rows * width) };
    }
    outputs
}

/// [`new_blocks`], one row at a time.
pub(super) fn new_rows<const N: usize>(
    rows: usize,
    widths: [usize; N],
    work: usize,
    fill: impl Fn(usize, [&mut [f32]; N]) + Sync,
) -> [Vec<f32>; N] {
    new_blocks(rows, 1, widths, work, |rows, outputs| {
        fill(rows.start, outputs)
    })
}

/// Changes a matrix row by row; the last may be short. `work` is the cost of one row.
pub(super) fn edit_rows<T: Send>(
    data: &mut [T],
    width: usize,
    work: usize,
    edit: impl Fn(usize, &mut [T]) + Sync,
) {
    let (len, shared) = (data.len(), Shared::new(data));
    let rows = len.div_ceil(width);
    each_of(rows, rows * work, |row| {
        let start = row * width;
        // SAFETY: the row lies within `data`, which is borrowed, and belongs to this call alone.
        edit(row, unsafe {
            std::slice::from_raw_parts_mut(shared.at(start), width.min(len - start))
        });
    });
}

/// Calls `item` once for each of `0..count`, which cost `work` in all.
fn each_of(count: usize, work: usize, item: impl Fn(usize) + Sync) {
    let tasks = tasks(work).min(count);
    each(tasks, &|task| part(count, tasks, task).for_each(&item));
}
