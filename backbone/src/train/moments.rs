//! AdamW's moments, on the host or on a GPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::{Device, Tensor};

use crate::Result;
use crate::kernels::gpu::GpuTensors;

/// By parameter. A clone shares them until one takes a step.
pub(super) type HostMoments = BTreeMap<String, Arc<[Vec<f32>; 2]>>;

/// The first and the second.
#[derive(Clone)]
pub(super) enum Moments {
    Host(HostMoments),
    Gpu {
        moments: [GpuTensors; 2],
        /// The last step's result, which is kept so that nothing has to copy it back to the GPU.
        _weights: Arc<GpuTensors>,
    },
}

impl Default for Moments {
    fn default() -> Self {
        Self::Host(HostMoments::new())
    }
}

impl Moments {
    pub fn to_host(&self) -> Result<HostMoments> {
        let [first, second] = match self {
            Self::Host(moments) => return Ok(moments.clone()),
            Self::Gpu { moments, .. } => moments,
        };
        let both = first
            .to_host()?
            .into_iter()
            .zip(second.to_host()?.into_values());
        both.map(|((name, first), second)| {
            Ok((name, Arc::new([to_vec(&first)?, to_vec(&second)?])))
        })
        .collect()
    }

    /// On the same GPU as `gradient`.
    pub fn to_gpu(&self, gradient: &GpuTensors) -> Result<[GpuTensors; 2]> {
        if let Self::Gpu { moments, .. } = self
            && moments[0].is_on(gradient.gpu())
        {
            return Ok(moments.clone());
        }
        let host = self.to_host()?;
        let upload = |index: usize| -> candle_core::Result<_> {
            if host.is_empty() {
                return gradient.zeros_like();
            }
            let tensors = host.iter().map(|(name, moments)| {
                Ok((
                    name.clone(),
                    Tensor::new(&moments[index][..], &Device::Cpu)?,
                ))
            });
            GpuTensors::upload(
                gradient.gpu(),
                &tensors.collect::<candle_core::Result<_>>()?,
            )
        };
        Ok([upload(0)?, upload(1)?])
    }
}

pub(super) fn to_vec(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}
