//! Splitting work between threads. Every output element is computed whole by one task, so the
//! split never shows in a result.

use std::ops::Range;

use rayon::prelude::*;

/// Work, in rough multiply-adds of a matrix product, below which a task is not worth handing over.
const LEAST_WORK: usize = 200_000;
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

pub(super) fn each(count: usize, task: impl Fn(usize) + Sync + Send) {
    if count == 1 {
        task(0);
    } else {
        (0..count).into_par_iter().with_max_len(1).for_each(task);
    }
}

/// An output that tasks write disjoint parts of.
#[derive(Clone, Copy)]
pub(super) struct Shared(*mut f32);

// SAFETY: those who dereference the pointer keep to disjoint parts.
unsafe impl Sync for Shared {}
// SAFETY: as above.
unsafe impl Send for Shared {}

impl Shared {
    pub fn new(output: &mut [f32]) -> Self {
        Self(output.as_mut_ptr())
    }

    pub fn at(self, offset: usize) -> *mut f32 {
        self.0.wrapping_add(offset)
    }
}

/// Makes `N` matrices of the given widths, row by row. `fill` gets each row zeroed; `work` is the
/// cost of one call.
pub(super) fn new_rows<const N: usize>(
    rows: usize,
    widths: [usize; N],
    work: usize,
    fill: impl Fn(usize, [&mut [f32]; N]) + Sync,
) -> [Vec<f32>; N] {
    // Zeroing up front would be serial, and would pull every line into the wrong core's cache.
    let mut outputs = widths.map(|width| Vec::<f32>::with_capacity(rows * width));
    let shared = outputs.each_mut().map(|output| Shared(output.as_mut_ptr()));
    let count = tasks(rows * work).min(rows);
    each(count, |task| {
        for row in part(rows, count, task) {
            let slices = std::array::from_fn(|i| {
                let start = shared[i].at(row * widths[i]);
                // SAFETY: the row lies within the capacity, belongs to this task alone, and is
                // initialised before a reference to it is made.
                unsafe {
                    start.write_bytes(0, widths[i]);
                    std::slice::from_raw_parts_mut(start, widths[i])
                }
            });
            fill(row, slices);
        }
    });
    for (output, width) in outputs.iter_mut().zip(widths) {
        // SAFETY: every row was initialised above.
        unsafe { output.set_len(rows * width) };
    }
    outputs
}

/// Changes a matrix row by row; `work` is the cost of one call.
pub(super) fn edit_rows<T: Send>(
    data: &mut [T],
    width: usize,
    work: usize,
    edit: impl Fn(usize, &mut [T]) + Sync,
) {
    let rows = data.len() / width;
    let rows_per_task = rows.div_ceil(tasks(rows * work)).max(1);
    let task = |(index, chunk): (usize, &mut [T])| {
        for (offset, row) in chunk.chunks_mut(width).enumerate() {
            edit(index * rows_per_task + offset, row);
        }
    };
    if rows_per_task >= rows {
        task((0, data));
    } else {
        data.par_chunks_mut(rows_per_task * width)
            .enumerate()
            .for_each(task);
    }
}
