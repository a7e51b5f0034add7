//! `coevo export`: taking a policy out of a run folder.

use std::path::Path;

use coevo_agents::{export_adapter, export_model};
use coevo_language::{Scenario, Source, Training};
use coevo_reports::RunFolder;

use crate::error::list;
use crate::files::{require_free, write_atomically};
use crate::setup::{open_model, provenance};
use crate::store::Checkpoints;
use crate::{Error, Observer, Result};

/// Writes a policy to `out`, and returns the step it was taken from: by default the last saved.
/// A LoRA policy becomes a PEFT adapter; with `merge`, or if it is a full copy, a whole model.
pub fn export(
    run: &RunFolder,
    policy: &str,
    step: Option<u64>,
    merge: bool,
    out: &Path,
    observer: &Observer,
) -> Result<u64> {
    let scenario = Scenario::load(&Source::file(&run.scenario_file())?, &[])?;
    let Some(settings) = scenario.policies.get(policy) else {
        let place = run.path().display();
        let names = list(scenario.policies.keys());
        return Err(Error::Input(format!(
            "{place} has no policy `{policy}`; it has: {names}"
        )));
    };
    if !settings.local {
        return Err(Error::Input(format!(
            "`{policy}` is behind an endpoint, and has no weights here"
        )));
    }
    if settings.is_critic {
        return Err(Error::Input(format!(
            "`{policy}` is a critic, which PEFT has no form for"
        )));
    }
    let saved = Checkpoints::new(run).find(step, observer)?;
    require_free(out)?;
    let used = provenance::read(run)?;
    let model = open_model(&scenario, &settings.model, &used, observer)?;
    let weights = saved.weights(policy)?;
    let full = matches!(settings.train, Training::Full);
    if merge && !full {
        provenance::verify(&used, &settings.model, &model)?;
    }
    let write = if merge || full {
        export_model
    } else {
        export_adapter
    };
    write_atomically(out, |folder| Ok(write(&model, &weights, folder)?))?;
    Ok(saved.step())
}
