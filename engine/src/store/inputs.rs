//! The run folder's `inputs/`: copies and hashes of the data, adapters and programs that a run began with.

use std::collections::BTreeMap;

use coevo_agents::adapter_files;
use coevo_language::Scenario;
use coevo_reports::RunFolder;
use serde::{Deserialize, Serialize};

use super::program_code;
use crate::files::{read_json, sha256};
use crate::setup::provenance::{self, UsedModels};
use crate::{Error, Plan, Result};

/// It is written last, so a folder that has it has all its inputs.
const MANIFEST: &str = "inputs/started.json";

/// Each file's SHA-256, by the path of its copy in the run folder.
type Hashes = BTreeMap<String, String>;

/// What a run began with. A user can edit `scenario.toml` and the copies, so those cannot be the record.
#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    version: String,
    /// In seconds since 1970.
    time: u64,
    pub scenario: String,
    pub sha256: Hashes,
}

impl Manifest {
    pub fn exists(folder: &RunFolder) -> bool {
        folder.path().join(MANIFEST).exists()
    }

    pub fn read(folder: &RunFolder) -> Result<Self> {
        read_json(&folder.path().join(MANIFEST))
    }

    fn write(&self, folder: &RunFolder) -> Result<()> {
        let text = serde_json::to_vec_pretty(self)
            .map_err(|error| Error::write(MANIFEST.as_ref(), error))?;
        Ok(folder.write(MANIFEST, &text)?)
    }

    /// Describes each program whose files no longer have the recorded hashes. Unless that is
    /// `allowed`, it is an error.
    pub fn check_programs(
        &self,
        run: &RunFolder,
        now: &Hashes,
        scenario: &Scenario,
        allowed: bool,
    ) -> Result<Vec<String>> {
        let mut changes = Vec::new();
        for (name, table, _) in program_code::programs(scenario) {
            let files = program_code::changed_files(&self.sha256, name, now).join(", ");
            if !files.is_empty() {
                changes.push(format!(
                    "the program of `{table}` has changed since the run used it: {files}"
                ));
            }
        }
        if allowed || changes.is_empty() {
            return Ok(changes);
        }
        Err(Error::Input(format!(
            "{}\nThe run's own code is in {}. Put that back, or add --allow-changed-code to use the new code",
            changes.join("\n"),
            run.path().join(program_code::FOLDER).display()
        )))
    }

    /// Copies a program's recorded code to a folder that is named after the last step that used it. The
    /// run then keeps both versions, and is never mistaken for one that used either alone.
    fn archive_program(&mut self, folder: &RunFolder, name: &str, step: u64) -> Result<()> {
        let current = format!("{}/{name}/", program_code::FOLDER);
        let mut candidates = (1..).map(|number: u64| {
            format!(
                "{}/{name}-until-step-{step}.{number}/",
                program_code::FOLDER
            )
        });
        let archive = candidates
            .find(|path| !folder.path().join(path).exists())
            .unwrap_or_default();
        let recorded: Vec<_> = self
            .sha256
            .extract_if(.., |copy, _| copy.starts_with(&current))
            .collect();
        for (copy, hash) in recorded {
            let moved = copy.replacen(&current, &archive, 1);
            // A large file has a hash but no copy.
            if let Ok(bytes) = std::fs::read(folder.path().join(&copy)) {
                folder.write(&moved, &bytes)?;
            }
            self.sha256.insert(moved, hash);
        }
        Ok(())
    }
}

/// Describes how the scenario's programs differ from the run's. Unless that is `allowed`, it is an error.
pub(crate) fn check_programs(
    run: &RunFolder,
    scenario: &Scenario,
    allowed: bool,
) -> Result<Vec<String>> {
    let mut now = Hashes::new();
    for (name, _, program) in program_code::programs(scenario) {
        let files = program_code::read_files(name, program)?.into_iter();
        now.extend(files.map(|code| (code.copy, code.sha256)));
    }
    Manifest::read(run)?.check_programs(run, &now, scenario, allowed)
}

