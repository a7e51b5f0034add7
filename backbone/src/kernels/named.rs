//! A gradient's or an optimizer's tensors, which stay on the device that made them.

use std::sync::Arc;

use candle_core::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::gpu::{Gpu, GpuTensors};
use crate::error::is_out_of_memory;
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
    /// The tensors of parts that have no name in common. Those of several devices meet on the host.
    pub fn join(parts: Vec<Self>) -> Result<Self> {
        if let [only] = &parts[..] {
            return Ok(only.clone());
        }
        let mut all = Tensors::new();
        for part in parts {
            all.extend(part.to_host()?);
        }
        Ok(Self::Host(all))
    }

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

    fn to_gpu(&self, gpu: &Arc<Gpu>) -> Result<GpuTensors> {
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
            _ if self.names().is_empty() => return Ok(other.clone()),
            _ if other.names().is_empty() => return Ok(self.clone()),
            Self::Gpu(own) => match other.to_gpu(own.gpu()).and_then(|other| own.plus(&other)) {
                Err(error) if is_out_of_memory(&error) => {}
                sum => return sum.map(Self::Gpu),
            },
            Self::Host(_) => {}
        }
        let both = self
            .to_host()?
            .into_iter()
            .zip(other.to_host()?.into_values());
        let sums = both.map(|((name, own), other)| Ok((name, (own + other)?)));
        sums.collect::<Result<_>>().map(Self::Host)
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
