//! Making a run folder, or taking one up again and holding the run to how it began.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_agents::ADAPTER_FILES;
use coevo_games::Scenario;
use coevo_reports::{Recorder, RunFolder};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoints, Saved};
use crate::files::{read_json, require_free, sha256};
use crate::provenance::{self, Used};
use crate::{Error, Observer, Options, Plan, Result, programs};

const RUNS: &str = "runs";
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

/// A run that has passed its checks, and has written nothing yet.
pub(crate) struct Opening {
    out: Option<PathBuf>,
    /// The folder that is resumed, and its lock.
    taken: Option<(RunFolder, Recorder)>,
    /// Whether that folder has all of its inputs.
    complete: bool,
    pub saved: Option<Saved>,
    files: Vec<(String, Vec<u8>)>,
    started: Started,
    used: Used,
}

impl Options {
    /// The folder that an earlier run has taken, if this one is to continue it.
    pub(crate) fn resumed(&self, name: &str) -> Option<RunFolder> {
        let path = self
            .out
            .clone()
            .or_else(|| RunFolder::newest(RUNS.as_ref(), name));
        RunFolder::claimed(&path.filter(|_| self.resume)?)
    }
}

/// Refuses programs whose code differs from that of the run, unless `set` names them anew.
pub(crate) fn require_same_programs(
    run: &RunFolder,
    scenario: &Scenario,
    set: &[String],
) -> Result<()> {
    let is_set = |table: &str| {
        let mut keys = set
            .iter()
            .filter_map(|option| option.split('=').next()?.trim().strip_prefix(table));
        keys.any(|rest| matches!(rest, "" | ".command" | ".mcp"))
    };
    for (name, table, program) in programs::all(scenario).filter(|(_, table, _)| !is_set(table)) {
        let started: Started = read_json(&run.path().join(STARTED))?;
        let changes = programs::changes(
            &started.sha256,
            name,
            &table,
            &programs::code(name, program)?,
        );
        if !changes.is_empty() {
            let copy = run.path().join(programs::FOLDER).join(name);
            return Err(Error::Input(format!(
                "{}\nTo use the run's copy, add --set {table}.folder={}; to use the new code, give its command with --set",
                changes.join("\n"),
                copy.display()
            )));
        }
    }
    Ok(())
}

impl Opening {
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
            for file in ADAPTER_FILES {
                let bytes = std::fs::read(original.join(file))
                    .map_err(|e| Error::read(&original.join(file), e))?;
                files.push((format!("{copy}/{file}"), bytes));
            }
        }
        let hashes = files
            .iter()
            .map(|(name, bytes)| (name.clone(), sha256(&bytes[..]).unwrap_or_default()));
        let mut hashes: BTreeMap<_, _> = hashes.collect();
        for (name, _, program) in programs::all(scenario) {
            for code in programs::code(name, program)? {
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
        let mut opening = Self {
            out: options.out.clone(),
            taken,
            complete: false,
            saved: None,
            files,
            started,
            used: Used::new(),
        };
        for (name, model) in &plan.models {
            let at = |error| Error::at(scenario, &["models", name, "source"], error);
            opening
                .used
                .insert(name.clone(), model.provenance().map_err(at)?);
        }
        if let Some((folder, recorder)) = &opening.taken {
            opening.saved = Checkpoints::new(folder).resumable(recorder, observer)?;
            // Without its inputs, only a folder that has recorded nothing can be started afresh.
            opening.complete = folder.path().join(STARTED).exists()
                || opening.saved.is_some()
                || recorder.extent() != Default::default();
            if opening.complete {
                opening.require_unchanged(plan, folder)?;
            }
        }
        Ok(opening)
    }

    fn require_unchanged(&self, plan: &Plan, folder: &RunFolder) -> Result<()> {
        let (then, used): (Started, _) = (
            read_json(&folder.path().join(STARTED))?,
            provenance::read(folder)?,
        );
        let mut changes = plan.scenario.changes_since(&then.scenario)?;
        for (name, table, program) in programs::all(plan.scenario) {
            changes.extend(programs::changes(
                &then.sha256,
                name,
                &table,
                &programs::code(name, program)?,
            ));
        }
        let edited = then.sha256.iter().filter(|(name, hash)| {
            !name.starts_with(programs::FOLDER)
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
            .map(Saved::step)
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

    pub fn commit(self, plan: &Plan) -> Result<(RunFolder, Recorder, Option<Saved>)> {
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
            let text = serde_json::to_vec_pretty(&self.started)
                .map_err(|error| Error::write(STARTED.as_ref(), error))?;
            folder.write(STARTED, &text)?;
        }
        Ok((folder, recorder, self.saved))
    }
}
