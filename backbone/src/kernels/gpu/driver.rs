//! What a GPU has to do. Everything happens in the order in which it is asked for.

use candle_core::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    Bf16,
    F32,
}

impl Precision {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bf16 => 2,
            Self::F32 => 4,
        }
    }
}

/// A matrix as BLAS takes it, in column-major order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Operand {
    pub address: u64,
    pub leading: usize,
    pub is_transposed: bool,
    pub precision: Precision,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Command {
    /// Runs a kernel of `backbone/cuda`. `arguments` holds the bytes of its struct.
    Launch {
        kernel: &'static str,
        grid: [usize; 2],
        threads: usize,
        arguments: Vec<u8>,
    },
    /// `c: [m, n]` becomes `a: [m, k]` times `b: [k, n]`, summed in f32.
    Gemm {
        mnk: [usize; 3],
        abc: [Operand; 3],
        /// Whether the product is added to `c`.
        accumulates: bool,
    },
    Zero {
        address: u64,
        bytes: usize,
    },
    Free(u64),
}

pub(crate) trait Driver: Send {
    /// Returns `None` if the device is out of memory.
    fn allocate(&mut self, bytes: usize) -> Result<Option<u64>>;
    fn free_bytes(&mut self) -> Result<usize>;
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;
    /// This is the one call that waits for the device.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn run(&mut self, command: &Command) -> Result<()>;
    /// Makes a graph of the commands, in place of the last one. It does not run them.
    fn capture(&mut self, commands: &[Command]) -> Result<()>;
    fn launch_graph(&mut self) -> Result<()>;
}
