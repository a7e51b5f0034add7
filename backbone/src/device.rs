//! The devices to compute on, and the limits on how much they work on at once.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::kernels::gpu::Gpu;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    /// This only parses the name. [`Devices::check`] tells whether the device can be used.
    fn from_str(text: &str) -> Result<Self> {
        let device = match text.to_lowercase().as_str() {
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            text => text
                .strip_prefix("cuda:")
                .and_then(|index| index.parse::<u16>().ok())
                .map(|index| Self::Cuda(index.into())),
        };
        device.ok_or_else(|| {
            Error::Input(format!(
                "`{text}` is not a device: use cpu or cuda:N, or auto alone"
            ))
        })
    }
}

impl Device {
    /// The first GPU if this is a CUDA build and the machine has one, and otherwise the CPU. A GPU that
    /// cannot be used is still chosen, so that the user hears why.
    pub fn auto() -> Self {
        match gpu_count() {
            Ok(0) => Self::Cpu,
            _ => Self::Cuda(0),
        }
    }
}

#[cfg(feature = "cuda")]
use crate::kernels::gpu::{Nvidia, gpu_count};

#[cfg(feature = "cuda")]
pub(crate) fn open_gpu(index: usize) -> Result<Arc<Gpu>> {
    let refuse = |cause: String| Error::Input(format!("cannot use cuda:{index}: {cause}"));
    match gpu_count().map_err(|error| refuse(error.to_string()))? {
        0 => return Err(refuse("no NVIDIA GPU or driver was found".to_owned())),
        count if index >= count => {
            return Err(refuse(format!("the last GPU is cuda:{}", count - 1)));
        }
        _ => {}
    }
    let driver = Nvidia::open(index).map_err(|error| refuse(error.to_string()))?;
    let precision = driver.precision();
    Ok(Gpu::new(driver, precision))
}

#[cfg(not(feature = "cuda"))]
fn gpu_count() -> Result<usize> {
    Ok(0)
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn open_gpu(index: usize) -> Result<Arc<Gpu>> {
    Err(Error::Input(format!(
        "this build cannot use cuda:{index}; build it with `--features cuda`"
    )))
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// The devices of one worker, which divide each model's layers among them. There is at least one, and
/// either all are GPUs or none is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Devices(Vec<Device>);

impl From<Device> for Devices {
    fn from(device: Device) -> Self {
        Self(vec![device])
    }
}

impl FromStr for Devices {
    type Err = Error;

    /// Names with `+` between them.
    fn from_str(text: &str) -> Result<Self> {
        let names = text.split('+').map(|name| name.trim().parse());
        let devices = Self(names.collect::<Result<_>>()?);
        match devices
            .0
            .iter()
            .all(|&each| (each == Device::Cpu) == devices.is_cpu())
        {
            true => Ok(devices),
            false => Err(Error::Input(format!(
                "`{text}` splits a model between the CPU and a GPU; it can be split only among GPUs"
            ))),
        }
    }
}

impl Devices {
    /// The first `count` GPUs, or the CPU that many times.
    pub fn first(count: usize, are_gpus: bool) -> Self {
        let device = |index| {
            if are_gpus {
                Device::Cuda(index)
            } else {
                Device::Cpu
            }
        };
        Self((0..count.max(1)).map(device).collect())
    }

    pub fn each(&self) -> &[Device] {
        &self.0
    }

    pub fn is_cpu(&self) -> bool {
        self.0[0] == Device::Cpu
    }

    /// The devices, if this build and this machine can use them.
    pub fn check(self) -> Result<Self> {
        for (position, &device) in self.0.iter().enumerate() {
            if !self.is_cpu() && self.0[..position].contains(&device) {
                let cause =
                    format!("`{self}` names {device} twice; number the GPUs, as in cuda:0+cuda:1");
                return Err(Error::Input(cause));
            }
        }
        for device in &self.0 {
            if let Device::Cuda(index) = *device {
                open_gpu(index)?;
            }
        }
        Ok(self)
    }
}

impl fmt::Display for Devices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Device::to_string)).join("+"))
    }
}

/// Limits on working memory. The chunks decide the order in which a gradient is summed, so on the CPU
/// only `activation_bytes` may depend on the free memory. A GPU lowers the others until they fit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchLimits {
    /// The most KV cache slots in one sampling batch, not counting its first sequence.
    pub batch_tokens: usize,
    /// The most tokens in one chunk of training, not counting its first sequence.
    pub chunk_tokens: usize,
    /// Whether to keep only each layer's input, and run the layer again in the backward pass.
    pub recompute: bool,
    /// The most memory for activations that sampling keeps for the update. It must be 0 on a GPU.
    pub activation_bytes: usize,
}

impl BatchLimits {
    pub fn default_for(device: Device) -> Self {
        let (batch_tokens, chunk_tokens) = match device {
            Device::Cpu => (8192, 512),
            Device::Cuda(_) => (262_144, 8192),
        };
        Self {
            batch_tokens,
            chunk_tokens,
            recompute: false,
            activation_bytes: 0,
        }
    }

    /// The limits to try for sampling, starting with these.
    pub(crate) fn smaller_batches(self) -> impl Iterator<Item = Self> {
        halvings(self.batch_tokens).map(move |batch_tokens| Self {
            batch_tokens,
            ..self
        })
    }

    /// The same for training. If even one sequence is too much, it starts again with `recompute`.
    pub(crate) fn smaller_chunks(self) -> impl Iterator<Item = Self> {
        let modes = [self.recompute]
            .into_iter()
            .chain((!self.recompute).then_some(true));
        modes.flat_map(move |recompute| {
            halvings(self.chunk_tokens).map(move |chunk_tokens| Self {
                chunk_tokens,
                recompute,
                ..self
            })
        })
    }
}

fn halvings(tokens: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(tokens), |&tokens| (tokens > 1).then_some(tokens / 2))
}
