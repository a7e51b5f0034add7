//! Lays out a kernel's arguments as C++ lays out a struct, and sends it the lists that it reads.

use std::sync::Arc;

use candle_core::Result;

use super::driver::Command;
use super::queue::{Buffer, Gpu};

#[derive(Default)]
pub(crate) struct Arguments(pub Vec<u8>);

pub(crate) trait Argument {
    fn append_to(&self, arguments: &mut Arguments);
}

impl Arguments {
    pub fn push(&mut self, value: impl Argument) {
        value.append_to(self);
    }

    /// Pads to where a field or a struct of this alignment can start.
    pub fn align(&mut self, alignment: usize) {
        self.0.resize(self.0.len().next_multiple_of(alignment), 0);
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Argument for $number {
            fn append_to(&self, arguments: &mut Arguments) {
                arguments.align(size_of::<Self>());
                arguments.0.extend(self.to_le_bytes());
            }
        }
    )+};
}
// A `u64` is a pointer or an `i64`.
numbers!(u32, u64, f32, f64);

/// An `int`.
impl Argument for usize {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.push(*self as u32);
    }
}

impl<T: Argument + ?Sized> Argument for &T {
    fn append_to(&self, arguments: &mut Arguments) {
        (**self).append_to(arguments);
    }
}

impl<T: Argument, const N: usize> Argument for [T; N] {
    fn append_to(&self, arguments: &mut Arguments) {
        self.iter().for_each(|each| arguments.push(each));
    }
}

/// The fields of a struct, in order.
macro_rules! arguments {
    ($($field:expr),* $(,)?) => {{
        let mut all = $crate::kernels::gpu::Arguments(Vec::with_capacity(512));
        $(all.push($field);)*
        all
    }};
}
pub(crate) use arguments;

/// Lists that a kernel reads, which go to the device in one copy.
pub(crate) struct Table<const N: usize> {
    pub addresses: [u64; N],
    _buffer: Arc<Buffer>,
}

impl<const N: usize> Table<N> {
    pub fn new(gpu: &Arc<Gpu>, lists: [&[u8]; N]) -> Result<Self> {
        let mut all = Arguments::default();
        let offsets = lists.map(|list| {
            all.align(8);
            all.0.extend(list);
            all.0.len() - list.len()
        });
        // A list that grows with each token then seldom moves.
        let buffer = gpu.allocate(all.0.len().next_power_of_two().max(4096))?;
        gpu.write(buffer.address, &all.0)?;
        Ok(Self {
            addresses: offsets.map(|offset| buffer.address + offset as u64),
            _buffer: buffer,
        })
    }
}

impl Gpu {
    pub(crate) fn launch(
        &self,
        kernel: &'static str,
        grid: [usize; 2],
        threads: usize,
        mut arguments: Arguments,
    ) -> Result<()> {
        // Every kernel's struct holds a pointer.
        arguments.align(8);
        self.submit(Command::Launch {
            kernel,
            grid,
            threads,
            arguments: arguments.0,
        })
    }
}
