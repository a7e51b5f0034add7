//! Taking a policy out of a run folder.

use std::collections::BTreeMap;
use std::path::Path;

use coevo_agents::{Origin, Provenance, Weights, export_adapter, export_model};
use coevo_games::{Scenario, Source, Training};
use coevo_reports::RunFolder;

use crate::checkpoint::{Checkpoints, weights_file, write_whole};
use crate::plan::{open_model, origin};
use crate::run::MODELS_FILE;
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
    let place = run.path().display();
    let Some(settings) = scenario.policies.get(policy) else {
        let names = list(scenario.policies.keys());
        return Err(Error::Input(format!(
            "{place} has no policy `{policy}`; it has: {names}"
        )));
    };
    let saved = Checkpoints::new(run, &scenario).saved();
    let Some((&step, folder)) =
        step.map_or(saved.last_key_value(), |step| saved.get_key_value(&step))
    else {
        let steps = list(saved.keys());
        return Err(Error::Input(format!(
            "{place} has no weights of that step; the saved steps are: {steps}"
        )));
    };
    if out.exists()
        && !out
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none())
    {
        return Err(Error::Input(format!(
            "{} already exists; choose another --out",
            out.display()
        )));
    }

    let path = run.path().join(MODELS_FILE);
    let unreadable = |cause: String| Error::Input(format!("{}: {cause}", path.display()));
    let text = std::fs::read(&path).map_err(|error| unreadable(error.to_string()))?;
    let mut used: BTreeMap<String, Provenance> =
        serde_json::from_slice(&text).map_err(|error| unreadable(error.to_string()))?;
    let name = &settings.model;
    let used = used
        .remove(name)
        .ok_or_else(|| unreadable(format!("it lacks `{name}`")))?;
    let mut origin = origin(&scenario, name);
    if let Origin::Hub { revision, .. } = &mut origin {
        revision.clone_from(&used.revision);
    }
    let model = open_model(&scenario, name, &origin, observer)?;

    let weights = Weights::load(&weights_file(folder, policy))?;
    let full = matches!(settings.train, Training::Full);
    if merge && !full && model.provenance()?.sha256 != used.sha256 {
        return Err(Error::Input(format!(
            "the files of model `{name}` have changed since the run, so `{policy}` cannot be merged into them"
        )));
    }
    let write = if merge || full {
        export_model
    } else {
        export_adapter
    };
    write_whole(out, |folder| Ok(write(&model, &weights, folder)?))?;
    Ok(step)
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
