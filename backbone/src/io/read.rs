//! Reading a model's small files, within limits on their size and nesting.

use std::io::Read;
use std::path::Path;

use crate::{Error, Result};

const MB: u64 = 1 << 20;
pub(crate) const MAX_TEMPLATE_BYTES: u64 = MB;
const MAX_TOKENIZER_BYTES: u64 = 64 * MB;
/// The limit for any other JSON file, a safetensors header, and the pickle in a PyTorch file.
pub(super) const MAX_METADATA_BYTES: u64 = 8 * MB;
pub(super) const MAX_DEPTH: usize = 32;
/// The parser needs about 100 bytes for each JSON value, however short it is.
const MAX_JSON_VALUES: usize = 4_000_000;

pub(crate) fn too_large(what: &str, limit: u64) -> String {
    format!("{what} is larger than the limit of {} MB", limit / MB)
}

/// Reads the file at `path`. Its `name` in the model decides the limits, because a path in the
/// Hugging Face cache ends with a hash.
pub(crate) fn read_text(name: &str, path: &Path) -> Result<String> {
    let limit = match name {
        "tokenizer.json" => MAX_TOKENIZER_BYTES,
        "chat_template.jinja" => MAX_TEMPLATE_BYTES,
        _ => MAX_METADATA_BYTES,
    };
    let mut bytes = Vec::new();
    open(path)?
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::file(path, error))?;
    if bytes.len() as u64 > limit {
        return Err(Error::file(path, too_large(name, limit)));
    }
    if !name.ends_with(".jinja") {
        check_json_limits(&bytes).map_err(|cause| Error::file(path, format!("{name} {cause}")))?;
    }
    String::from_utf8(bytes).map_err(|error| Error::file(path, error))
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text("it", path)?;
    serde_json::from_str(&text).map_err(|error| Error::file(path, error))
}

/// Opens only a regular file, because opening a pipe would wait for ever.
pub(crate) fn open(path: &Path) -> Result<std::fs::File> {
    let failed = |error| Error::file(path, error);
    if !path.metadata().map_err(failed)?.is_file() {
        return Err(Error::file(path, "it is not a regular file"));
    }
    std::fs::File::open(path).map_err(failed)
}

/// Checks the nesting and the number of values without parsing, and so without allocating.
fn check_json_limits(bytes: &[u8]) -> Result<(), String> {
    let mut depth = 0_usize;
    let mut values = 0;
    let mut in_string = false;
    let mut bytes = bytes.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            _ if in_string => {}
            b'[' | b'{' => {
                depth += 1;
                values += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("nests deeper than the limit of {MAX_DEPTH}"));
        }
        if values > MAX_JSON_VALUES {
            return Err(format!(
                "has more than the limit of {MAX_JSON_VALUES} values"
            ));
        }
    }
    Ok(())
}
