//! Rounds a weight matrix to 8 or 4 bits, in llama.cpp's formats Q8_0 and Q4_0.

use candle_core::{DType, Device, Result, Tensor};
use half::f16;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::layer::{EMBEDDING, LM_HEAD, Projection};

/// How many neighbouring inputs of one output share a scale. A row's last block may be shorter.
pub(crate) const BLOCK: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Quantization {
    Q8_0,
    Q4_0,
}

impl Quantization {
    /// The format of one of a model's matrices. Errors in the embedding and the head cost most, and a
    /// router's can change which expert is chosen, so these keep more bits, as in llama.cpp.
    pub(crate) fn of_matrix(self, name: &str) -> Option<Self> {
        if name.ends_with(&format!(".{}.weight", Projection::Router.name())) {
            None
        } else if name == EMBEDDING || name == LM_HEAD {
            Some(Self::Q8_0)
        } else {
            Some(self)
        }
    }

    pub(crate) fn bits(self) -> usize {
        match self {
            Self::Q8_0 => 8,
            Self::Q4_0 => 4,
        }
    }

    /// With the scales, which the kernels hold as f32.
    pub(crate) fn bytes_per_weight(self) -> f64 {
        self.bits() as f64 / 8.0 + size_of::<f32>() as f64 / BLOCK as f64
    }

    /// Fills in `integers`, and returns their scale.
    fn round(self, weights: &[f32], integers: &mut [i8]) -> f32 {
        let larger = |a: f32, &b: &f32| if b.abs() > a.abs() { b } else { a };
        let extreme = weights.iter().fold(0.0, larger);
        let scale = match self {
            Self::Q8_0 => extreme.abs() / 127.0,
            Self::Q4_0 => extreme / -8.0,
        };
        let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
        for (integer, weight) in integers.iter_mut().zip(weights) {
            *integer = match self {
                Self::Q8_0 => (weight * inverse).round() as i8,
                Self::Q4_0 => ((weight * inverse + 8.5) as i8).min(15) - 8,
            };
        }
        // Rounding must not hide a damaged weight.
        if weights.iter().any(|weight| weight.is_nan()) {
            return f32::NAN;
        }
        f16::from_f32(scale).to_f32()
    }
}

/// A matrix on the host, of which each weight is an integer times its block's scale.
pub(crate) struct QuantizedWeights {
    pub format: Quantization,
    pub outputs: usize,
    pub inputs: usize,
    /// `[outputs, inputs]`
    pub integers: Vec<i8>,
    /// `[outputs, blocks]`
    pub scales: Vec<f32>,
}

impl QuantizedWeights {
    pub fn new(weight: &Tensor, format: Quantization) -> Result<Self> {
        let (outputs, inputs) = weight.dims2()?;
        let blocks = inputs.div_ceil(BLOCK);
        let mut integers = vec![0; outputs * inputs];
        let mut scales = vec![0.0; outputs * blocks];
        let rows = integers.par_chunks_mut(inputs);
        let rows = rows.zip(scales.par_chunks_mut(blocks)).enumerate();
        rows.try_for_each(|(row, (integers, scales))| -> Result<()> {
            let weights: Vec<f32> = weight.get(row)?.to_dtype(DType::F32)?.to_vec1()?;
            let blocks = weights.chunks(BLOCK).zip(integers.chunks_mut(BLOCK));
            for (scale, (weights, integers)) in scales.iter_mut().zip(blocks) {
                *scale = format.round(weights, integers);
            }
            Ok(())
        })?;
        Ok(Self {
            format,
            outputs,
            inputs,
            integers,
            scales,
        })
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        let rows = self.integers.chunks(self.inputs);
        let blocks = rows.flat_map(|row| row.chunks(BLOCK)).zip(&self.scales);
        let weights = blocks
            .flat_map(|(block, scale)| block.iter().map(move |&each| f32::from(each) * scale));
        Tensor::from_vec(weights.collect(), (self.outputs, self.inputs), &Device::Cpu)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::quantized::{GgmlDType, QTensor};

    use super::*;

    #[test]
    fn the_rounding_is_that_of_candles_ggml_formats() -> Result<()> {
        let weights = (0..5 * 64).map(|i| {
            if i < 32 {
                0.0
            } else {
                (i as f32).powi(2).sin()
            }
        });
        let weight = Tensor::from_vec(weights.collect(), (5, 64), &Device::Cpu)?;
        for (format, ggml) in [
            (Quantization::Q8_0, GgmlDType::Q8_0),
            (Quantization::Q4_0, GgmlDType::Q4_0),
        ] {
            let ours = QuantizedWeights::new(&weight, format)?.to_tensor()?;
            let theirs = QTensor::quantize(&weight, ggml)?.dequantize(&Device::Cpu)?;
            assert_eq!(ours.to_vec2::<f32>()?, theirs.to_vec2::<f32>()?);
            assert_ne!(ours.to_vec2::<f32>()?, weight.to_vec2::<f32>()?);
        }
        Ok(())
    }
}
