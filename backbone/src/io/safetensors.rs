//! Named tensors on the host, and the safetensors files that hold them.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{Device, Tensor};

use super::read::{self, MAX_METADATA_BYTES, too_large};
use crate::{Error, Result};

pub(crate) type Tensors = BTreeMap<String, Tensor>;

/// The weights of a model that is not sharded.
pub(crate) const MODEL_FILE: &str = "model.safetensors";
/// Says which shard holds each weight of a sharded model.
pub(super) const INDEX_FILE: &str = "model.safetensors.index.json";

/// Maps a file that may come from anyone into memory, which reads only its header.
#[allow(unsafe_code)]
pub(crate) fn mmap(path: &Path) -> Result<MmapedSafetensors> {
    check_header_size(path)?;
    // SAFETY: the map is read-only and short-lived, and model files are not rewritten in place.
    unsafe { MmapedSafetensors::new(path) }.map_err(|error| {
        let cause = error.to_string();
        // candle reports the system's ENOMEM only as text.
        Error::Input(if cause.contains("(os error 12)") {
            format!("a weights file does not fit in this process's memory: {cause}")
        } else {
            format!("a weights file is damaged or cut off; delete it and get it again: {cause}")
        })
    })
}

/// A safetensors file begins with the length of its header.
fn check_header_size(path: &Path) -> Result<()> {
    let mut length = [0; 8];
    match read::open(path)?.read_exact(&mut length) {
        Ok(()) if u64::from_le_bytes(length) > MAX_METADATA_BYTES => Err(Error::file(
            path,
            too_large(
                "it is no safetensors file, or its header",
                MAX_METADATA_BYTES,
            ),
        )),
        _ => Ok(()),
    }
}

/// Reads what [`save`] wrote.
pub(crate) fn load(path: &Path) -> Result<Tensors> {
    candle_core::safetensors::load(path, &Device::Cpu)
        .map(Tensors::from_iter)
        .map_err(|error| Error::file(path, error))
}

pub(crate) fn save(tensors: Tensors, path: &Path) -> Result<()> {
    // The library renames a temporary file into place, which only its owner can read. Creating the
    // file first shows what permissions a new file normally gets here.
    let failed = |error| Error::write(path, error);
    let normal = std::fs::File::create(path)
        .and_then(|file| file.metadata())
        .map_err(failed)?;
    candle_core::safetensors::save(&HashMap::from_iter(tensors), path)
        .map_err(|error| Error::write(path, error))?;
    std::fs::set_permissions(path, normal.permissions()).map_err(failed)
}

/// Lets serde send f32 [`Tensors`], as a list of names, shapes and values.
pub(crate) mod serde_tensors {
    use candle_core::{Device, Tensor};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::Tensors;

    pub fn serialize<S: Serializer>(tensors: &Tensors, serializer: S) -> Result<S::Ok, S::Error> {
        tensors
            .iter()
            .map(|(name, tensor)| {
                Ok((name, tensor.dims(), tensor.flatten_all()?.to_vec1::<f32>()?))
            })
            .collect::<candle_core::Result<Vec<_>>>()
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tensors, D::Error> {
        Vec::<(String, Vec<usize>, Vec<f32>)>::deserialize(deserializer)?
            .into_iter()
            .map(|(name, shape, values)| Ok((name, Tensor::from_vec(values, shape, &Device::Cpu)?)))
            .collect::<candle_core::Result<_>>()
            .map_err(de::Error::custom)
    }
}
