//! The step at which `train.best` has been best so far.

use coevo_language::Best;
use serde::{Deserialize, Serialize};

use crate::metrics::Metrics;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BestStep {
    pub step: u64,
    pub value: f64,
    /// How many later measurements have not beaten it.
    pub since: u64,
}

impl BestStep {
    /// The best step once `step` has given these metrics.
    pub fn after(
        best: Option<Self>,
        settings: &Best,
        step: u64,
        metrics: &Metrics,
    ) -> Option<Self> {
        let measured = metrics.get(&settings.metric);
        let Some(&value) = measured.filter(|value| value.is_finite()) else {
            return best;
        };
        let beats = |best: &Self| match settings.lower {
            true => value < best.value,
            false => value > best.value,
        };
        Some(match best.filter(|best| !beats(best)) {
            Some(best) => Self {
                since: best.since + 1,
                ..best
            },
            None => Self {
                step,
                value,
                since: 0,
            },
        })
    }
}
