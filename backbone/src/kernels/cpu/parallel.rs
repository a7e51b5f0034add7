//! Splits work between threads. One task computes the whole of each output element, so the split
//! never affects a result. Work is counted roughly, in multiply-adds of a matrix product.

use std::ops::Range;

use super::thread_pool::run_tasks;

/// A task with less work than this is not worth handing to another thread.
const MIN_TASK_WORK: usize = 100_000;
/// A thread's share is split once it is larger than this, so that others can help a slow thread.
const LARGE_TASK_WORK: usize = 8_000_000;

/// How many tasks this much work should be split into.
pub(super) fn task_count(work: usize) -> usize {
    let threads = rayon::current_num_threads();
    let busy_threads = (work / MIN_TASK_WORK).clamp(1, threads);
    busy_threads * (work / (threads * LARGE_TASK_WORK)).clamp(1, 8)
}

/// The `index`th of `parts` nearly equal parts of `0..len`.
pub(super) fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

/// An output that tasks write disjoint parts of.
pub(super) struct SharedOutput<T>(*mut T);

// SAFETY: every `unsafe` block that dereferences the pointer keeps to its own part of the output.
unsafe impl<T: Send> Sync for SharedOutput<T> {}

impl<T> SharedOutput<T> {
    pub fn new(output: &mut [T]) -> Self {
        Self(output.as_mut_ptr())
    }

    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

/// Makes `N` matrices of the given widths, `block` rows at a time. `fill` is given those rows
/// set to zero, and `work` is the cost of one row.
pub(super) fn new_blocks<const N: usize>(
    rows: usize,
    block: usize,
    widths: [usize; N],
    work: usize,
    fill: impl Fn(Range<usize>, [&mut [f32]; N]) + Sync,
) -> [Vec<f32>; N] {
    // Zeroing up front would be serial, and would pull every line into the wrong core's cache.
    let mut outputs = widths.map(|width| Vec::<f32>::with_capacity(rows * width));
    let shared = outputs
        .each_mut()
        .map(|output| SharedOutput(output.as_mut_ptr()));
    parallel_for(rows.div_ceil(block), rows * work, |index| {
        let rows = index * block..rows.min((index + 1) * block);
        let slices = std::array::from_fn(|i| {
            let start = shared[i].at(rows.start * widths[i]);
            let len = rows.len() * widths[i];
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

/// Changes a matrix row by row. The last row may be short, and `work` is the cost of one row.
pub(super) fn edit_rows<T: Send>(
    data: &mut [T],
    width: usize,
    work: usize,
    edit: impl Fn(usize, &mut [T]) + Sync,
) {
    let len = data.len();
    let shared = SharedOutput::new(data);
    let rows = len.div_ceil(width);
    parallel_for(rows, rows * work, |row| {
        let start = row * width;
        // SAFETY: the row lies within `data`, which is borrowed, and belongs to this call alone.
        edit(row, unsafe {
            std::slice::from_raw_parts_mut(shared.at(start), width.min(len - start))
        });
    });
}

/// Calls `item` once for each of `0..count`, where `work` is the cost of all the calls together.
fn parallel_for(count: usize, work: usize, item: impl Fn(usize) + Sync) {
    let tasks = task_count(work).min(count);
    run_tasks(tasks, &|task| part(count, tasks, task).for_each(&item));
}
