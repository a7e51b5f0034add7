//! The driver for a real GPU. CUDA's and cuBLAS's libraries are loaded when it is opened.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use candle_core::{Error, Result, bail};
use cudarc::cublas::sys as blas;
use cudarc::driver::{result, sys};

use super::driver::{Command, Driver, Operand, Precision};
use crate::error::OUT_OF_MEMORY;

/// What `build.rs` made of `cuda/kernels.cu`.
static KERNELS: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

#[repr(C, align(16))]
struct Aligned<T: ?Sized>(T);

/// What cuBLAS's manual recommends for Hopper. With a workspace of its own, a handle gives the same bits
/// each time, and allocates nothing while a graph is captured.
const WORKSPACE_BYTES: usize = 32 << 20;

/// Closing a cuBLAS handle waits for the whole device, which would break another thread's capture of a
/// graph, and could race with the process's exit. So handles are never closed, and are used again.
static UNUSED: Mutex<Vec<(usize, Handles)>> = Mutex::new(Vec::new());

pub(crate) struct Nvidia {
    index: usize,
    handles: Handles,
    functions: HashMap<&'static str, sys::CUfunction>,
}

#[derive(Clone, Copy)]
struct Handles {
    /// The major number of the compute capability.
    generation: i32,
    context: sys::CUcontext,
    stream: sys::CUstream,
    pool: sys::CUmemoryPool,
    module: sys::CUmodule,
    blas: blas::cublasHandle_t,
    graph: sys::CUgraphExec,
}

// SAFETY: the handles belong to a context and not to a thread, and every method makes that context current.
unsafe impl Send for Handles {}
// SAFETY: the same holds for a module's functions.
unsafe impl Send for Nvidia {}

fn checked<T>(result: std::result::Result<T, result::DriverError>) -> Result<T> {
    result.map_err(|error| match (error.0, error.error_string()) {
        (sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY, _) => Error::msg(OUT_OF_MEMORY),
        (_, Ok(text)) => Error::msg(format!("CUDA: {}", text.to_string_lossy())),
        (code, Err(_)) => Error::msg(format!("{code:?}")),
    })
}

fn blas_checked(status: blas::cublasStatus_t) -> Result<()> {
    match status {
        blas::cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        blas::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => bail!("{OUT_OF_MEMORY}"),
        status => bail!("cuBLAS: {status:?}"),
    }
}

/// It is 0 if no driver is installed.
pub(crate) fn gpu_count() -> Result<usize> {
    // SAFETY: this only tries to load the driver's library.
    if !unsafe { sys::is_culib_present() } {
        return Ok(0);
    }
    match result::init() {
        Err(result::DriverError(
            sys::CUresult::CUDA_ERROR_NO_DEVICE | sys::CUresult::CUDA_ERROR_STUB_LIBRARY,
        )) => Ok(0),
        started => Ok(checked(started.and_then(|()| result::device::get_count()))? as usize),
    }
}

impl Handles {
    fn open(index: usize) -> Result<Self> {
        use sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR;
        use sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD as KEPT_BYTES;
        // SAFETY: each handle is used after the call that made it has succeeded, each pointer to a local
        // has the type that its call documents, and `KERNELS` is a whole fat binary.
        unsafe {
            if !blas::is_culib_present() {
                bail!("cuBLAS is not installed, or its folder is not in LD_LIBRARY_PATH");
            }
            let device = checked(result::device::get(index as i32))?;
            let context = checked(result::primary_ctx::retain(device))?;
            checked(result::ctx::set_current(context))?;
            let pool = checked(result::device::get_default_mem_pool(device))?;
            // By default the pool gives its memory back whenever the host waits.
            let mut all = u64::MAX;
            checked(sys::cuMemPoolSetAttribute(pool, KEPT_BYTES, (&raw mut all).cast()).result())?;
            let mut this = Self {
                generation: checked(result::device::get_attribute(device, MAJOR))?,
                context,
                stream: checked(result::stream::create(
                    result::stream::StreamKind::NonBlocking,
                ))?,
                pool,
                module: checked(result::module::load_data(KERNELS.0.as_ptr().cast()))?,
                blas: null_mut(),
                graph: null_mut(),
            };
            blas_checked(blas::cublasCreate_v2(&mut this.blas))?;
            blas_checked(blas::cublasSetStream_v2(this.blas, this.stream.cast()))?;
            let workspace = checked(result::malloc_sync(WORKSPACE_BYTES))? as *mut c_void;
            blas_checked(blas::cublasSetWorkspace_v2(
                this.blas,
                workspace,
                WORKSPACE_BYTES,
            ))?;
            let f32_sums = blas::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            blas_checked(blas::cublasSetMathMode(this.blas, f32_sums))?;
            Ok(this)
        }
    }
}

impl Drop for Nvidia {
    fn drop(&mut self) {
        let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
        unused.push((self.index, self.handles));
    }
}

impl Nvidia {
    pub fn open(index: usize) -> Result<Self> {
        let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
        let handles = match unused.iter().position(|(own, _)| *own == index) {
            Some(place) => unused.swap_remove(place).1,
            None => Handles::open(index)?,
        };
        Ok(Self {
            index,
            handles,
            functions: HashMap::new(),
        })
    }

    /// Tensor cores take bf16 from Ampere on.
    pub fn precision(&self) -> Precision {
        if self.handles.generation >= 8 {
            Precision::Bf16
        } else {
            Precision::F32
        }
    }

    fn enter(&self) -> Result<()> {
        // SAFETY: the primary context was retained and is never released.
        checked(unsafe { result::ctx::set_current(self.handles.context) })
    }

