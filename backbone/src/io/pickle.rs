//! Reading the tensors that `torch.save` wrote: a zip file with a pickle that describes them.
//!
//! No code in the pickle is ever run. candle's reader is not used, because a small damaged file
//! can make it panic or fill the memory.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use candle_core::{DType, Device, Tensor};

use super::read::{self, MAX_DEPTH, MAX_METADATA_BYTES, too_large};
use super::safetensors::Tensors;
use crate::{Error, Result};

type ParseResult<T> = Result<T, String>;

const DAMAGED: &str = "its pickle is damaged";
const MAX_TENSORS: usize = 100_000;
const MAX_NAME_BYTES: usize = 1000;

/// The opcodes, under the names that Python's `pickle` module gives them.
mod op {
    pub const PROTO: u8 = 0x80;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const SETITEM: u8 = b's';
    pub const SETITEMS: u8 = b'u';
    pub const BUILD: u8 = b'b';
    pub const BINPERSID: u8 = b'Q';
    pub const EMPTY_DICT: u8 = b'}';
    pub const NONE: u8 = b'N';
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const BININT: u8 = b'J';
    pub const LONG1: u8 = 0x8a;
    pub const BINUNICODE: u8 = b'X';
    pub const GLOBAL: u8 = b'c';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const TUPLE: u8 = b't';
    pub const REDUCE: u8 = b'R';
}

/// A value on the unpickler's stack.
#[derive(Clone)]
enum Object {
    Number(i64),
    Text(Rc<str>),
    /// `module name`
    Global(Rc<str>),
    /// The items, and how deeply they nest.
    Tuple(Rc<[Object]>, usize),
    Tensor(Rc<TensorView>),
    /// A value that does not matter here. That includes a dictionary, because the unpickler
    /// collects its tensors as they are inserted.
    Other,
}

/// Where a tensor lies in a storage. The offset and the strides count elements, not bytes.
struct TensorView {
    storage: Rc<str>,
    dtype: DType,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

pub(crate) fn load(path: &Path) -> Result<Tensors> {
    let file = read::open(path)?;
    read_archive(file).map_err(|cause| Error::file(path, cause))
}

fn read_archive(file: std::fs::File) -> ParseResult<Tensors> {
    let length = file.metadata().map_err(|error| error.to_string())?.len();
    let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(|error| {
        format!("it is damaged, or not from `torch.save` of PyTorch 1.6 or later: {error}")
    })?;
    let folder = (zip.file_names().flatten())
        .find_map(|name| name.strip_suffix("data.pkl").map(str::to_owned))
        .ok_or("it has no data.pkl")?;
    let mut entry = |name: &str, limit: u64| -> ParseResult<Vec<u8>> {
        let mut bytes = Vec::new();
        let failed = |error: &dyn std::fmt::Display| format!("{name}: {error}");
        let file = zip
            .by_name(&format!("{folder}{name}"))
            .map_err(|e| failed(&e))?;
        file.take(limit)
            .read_to_end(&mut bytes)
            .map_err(|e| failed(&e))?;
        Ok(bytes)
    };
    let pickle = entry("data.pkl", MAX_METADATA_BYTES + 1)?;
    if pickle.len() as u64 > MAX_METADATA_BYTES {
        return Err(too_large("its pickle", MAX_METADATA_BYTES));
    }
    let mut views: Vec<_> = Unpickler::run(&pickle)?.into_iter().collect();
    views.sort_by_key(|(_, view)| view.storage.clone());
    let mut tensors = Tensors::new();
    // Tied weights share a storage, so the tensors may be larger than the file. The budget keeps a
    // small file from expanding without limit.
    let mut budget = length.saturating_mul(4);
    for views in views.chunk_by(|a, b| a.1.storage == b.1.storage) {
        let storage = entry(&format!("data/{}", views[0].1.storage), length)?;
        for (name, view) in views {
            let tensor = view.read(&storage, &mut budget);
            let missing = || format!("the data of {name} is missing, or not laid out as a matrix");
            tensors.insert(name.to_string(), tensor.ok_or_else(missing)?);
        }
    }
    Ok(tensors)
}

impl TensorView {
    /// Parses the arguments of `_rebuild_tensor_v2`.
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

    fn read(&self, storage: &[u8], budget: &mut u64) -> Option<Tensor> {
        let width = self.dtype.size_in_bytes();
        let length = self
            .shape
            .iter()
            .try_fold(width, |n, &size| n.checked_mul(size))?;
        *budget = budget.checked_sub(length as u64)?;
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

/// Interprets the part of pickle's protocol 2 that a dictionary of tensors needs.
#[derive(Default)]
struct Unpickler<'a> {
    rest: &'a [u8],
    stack: Vec<Object>,
    marks: Vec<usize>,
    memo: HashMap<usize, Object>,
    tensors: BTreeMap<Rc<str>, Rc<TensorView>>,
}

impl<'a> Unpickler<'a> {
    fn run(pickle: &'a [u8]) -> ParseResult<BTreeMap<Rc<str>, Rc<TensorView>>> {
        let mut unpickler = Self {
            rest: pickle,
            ..Self::default()
        };
        loop {
            match unpickler.take(1)?[0] {
                op::STOP => return Ok(unpickler.tensors),
                opcode => unpickler.step(opcode)?,
            }
        }
    }

