//! Making a run folder, or taking one up again and holding the run to how it began.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::adapter_files;
use coevo_language::Scenario;
use coevo_reports::{Recorder, RunFolder};
use serde::{Deserialize, Serialize};

use super::checkpoint::Checkpoint;
use super::checkpoints::Checkpoints;
use super::program_code;
use crate::files::{read_json, require_free, sha256};
use crate::setup::RUNS;
use crate::setup::provenance::{self, UsedModels};
use crate::{Error, Observer, Options, Plan, Result};

/// Written last, so a folder that has it is complete.
const STARTED: &str = "inputs/started.json";

/// What a run began with. `scenario.toml` and the copies beside it can be edited, so they cannot say.
#[derive(Serialize, Deserialize)]
struct Started {
    version: String,
    /// In seconds since 1970.
    time: u64,
    scenario: String,
    /// By the path of each file's copy.
    sha256: BTreeMap<String, String>,
}

impl Started {
    fn write(&self, folder: &RunFolder) -> Result<()> {
        let text = serde_json::to_vec_pretty(self)
            .map_err(|error| Error::write(STARTED.as_ref(), error))?;
        Ok(folder.write(STARTED, &text)?)
    }
}

/// A run that has passed its checks, and has written nothing yet.
pub(crate) struct RunSetup {
    out: Option<PathBuf>,
    /// The folder that is resumed, and its lock.
    taken: Option<(RunFolder, Recorder)>,
    /// Whether that folder has all of its inputs.
    complete: bool,
    pub saved: Option<Checkpoint>,
    /// In words, the changes to its programs that have been allowed.
    pub changed_code: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
    started: Started,
    used: UsedModels,
}

/// Each of the scenario's programs whose code is not the run's, by name, with the changes in words.
fn changed_programs<'s>(
    then: &Started,
    now: &BTreeMap<String, String>,
    scenario: &'s Scenario,
) -> Vec<(&'s str, String)> {
    let mut changed = Vec::new();
    for (name, table, _) in program_code::all(scenario) {
        let files = program_code::changes(&then.sha256, name, now);
        if !files.is_empty() {
            let files = files.join(", ");
            changed.push((
                name,
                format!("the program of `{table}` has changed since the run used it: {files}"),
            ));
        }
    }
    changed
}

/// How the scenario's programs differ from the run's. Unless that is `allowed`, it is an error.
pub(crate) fn check_programs(
    run: &RunFolder,
    scenario: &Scenario,
    allowed: bool,
) -> Result<Vec<String>> {
    let mut now = BTreeMap::new();
    for (name, _, program) in program_code::all(scenario) {
        let files = program_code::code(name, program)?.into_iter();
        now.extend(files.map(|code| (code.copy, code.sha256)));
    }
    check_hashes(run, &now, scenario, allowed)
}

/// The same, where the programs' files have been hashed already.
fn check_hashes(
    run: &RunFolder,
    now: &BTreeMap<String, String>,
    scenario: &Scenario,
    allowed: bool,
) -> Result<Vec<String>> {
    let changed = changed_programs(&read_json(&run.path().join(STARTED))?, now, scenario);
    let changes: Vec<_> = changed.into_iter().map(|(_, change)| change).collect();
    if allowed || changes.is_empty() {
        return Ok(changes);
    }
    Err(Error::Input(format!(
        "{}\nThe run's own code is in {}. Put that back, or add --allow-changed-code to use the new code",
        changes.join("\n"),
        run.path().join(program_code::FOLDER).display()
    )))
}

impl RunSetup {
    pub fn new(plan: &Plan, options: &Options, observer: &Observer) -> Result<Self> {
        let scenario = plan.scenario;
        let taken = match options.resumed(&scenario.name) {
            Some(folder) => Some((folder.clone(), folder.recorder()?)),
            None => {
                let free = options.out.as_deref().map(require_free).transpose();
                let advice = match options.out.as_deref().and_then(RunFolder::claimed) {
                    Some(_) => "or continue its run with --resume",
                    None => "since it is not a run folder",
                };
                free.map(|_| None)
                    .map_err(|error| Error::Input(format!("{error}, {advice}")))?
            }
        };
        let resolved = scenario.resolved();
        let mut files = resolved.inputs;
        for (copy, original) in &resolved.adapters {
            for file in adapter_files(original) {
                let bytes = std::fs::read(original.join(file))
                    .map_err(|e| Error::read(&original.join(file), e))?;
                files.push((format!("{copy}/{file}"), bytes));
            }
        }
        let hashes = files
            .iter()
            .map(|(name, bytes)| (name.clone(), sha256(&bytes[..]).unwrap_or_default()));
        let mut hashes: BTreeMap<_, _> = hashes.collect();
        for (name, _, program) in program_code::all(scenario) {
            for code in program_code::code(name, program)? {
                hashes.insert(code.copy.clone(), code.sha256);
                files.extend(code.bytes.map(|bytes| (code.copy, bytes)));
            }
        }
        let time = std::time::UNIX_EPOCH
            .elapsed()
            .map_or(0, |since| since.as_secs());
        let started = Started {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time,
            scenario: resolved.toml,
            sha256: hashes,
        };
        let mut setup = Self {
            out: options.out.clone(),
            taken,
            complete: false,
            saved: None,
            changed_code: Vec::new(),
            files,
            started,
            used: UsedModels::new(),
        };
        for (name, model) in &plan.models {
            let at = |error| Error::at(scenario, &["models", name, "source"], error);
            setup
                .used
                .insert(name.clone(), model.provenance().map_err(at)?);
        }
        if let Some((folder, recorder)) = &setup.taken {
            setup.saved = Checkpoints::new(folder).resumable(recorder, observer)?;
            // Without its inputs, only a folder that has recorded nothing can be started afresh.
            setup.complete = folder.path().join(STARTED).exists()
                || setup.saved.is_some()
                || recorder.extent() != Default::default();
            if setup.complete {
                setup.require_unchanged(plan, folder)?;
                setup.changed_code = check_hashes(
                    folder,
                    &setup.started.sha256,
                    scenario,
                    options.allow_changed_code,
                )?;
            }
        }
        Ok(setup)
    }

