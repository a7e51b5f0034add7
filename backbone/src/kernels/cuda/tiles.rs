//! The lists that tell attention's blocks what to read. Each takes time in proportion to its length.

use crate::kernels::arguments::Ancestry;

/// The vectors that a warp multiplies at once.
pub(super) const TILE: usize = 16;

/// Tile `i` has the entries `starts[i]..starts[i + 1]`, each an index and a mask.
pub(super) struct Lists {
    pub starts: Vec<u32>,
    pub entries: Vec<[u32; 2]>,
}

/// For each tile of queries, the slots that any of them sees, each with a bit for the tile's rows that
/// do. A row has `group` queries.
pub(super) fn slots_by_tile(ancestry: Ancestry, group: usize, tile_queries: usize) -> Lists {
    let Ancestry {
        parents,
        positions,
        nodes,
        window,
    } = ancestry;
    let queries = nodes.len() * group;
    let mut lists = Lists {
        starts: vec![0],
        entries: Vec::new(),
    };
    // By node. The highest bit marks one that a path has reached.
    let mut masks = vec![0u32; parents.len()];
    const REACHED: u32 = 1 << 31;
    let (mut path, mut branches) = (Vec::new(), Vec::new());
    for first in (0..queries).step_by(tile_queries) {
        let rows = &nodes[first / group..queries.min(first + tile_queries).div_ceil(group)];
        // Each row's branch goes up as far as no earlier row has been.
        for (bit, &node) in rows.iter().enumerate() {
            let start = path.len();
            let mut next = Some(node);
            while let Some(node) = next.filter(|&node| masks[node] == 0) {
                masks[node] = REACHED;
                path.push(node);
                next = (positions[node] > 0).then(|| parents[node] as usize);
            }
            masks[node] |= 1 << bit;
            branches.push(start..path.len());
        }
        // A branch hangs from an earlier one, so in this order children come before their parents.
        let deepest = rows.iter().map(|&row| positions[row]).max().unwrap_or(0);
        for &node in branches.drain(..).rev().flat_map(|branch| &path[branch]) {
            let mut mask = std::mem::take(&mut masks[node]) & !REACHED;
            if positions[node] > 0 {
                masks[parents[node] as usize] |= mask;
            }
            if deepest as usize >= window {
                for (bit, &row) in rows.iter().enumerate() {
                    let distance = positions[row].saturating_sub(positions[node]);
                    mask &= !(u32::from(distance as usize >= window) << bit);
                }
            }
            if mask != 0 {
                lists.entries.push([node as u32, mask]);
            }
        }
        path.clear();
        lists.starts.push(lists.entries.len() as u32);
    }
    lists
}

/// For each tile of slots, the rows that see any of them, each with a bit for those that it sees. The
/// rows must be all the nodes in order, with a parent before its children.
pub(super) fn rows_by_tile(ancestry: Ancestry) -> Lists {
    let Ancestry {
        parents,
        positions,
        window,
        ..
    } = ancestry;
    // By node: itself and its ancestors in its own tile, and its nearest ancestor outside that.
    let mut within: Vec<(u32, Option<usize>)> = Vec::new();
    let mut tiles = vec![Vec::new(); parents.len().div_ceil(TILE)];
    for (row, &position) in positions.iter().enumerate() {
        let (above, outside) = match (position > 0).then(|| parents[row] as usize) {
            Some(parent) if parent / TILE == row / TILE => within[parent],
            parent => (0, parent),
        };
        within.push((above | 1 << (row % TILE), outside));
        let mut next = Some(row);
        while let Some(node) = next {
            let room = window.saturating_sub((position - positions[node]) as usize);
            if room == 0 {
                break;
            }
            let mut mask;
            (mask, next) = within[node];
            // The lowest bits are the farthest ancestors.
            while mask.count_ones() as usize > room {
                mask &= mask - 1;
            }
            tiles[node / TILE].push([row as u32, mask]);
        }
    }
    let mut starts = vec![0];
    for (index, tile) in tiles.iter().enumerate() {
        starts.push(starts[index] + tile.len() as u32);
    }
    Lists {
        starts,
        entries: tiles.concat(),
    }
}
