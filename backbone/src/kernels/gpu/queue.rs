//! Hands out a GPU's memory, and sends it commands, singly or as a graph.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::{Result, bail};

use super::driver::{Command, Driver, Precision};
use crate::error::OUT_OF_MEMORY;

/// Buffers up to this size are used again, the lowest address first. A pass of decoding then gets the
/// same addresses as the last one, which is what lets a graph stand for both.
const MAX_REUSED_BYTES: usize = 16 << 20;

/// Making a graph takes as long as a few launches of it save, so a pass has to recur this often first.
const REPEATS_BEFORE_CAPTURE: usize = 2;

/// Rounds up by less than a quarter, and leaves the sizes of most weights as they are.
fn size_class(bytes: usize) -> usize {
    bytes
        .max(1)
        .next_multiple_of((bytes.next_power_of_two() / 8).max(512))
}

/// Any thread may use it.
pub(crate) struct Gpu {
    /// Of weights, of the KV cache and of what products read.
    pub precision: Precision,
    queue: Mutex<Queue>,
}

struct Queue {
    driver: Box<dyn Driver>,
    /// By size.
    unused: BTreeMap<usize, BTreeSet<u64>>,
    /// The commands so far of a pass that may be the same as the last.
    held: Option<Vec<Command>>,
    last_pass: Vec<Command>,
    repeats: usize,
    has_graph: bool,
}

pub(super) struct Buffer {
    pub gpu: Arc<Gpu>,
    pub address: u64,
    bytes: usize,
}

impl Gpu {
    #[cfg_attr(not(any(test, feature = "cuda")), expect(dead_code))]
    pub fn new(driver: impl Driver + 'static, precision: Precision) -> Arc<Self> {
        let queue = Mutex::new(Queue {
            driver: Box::new(driver),
            unused: BTreeMap::new(),
            held: None,
            last_pass: Vec::new(),
            repeats: 0,
            has_graph: false,
        });
        Arc::new(Self { precision, queue })
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn free_bytes(&self) -> Result<usize> {
        self.queue().flush()?.free_bytes()
    }

    /// Gives back the buffers that wait to be used again.
    pub fn free_unused(&self) -> Result<()> {
        self.queue().free_unused()
    }

    /// Its content is undefined.
    pub(super) fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Arc<Buffer>> {
        // A test's buffers have their exact size, so that the sanitizer sees an access past the end.
        let bytes = match bytes {
            ..=MAX_REUSED_BYTES if !cfg!(test) => size_class(bytes),
            _ => bytes.max(1),
        };
        let address = self.queue().allocate(bytes)?;
        Ok(Arc::new(Buffer {
            gpu: self.clone(),
            address,
            bytes,
        }))
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.queue().flush()?.write(address, bytes)
    }

    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.queue().flush()?.read(address, bytes)
    }

    pub(super) fn submit(&self, command: Command) -> Result<()> {
        self.queue().submit(command)
    }

    /// Holds back the commands that `pass` gives. If they are those of the last few passes, a graph of
    /// them is launched instead.
    pub fn recurring<T>(&self, pass: impl FnOnce() -> Result<T>) -> Result<T> {
        self.queue().held.get_or_insert_default();
        let output = pass();
        self.queue().end_pass()?;
        output
    }
}

impl Queue {
    fn submit(&mut self, command: Command) -> Result<()> {
        match &mut self.held {
            Some(held) => held.push(command),
            None => self.driver.run(&command)?,
        }
        Ok(())
    }

    /// Sends what is held, and holds back no more.
    fn flush(&mut self) -> Result<&mut dyn Driver> {
        for command in self.held.take().unwrap_or_default() {
            self.driver.run(&command)?;
        }
        Ok(&mut *self.driver)
    }

    fn end_pass(&mut self) -> Result<()> {
        let Some(commands) = self.held.take() else {
            return Ok(());
        };
        let frees = commands.iter().any(|each| matches!(each, Command::Free(_)));
        let repeats = std::mem::take(&mut self.repeats) + 1;
        let is_same = !frees && commands == self.last_pass;
        if is_same && repeats == REPEATS_BEFORE_CAPTURE {
            // A graph only saves time, so there is no harm if memory is too short for one.
            self.has_graph = self.driver.capture(&commands).is_ok();
        }
        if is_same && repeats >= REPEATS_BEFORE_CAPTURE && self.has_graph {
            self.driver.launch_graph()?;
        } else {
            commands.iter().try_for_each(|each| self.driver.run(each))?;
        }
        self.repeats = if is_same { repeats } else { 0 };
        self.last_pass = commands;
        Ok(())
    }

    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        if let Some(address) = self.unused.get_mut(&bytes).and_then(BTreeSet::pop_first) {
            return Ok(address);
        }
        // What the held commands free may be what makes room.
        if let Some(address) = self.flush()?.allocate(bytes)? {
            return Ok(address);
        }
        self.free_unused()?;
        match self.driver.allocate(bytes)? {
            Some(address) => Ok(address),
            None => bail!("{OUT_OF_MEMORY}"),
        }
    }

    fn free_unused(&mut self) -> Result<()> {
        let mut unused = std::mem::take(&mut self.unused).into_values().flatten();
        unused.try_for_each(|address| self.submit(Command::Free(address)))
    }
}

// A device that fails to free memory fails the next command too, which reports it.
impl Drop for Buffer {
    fn drop(&mut self) {
        let mut queue = self.gpu.queue();
        if self.bytes <= MAX_REUSED_BYTES {
            let same_size = queue.unused.entry(self.bytes).or_default();
            same_size.insert(self.address);
        } else {
            let _ = queue.submit(Command::Free(self.address));
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _ = self.free_unused();
    }
}
