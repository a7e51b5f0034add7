//! Drivers for tests: the kernels compiled for the host, and a wrapper that counts and breaks things.

use std::collections::HashMap;
use std::io::{BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::{self, Child, ChildStdin, ChildStdout, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use candle_core::Result;

use super::driver::{Command, Driver, Precision};

/// `cuda/host/emulator.cpp`, compiled once, beside the test's own program.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = std::env::current_exe().unwrap().with_extension("emulator");
    let source = crate::tests::crate_folder().join("cuda/host/emulator.cpp");
    let status = process::Command::new("g++")
        .args(["-std=c++17", "-O2", "-g", "-fno-strict-aliasing"])
        .args(["-ffp-contract=off", "-fsanitize=address,alignment"])
        .args(["-fno-sanitize-recover", "-o"])
        .args([&program, &source])
        .status()
        .expect("these tests need g++");
    assert!(status.success());
    program
});

pub(crate) struct Emulator {
    child: Child,
    input: BufWriter<ChildStdin>,
    output: ChildStdout,
    graph: Vec<Command>,
}

impl Emulator {
    pub fn start(reversed: bool) -> Self {
        let mut child = process::Command::new(&*PROGRAM)
            .args(reversed.then_some("reversed"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            input: BufWriter::new(child.stdin.take().unwrap()),
            output: child.stdout.take().unwrap(),
            child,
            graph: Vec::new(),
        }
    }

    /// The first word is the number of a `Command` in `emulator.cpp`.
    fn send(&mut self, words: &[u64], attachments: &[&[u8]]) -> Result<()> {
        self.input.write_all(bytemuck::cast_slice(words))?;
        for bytes in attachments {
            self.input.write_all(&(bytes.len() as u64).to_ne_bytes())?;
            self.input.write_all(bytes)?;
        }
        Ok(())
    }

    fn ask(&mut self, words: &[u64], answer: &mut [u8]) -> Result<()> {
        self.send(words, &[])?;
        self.input.flush()?;
        Ok(self.output.read_exact(answer)?)
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Driver for Emulator {
    fn allocate(&mut self, bytes: usize) -> Result<Option<u64>> {
        let mut address = [0; 8];
        self.ask(&[0, bytes as u64], &mut address)?;
        Ok(Some(u64::from_ne_bytes(address)))
    }

    fn free_bytes(&mut self) -> Result<usize> {
        Ok(1 << 40)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.send(&[2, address], &[bytes])
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.ask(&[3, address, bytes.len() as u64], bytes)
    }

    fn run(&mut self, command: &Command) -> Result<()> {
        match *command {
            Command::Free(address) => self.send(&[1, address], &[]),
            Command::Zero { address, bytes } => self.send(&[4, address, bytes as u64], &[]),
            Command::Launch {
                kernel,
                grid: [x, y],
                threads,
                ref arguments,
            } => {
                let words = [5, x, y, threads].map(|word| word as u64);
                self.send(&words, &[kernel.as_bytes(), arguments])
            }
            Command::Gemm {
                mnk: [m, n, k],
                abc,
                accumulates,
            } => {
                let words = [6, m, n, k, accumulates.into()].map(|word| word as u64);
                let operands = abc.map(|x| {
                    let is_f32 = x.precision == Precision::F32;
                    let (leading, is_transposed) = (x.leading as u64, x.is_transposed.into());
                    [x.address, leading, is_transposed, is_f32.into()]
                });
                self.send(&[&words, operands.as_flattened()].concat(), &[])
            }
        }
    }

    fn capture(&mut self, commands: &[Command]) -> Result<()> {
        self.graph = commands.to_vec();
        Ok(())
    }

    fn launch_graph(&mut self) -> Result<()> {
        self.graph
            .clone()
            .iter()
            .try_for_each(|each| self.run(each))
    }
}

/// What a [`Watched`] driver has done, and what is wrong with it.
#[derive(Default)]
pub(crate) struct Watch {
    /// Each kernel, product and clearing that the device ran, in a graph or not.
    pub launches: Vec<&'static str>,
    pub graph_launches: usize,
    /// How often the host waited for the device, and the bytes that it then read.
    pub waits: usize,
    pub bytes_read: usize,
    pub bytes_written: usize,
    pub allocations: HashMap<u64, usize>,
    pub refusals: usize,
    /// The device's size, and the free memory that it claims to have in place of the true figure.
    pub capacity: Option<usize>,
    pub claimed_free: Option<usize>,
    /// A kernel that does nothing.
    pub skipped: Option<&'static str>,
    pub graph: Vec<&'static str>,
}

impl Watch {
    pub fn used_bytes(&self) -> usize {
        self.allocations.values().sum()
    }
}

pub(crate) struct Watched(pub Box<dyn Driver>, pub Arc<Mutex<Watch>>);

fn launch_name(command: &Command) -> Option<&'static str> {
    match command {
        Command::Launch { kernel, .. } => Some(kernel),
        Command::Gemm { .. } => Some("gemm"),
        Command::Zero { .. } => Some("zero"),
        Command::Free(_) => None,
    }
}

impl Driver for Watched {
    fn allocate(&mut self, bytes: usize) -> Result<Option<u64>> {
        let mut watch = self.1.lock().unwrap();
        if watch
            .capacity
            .is_some_and(|most| watch.used_bytes() + bytes > most)
        {
            watch.refusals += 1;
            return Ok(None);
        }
        let address = self.0.allocate(bytes)?;
        watch.allocations.extend(address.zip(Some(bytes)));
        Ok(address)
    }

    fn free_bytes(&mut self) -> Result<usize> {
        let watch = self.1.lock().unwrap();
        let free = watch.capacity.map(|most| most - watch.used_bytes());
        watch
            .claimed_free
            .or(free)
            .map_or_else(|| self.0.free_bytes(), Ok)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.1.lock().unwrap().bytes_written += bytes.len();
        self.0.write(address, bytes)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let mut watch = self.1.lock().unwrap();
        watch.waits += 1;
        watch.bytes_read += bytes.len();
        self.0.read(address, bytes)
    }

    fn run(&mut self, command: &Command) -> Result<()> {
        let mut watch = self.1.lock().unwrap();
        if let Command::Free(address) = command {
            watch.allocations.remove(address);
        }
        watch.launches.extend(launch_name(command));
        if watch.skipped.is_some() && watch.skipped == launch_name(command) {
            return Ok(());
        }
        self.0.run(command)
    }

    fn capture(&mut self, commands: &[Command]) -> Result<()> {
        self.1.lock().unwrap().graph = commands.iter().filter_map(launch_name).collect();
        self.0.capture(commands)
    }

    fn launch_graph(&mut self) -> Result<()> {
        let watch = &mut *self.1.lock().unwrap();
        watch.graph_launches += 1;
        watch.launches.extend(&watch.graph);
        self.0.launch_graph()
    }
}
