//! The matrix product, on a right-hand side that is packed once.
//!
//! bf16 weights stay bf16 in memory and are widened in registers, which is exact: the result is
//! that of an f32 product, for half the memory traffic. An output element is summed in the same
//! order whatever rows it is batched with.

use std::ops::Range;

use super::Isa;
use super::lanes::{Lanes, per_isa, prefetch};
use super::parallel::{self, Shared};

/// The longest sum taken in one pass, so that a panel's part stays in the second-level cache.
const DEPTH: usize = 2048;
/// The elements of the left-hand side that one task sweeps, for the same reason.
const BLOCK: usize = 64 * 1024;
/// u32 words in a cache line.
const LINE: usize = 16;

/// A `[depth, columns]` matrix as panels two vectors wide, each contiguous and zero-padded.
pub(super) struct Panels {
    isa: Isa,
    words: Vec<u32>,
    /// Where the cache-line-aligned data starts in `words`.
    start: usize,
    pub depth: usize,
    pub columns: usize,
    /// Lanes in a vector.
    lanes: usize,
    /// Whether a word holds two bf16, of columns `lanes` apart, or one f32.
    pub bf16: bool,
}

per_isa! {
    fn tile_shape<V>() -> (usize, usize) {
        (V::ROWS, V::WIDTH)
    }
}

impl Panels {
    /// `bits(k, column)` is an element as f32 bits; with `bf16`, their low half must be zero.
    pub fn pack(
        isa: Isa,
        [depth, columns]: [usize; 2],
        bf16: bool,
        bits: impl Fn(usize, usize) -> u32 + Sync,
    ) -> Self {
        let lanes = tile_shape(isa).1;
        let stride = if bf16 { lanes } else { 2 * lanes };
        let len = columns.div_ceil(2 * lanes) * depth * stride;
        let mut words = vec![0u32; len + LINE];
        let start = words.as_ptr().align_offset(LINE * 4).min(LINE);
        let panels = &mut words[start..start + len];
        parallel::edit_rows(panels, depth * stride, depth * 512, |panel, words| {
            let first = panel * 2 * lanes;
            let width = (columns - first).min(2 * lanes);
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
            lanes,
            bf16,
        }
    }

    /// Words from one `k` to the next.
    fn stride(&self) -> usize {
        if self.bf16 {
            self.lanes
        } else {
            2 * self.lanes
        }
    }

    /// An element, as f32 bits.
    #[inline(always)]
    pub fn bits(&self, k: usize, column: usize) -> u32 {
        // `lanes` is a power of two, and a division here would dominate packing the transpose.
        let panel = column >> (self.lanes.trailing_zeros() + 1);
        let place = column & (self.stride() - 1);
        let word = self.words[self.start + (panel * self.depth + k) * self.stride() + place];
        match (self.bf16, column & self.lanes) {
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
        let blocks = rows.div_ceil((BLOCK / self.depth.min(DEPTH)).max(64));
        let panels = self.columns.div_ceil(2 * self.lanes);
        // A few rows cost as much as a tile of them: the time goes on reading the weights.
        let tasks = parallel::tasks(rows.max(tile_rows) * self.depth * self.columns);
        let groups = tasks.div_ceil(blocks);
        let groups = groups.next_multiple_of(tasks.min(2)).min(panels);
        let output = &Shared::new(output);
        super::crew::each(blocks * groups, &|task| {
            let tiles = parallel::part(tiles, blocks, task % blocks);
            let block = Block {
                left,
                strides,
                right: self,
                output,
                rows: tiles.start * tile_rows..rows.min(tiles.end * tile_rows),
                panels: parallel::part(panels, groups, task / blocks),
            };
            multiply_block(self.isa, &block);
        });
    }
}

/// One task's rectangle of the output.
struct Block<'a> {
    left: &'a [f32],
    strides: [usize; 2],
    right: &'a Panels,
    output: &'a Shared<f32>,
    rows: Range<usize>,
    panels: Range<usize>,
}

struct Tile {
    left: *const f32,
    strides: [usize; 2],
    right: *const u32,
    depth: usize,
    output: *mut f32,
    output_stride: usize,
    columns: usize,
    /// This tile's share of the next panel, fetched meanwhile at `ahead_step` bytes per `k`.
    ahead: *const u8,
    ahead_step: usize,
}

per_isa! {
    fn multiply_block<V>(block: &Block) {
        let Block { left, strides, right, .. } = *block;
        let tiles = block.rows.len().div_ceil(V::ROWS);
        let panel_words = right.depth * right.stride();
        let ahead_step = (right.stride() * 4).div_ceil(tiles);
        for k in (0..right.depth).step_by(DEPTH) {
            let depth = DEPTH.min(right.depth - k);
            for panel in block.panels.clone() {
                let first = panel * 2 * V::WIDTH;
                let words = &right.words[right.start + panel * panel_words + k * right.stride()..];
                let next = words.as_ptr().wrapping_add(panel_words).cast::<u8>();
                for index in 0..tiles {
                    // Even tiles: a last one of a row or two would leave the multipliers idle.
                    let rows = parallel::part(block.rows.len(), tiles, index);
                    let row = block.rows.start + rows.start;
                    let tile = Tile {
                        left: left[row * strides[0] + k * strides[1]..].as_ptr(),
                        strides,
                        right: words.as_ptr(),
                        depth,
                        output: block.output.at(row * right.columns + first),
                        output_stride: right.columns,
                        columns: (right.columns - first).min(2 * V::WIDTH),
                        ahead: next.wrapping_add(index * depth * ahead_step),
                        ahead_step,
                    };
                    // SAFETY: `multiply` checked the bounds of `left`, panels are padded to full
                    // width, and this rectangle of the output is this task's alone.
                    unsafe {
                        if right.bf16 {
                            multiply_rows::<V, true>(&tile, rows.len());
                        } else {
                            multiply_rows::<V, false>(&tile, rows.len());
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// As [`multiply_tile`], with `rows` from 1 to 8.
#[inline(always)]
unsafe fn multiply_rows<V: Lanes, const BF16: bool>(tile: &Tile, rows: usize) {
    // SAFETY: the caller's.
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
unsafe fn multiply_tile<V: Lanes, const BF16: bool, const ROWS: usize>(tile: &Tile) {
    // SAFETY: the caller's.
    unsafe {
        let mut sums = [[V::splat(0.0); 2]; ROWS];
        for k in 0..tile.depth {
            prefetch(tile.ahead.wrapping_add(k * tile.ahead_step));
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
                let mut ragged = [0f32; 32];
                low.store(ragged.as_mut_ptr());
                high.store(ragged.as_mut_ptr().add(V::WIDTH));
                for (column, sum) in ragged[..tile.columns].iter().enumerate() {
                    *output.add(column) += sum;
                }
            }
        }
    }
}
