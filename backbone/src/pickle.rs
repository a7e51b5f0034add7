//! Reading the tensors that `torch.save` wrote: a zip file with a pickle that describes them.
//!
//! Nothing in the pickle is run. candle's reader is not used, since a small damaged file makes it
//! panic or fill the memory.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use candle_core::{DType, Device, Tensor};

use crate::bounds::{self, DEEPEST, INDEX_BYTES, too_large};
use crate::weights::Tensors;
use crate::{Error, Result};

type Parsed<T> = std::result::Result<T, String>;

const DAMAGED: &str = "its pickle is damaged";
const MOST_TENSORS: usize = 100_000;

#[derive(Clone)]
enum Object {
    Number(i64),
    Text(Rc<str>),
    /// `module name`
    Global(Rc<str>),
    /// With how deep it nests.
    Tuple(Rc<[Object]>, usize),
    Tensor(Rc<View>),
    /// A dictionary, whose tensors are kept apart, or a value that says nothing of them.
    Other,
}

/// A tensor's place in a storage, in elements.
struct View {
    storage: Rc<str>,
    dtype: DType,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

pub(crate) fn load(path: &Path) -> Result<Tensors> {
    let file = bounds::open(path)?;
    read(file).map_err(|cause| Error::file(path, cause))
}

fn read(file: std::fs::File) -> Parsed<Tensors> {
    let length = file.metadata().map_err(|error| error.to_string())?.len();
    let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(|error| {
        format!("it is damaged, or not from `torch.save` of PyTorch 1.6 or later: {error}")
    })?;
    let folder = (zip.file_names().flatten())
        .find_map(|name| name.strip_suffix("data.pkl").map(str::to_owned))
        .ok_or("it has no data.pkl")?;
    let mut entry = |name: &str, most: u64| -> Parsed<Vec<u8>> {
        let mut bytes = Vec::new();
        let failed = |error: &dyn std::fmt::Display| format!("{name}: {error}");
        let file = zip
            .by_name(&format!("{folder}{name}"))
            .map_err(|e| failed(&e))?;
        file.take(most)
            .read_to_end(&mut bytes)
            .map_err(|e| failed(&e))?;
        Ok(bytes)
    };
    let pickle = entry("data.pkl", INDEX_BYTES + 1)?;
    if pickle.len() as u64 > INDEX_BYTES {
        return Err(too_large("its pickle", INDEX_BYTES));
    }
    let mut views: Vec<_> = Machine::run(&pickle)?.into_iter().collect();
    views.sort_by_key(|(_, view)| view.storage.clone());
    let mut tensors = Tensors::new();
    // Tied weights share a storage, but not so often that a file is worth many times its size.
    let mut room = length.saturating_mul(4);
    for views in views.chunk_by(|a, b| a.1.storage == b.1.storage) {
        let storage = entry(&format!("data/{}", views[0].1.storage), length)?;
        for (name, view) in views {
            let tensor = view.read(&storage, &mut room);
            let lacks = || format!("the data of {name} is missing, or not laid out as a matrix");
            tensors.insert(name.to_string(), tensor.ok_or_else(lacks)?);
        }
    }
    Ok(tensors)
}

impl View {
    /// From the arguments of `_rebuild_tensor_v2`.
    fn new(arguments: &[Object]) -> Option<Self> {
        use Object::{Global, Number, Text, Tuple};
        let [
            Tuple(storage, _),
            Number(offset),
            Tuple(shape, _),
            Tuple(strides, _),
            ..,
        ] = arguments
        else {
            return None;
        };
        let [_, Global(kind), Text(key), ..] = &storage[..] else {
            return None;
        };
        let sizes = |items: &[Object]| -> Option<Vec<usize>> {
            let size = |item: &Object| match item {
                Number(size) => usize::try_from(*size).ok(),
                _ => None,
            };
            (items.len() <= 2).then(|| items.iter().map(size).collect())?
        };
        Some(Self {
            storage: key.clone(),
            dtype: match &**kind {
                "torch FloatStorage" => DType::F32,
                "torch DoubleStorage" => DType::F64,
                "torch HalfStorage" => DType::F16,
                "torch BFloat16Storage" => DType::BF16,
                _ => return None,
            },
            offset: usize::try_from(*offset).ok()?,
            shape: sizes(shape)?,
            strides: sizes(strides)?,
        })
    }

    fn read(&self, storage: &[u8], room: &mut u64) -> Option<Tensor> {
        let width = self.dtype.size_in_bytes();
        let length = self
            .shape
            .iter()
            .try_fold(width, |n, &size| n.checked_mul(size))?;
        *room = room.checked_sub(length as u64)?;
        let bytes = storage
            .get(self.offset.checked_mul(width)?..)?
            .get(..length)?;
        let tensor =
            |shape: &[usize]| Tensor::from_raw_buffer(bytes, self.dtype, shape, &Device::Cpu).ok();
        match (&self.shape[..], &self.strides[..]) {
            ([_], [1]) => tensor(&self.shape),
            (&[_, columns], &[step, 1]) if step == columns => tensor(&self.shape),
            (&[rows, columns], &[1, step]) if step == rows => {
                tensor(&[columns, rows])?.t().ok()?.contiguous().ok()
            }
            _ => None,
        }
    }
}

/// The part of pickle's protocol 2 that a dictionary of tensors needs.
#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    stack: Vec<Object>,
    marks: Vec<usize>,
    memo: HashMap<usize, Object>,
    tensors: BTreeMap<Rc<str>, Rc<View>>,
}

