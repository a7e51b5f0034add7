//! Small numeric helpers.

use serde_json::Value;

pub fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Knuth's linear congruential generator, so that a random test is the same every time.
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) % bound
    }
}

/// The values of the f32 tensors in a safetensors file that are `wanted`, end to end.
pub fn tensor_values(file: &[u8], wanted: impl Fn(&str) -> bool) -> Vec<f64> {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let header: serde_json::Map<_, _> = serde_json::from_slice(header).unwrap();
    let tensors = header.iter().filter(|(name, _)| wanted(name));
    tensors
        .flat_map(|(_, tensor)| {
            let [start, end] = [0, 1].map(|end| number(&tensor["data_offsets"][end]) as usize);
            data[start..end].chunks(4)
        })
        .map(|value| f32::from_le_bytes(value.try_into().unwrap()).into())
        .collect()
}
