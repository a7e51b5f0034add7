//! Direct access to the memory of candle's host tensors.

use std::cell::Cell;
use std::ops::{Deref, Range};

use candle_core::{
    CpuStorage, Device, InplaceOp1, Layout, Result, Storage, Tensor, WithDType, bail,
};

use super::small_matmul::Rows;

/// A read lock on a contiguous host tensor.
pub(super) struct View<S> {
    storage: S,
    range: Range<usize>,
    width: usize,
}

pub(super) fn view(tensor: &Tensor) -> Result<View<impl Deref<Target = Storage> + '_>> {
    let (storage, layout) = tensor.storage_and_layout();
    Ok(View {
        storage,
        range: element_range(layout)?,
        width: tensor.dim(candle_core::D::Minus1)?,
    })
}

fn element_range(layout: &Layout) -> Result<Range<usize>> {
    match layout.contiguous_offsets() {
        Some((start, end)) => Ok(start..end),
        None => bail!("the CPU kernels need contiguous tensors"),
    }
}

impl<S: Deref<Target = Storage>> View<S> {
    pub fn elements<T: WithDType>(&self) -> Result<&[T]> {
        match &*self.storage {
            Storage::Cpu(storage) => Ok(&storage.as_slice()?[self.range.clone()]),
            _ => bail!("the CPU kernels need host tensors"),
        }
    }

    pub fn rows(&self) -> Result<Rows<'_>> {
        Ok(Rows {
            data: self.elements()?,
            stride: self.width,
        })
    }
}

/// Shadows each named tensor with its [`Rows`], and holds the read lock until the scope ends.
/// The caller must import [`view`].
macro_rules! borrow_rows {
    ($($name:ident),+) => {
        $(let $name = view($name)?;
        let $name = $name.rows()?;)+
    };
}
pub(super) use borrow_rows;

/// Overwrites a tensor's elements.
pub(super) fn edit_in_place(tensor: Tensor, change: impl FnOnce(&mut [f32])) -> Result<Tensor> {
    // candle calls the operation through `&self`, so the closure waits in a `Cell`.
    struct Edit<F>(Cell<Option<F>>);
    impl<F: FnOnce(&mut [f32])> InplaceOp1 for Edit<F> {
        fn name(&self) -> &'static str {
            "edit"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            let (CpuStorage::F32(data), Some(change)) = (storage, self.0.take()) else {
                bail!("the CPU kernels need f32 activations")
            };
            change(&mut data[element_range(layout)?]);
            Ok(())
        }
    }
    tensor.inplace_op1(&Edit(Cell::new(Some(change))))?;
    Ok(tensor)
}

pub(super) fn to_tensor(data: Vec<f32>, rows: usize) -> Result<Tensor> {
    let width = data.len() / rows;
    Tensor::from_vec(data, (rows, width), &Device::Cpu)
}
