//! Creating a run folder, or reopening one and checking that the run has not changed.

use std::path::{Path, PathBuf};

use coevo_language::Scenario;
use coevo_reports::{Origin, Recorder, RunFolder};

use super::checkpoint::Checkpoint;
use super::checkpoint_dir::Checkpoints;
use super::inputs::{Inputs, Manifest};
use crate::files::require_free;
use crate::setup::{RUNS, provenance};
use crate::{Error, Observer, Options, Plan, Result};

/// A run that has passed its checks, and has written nothing yet.
pub(crate) struct RunSetup {
    out: Option<PathBuf>,
    /// The folder that is being resumed, and its recorder, which holds the folder's lock.
    existing: Option<(RunFolder, Recorder)>,
    /// Whether that folder already has all its inputs.
    has_inputs: bool,
    pub checkpoint: Option<Checkpoint>,
    /// A warning for each change to a program that `--allow-changed-code` has let through.
    pub changed_code: Vec<String>,
    inputs: Inputs,
    origins: Vec<Origin>,
}

impl RunSetup {
    pub fn new(plan: &Plan, options: &Options, observer: &Observer) -> Result<Self> {
        let scenario = plan.scenario;
        let existing = match options.resumed(&scenario.name) {
            Some(folder) => Some((folder.clone(), folder.recorder()?)),
            None => {
                options.out.as_deref().map_or(Ok(()), require_unused)?;
                None
            }
        };
        let mut setup = Self {
            out: options.out.clone(),
            has_inputs: false,
            checkpoint: None,
            changed_code: Vec::new(),
            inputs: Inputs::collect(plan)?,
            origins: options.origins.clone(),
            existing,
        };
        let Some((folder, recorder)) = &setup.existing else {
            return Ok(setup);
        };
        setup.checkpoint = Checkpoints::new(folder).resumable(recorder, observer)?;
        // A folder without its inputs may be started afresh, but only if it has recorded nothing.
        setup.has_inputs = Manifest::exists(folder)
            || setup.checkpoint.is_some()
            || recorder.offsets() != Default::default();
        if setup.has_inputs {
            let recorded = Manifest::read(folder)?;
            setup.require_unchanged(scenario, folder, &recorded)?;
            setup.changed_code = recorded.check_programs(
                folder,
                &setup.inputs.manifest.sha256,
                scenario,
                options.allow_changed_code,
            )?;
        }
        Ok(setup)
    }

    fn require_unchanged(
        &self,
        scenario: &Scenario,
        folder: &RunFolder,
        recorded: &Manifest,
    ) -> Result<()> {
        let mut changes =
            self.inputs
                .changes_since(recorded, &provenance::read(folder)?, scenario)?;
        if let Some(step) = self.checkpoint.as_ref().map(Checkpoint::step)
            && step > scenario.train.steps
        {
            changes.push(format!(
                "`train.steps` is less than the {step} steps that are done"
            ));
        }
        if changes.is_empty() {
            return Ok(());
        }
        let place = folder.path().display();
        Err(Error::Input(format!(
            "cannot resume {place}:\n{}\nTo go on with the run's own settings and data: coevo run {place} --resume",
            changes.join("\n")
        )))
    }

    /// Creates the folder if it is new, and writes the inputs to it.
    pub fn commit(self, scenario: &Scenario) -> Result<(RunFolder, Recorder, Option<Checkpoint>)> {
        let (folder, recorder) = match self.existing {
            Some(existing) => existing,
            None => {
                let folder = match &self.out {
                    Some(out) => RunFolder::create(out)?,
                    None => RunFolder::create_numbered(Path::new(RUNS), &scenario.name)?,
                };
                (folder.clone(), folder.recorder()?)
            }
        };
        if self.has_inputs {
            let step = self.checkpoint.as_ref().map_or(0, Checkpoint::step);
            self.inputs.update(&folder, scenario, step)?;
        } else {
            if !self.origins.is_empty() {
                folder.set_origins(&self.origins)?;
            }
            self.inputs.write(&folder)?;
        }
        Ok((folder, recorder, self.checkpoint))
    }
}

fn require_unused(out: &Path) -> Result<()> {
    require_free(out).map_err(|error| {
        let advice = match RunFolder::claimed(out) {
            Some(_) => "or continue its run with --resume",
            None => "since it is not a run folder",
        };
        Error::Input(format!("{error}, {advice}"))
    })
}