    fn step(&mut self, opcode: u8) -> ParseResult<()> {
        let object = match opcode {
            op::PROTO => return self.take(1).map(drop),
            op::MARK => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            op::BINPUT | op::LONG_BINPUT => {
                let key = self.number(if opcode == op::BINPUT { 1 } else { 4 })?;
                self.memo
                    .insert(key, self.stack.last().ok_or(DAMAGED)?.clone());
                return Ok(());
            }
            op::BINGET | op::LONG_BINGET => {
                let key = self.number(if opcode == op::BINGET { 1 } else { 4 })?;
                self.memo.get(&key).ok_or(DAMAGED)?.clone()
            }
            op::SETITEM => return self.pop(2).and_then(|items| self.set_items(&items)),
            op::SETITEMS => return self.pop_marked().and_then(|items| self.set_items(&items)),
            // This sets an object's state, such as a state dict's `_metadata`, which is not needed.
            op::BUILD => return self.pop(1).map(drop),
            // The persistent id already describes the storage, so it stays on the stack.
            op::BINPERSID => return Ok(()),
            op::EMPTY_DICT | op::NONE | op::NEWTRUE | op::NEWFALSE => Object::Other,
            op::BININT1 => Object::Number(self.number(1)? as i64),
            op::BININT2 => Object::Number(self.number(2)? as i64),
            op::BININT => Object::Number(i64::from(self.number(4)? as i32)),
            op::LONG1 => {
                let width = self.number(1)?;
                Object::Number(self.number(width)? as i64)
            }
            op::BINUNICODE => {
                let length = self.number(4)?;
                Object::Text(String::from_utf8_lossy(self.take(length)?).into())
            }
            op::GLOBAL => Object::Global(format!("{} {}", self.line()?, self.line()?).into()),
            op::EMPTY_TUPLE => tuple(Vec::new())?,
            op::TUPLE1..=op::TUPLE3 => tuple(self.pop(usize::from(opcode - op::TUPLE1 + 1))?)?,
            op::TUPLE => tuple(self.pop_marked()?)?,
            op::REDUCE => call(&self.pop(2)?)?,
            _ => {
                return Err(format!(
                    "its pickle holds more than a dictionary of tensors (opcode {opcode:#04x})"
                ));
            }
        };
        self.stack.push(object);
        Ok(())
    }

    fn take(&mut self, count: usize) -> ParseResult<&'a [u8]> {
        Ok(self.rest.split_off(..count).ok_or(DAMAGED)?)
    }

    fn number(&mut self, width: usize) -> ParseResult<usize> {
        let bytes = self.take(width)?.iter().rev();
        Ok(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn line(&mut self) -> ParseResult<String> {
        let length = self.rest.iter().position(|&byte| byte == b'\n');
        let line = self.take(length.ok_or(DAMAGED)? + 1)?;
        Ok(String::from_utf8_lossy(line).trim_end().to_owned())
    }

    fn pop(&mut self, count: usize) -> ParseResult<Vec<Object>> {
        let start = self.stack.len().checked_sub(count).ok_or(DAMAGED)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_marked(&mut self) -> ParseResult<Vec<Object>> {
        let mark = self.marks.pop().ok_or(DAMAGED)?;
        self.pop(self.stack.len().checked_sub(mark).ok_or(DAMAGED)?)
    }

    fn set_items(&mut self, items: &[Object]) -> ParseResult<()> {
        for entry in items.chunks(2) {
            if let [Object::Text(name), Object::Tensor(view)] = entry {
                if self.tensors.len() == MAX_TENSORS
                    || name.len().max(view.storage.len()) > MAX_NAME_BYTES
                {
                    return Err("its tensors are too many, or their names too long".to_owned());
                }
                self.tensors.insert(name.clone(), view.clone());
            }
        }
        Ok(())
    }
}

fn tuple(items: Vec<Object>) -> ParseResult<Object> {
    let depths = items.iter().map(|item| match item {
        Object::Tuple(_, depth) => *depth,
        _ => 0,
    });
    match depths.max().unwrap_or(0) {
        MAX_DEPTH.. => Err(format!(
            "its pickle nests deeper than the limit of {MAX_DEPTH}"
        )),
        depth => Ok(Object::Tuple(items.into(), depth + 1)),
    }
}

/// The result of a call to one of the few functions that build a dictionary of tensors.
fn call(parts: &[Object]) -> ParseResult<Object> {
    let [Object::Global(function), Object::Tuple(arguments, _)] = parts else {
        return Err(DAMAGED.to_owned());
    };
    match &**function {
        "collections OrderedDict" => Ok(Object::Other),
        "torch._utils _rebuild_parameter" => Ok(arguments.first().ok_or(DAMAGED)?.clone()),
        "torch._utils _rebuild_tensor_v2" => TensorView::new(arguments)
            .map(|view| Object::Tensor(view.into()))
            .ok_or_else(|| "it holds a tensor that is not a vector or matrix of floats".to_owned()),
        other => Err(format!(
            "its pickle calls `{other:.80}`, which makes no tensor"
        )),
    }
}
