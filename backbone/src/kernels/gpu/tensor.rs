//! A matrix in a GPU's memory. Ranges and transposes are views, and cost no launch.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{D, DType, Device, Result, Storage, Tensor, bail};
use half::bf16;
use half::slice::HalfFloatSliceExt;

use super::driver::{Command, Operand, Precision};
use super::launch::{Argument, Arguments, Table, arguments};
use super::queue::{Buffer, Gpu};
use crate::kernels::tensor::DeviceTensor;

/// The elements that a thread loads at once.
const VECTOR: usize = 8;

#[derive(Clone)]
pub(crate) struct GpuTensor {
    buffer: Arc<Buffer>,
    pub address: u64,
    size: [usize; 2],
    /// In elements.
    strides: [usize; 2],
    pub precision: Precision,
}

/// As a `Matrix`.
impl Argument for GpuTensor {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.push(self.address);
        arguments.push([self.size, self.strides]);
        arguments.push([self.precision == Precision::F32, self.is_aligned()].map(u32::from));
    }
}

impl Argument for Option<&GpuTensor> {
    fn append_to(&self, arguments: &mut Arguments) {
        match self {
            Some(tensor) => arguments.push(tensor),
            None => arguments.push([0u64; 4]),
        }
    }
}

/// A block that gives each thread one vector of a row, or a few.
pub(crate) fn row_threads(columns: usize) -> usize {
    columns.div_ceil(VECTOR).next_multiple_of(32).min(256)
}

/// Sets `c` to `a b`, or adds that to it. The columns of `c` must be neighbours.
pub(crate) fn gemm(c: &GpuTensor, a: &GpuTensor, b: &GpuTensor, accumulates: bool) -> Result<()> {
    // To BLAS, a row-major matrix is its own transpose. So it is asked for `cᵀ = bᵀ aᵀ`.
    let operand = |x: &GpuTensor| {
        let is_transposed = x.strides[1] != 1;
        let major = usize::from(is_transposed);
        Operand {
            address: x.address,
            leading: x.strides[major].max(x.size[1 - major]),
            is_transposed,
            precision: x.precision,
        }
    };
    c.gpu().submit(Command::Gemm {
        mnk: [c.size[1], c.size[0], a.size[1]],
        abc: [b, a, c].map(operand),
        accumulates,
    })
}

/// Makes each copy `to = from * scale`, all in one launch.
pub(crate) fn copy_each(gpu: &Arc<Gpu>, copies: &[(GpuTensor, &GpuTensor, f64)]) -> Result<()> {
    let Some(largest) = copies.iter().map(|(to, ..)| to.elements()).max() else {
        return Ok(());
    };
    let mut list = Arguments::default();
    for (to, from, scale) in copies {
        list.push([to, from]);
        list.push(*scale as f32);
    }
    list.align(8);
    let table = Table::new(gpu, [&list.0])?;
    let grid = [copies.len(), largest.div_ceil(4096).min(256)];
    gpu.launch("copy_each", grid, 256, arguments![table.addresses])
}

impl GpuTensor {
    /// Its content is undefined.
    pub fn new(gpu: &Arc<Gpu>, size: [usize; 2], precision: Precision) -> Result<Self> {
        let buffer = gpu.allocate(size[0] * size[1] * precision.bytes())?;
        Ok(Self {
            address: buffer.address,
            buffer,
            size,
            strides: [size[1], 1],
            precision,
        })
    }

    pub fn zeros(gpu: &Arc<Gpu>, size: [usize; 2], precision: Precision) -> Result<Self> {
        let tensor = Self::new(gpu, size, precision)?;
        gpu.submit(Command::Zero {
            address: tensor.address,
            bytes: tensor.elements() * precision.bytes(),
        })?;
        Ok(tensor)
    }

    /// bf16 stays as it is, and any other type becomes f32.
    pub fn upload(gpu: &Arc<Gpu>, host: &Tensor) -> Result<Self> {
        let columns = host.dim(D::Minus1)?;
        let precision = match host.dtype() {
            DType::BF16 => Precision::Bf16,
            _ => Precision::F32,
        };
        let tensor = Self::new(gpu, [host.elem_count() / columns, columns], precision)?;
        tensor.write(host)?;
        Ok(tensor)
    }

