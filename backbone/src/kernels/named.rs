//! A gradient's or an optimizer's tensors, which stay on the device that made them.

use std::sync::Arc;

use candle_core::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::gpu::{Gpu, GpuTensors};
use crate::io::safetensors::{Tensors, serde_tensors};

/// All are f32. Clones share their memory.
#[derive(Clone)]
pub(crate) enum NamedTensors {
    Host(Tensors),
    Gpu(GpuTensors),
}

impl Default for NamedTensors {
    fn default() -> Self {
        Self::Host(Tensors::new())
    }
}

impl NamedTensors {
    /// In ascending order.
    pub fn names(&self) -> Vec<&String> {
        match self {
            Self::Host(tensors) => tensors.keys().collect(),
            Self::Gpu(tensors) => tensors.names().collect(),
        }
    }

    pub fn to_host(&self) -> Result<Tensors> {
        match self {
            Self::Host(tensors) => Ok(tensors.clone()),
            Self::Gpu(tensors) => tensors.to_host(),
        }
    }

    pub fn to_gpu(&self, gpu: &Arc<Gpu>) -> Result<GpuTensors> {
        match self {
            Self::Gpu(tensors) if tensors.is_on(gpu) => Ok(tensors.clone()),
            _ => GpuTensors::upload(gpu, &self.to_host()?),
        }
    }

    /// The Euclidean norm over all the tensors.
    pub fn norm(&self) -> Result<f64> {
        let tensors = match self {
            Self::Host(tensors) => tensors,
            Self::Gpu(tensors) => return tensors.norm(),
        };
        let mut squares = 0.0;
        for tensor in tensors.values() {
            let values = tensor.flatten_all()?.to_vec1::<f32>()?;
            squares += values.iter().map(|&g| f64::from(g).powi(2)).sum::<f64>();
        }
        Ok(squares.sqrt())
    }

    /// Either both have the same names, or one has none.
    pub fn plus(&self, other: &Self) -> Result<Self> {
        match self {
            _ if self.names().is_empty() => Ok(other.clone()),
            _ if other.names().is_empty() => Ok(self.clone()),
            Self::Gpu(own) => own.plus(&other.to_gpu(own.gpu())?).map(Self::Gpu),
            Self::Host(own) => {
                let sums = other.to_host()?.into_iter().map(|(name, tensor)| {
                    let sum = (&own[&name] + tensor)?;
                    Ok((name, sum))
                });
                sums.collect::<Result<_>>().map(Self::Host)
            }
        }
    }
}

impl Serialize for NamedTensors {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serde_tensors::serialize(&self.to_host().map_err(ser::Error::custom)?, serializer)
    }
}

impl<'de> Deserialize<'de> for NamedTensors {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        serde_tensors::deserialize(deserializer).map(Self::Host)
    }
}
