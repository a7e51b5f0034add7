//! The parts that an encoder is made of, and reading them from its files.
//!
//! Products with weights use the backbone's own kernels, in which no row depends on its batch.

use std::collections::BTreeMap;
use std::path::PathBuf;

use candle_core::{D, DType, Device, Tensor};

use crate::Result;
use crate::io::ModelFiles;
use crate::io::safetensors::mmap;
use crate::kernels::{CpuKernels, Direction, Input, Kernels, LinearCall};

pub(super) type Matrix = <CpuKernels as Kernels>::Matrix;

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Gelu,
    GeluTanh,
    Relu,
    Tanh,
}

impl Activation {
    pub fn apply(self, x: &Tensor) -> candle_core::Result<Tensor> {
        match self {
            Self::Gelu => x.gelu_erf(),
            Self::GeluTanh => x.gelu(),
            Self::Relu => x.relu(),
            Self::Tanh => x.tanh(),
        }
    }
}

pub(super) struct Dense {
    weight: Matrix,
    bias: Option<Tensor>,
}

impl Dense {
    pub fn new(weight: &Tensor, bias: Option<Tensor>) -> Result<Self> {
        let weight = CpuKernels::fastest().load_matrix(weight)?;
        Ok(Self { weight, bias })
    }

    pub fn apply(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let call = LinearCall {
            bias: self.bias.as_ref(),
            ..LinearCall::new(Input::Plain(x), &self.weight, Direction::Forward)
        };
        Ok(CpuKernels::fastest().linear(call)?.0)
    }
}

pub(super) struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    eps: f64,
}

impl LayerNorm {
    pub fn apply(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let centred = x.broadcast_sub(&x.mean_keepdim(1)?)?;
        let deviation = (centred.sqr()?.mean_keepdim(1)? + self.eps)?.sqrt()?;
        let normed = centred.broadcast_div(&deviation)?;
        normed
            .broadcast_mul(&self.weight)?
            .broadcast_add(&self.bias)
    }
}

pub(super) fn softmax(scores: &Tensor) -> candle_core::Result<Tensor> {
    let exps = scores
        .broadcast_sub(&scores.max_keepdim(D::Minus1)?)?
        .exp()?;
    exps.broadcast_div(&exps.sum_keepdim(D::Minus1)?)
}

/// `[rows, heads * size]` as `[heads, rows, size]`.
pub(super) fn split_heads(x: &Tensor, heads: usize) -> candle_core::Result<Tensor> {
    let by_head = x.reshape((x.dim(0)?, heads, ()))?;
    by_head.transpose(0, 1)?.contiguous()
}

/// An encoder's tensors by name.
pub(super) struct Checkpoint<'a> {
    files: &'a ModelFiles,
    /// Each tensor's name in its file, and that file.
    tensors: BTreeMap<String, (String, PathBuf)>,
}

impl<'a> Checkpoint<'a> {
    /// A model with a head has `prefix` before the names in its body, and a bare one does not.
    pub fn open(files: &'a ModelFiles, prefix: &str) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for path in files.shards()?.into_values() {
            for (stored, _) in mmap(&path)?.tensors() {
                // The first BERT checkpoints have TensorFlow's names for a norm's parameters.
                let name = (stored.strip_prefix(prefix).unwrap_or(&stored))
                    .replace("LayerNorm.gamma", "LayerNorm.weight")
                    .replace("LayerNorm.beta", "LayerNorm.bias");
                tensors.insert(name, (stored, path.clone()));
            }
        }
        Ok(Self { files, tensors })
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let lacks = || self.files.error(format!("the weights lack {name}"));
        let (stored, path) = self.tensors.get(name).ok_or_else(lacks)?;
        let tensor = mmap(path)?.load(stored, &Device::Cpu)?;
        if tensor.dims() != shape || !tensor.dtype().is_float() {
            return Err(self.files.error(format!(
                "{stored} is {:?} of shape {:?}, but config.json calls for floats of shape {shape:?}",
                tensor.dtype(),
                tensor.dims()
            )));
        }
        Ok(tensor.to_dtype(DType::F32)?)
    }

    fn row(&self, name: &str, width: usize) -> Result<Tensor> {
        Ok(self.tensor(name, &[width])?.unsqueeze(0)?)
    }

    pub fn dense(&self, name: &str, outputs: usize, inputs: usize) -> Result<Dense> {
        let weight = self.tensor(&format!("{name}.weight"), &[outputs, inputs])?;
        Dense::new(&weight, Some(self.row(&format!("{name}.bias"), outputs)?))
    }

    pub fn norm(&self, name: &str, width: usize, eps: f64) -> Result<LayerNorm> {
        Ok(LayerNorm {
            weight: self.row(&format!("{name}.weight"), width)?,
            bias: self.row(&format!("{name}.bias"), width)?,
            eps,
        })
    }
}