impl<'a> Machine<'a> {
    fn run(pickle: &'a [u8]) -> Parsed<BTreeMap<Rc<str>, Rc<View>>> {
        let mut machine = Self {
            rest: pickle,
            ..Self::default()
        };
        loop {
            match machine.take(1)?[0] {
                b'.' => return Ok(machine.tensors),
                code => machine.step(code)?,
            }
        }
    }

    fn step(&mut self, code: u8) -> Parsed<()> {
        let made = match code {
            0x80 => return self.take(1).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'q' | b'r' => {
                let key = self.number(if code == b'q' { 1 } else { 4 })?;
                self.memo
                    .insert(key, self.stack.last().ok_or(DAMAGED)?.clone());
                return Ok(());
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                self.memo.get(&key).ok_or(DAMAGED)?.clone()
            }
            b's' => return self.pop(2).and_then(|items| self.set(&items)),
            b'u' => return self.pop_marked().and_then(|items| self.set(&items)),
            // An object's state, such as a state dict's `_metadata`.
            b'b' => return self.pop(1).map(drop),
            // A persistent id stands for its storage as it is.
            b'Q' => return Ok(()),
            b'}' | b'N' | 0x88 | 0x89 => Object::Other,
            b'K' => Object::Number(self.number(1)? as i64),
            b'M' => Object::Number(self.number(2)? as i64),
            b'J' => Object::Number(i64::from(self.number(4)? as i32)),
            0x8a => {
                let width = self.number(1)?;
                Object::Number(self.number(width)? as i64)
            }
            b'X' => {
                let length = self.number(4)?;
                Object::Text(String::from_utf8_lossy(self.take(length)?).into())
            }
            b'c' => Object::Global(format!("{} {}", self.line()?, self.line()?).into()),
            b')' => tuple(Vec::new())?,
            0x85..=0x87 => tuple(self.pop(usize::from(code - 0x84))?)?,
            b't' => tuple(self.pop_marked()?)?,
            b'R' => call(&self.pop(2)?)?,
            _ => {
                return Err(format!(
                    "its pickle holds more than a dictionary of tensors (opcode {code:#04x})"
                ));
            }
        };
        self.stack.push(made);
        Ok(())
    }

    fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        Ok(self.rest.split_off(..count).ok_or(DAMAGED)?)
    }

    fn number(&mut self, width: usize) -> Parsed<usize> {
        let bytes = self.take(width)?.iter().rev();
        Ok(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn line(&mut self) -> Parsed<String> {
        let length = self.rest.iter().position(|&byte| byte == b'\n');
        let line = self.take(length.ok_or(DAMAGED)? + 1)?;
        Ok(String::from_utf8_lossy(line).trim_end().to_owned())
    }

    fn pop(&mut self, count: usize) -> Parsed<Vec<Object>> {
        let start = self.stack.len().checked_sub(count).ok_or(DAMAGED)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_marked(&mut self) -> Parsed<Vec<Object>> {
        let mark = self.marks.pop().ok_or(DAMAGED)?;
        self.pop(self.stack.len().checked_sub(mark).ok_or(DAMAGED)?)
    }

    fn set(&mut self, items: &[Object]) -> Parsed<()> {
        for entry in items.chunks(2) {
            if let [Object::Text(name), Object::Tensor(view)] = entry {
                if self.tensors.len() == MOST_TENSORS || name.len().max(view.storage.len()) > 1000 {
                    return Err("its tensors are too many, or their names too long".to_owned());
                }
                self.tensors.insert(name.clone(), view.clone());
            }
        }
        Ok(())
    }
}

fn tuple(items: Vec<Object>) -> Parsed<Object> {
    let depths = items.iter().map(|item| match item {
        Object::Tuple(_, depth) => *depth,
        _ => 0,
    });
    match depths.max().unwrap_or(0) {
        DEEPEST.. => Err(format!(
            "its pickle nests deeper than the limit of {DEEPEST}"
        )),
        depth => Ok(Object::Tuple(items.into(), depth + 1)),
    }
}

/// What calling a function on its arguments would give.
fn call(parts: &[Object]) -> Parsed<Object> {
    let [Object::Global(function), Object::Tuple(arguments, _)] = parts else {
        return Err(DAMAGED.to_owned());
    };
    match &**function {
        "collections OrderedDict" => Ok(Object::Other),
        "torch._utils _rebuild_parameter" => Ok(arguments.first().ok_or(DAMAGED)?.clone()),
        "torch._utils _rebuild_tensor_v2" => View::new(arguments)
            .map(|view| Object::Tensor(view.into()))
            .ok_or_else(|| "it holds a tensor that is not a vector or matrix of floats".to_owned()),
        other => Err(format!(
            "its pickle calls `{other:.80}`, which makes no tensor"
        )),
    }
}
