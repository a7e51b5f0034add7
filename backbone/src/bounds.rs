//! Reading a model's small files, within limits on their size and nesting.

use std::io::Read;
use std::path::Path;

use crate::{Error, Result};

const MB: u64 = 1 << 20;
pub(crate) const TEMPLATE_BYTES: u64 = MB;
const TOKENIZER_BYTES: u64 = 64 * MB;
/// Any other JSON file, the header of a safetensors file, and the pickle in a PyTorch file.
pub(crate) const INDEX_BYTES: u64 = 8 * MB;
pub(crate) const DEEPEST: usize = 32;
/// A value costs the parser some 100 bytes, however short it is.
const MOST_VALUES: usize = 4_000_000;

pub(crate) fn too_large(what: &str, most: u64) -> String {
    format!("{what} is larger than the limit of {} MB", most / MB)
}

/// The text of the file `name`, which lies at `path`.
pub(crate) fn read_text(name: &str, path: &Path) -> Result<String> {
    let most = match name {
        "tokenizer.json" => TOKENIZER_BYTES,
        "chat_template.jinja" => TEMPLATE_BYTES,
        _ => INDEX_BYTES,
    };
    let mut bytes = Vec::new();
    open(path)?
        .take(most + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::file(path, error))?;
    if bytes.len() as u64 > most {
        return Err(Error::file(path, too_large(name, most)));
    }
    if !name.ends_with(".jinja") {
        limit_json(&bytes).map_err(|cause| Error::file(path, format!("{name} {cause}")))?;
    }
    String::from_utf8(bytes).map_err(|error| Error::file(path, error))
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text("it", path)?;
    serde_json::from_str(&text).map_err(|error| Error::file(path, error))
}

/// Opening a pipe would wait for ever.
pub(crate) fn open(path: &Path) -> Result<std::fs::File> {
    let failed = |error| Error::file(path, error);
    if !path.metadata().map_err(failed)?.is_file() {
        return Err(Error::file(path, "it is not a regular file"));
    }
    std::fs::File::open(path).map_err(failed)
}

/// A safetensors file begins with the length of its header.
pub(crate) fn limit_header(path: &Path) -> Result<()> {
    let mut length = [0; 8];
    match open(path)?.read_exact(&mut length) {
        Ok(()) if u64::from_le_bytes(length) > INDEX_BYTES => Err(Error::file(
            path,
            too_large("it is no safetensors file, or its header", INDEX_BYTES),
        )),
        _ => Ok(()),
    }
}

fn limit_json(bytes: &[u8]) -> std::result::Result<(), String> {
    let mut depth = 0_usize;
    let mut values = 0;
    let mut quoted = false;
    let mut bytes = bytes.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' if quoted => drop(bytes.next()),
            _ if quoted => {}
            b'[' | b'{' => {
                depth += 1;
                values += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > DEEPEST {
            return Err(format!("nests deeper than the limit of {DEEPEST}"));
        }
        if values > MOST_VALUES {
            return Err(format!("has more than the limit of {MOST_VALUES} values"));
        }
    }
    Ok(())
}
