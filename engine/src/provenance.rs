//! The record of which models a run used, and holding later commands to it.

use std::collections::BTreeMap;

use coevo_agents::{Model, Provenance};
use coevo_reports::RunFolder;

use crate::{Error, Result};

const FILE: &str = "inputs/models.json";

/// By the model's name.
pub(crate) type Used = BTreeMap<String, Provenance>;

pub(crate) fn write(run: &RunFolder, used: &Used) -> Result<()> {
    let text =
        serde_json::to_vec_pretty(used).map_err(|error| Error::write(FILE.as_ref(), error))?;
    Ok(run.write(FILE, &text)?)
}

pub(crate) fn read(run: &RunFolder) -> Result<Used> {
    crate::checkpoint::read_json(&run.path().join(FILE))
}

/// Saved adapters mean nothing on other base weights.
pub(crate) fn verify(used: &Used, name: &str, model: &Model) -> Result<()> {
    let now = model.provenance()?.sha256;
    let then = used
        .get(name)
        .map(|used| &used.sha256)
        .into_iter()
        .flatten();
    // A small file that has appeared since changes no weights.
    match then
        .into_iter()
        .find(|(file, hash)| now.get(*file) != Some(hash))
    {
        Some((file, _)) => Err(Error::Input(format!(
            "{file} of model `{name}` has changed since the run"
        ))),
        None => Ok(()),
    }
}
