//! DeBERTa-v3's disentangled attention, which also scores each token against its distance to the other.

use candle_core::{Device, Result, Tensor};

use crate::model::keys::Keys;

#[derive(Clone, Copy)]
pub(super) struct RelativePositions {
    /// The table of distances has twice as many rows.
    pub buckets: usize,
    max_distance: usize,
}

impl RelativePositions {
    /// Takes only the settings that every DeBERTa-v3 has.
    pub fn parse(keys: Keys, positions: usize) -> std::result::Result<Self, String> {
        let json = keys.json;
        let terms = json["pos_att_type"].to_string().to_lowercase();
        let supported = [
            ("relative_attention", json["relative_attention"] == true),
            ("share_att_key", json["share_att_key"] == true),
            ("norm_rel_ebd", json["norm_rel_ebd"] == "layer_norm"),
            (
                "pos_att_type",
                terms.contains("c2p") && terms.contains("p2c"),
            ),
            (
                "conv_kernel_size",
                json["conv_kernel_size"].as_u64() < Some(1),
            ),
        ];
        if let Some((key, _)) = supported.iter().find(|(_, is_supported)| !is_supported) {
            return keys.refuse(key);
        }
        let max_distance = json["max_relative_positions"]
            .as_u64()
            .filter(|&max| max > 0);
        Ok(Self {
            buckets: keys.size("position_buckets", 1 << 16)?,
            max_distance: max_distance.map_or(positions, |max| max as usize),
        })
    }

    /// The table's row for a query that comes `distance` tokens after its key. Near distances have a
    /// row each, and far ones share rows on a logarithmic scale.
    fn row(self, distance: i64) -> u32 {
        let middle = (self.buckets / 2) as f32;
        let mut bucket = distance.abs() as f32;
        if bucket > middle {
            let range = ((self.max_distance - 1) as f32 / middle).ln();
            bucket = ((bucket / middle).ln() / range * (middle - 1.0)).ceil() + middle;
        }
        let buckets = self.buckets as f32;
        (bucket * distance.signum() as f32 + buckets).clamp(0.0, 2.0 * buckets - 1.0) as u32
    }

    /// What is added to the scores `[heads, queries, keys]`. The tokens' queries and keys are
    /// `[heads, tokens, size]`, and the table's are `[heads, 2 * buckets, size]`.
    pub fn scores(self, [q, k]: [&Tensor; 2], [table_q, table_k]: &[Tensor; 2]) -> Result<Tensor> {
        let (heads, tokens, _) = q.dims3()?;
        let range = || 0..tokens as i64;
        let rows = range().flat_map(|query| range().map(move |key| self.row(query - key)));
        let rows = Tensor::from_iter(rows, &Device::Cpu)?.reshape((tokens, tokens))?;
        let pick = |x: &Tensor, table: &Tensor, rows: &Tensor| {
            let rows = rows.expand((heads, tokens, tokens))?.contiguous()?;
            x.matmul(&table.t()?)?.gather(&rows, 2)
        };
        pick(q, table_k, &rows)? + pick(k, table_q, &rows.t()?)?.t()?
    }
}
