//! The rotary embedding and attention on a GPU.

use std::sync::Arc;

use bytemuck::cast_slice;
use candle_core::{Result, bail};

use super::linear::operand;
use super::tiles::{Lists, TILE, rows_by_tile, slots_by_tile};
use crate::kernels::arguments::{Ancestry, Attended, Direction, Heads, Rotation};
use crate::kernels::gpu::{Gpu, GpuTensor, Precision, Table, arguments};
use crate::kernels::tensor::DeviceTensor;
use crate::model::layer::Scoring;

/// The widths of a head that the kernels are compiled for. A narrower head is padded with zeros.
const HEAD_WIDTHS: [usize; 3] = [64, 128, 256];

macro_rules! kernel_names {
    ($name:literal) => {
        [kernel_names!($name, "bf16"), kernel_names!($name, "f32")]
    };
    ($name:literal, $type:literal) => {
        [
            concat!($name, "_", $type, "_64"),
            concat!($name, "_", $type, "_128"),
            concat!($name, "_", $type, "_256"),
        ]
    };
}

/// About as many warps as a large GPU runs at once.
const WARPS_TO_FILL: usize = 2048;
const MAX_WARPS: usize = 8;

/// Some [`Lists`] on the device, and the slot of each row.
struct Tiles {
    table: Table<3>,
    count: usize,
    warps: usize,
}

impl Tiles {
    fn new(gpu: &Arc<Gpu>, lists: &Lists, slots: &[u32], warps: usize) -> Result<Self> {
        let Lists { starts, entries } = lists;
        // The entries come last, so that the other addresses stay the same as they grow.
        let parts = [cast_slice(slots), cast_slice(starts), cast_slice(entries)];
        Ok(Self {
            table: Table::new(gpu, parts)?,
            count: starts.len() - 1,
            warps,
        })
    }
}

pub(crate) struct GpuMask {
    heads: Heads,
    tile_queries: usize,
    of_queries: Tiles,
    of_slots: Option<Tiles>,
}

impl GpuMask {
    pub(super) fn new(
        gpu: &Arc<Gpu>,
        ancestry: Ancestry,
        heads: Heads,
        has_backward: bool,
    ) -> Result<Self> {
        let group = heads.queries / heads.keys;
        let queries = ancestry.nodes.len() * heads.queries;
        // Decoding has few queries and long lists. Smaller tiles and more warps then fill the device.
        let tile_queries = (queries * MAX_WARPS / WARPS_TO_FILL).max(group).min(TILE);
        let warps = (WARPS_TO_FILL * tile_queries / queries).clamp(1, MAX_WARPS);
        let slots = Vec::from_iter(ancestry.nodes.iter().map(|&node| node as u32));
        let of_queries = slots_by_tile(ancestry, group, tile_queries);
        let of_slots = has_backward.then(|| {
            let lists = rows_by_tile(ancestry);
            // A prefix that every row shares has a list many times as long as the others.
            let lengths = lists.starts.windows(2).map(|ends| ends[1] - ends[0]);
            let longest = lengths.max().unwrap_or(0) as usize;
            let warps = longest * WARPS_TO_FILL / (lists.entries.len() * heads.keys);
            Tiles::new(gpu, &lists, &[], warps.clamp(1, MAX_WARPS))
        });
        Ok(Self {
            heads,
            tile_queries,
            of_queries: Tiles::new(gpu, &of_queries, &slots, warps)?,
            of_slots: of_slots.transpose()?,
        })
    }