    fn require_unchanged(&self, plan: &Plan, folder: &RunFolder) -> Result<()> {
        let (then, used): (Started, _) = (
            read_json(&folder.path().join(STARTED))?,
            provenance::read(folder)?,
        );
        let mut changes = plan.scenario.changes_since(&then.scenario)?;
        let edited = then.sha256.iter().filter(|(name, hash)| {
            !name.starts_with(program_code::FOLDER)
                && self
                    .started
                    .sha256
                    .get(*name)
                    .is_some_and(|now| now != *hash)
        });
        changes.extend(edited.map(|(name, _)| {
            format!(
                "the contents of {} have changed",
                name.trim_start_matches("inputs/")
            )
        }));
        changes.extend(
            self.used
                .iter()
                .filter_map(|(name, now)| provenance::change(&used, name, now)),
        );
        if let Some(step) = self
            .saved
            .as_ref()
            .map(Checkpoint::step)
            .filter(|&step| step > plan.scenario.train.steps)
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

    /// Records the code of the programs that have changed. Their old code stays, under the step
    /// that it was used until, and so the run is never taken for one that used either alone.
    fn record_changed_code(&self, folder: &RunFolder, scenario: &Scenario) -> Result<()> {
        let mut then: Started = read_json(&folder.path().join(STARTED))?;
        let step = self.saved.as_ref().map_or(0, Checkpoint::step);
        for (name, _) in changed_programs(&then, &self.started.sha256, scenario) {
            let current = format!("{}/{name}/", program_code::FOLDER);
            let mut places = (1..).map(|number: u64| {
                format!(
                    "{}/{name}-until-step-{step}.{number}/",
                    program_code::FOLDER
                )
            });
            let earlier = places
                .find(|place| !folder.path().join(place).exists())
                .unwrap_or_default();
            let old: Vec<_> = then
                .sha256
                .extract_if(.., |copy, _| copy.starts_with(&current))
                .collect();
            for (copy, hash) in old {
                let moved = copy.replacen(&current, &earlier, 1);
                // A large file has a hash and no copy.
                if let Ok(bytes) = std::fs::read(folder.path().join(&copy)) {
                    folder.write(&moved, &bytes)?;
                }
                then.sha256.insert(moved, hash);
            }
        }
        // These are the changed ones, and any that a run of format 1 did not record.
        for (name, ..) in program_code::all(scenario) {
            let current = format!("{}/{name}/", program_code::FOLDER);
            if then.sha256.keys().any(|copy| copy.starts_with(&current)) {
                continue;
            }
            let mut own = self
                .files
                .iter()
                .filter(|(copy, _)| copy.starts_with(&current));
            own.try_for_each(|(copy, bytes)| folder.write(copy, bytes))?;
            let hashes = self
                .started
                .sha256
                .iter()
                .filter(|(copy, _)| copy.starts_with(&current));
            then.sha256
                .extend(hashes.map(|(copy, hash)| (copy.clone(), hash.clone())));
        }
        then.write(folder)
    }

    pub fn commit(self, plan: &Plan) -> Result<(RunFolder, Recorder, Option<Checkpoint>)> {
        if let Some((folder, _)) = self
            .taken
            .as_ref()
            .filter(|_| self.complete && program_code::all(plan.scenario).next().is_some())
        {
            self.record_changed_code(folder, plan.scenario)?;
        }
        let (folder, recorder) = match self.taken {
            Some(taken) => taken,
            None => {
                let folder = match &self.out {
                    Some(out) => RunFolder::create(out)?,
                    None => RunFolder::create_numbered(Path::new(RUNS), &plan.scenario.name)?,
                };
                (folder.clone(), folder.recorder()?)
            }
        };
        folder.write("scenario.toml", self.started.scenario.as_bytes())?;
        if !self.complete {
            self.files
                .iter()
                .try_for_each(|(name, bytes)| folder.write(name, bytes))?;
            provenance::write(&folder, &self.used)?;
            self.started.write(&folder)?;
        }
        Ok((folder, recorder, self.saved))
    }
}