    /// The rows must follow each other without gaps.
    pub fn write(&self, host: &Tensor) -> Result<()> {
        let dtype = match self.precision {
            Precision::Bf16 => DType::BF16,
            Precision::F32 => DType::F32,
        };
        let host = host.to_dtype(dtype)?.contiguous()?;
        let (storage, layout) = host.storage_and_layout();
        let Storage::Cpu(storage) = &*storage else {
            bail!("a tensor is not on the host")
        };
        let range = layout.start_offset()..layout.start_offset() + self.elements();
        let bytes = match self.precision {
            Precision::Bf16 => {
                bytemuck::cast_slice(storage.as_slice::<bf16>()?[range].reinterpret_cast())
            }
            Precision::F32 => bytemuck::cast_slice(&storage.as_slice::<f32>()?[range]),
        };
        self.gpu().write(self.address, bytes)
    }

    /// The bytes of a tensor that has no gaps, as numbers of any type.
    pub fn read<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        let count = self.elements() * self.precision.bytes() / size_of::<T>();
        let mut values = bytemuck::zeroed_vec(count);
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.gpu().read(self.address, bytes)?;
        Ok(values)
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.buffer.gpu
    }

    pub fn elements(&self) -> usize {
        self.size[0] * self.size[1]
    }

    /// Whether a thread can load any whole vector of a row at once.
    pub fn is_aligned(&self) -> bool {
        let [row_stride, column_stride] = self.strides;
        column_stride == 1 && row_stride.is_multiple_of(VECTOR) && self.address.is_multiple_of(16)
    }

    /// Whether products can read it as it is.
    pub fn is_operand(&self) -> bool {
        self.precision == self.gpu().precision && self.strides[1] == 1
    }

    /// A matrix without gaps, which starts at an element of this row.
    pub fn carve(&self, first: usize, size: [usize; 2]) -> Self {
        Self {
            strides: [size[1], 1],
            ..self.view([0, first], size)
        }
    }

    pub fn view(&self, [row, column]: [usize; 2], size: [usize; 2]) -> Self {
        let offset = row * self.strides[0] + column * self.strides[1];
        Self {
            address: self.address + (offset * self.precision.bytes()) as u64,
            size,
            ..self.clone()
        }
    }

    /// Views of ranges of columns, which `join_columns` puts together again without a copy.
    pub fn split_columns<const N: usize>(&self, widths: [usize; N]) -> [Self; N] {
        let mut end = 0;
        widths.map(|width| {
            end += width;
            self.view([0, end - width], [self.size[0], width])
        })
    }

    fn new_f32(&self, size: [usize; 2]) -> Result<Self> {
        Self::new(self.gpu(), size, Precision::F32)
    }

    /// `operation` is the number of an `Operation`.
    fn elementwise(&self, operation: u32, other: Option<&Self>, affine: [f64; 2]) -> Result<Self> {
        let y = self.new_f32(self.size)?;
        let repeated = other.map(|other| Self {
            strides: [0, 1].map(|axis| other.strides[axis] * usize::from(other.size[axis] > 1)),
            ..other.clone()
        });
        let affine = affine.map(|number| number as f32);
        let arguments = arguments![&y, self, repeated.as_ref(), operation, affine];
        let grid = [y.elements().div_ceil(256), 1];
        self.gpu().launch("elementwise", grid, 256, arguments)?;
        Ok(y)
    }

    fn join(parts: &[Self], axis: usize) -> Result<Self> {
        let first = &parts[0];
        let mut size = first.size;
        size[axis] = parts.iter().map(|part| part.size[axis]).sum();
        let places = |whole: &Self| {
            let mut corner = [0, 0];
            Vec::from_iter(parts.iter().map(|part| {
                let place = whole.view(corner, part.size);
                corner[axis] += part.size[axis];
                place
            }))
        };
        let is_in_place = |(part, place): (&Self, Self)| {
            Arc::ptr_eq(&part.buffer, &place.buffer)
                && (part.address, part.strides) == (place.address, place.strides)
        };
        if parts.iter().zip(places(first)).all(is_in_place) {
            return Ok(first.view([0, 0], size));
        }
        let is_mixed = parts.iter().any(|part| part.precision != first.precision);
        let precision = if is_mixed {
            Precision::F32
        } else {
            first.precision
        };
        let whole = Self::new(first.gpu(), size, precision)?;
        let copies = places(&whole).into_iter().zip(parts);
        let copies = Vec::from_iter(copies.map(|(to, from)| (to, from, 1.0)));
        copy_each(first.gpu(), &copies)?;
        Ok(whole)
    }
}

