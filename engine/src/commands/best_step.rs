//! What `--step best` stands for.

use coevo_reports::RunFolder;

use crate::store::{BestStep, Checkpoints};
use crate::{Error, Observer, Result};

/// The step at which the run's `train.best` metric was best.
pub fn best_step(run: &RunFolder, observer: &Observer) -> Result<BestStep> {
    let last = Checkpoints::new(run).whole(None, observer)?;
    let best = last.record.training.and_then(|training| training.best);
    best.ok_or_else(|| {
        Error::Input(format!(
            "{} has no best step: that takes `train.best`, and a measurement of its metric",
            run.path().display()
        ))
    })
}