    fn function(&mut self, name: &'static str) -> Result<sys::CUfunction> {
        if let Some(&function) = self.functions.get(name) {
            return Ok(function);
        }
        let text = CString::new(name).map_err(Error::wrap)?;
        // SAFETY: the module is never unloaded.
        let function = checked(unsafe { result::module::get_function(self.handles.module, text) })?;
        self.functions.insert(name, function);
        Ok(function)
    }

    fn gemm(&self, [m, n, k]: [usize; 3], [a, b, c]: [Operand; 3], beta: f32) -> Result<()> {
        let operation = |x: Operand| match x.is_transposed {
            true => blas::cublasOperation_t::CUBLAS_OP_T,
            false => blas::cublasOperation_t::CUBLAS_OP_N,
        };
        let kind = |x: Operand| match x.precision {
            Precision::Bf16 => blas::cudaDataType::CUDA_R_16BF,
            Precision::F32 => blas::cudaDataType::CUDA_R_32F,
        };
        let alpha = 1f32;
        // SAFETY: the operands are device addresses, which the host never reads. Both scalars are f32, as
        // the compute type asks, and cuBLAS reads them before it returns.
        blas_checked(unsafe {
            blas::cublasGemmEx(
                self.handles.blas,
                operation(a),
                operation(b),
                m as i32,
                n as i32,
                k as i32,
                (&raw const alpha).cast(),
                a.address as _,
                kind(a),
                a.leading as i32,
                b.address as _,
                kind(b),
                b.leading as i32,
                (&raw const beta).cast(),
                c.address as _,
                kind(c),
                c.leading as i32,
                blas::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        })
    }
}

impl Driver for Nvidia {
    fn allocate(&mut self, bytes: usize) -> Result<Option<u64>> {
        self.enter()?;
        // SAFETY: the stream is live, and the host never reads the memory.
        match unsafe { result::malloc_async(self.handles.stream, bytes) } {
            Err(result::DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            allocated => checked(allocated).map(Some),
        }
    }

    fn free_bytes(&mut self) -> Result<usize> {
        use sys::CUmemPool_attribute as Attribute;
        self.enter()?;
        let pool_bytes = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: both attributes are 64 bits wide.
            let status = unsafe {
                sys::cuMemPoolGetAttribute(self.handles.pool, attribute, (&raw mut bytes).cast())
            };
            checked(status.result()).map(|()| bytes as usize)
        };
        let reserved = pool_bytes(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        let used = pool_bytes(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?;
        Ok(checked(result::mem_get_info())?.0 + reserved.saturating_sub(used))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.enter()?;
        // SAFETY: the bytes are not pinned, so CUDA has copied them by the time it returns.
        checked(unsafe { result::memcpy_htod_async(address, bytes, self.handles.stream) })
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.enter()?;
        // SAFETY: the bytes stay borrowed until the copy has ended.
        unsafe {
            checked(result::memcpy_dtoh_async(
                bytes,
                address,
                self.handles.stream,
            ))?;
            checked(result::stream::synchronize(self.handles.stream))
        }
    }

    fn run(&mut self, command: &Command) -> Result<()> {
        self.enter()?;
        match *command {
            Command::Launch {
                kernel,
                grid: [x, y],
                threads,
                ref arguments,
            } => {
                let function = self.function(kernel)?;
                let (grid, block) = ((x as u32, y as u32, 1), (threads as u32, 1, 1));
                let parameters = &mut [arguments.as_ptr().cast_mut().cast()];
                // SAFETY: CUDA copies the kernel's one struct before it returns. The emulator checks
                // that the bytes are of its size, and that the kernel keeps within its buffers.
                checked(unsafe {
                    result::launch_kernel(function, grid, block, 0, self.handles.stream, parameters)
                })
            }
            Command::Gemm {
                mnk,
                abc,
                accumulates,
            } => self.gemm(mnk, abc, accumulates.into()),
            Command::Zero { address, bytes } => {
                // SAFETY: the range is a buffer of the device.
                checked(unsafe { result::memset_d8_async(address, 0, bytes, self.handles.stream) })
            }
            Command::Free(address) => {
                // SAFETY: a buffer is freed once, and after the commands that use it.
                checked(unsafe { result::free_async(address, self.handles.stream) })
            }
        }
    }

    fn capture(&mut self, commands: &[Command]) -> Result<()> {
        self.enter()?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the capture is ended even if a command fails, and no graph is used after it is
        // destroyed. CUDA keeps a graph that is still running until it ends.
        unsafe {
            checked(result::stream::begin_capture(self.handles.stream, mode))?;
            let recorded = commands.iter().try_for_each(|command| self.run(command));
            let ended = checked(result::stream::end_capture(self.handles.stream));
            let graph = recorded.and(ended)?;
            // Changing the last graph's arguments is several times as fast as making a new one.
            let mut cause = MaybeUninit::uninit();
            let mut status = sys::CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
            if !self.handles.graph.is_null() {
                status = sys::cuGraphExecUpdate_v2(self.handles.graph, graph, cause.as_mut_ptr());
            }
            if status != sys::CUresult::CUDA_SUCCESS {
                if !self.handles.graph.is_null() {
                    sys::cuGraphExecDestroy(std::mem::replace(&mut self.handles.graph, null_mut()));
                }
                status = sys::cuGraphInstantiateWithFlags(&mut self.handles.graph, graph, 0);
            }
            sys::cuGraphDestroy(graph);
            checked(status.result())
        }
    }

    fn launch_graph(&mut self) -> Result<()> {
        self.enter()?;
        // SAFETY: the graph is live or null, and CUDA refuses a null one.
        checked(unsafe { result::graph::launch(self.handles.graph, self.handles.stream) })
    }
}