    /// `tensors` are the matrices of the struct `Attention`.
    fn launch(
        &self,
        names: [[&'static str; 3]; 2],
        tiles: &Tiles,
        (gpu, tensors): (&Gpu, [Option<&GpuTensor>; 10]),
        scoring: Scoring,
    ) -> Result<()> {
        let head_dim = scoring.head_dim;
        let fits = |&width: &usize| head_dim <= width && head_dim.is_multiple_of(2);
        let Some(width) = HEAD_WIDTHS.iter().position(fits) else {
            bail!("on a GPU a head's width must be even and at most 256, and it is {head_dim}");
        };
        let [_, starts, entries] = tiles.table.addresses;
        let group = self.heads.queries / self.heads.keys;
        let arguments = arguments![
            tensors,
            [starts, entries],
            [head_dim, group, self.tile_queries],
            [scoring.scale, scoring.cap.unwrap_or(0.0)],
        ];
        let kernel = names[usize::from(gpu.precision == Precision::F32)][width];
        let grid = [tiles.count, self.heads.keys];
        gpu.launch(kernel, grid, 32 * tiles.warps, arguments)
    }
}

pub(super) fn rope(
    [q, k, v]: [GpuTensor; 3],
    rotation: &Rotation<GpuTensor>,
    direction: Direction,
    cache: Option<(&[GpuTensor; 2], &GpuMask)>,
) -> Result<[GpuTensor; 3]> {
    let cached = cache.map_or([None; 2], |(cached, _)| cached.each_ref().map(Some));
    let slots = cache.map_or(0, |(_, mask)| mask.of_queries.table.addresses[0]);
    let sign: f32 = match direction {
        Direction::Forward => 1.0,
        Direction::Backward => -1.0,
    };
    let Rotation { cos, sin, head_dim } = rotation;
    let arguments = arguments![[&q, &k, &v], cached, [cos, sin], slots, head_dim, sign];
    let [rows, queries] = q.size();
    let pairs = (queries + k.size()[1] * if cache.is_some() { 2 } else { 1 }) / 2;
    let threads = pairs.next_multiple_of(32).min(256);
    q.gpu()
        .launch("rope", [rows, pairs.div_ceil(threads)], threads, arguments)?;
    Ok(match cache {
        Some(([keys, values], _)) => [q, keys.clone(), values.clone()],
        None => [q, k, v],
    })
}

pub(super) fn forward(
    [q, k, v]: &[GpuTensor; 3],
    mask: &GpuMask,
    scoring: Scoring,
) -> Result<Attended<GpuTensor>> {
    let gpu = q.gpu();
    let (q, k, v) = (operand(q)?, operand(k)?, operand(v)?);
    let y = GpuTensor::new(gpu, q.size(), gpu.precision)?;
    let Heads { queries, keys } = mask.heads;
    let log_sums = GpuTensor::new(gpu, [keys, q.size()[0] * queries / keys], Precision::F32)?;
    let mut tensors = [None; 10];
    tensors[..4].copy_from_slice(&[&q, &k, &v, &y].map(Some));
    tensors[8] = Some(&log_sums);
    let names = kernel_names!("attention");
    mask.launch(names, &mask.of_queries, (gpu, tensors), scoring)?;
    Ok(Attended {
        y,
        log_sums: Some(log_sums),
    })
}

pub(super) fn backward(
    dy: &GpuTensor,
    [q, k, v]: &[GpuTensor; 3],
    Attended { y, log_sums }: &Attended<GpuTensor>,
    mask: &GpuMask,
    scoring: Scoring,
) -> Result<[GpuTensor; 3]> {
    let (Some(of_slots), Some(log_sums)) = (&mask.of_slots, log_sums) else {
        bail!("this pass was not made to run backward");
    };
    let gpu = dy.gpu();
    let (q, k, v, dy) = (operand(q)?, operand(k)?, operand(v)?, operand(dy)?);
    let widths = [&q, &k, &v].map(|x| x.size()[1]);
    let all = GpuTensor::new(gpu, [q.size()[0], widths.iter().sum()], gpu.precision)?;
    let [dq, dk, dv] = all.split_columns(widths);
    let deltas = GpuTensor::new(gpu, log_sums.size(), Precision::F32)?;
    let tensors = [&q, &k, &v, y, &dy, &dq, &dk, &dv, log_sums, &deltas].map(Some);
    for (names, tiles) in [
        (kernel_names!("attention_dq"), &mask.of_queries),
        (kernel_names!("attention_dkv"), of_slots),
    ] {
        mask.launch(names, tiles, (gpu, tensors), scoring)?;
    }
    Ok([dq, dk, dv])
}
