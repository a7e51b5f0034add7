//! Reads everything that a report shows, and takes the secrets out of it in one place.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::analysis::groups::group_runs;
use crate::error::Error;
use crate::load::episodes::EpisodeSample;
use crate::load::eval_results::EvalResults;
use crate::load::{Run, Secrets};

pub struct Contents {
    pub runs: Vec<Run>,
    /// By the run's folder.
    pub results: HashMap<PathBuf, EvalResults>,
    /// One for each group of runs, from its first run.
    pub samples: Vec<EpisodeSample>,
}

impl Contents {
    pub fn read(mut runs: Vec<Run>) -> Result<Self, Error> {
        let results = runs
            .iter_mut()
            .map(|run| (run.folder.path().to_owned(), EvalResults::read(run)))
            .collect();
        let groups = group_runs(&runs);
        let samples = groups
            .iter()
            .map(|group| EpisodeSample::read(group.runs[0], groups.len()))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            runs,
            results,
            samples,
        })
    }

    /// What is secret in one run is hidden in all, so that equal settings stay equal.
    pub fn hide_secrets(&mut self) -> Result<(), Error> {
        let overrides = Vec::from_iter(self.results.values_mut().flat_map(EvalResults::overrides));
        let samples = self.samples.iter_mut();
        let episodes = Vec::from_iter(samples.flat_map(EpisodeSample::turns_by_episode));
        let secrets = Secrets::collect(
            &self.runs,
            overrides.iter().map(|option| option.as_str()),
            episodes.iter().map(|turns| turns.as_slice()),
        )?;
        for run in &mut self.runs {
            secrets.hide_in_run(run);
        }
        for option in overrides {
            secrets.hide_in_override(option);
        }
        for turns in episodes {
            secrets.hide_in_episode(turns);
        }
        Ok(())
    }
}
