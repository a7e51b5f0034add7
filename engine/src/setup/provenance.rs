//! The record of which model files a run used, against which later commands check theirs.

use std::collections::BTreeMap;

use coevo_agents::{Model, Provenance};
use coevo_reports::RunFolder;

use crate::{Error, Result};

const FILE: &str = "inputs/models.json";

/// The source and file hashes of each model, by the model's name.
pub(crate) type UsedModels = BTreeMap<String, Provenance>;

/// The name under which a function's model is recorded. No model's own name has a slash.
pub(super) fn function_key(name: &str) -> String {
    format!("functions/{name}")
}

pub(crate) fn write(run: &RunFolder, used: &UsedModels) -> Result<()> {
    let text =
        serde_json::to_vec_pretty(used).map_err(|error| Error::write(FILE.as_ref(), error))?;
    Ok(run.write(FILE, &text)?)
}

pub(crate) fn read(run: &RunFolder) -> Result<UsedModels> {
    crate::files::read_json(&run.path().join(FILE))
}

/// Fails if the model is not the one that the run used, since its adapters mean nothing on other weights.
pub(crate) fn verify(used: &UsedModels, name: &str, model: &Model) -> Result<()> {
    change(used, name, &model.provenance()?).map_or(Ok(()), |change| Err(Error::Input(change)))
}

/// How a model differs from the one that the run used, if it does.
pub(crate) fn change(used: &UsedModels, name: &str, now: &Provenance) -> Option<String> {
    // Only the recorded files are compared. A small file that has appeared since changes no weights.
    let (file, _) = used
        .get(name)?
        .sha256
        .iter()
        .find(|(file, hash)| now.sha256.get(*file) != Some(hash))?;
    Some(format!(
        "{file} of model `{name}` has changed since the run"
    ))
}
