//! The device to compute on, and the limits on how much it works on at once.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    /// This only parses the name. [`Device::check`] tells whether the device can be used.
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
            Error::Input(format!("`{text}` is not a device: use auto, cpu or cuda:N"))
        })
    }
}

impl Device {
    /// The first GPU if this build can use it, and otherwise the CPU.
    pub fn auto() -> Self {
        Self::Cuda(0).check().unwrap_or(Self::Cpu)
    }

    /// The device, if this build and this machine can use it.
    pub fn check(self) -> Result<Self> {
        match self {
            Self::Cpu => Ok(self),
            Self::Cuda(_) if !cfg!(feature = "cuda") => Err(Error::Input(format!(
                "this build cannot use {self}; build it with `--features cuda`"
            ))),
            Self::Cuda(index) => open_gpu(index).map(|_| self),
        }
    }
}

pub(crate) fn open_gpu(index: usize) -> Result<candle_core::Device> {
    candle_core::Device::new_cuda(index)
        .map_err(|error| Error::Input(format!("cannot use cuda:{index}: {error}")))
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// Limits on working memory. Only `activation_bytes` may depend on the free memory, because the
/// chunks decide the order in which a gradient is summed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
            Device::Cuda(_) => (16384, 4096),
        };
        Self {
            batch_tokens,
            chunk_tokens,
            recompute: false,
            activation_bytes: 0,
        }
    }
}