/// A plan's inputs as they are now.
pub(super) struct Inputs {
    pub manifest: Manifest,
    /// The path and the contents of each copy.
    files: Vec<(String, Vec<u8>)>,
    models: UsedModels,
}

impl Inputs {
    pub fn collect(plan: &Plan) -> Result<Self> {
        let scenario = plan.scenario;
        let resolved = scenario.resolved();
        let mut files = resolved.inputs;
        for (copy, original) in &resolved.adapters {
            for file in adapter_files(original) {
                let path = original.join(file);
                let bytes = std::fs::read(&path).map_err(|error| Error::read(&path, error))?;
                files.push((format!("{copy}/{file}"), bytes));
            }
        }
        let mut hashes = Hashes::new();
        for (copy, bytes) in &files {
            hashes.insert(copy.clone(), sha256(&bytes[..]).unwrap_or_default());
        }
        for (name, _, program) in program_code::programs(scenario) {
            for code in program_code::read_files(name, program)? {
                hashes.insert(code.copy.clone(), code.sha256);
                files.extend(code.bytes.map(|bytes| (code.copy, bytes)));
            }
        }
        let models = plan.used_models()?;
        let manifest = Manifest {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            time: std::time::UNIX_EPOCH
                .elapsed()
                .map_or(0, |since| since.as_secs()),
            scenario: resolved.toml,
            sha256: hashes,
        };
        Ok(Self {
            manifest,
            files,
            models,
        })
    }

    /// Describes each setting, data file and model that differs from what a run recorded.
    pub fn changes_since(
        &self,
        recorded: &Manifest,
        models: &UsedModels,
        scenario: &Scenario,
    ) -> Result<Vec<String>> {
        let mut changes = scenario.changes_since(&recorded.scenario)?;
        for (copy, hash) in &recorded.sha256 {
            let is_edited = self
                .manifest
                .sha256
                .get(copy)
                .is_some_and(|now| now != hash);
            if is_edited && !copy.starts_with(program_code::FOLDER) {
                let name = copy.trim_start_matches("inputs/");
                changes.push(format!("the contents of {name} have changed"));
            }
        }
        for (name, now) in &self.models {
            changes.extend(provenance::change(models, name, now));
        }
        Ok(changes)
    }

    /// Fills a new run folder.
    pub fn write(&self, folder: &RunFolder) -> Result<()> {
        self.write_scenario(folder)?;
        for (copy, bytes) in &self.files {
            folder.write(copy, bytes)?;
        }
        provenance::write(folder, &self.models)?;
        self.manifest.write(folder)
    }

    /// Records what has been allowed to change in a run that is resumed after `step`.
    pub fn update(&self, folder: &RunFolder, scenario: &Scenario, step: u64) -> Result<()> {
        if program_code::programs(scenario).next().is_some() {
            let mut recorded = Manifest::read(folder)?;
            for (name, ..) in program_code::programs(scenario) {
                self.update_program(&mut recorded, folder, name, step)?;
            }
            recorded.write(folder)?;
        }
        self.write_scenario(folder)
    }

    fn update_program(
        &self,
        recorded: &mut Manifest,
        folder: &RunFolder,
        name: &str,
        step: u64,
    ) -> Result<()> {
        if !program_code::changed_files(&recorded.sha256, name, &self.manifest.sha256).is_empty() {
            recorded.archive_program(folder, name, step)?;
        }
        // The code is missing now if it was just archived, or if an early release began the run.
        let prefix = format!("{}/{name}/", program_code::FOLDER);
        if recorded.sha256.keys().any(|copy| copy.starts_with(&prefix)) {
            return Ok(());
        }
        for (copy, bytes) in self
            .files
            .iter()
            .filter(|(copy, _)| copy.starts_with(&prefix))
        {
            folder.write(copy, bytes)?;
        }
        let hashes = self.manifest.sha256.clone().into_iter();
        recorded
            .sha256
            .extend(hashes.filter(|(copy, _)| copy.starts_with(&prefix)));
        Ok(())
    }

    fn write_scenario(&self, folder: &RunFolder) -> Result<()> {
        Ok(folder.write("scenario.toml", self.manifest.scenario.as_bytes())?)
    }
}
