//! A policy's worth of tensors in one buffer, so that one launch or one copy deals with them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::{Device, Result, Tensor, bail};

use super::driver::Precision;
use super::launch::{Arguments, arguments};
use super::queue::Gpu;
use super::tensor::{GpuTensor, copy_each};
use crate::io::safetensors::Tensors;
use crate::kernels::arguments::{AdamStep, Scaled};

/// Each tensor's shape, and its first element. They are laid out in the order of their names.
type Layout = BTreeMap<String, (Vec<usize>, usize)>;

#[derive(Clone)]
pub(crate) struct GpuTensors {
    /// One row of f32.
    flat: GpuTensor,
    layout: Arc<Layout>,
}

impl GpuTensors {
    fn new(gpu: &Arc<Gpu>, shapes: impl Iterator<Item = (String, Vec<usize>)>) -> Result<Self> {
        let mut layout: Layout = shapes.map(|(name, shape)| (name, (shape, 0))).collect();
        let mut count = 0;
        for (shape, first) in layout.values_mut() {
            *first = count;
            count += shape.iter().product::<usize>();
        }
        Ok(Self {
            flat: GpuTensor::new(gpu, [1, count], Precision::F32)?,
            layout: Arc::new(layout),
        })
    }

    pub fn pack(
        gpu: &Arc<Gpu>,
        tensors: &[(String, Vec<usize>, Scaled<GpuTensor>)],
    ) -> Result<Self> {
        let shapes = tensors
            .iter()
            .map(|(name, shape, _)| (name.clone(), shape.clone()));
        let all = Self::new(gpu, shapes)?;
        let copies = tensors
            .iter()
            .filter_map(|(name, _, from)| Some((all.get(name)?, &from.tensor, from.scale)));
        copy_each(gpu, &Vec::from_iter(copies))?;
        Ok(all)
    }

    pub fn upload(gpu: &Arc<Gpu>, tensors: &Tensors) -> Result<Self> {
        let shapes = tensors
            .iter()
            .map(|(name, tensor)| (name.clone(), tensor.dims().to_vec()));
        let all = Self::new(gpu, shapes)?;
        for (to, from) in all
            .names()
            .filter_map(|name| all.get(name))
            .zip(tensors.values())
        {
            to.write(from)?;
        }
        Ok(all)
    }

    pub fn zeros_like(&self) -> Result<Self> {
        Ok(Self {
            flat: GpuTensor::zeros(self.gpu(), [1, self.flat.elements()], Precision::F32)?,
            layout: self.layout.clone(),
        })
    }

    fn undefined_like(&self) -> Result<Self> {
        Ok(Self {
            flat: GpuTensor::new(self.gpu(), [1, self.flat.elements()], Precision::F32)?,
            layout: self.layout.clone(),
        })
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        self.flat.gpu()
    }

    pub fn is_on(&self, gpu: &Arc<Gpu>) -> bool {
        Arc::ptr_eq(self.gpu(), gpu)
    }

    pub fn bytes(&self) -> usize {
        self.flat.elements() * size_of::<f32>()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.layout.keys()
    }

    pub fn get(&self, name: &str) -> Option<GpuTensor> {
        let (shape, first) = self.layout.get(name)?;
        let (&columns, rows) = shape.split_last()?;
        Some(self.flat.carve(*first, [rows.iter().product(), columns]))
    }

    /// The tensors share one allocation.
    pub fn to_host(&self) -> Result<Tensors> {
        let flat = Tensor::from_vec(self.flat.read::<f32>()?, self.flat.elements(), &Device::Cpu)?;
        let tensors = self.layout.iter().map(|(name, (shape, first))| {
            let elements = flat.narrow(0, *first, shape.iter().product())?;
            Ok((name.clone(), elements.reshape(&shape[..])?))
        });
        tensors.collect()
    }

    fn blocks(&self) -> usize {
        self.flat.elements().div_ceil(1024).clamp(1, 1024)
    }

    /// Runs a kernel whose struct starts with a pointer to each of `all`, and their length.
    fn launch(kernel: &'static str, all: &[&Self], constants: &[f32]) -> Result<()> {
        let count = all[0].flat.elements();
        if all.iter().any(|each| each.flat.elements() != count) {
            bail!("`{kernel}` was given tensors of other weights");
        }
        let mut arguments = Arguments::default();
        all.iter()
            .for_each(|each| arguments.push(each.flat.address));
        arguments.push(count as u64);
        constants.iter().for_each(|each| arguments.push(each));
        all[0]
            .gpu()
            .launch(kernel, [all[0].blocks(), 1], 256, arguments)
    }

    pub fn norm(&self) -> Result<f64> {
        let by_block = GpuTensor::new(self.gpu(), [self.blocks(), 2], Precision::F32)?;
        let count = self.flat.elements() as u64;
        let arguments = arguments![by_block.address, self.flat.address, count];
        self.gpu()
            .launch("sum_of_squares", [self.blocks(), 1], 256, arguments)?;
        Ok(by_block.read::<f64>()?.iter().sum::<f64>().sqrt())
    }

    pub fn plus(&self, other: &Self) -> Result<Self> {
        let sum = self.undefined_like()?;
        Self::launch("add_gradients", &[&sum, self, other], &[])?;
        Ok(sum)
    }

    /// The weights and their two moments after a step with this gradient.
    pub fn adamw(&self, [weights, first, second]: &[Self; 3], step: AdamStep) -> Result<[Self; 3]> {
        let like = Self::undefined_like;
        let new = [like(self)?, like(self)?, like(self)?];
        let all = [&new[0], &new[1], &new[2], weights, first, second, self];
        let constants = [
            step.clip,
            step.rates[0],
            step.rates[1],
            step.step_size,
            step.correction2_sqrt,
            step.eps,
        ];
        Self::launch("adamw", &all, &constants)?;
        Ok(new)
    }
}
