//! The matrix product, on a right-hand side that is packed once.
//!
//! bf16 weights stay bf16 in memory and are widened in registers, which is exact: the result is
//! that of an f32 product, for half the memory traffic. An output element is summed in the same
//! order whatever rows it is batched with.

use std::ops::Range;

use super::parallel::{self, SharedOutput};
use super::simd::{Isa, SimdVector, per_isa, prefetch};
use super::thread_pool::run_tasks;

/// The most terms that are summed in one pass, so that this part of a panel stays in the L2 cache.
pub(super) const MAX_DEPTH: usize = 2048;
/// How many elements of the left-hand side one task works on, so that they too stay in that cache.
const BLOCK_ELEMENTS: usize = 64 * 1024;
/// The number of u32 words in a cache line.
const CACHE_LINE: usize = 16;

/// A `[depth, columns]` matrix, stored as panels of columns. Each panel is two SIMD vectors wide,
/// contiguous, and padded with zeros.
pub(crate) struct PackedMatrix {
    isa: Isa,
    words: Vec<u32>,
    /// Where the cache-line-aligned data starts in `words`.
    start: usize,
    pub depth: usize,
    pub columns: usize,
    vector_width: usize,
    /// If true, a word holds two bf16 whose columns are `vector_width` apart. If not, it holds one
    /// f32.
    pub bf16: bool,
}

per_isa! {
    pub(super) fn tile_shape<V>() -> (usize, usize) {
        (V::ROWS, V::WIDTH)
    }
}

impl PackedMatrix {
    /// `bits(k, column)` gives an element as f32 bits. With `bf16`, the low 16 bits must be zero.
    pub(super) fn pack(
        isa: Isa,
        [depth, columns]: [usize; 2],
        bf16: bool,
        bits: impl Fn(usize, usize) -> u32 + Sync,
    ) -> Self {
        let vector_width = tile_shape(isa).1;
        let stride = if bf16 { vector_width } else { 2 * vector_width };
        let len = columns.div_ceil(2 * vector_width) * depth * stride;
        let mut words = vec![0u32; len + CACHE_LINE];
        let start = words.as_ptr().align_offset(CACHE_LINE * 4).min(CACHE_LINE);
        let panels = &mut words[start..start + len];
        parallel::edit_rows(panels, depth * stride, depth * 512, |panel, words| {
            let first = panel * 2 * vector_width;
            let width = (columns - first).min(2 * vector_width);
            for (k, words) in words.chunks_exact_mut(stride).enumerate() {
                let shift = if bf16 { 16 } else { 0 };
                for (i, word) in words.iter_mut().take(width).enumerate() {
                    *word = bits(k, first + i) >> shift;
                }
                for (i, word) in (stride..width).zip(words) {
                    *word |= bits(k, first + i);
                }
            }
        });
        Self {
            isa,
            words,
            start,
            depth,
            columns,
            vector_width,
            bf16,
        }
    }

    /// The number of words in one row of a panel.
    fn stride(&self) -> usize {
        if self.bf16 {
            self.vector_width
        } else {
            2 * self.vector_width
        }
    }

    /// An element, as f32 bits.
    #[inline(always)]
    pub fn bits(&self, k: usize, column: usize) -> u32 {
        // The width is a power of two. A division here would dominate packing the transpose.
        let panel = column >> (self.vector_width.trailing_zeros() + 1);
        let offset = column & (self.stride() - 1);
        let word = self.words[self.start + (panel * self.depth + k) * self.stride() + offset];
        match (self.bf16, column & self.vector_width) {
            (false, _) => word,
            (true, 0) => word << 16,
            (true, _) => word & 0xffff_0000,
        }
    }

    /// `output += left * self`, where element `(row, k)` of `left` lies at
    /// `row * strides[0] + k * strides[1]`.
    pub fn multiply(&self, left: &[f32], strides: [usize; 2], output: &mut [f32]) {
        let rows = output.len() / self.columns;
        assert!(rows > 0 && (rows - 1) * strides[0] + (self.depth - 1) * strides[1] < left.len());
        let tile_rows = tile_shape(self.isa).0;
        let tiles = rows.div_ceil(tile_rows);
        let blocks = rows.div_ceil((BLOCK_ELEMENTS / self.depth.min(MAX_DEPTH)).max(64));
        let panels = self.columns.div_ceil(2 * self.vector_width);
        // A few rows cost as much as a whole tile, because most of the time goes on reading
        // weights.
        let tasks = parallel::task_count(rows.max(tile_rows) * self.depth * self.columns);
        let groups = tasks.div_ceil(blocks);
        let groups = groups.next_multiple_of(tasks.min(2)).min(panels);
        let product = Product {
            left,
            strides,
            output: &SharedOutput::new(output),
            columns: self.columns,
        };
        run_tasks(blocks * groups, &|task| {
            let tiles = parallel::part(tiles, blocks, task % blocks);
            let rows = tiles.start * tile_rows..rows.min(tiles.end * tile_rows);
            for k in (0..self.depth).step_by(MAX_DEPTH) {
                for index in parallel::part(panels, groups, task / blocks) {
                    let start = self.start + (index * self.depth + k) * self.stride();
                    let words = self.words[start..].as_ptr();
                    let panel = Panel {
                        index,
                        depth: k..self.depth.min(k + MAX_DEPTH),
                        words,
                        bf16: self.bf16,
                        next: words.wrapping_add(self.depth * self.stride()).cast(),
                        next_stride: 4 * self.stride(),
                    };
                    // SAFETY: the bounds of `left` were checked above, panels are padded to full
                    // width, and this rectangle of the output is this task's alone.
                    unsafe { product.add_panel(self.isa, rows.clone(), &panel) };
                }
            }
        });
    }
}

