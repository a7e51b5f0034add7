//! Keeping a run folder consistent: its logs and its newest checkpoint always end at the same step.

use std::path::Path;

use coevo_reports::{LogOffsets, Recorder, RunFolder};

use super::checkpoint::State;
use super::checkpoint_dir::Checkpoints;
use super::under_way::UnderWay;
use crate::{Error, Event, Observer, Result};

pub(crate) struct RunStore {
    folder: RunFolder,
    pub checkpoints: Checkpoints,
    keep_checkpoints: usize,
    /// The state after the last complete step.
    committed: Option<State>,
}

impl RunStore {
    pub fn new(folder: &RunFolder, keep_checkpoints: usize) -> Self {
        Self {
            folder: folder.clone(),
            checkpoints: Checkpoints::new(folder),
            keep_checkpoints,
            committed: None,
        }
    }

    /// The states before it stay in `state` for as long as episodes that began with them are under way.
    pub fn commit(&mut self, mut state: State) {
        if let Some(mut last) = self.committed.take() {
            state.earlier = std::mem::take(&mut last.earlier);
            last.optimizers.clear();
            last.under_way = UnderWay::default();
            (last.record.league, last.record.training) = (None, None);
            state.earlier.push(last);
        }
        state
            .earlier
            .retain(|earlier| state.under_way.needs(earlier.record.step));
        self.committed = Some(state);
    }

    pub fn committed_step(&self) -> Option<u64> {
        self.committed.as_ref().map(|state| state.record.step)
    }

    /// Cuts the folder back to the last complete step, writes a checkpoint of it, and returns that step.
    pub fn save(&self, recorder: &mut Recorder) -> Result<Option<u64>> {
        if let Some(state) = &self.committed
            && let Some(training) = &state.record.training
        {
            // The logs come first, because a checkpoint must never be on disk without them.
            recorder.rewind(training.logs)?;
            self.checkpoints.rewind(state.record.step)?;
            self.checkpoints
                .save_checkpoint(state, self.keep_checkpoints)?;
        }
        Ok(self.committed_step())
    }

    /// Moves what was saved and logged after a step into a new folder in `set-aside/`. `resume_at` is
    /// that step and the length of the logs at its end. Without it, everything is moved.
    pub fn set_aside(
        &self,
        resume_at: Option<(u64, LogOffsets)>,
        recorder: &mut Recorder,
        observer: &Observer,
    ) -> Result<()> {
        let (step, logs) = resume_at.unzip();
        let logs = logs.unwrap_or_default();
        let later = self.checkpoints.after(step);
        if later.is_empty() && logs == recorder.offsets() {
            return Ok(());
        }
        let run = self.folder.path();
        let mut candidates = (1..).map(|number: u64| run.join(format!("set-aside/{number}")));
        let destination = candidates.find(|path| !path.exists()).unwrap_or_default();
        let create = |folder: &Path| {
            std::fs::create_dir_all(folder).map_err(|error| Error::write(folder, error))
        };
        create(&destination)?;
        for folder in later {
            let target = destination.join(folder.strip_prefix(run).unwrap_or(&folder));
            create(target.parent().unwrap_or(&destination))?;
            std::fs::rename(&folder, &target).map_err(|error| Error::write(&target, error))?;
        }
        recorder.copy_beyond(logs, &destination)?;
        recorder.rewind(logs)?;
        let since = match step {
            Some(step) => format!("after step {step}"),
            None => "before its first checkpoint".to_owned(),
        };
        let text = &format!(
            "what the run wrote {since} is done again, and is kept in {}",
            destination.display()
        );
        observer(Event::Warning { text });
        Ok(())
    }
}
