//! The step at which `train.best` has been best so far.

use coevo_language::Best;
use serde::{Deserialize, Serialize};

use crate::metrics::Metrics;

/// The best measurement of a run's `train.best` metric.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BestStep {
    /// The step after which it was taken.
    pub step: u64,
    /// The metric's value there.
    pub value: f64,
    /// How many later measurements have not beaten it.
    pub(super) since: u64,
}

impl BestStep {
    /// The `patience` of these settings, if it has run out. That ends training.
    pub fn spent_patience(&self, settings: &Best) -> Option<u64> {
        settings.patience.filter(|&patience| self.since >= patience)
    }

    /// The best step once `step` has given these metrics.
    pub(crate) fn after(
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
