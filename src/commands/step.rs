//! The value of `--step`.

use std::str::FromStr;

use coevo_engine::{Error, Result, RunFolder, best_step};

use crate::progress::Progress;

#[derive(Clone, Copy)]
pub enum Step {
    Number(u64),
    /// The one that `train.best` has chosen.
    Best,
}

impl FromStr for Step {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        if text.eq_ignore_ascii_case("best") {
            return Ok(Self::Best);
        }
        let number = text.parse().map(Self::Number);
        number.map_err(|_| "expected a step's number, or best".to_owned())
    }
}

impl Step {
    pub fn number(
        step: Option<Self>,
        run: Option<&RunFolder>,
        progress: &Progress,
    ) -> Result<Option<u64>> {
        match (step, run) {
            (None, _) => Ok(None),
            (Some(Self::Number(number)), _) => Ok(Some(number)),
            (Some(Self::Best), Some(run)) => {
                Ok(Some(best_step(run, &progress.observer(None))?.step))
            }
            (Some(Self::Best), None) => Err(Error::Input("--step needs a run folder".to_owned())),
        }
    }
}