/// The left-hand side of a product, and its output.
pub(super) struct Product<'a> {
    pub left: &'a [f32],
    pub strides: [usize; 2],
    pub output: &'a SharedOutput<f32>,
    pub columns: usize,
}

/// Some rows of one panel of the right-hand side.
pub(super) struct Panel {
    pub index: usize,
    pub depth: Range<usize>,
    pub words: *const u32,
    pub bf16: bool,
    /// What to prefetch meanwhile, and how many bytes of it for each row.
    pub next: *const u8,
    pub next_stride: usize,
}

impl Product<'_> {
    /// # Safety
    /// `left` and the output must have `rows`, and the panel's words all of its rows at full width.
    /// No other thread may use these rows of the panel's columns of the output.
    pub unsafe fn add_panel(&self, isa: Isa, rows: Range<usize>, panel: &Panel) {
        multiply_panel(isa, self, rows, panel);
    }
}

/// The part of the output that is summed in registers: a few rows of one panel.
struct Tile {
    left: *const f32,
    strides: [usize; 2],
    right: *const u32,
    depth: usize,
    output: *mut f32,
    output_stride: usize,
    columns: usize,
    /// The part of the next panel that this tile prefetches, at `prefetch_step` bytes per `k`.
    prefetch_from: *const u8,
    prefetch_step: usize,
}

per_isa! {
    fn multiply_panel<V>(product: &Product, rows: Range<usize>, panel: &Panel) {
        let Product { left, strides, output, columns } = *product;
        let tiles = rows.len().div_ceil(V::ROWS);
        let prefetch_step = panel.next_stride.div_ceil(tiles);
        let first = panel.index * 2 * V::WIDTH;
        let depth = panel.depth.len();
        for index in 0..tiles {
            // The tiles are of nearly equal height, because a last tile of one or two rows would
            // leave the multipliers idle.
            let part = parallel::part(rows.len(), tiles, index);
            let row = rows.start + part.start;
            let tile = Tile {
                left: left[row * strides[0] + panel.depth.start * strides[1]..].as_ptr(),
                strides,
                right: panel.words,
                depth,
                output: output.at(row * columns + first),
                output_stride: columns,
                columns: (columns - first).min(2 * V::WIDTH),
                prefetch_from: panel.next.wrapping_add(index * depth * prefetch_step),
                prefetch_step,
            };
            // SAFETY: the caller of `add_panel` promises that the tile is valid.
            unsafe {
                if panel.bf16 {
                    multiply_rows::<V, true>(&tile, part.len());
                } else {
                    multiply_rows::<V, false>(&tile, part.len());
                }
            }
        }
    }
}

/// # Safety
/// The requirements are those of [`multiply_tile`], and `rows` must be from 1 to 8.
#[inline(always)]
unsafe fn multiply_rows<V: SimdVector, const BF16: bool>(tile: &Tile, rows: usize) {
    // SAFETY: the caller promises what `multiply_tile` requires for this many rows.
    unsafe {
        match rows {
            1 => multiply_tile::<V, BF16, 1>(tile),
            2 => multiply_tile::<V, BF16, 2>(tile),
            3 => multiply_tile::<V, BF16, 3>(tile),
            4 => multiply_tile::<V, BF16, 4>(tile),
            5 => multiply_tile::<V, BF16, 5>(tile),
            6 => multiply_tile::<V, BF16, 6>(tile),
            7 => multiply_tile::<V, BF16, 7>(tile),
            _ => multiply_tile::<V, BF16, 8>(tile),
        }
    }
}

/// # Safety
/// The tile's pointers must cover `ROWS` rows of its depth and columns, and the processor must
/// have `V`'s instructions.
#[inline(always)]
unsafe fn multiply_tile<V: SimdVector, const BF16: bool, const ROWS: usize>(tile: &Tile) {
    // SAFETY: every access lies within the tile, which the caller promises is valid.
    unsafe {
        let mut sums = [[V::splat(0.0); 2]; ROWS];
        for k in 0..tile.depth {
            prefetch(tile.prefetch_from.wrapping_add(k * tile.prefetch_step));
            let right = if BF16 {
                V::load_pairs(tile.right.add(k * V::WIDTH))
            } else {
                let right = tile.right.add(k * 2 * V::WIDTH).cast::<f32>();
                [V::load(right), V::load(right.add(V::WIDTH))]
            };
            for (row, sums) in sums.iter_mut().enumerate() {
                let left = V::splat(*tile.left.add(row * tile.strides[0] + k * tile.strides[1]));
                sums[0] = left.mul_add(right[0], sums[0]);
                sums[1] = left.mul_add(right[1], sums[1]);
            }
        }
        for (row, [low, high]) in sums.into_iter().enumerate() {
            let output = tile.output.add(row * tile.output_stride);
            if tile.columns == 2 * V::WIDTH {
                let second = output.add(V::WIDTH);
                V::load(output).add(low).store(output);
                V::load(second).add(high).store(second);
            } else {
                let mut partial = [0f32; 32];
                low.store(partial.as_mut_ptr());
                high.store(partial.as_mut_ptr().add(V::WIDTH));
                for (column, sum) in partial[..tile.columns].iter().enumerate() {
                    *output.add(column) += sum;
                }
            }
        }
    }
}