/// Arithmetic gives f32.
impl DeviceTensor for GpuTensor {
    fn size(&self) -> [usize; 2] {
        self.size
    }

    fn row_range(&self, rows: Range<usize>) -> Result<Self> {
        Ok(self.view([rows.start, 0], [rows.len(), self.size[1]]))
    }

    fn column_range(&self, columns: Range<usize>) -> Result<Self> {
        Ok(self.view([0, columns.start], [self.size[0], columns.len()]))
    }

    fn with_width(&self, width: usize) -> Result<Self> {
        Ok(self.carve(0, [self.elements() / width, width]))
    }

    fn transposed(&self) -> Result<Self> {
        let mut tensor = self.clone();
        tensor.size.reverse();
        tensor.strides.reverse();
        Ok(tensor)
    }

    fn join_rows(parts: &[Self]) -> Result<Self> {
        Self::join(parts, 0)
    }

    fn join_columns(parts: &[Self]) -> Result<Self> {
        Self::join(parts, 1)
    }

    fn select_rows(&self, rows: &[u32]) -> Result<Self> {
        let y = self.new_f32([rows.len(), self.size[1]])?;
        let table = Table::new(self.gpu(), [bytemuck::cast_slice(rows)])?;
        let arguments = arguments![&y, self, table.addresses];
        let threads = row_threads(self.size[1]);
        self.gpu()
            .launch("select_rows", [rows.len(), 1], threads, arguments)?;
        Ok(y)
    }

    fn add_rows(self, rows: &[u32], x: &Self) -> Result<Self> {
        let is_own = Arc::strong_count(&self.buffer) == 1 && self.precision == Precision::F32;
        let y = if is_own {
            self
        } else {
            self.scale_and_shift(1.0, 0.0)?
        };
        // A block adds everything that goes to one row, so no two write to the same place.
        let mut sources = Vec::from_iter(0..rows.len() as u32);
        sources.sort_by_key(|&source| rows[source as usize]);
        let (mut targets, mut starts) = (Vec::new(), vec![0]);
        for run in sources.chunk_by(|&a, &b| rows[a as usize] == rows[b as usize]) {
            starts.push(starts[targets.len()] + run.len() as u32);
            targets.push(rows[run[0] as usize]);
        }
        let lists = [&targets, &starts, &sources].map(|list| bytemuck::cast_slice(list));
        let table = Table::new(y.gpu(), lists)?;
        let arguments = arguments![&y, x, table.addresses];
        let threads = row_threads(y.size[1]);
        y.gpu()
            .launch("add_rows", [targets.len(), 1], threads, arguments)?;
        Ok(y)
    }

    fn scale_and_shift(&self, scale: f64, shift: f64) -> Result<Self> {
        self.elementwise(0, None, [scale, shift])
    }

    fn plus(&self, other: &Self) -> Result<Self> {
        self.elementwise(1, Some(other), [0.0; 2])
    }

    fn times(&self, other: &Self) -> Result<Self> {
        self.elementwise(2, Some(other), [0.0; 2])
    }

    fn tanh(&self) -> Result<Self> {
        self.elementwise(3, None, [0.0; 2])
    }

    fn row_sums(&self) -> Result<Self> {
        let [rows, columns] = self.size;
        let y = self.new_f32([rows, 1])?;
        let arguments = arguments![&y, self];
        self.gpu()
            .launch("row_sums", [rows, 1], row_threads(columns), arguments)?;
        Ok(y)
    }

    fn column_sums(&self) -> Result<Self> {
        self.transposed()?.row_sums()?.with_width(self.size[1])
    }

    fn to_host(&self) -> Result<Tensor> {
        let values = if self.precision == Precision::F32 && self.strides == [self.size[1], 1] {
            self.read::<f32>()?
        } else {
            self.scale_and_shift(1.0, 0.0)?.read()?
        };
        Tensor::from_vec(values, &self.size, &Device::Cpu)
    }
}
