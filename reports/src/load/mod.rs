//! Reads a run folder back, whether the run is finished, still going or partly corrupt.
//!
//! Start with [`Run`], which holds the scenario and the [`History`] of the metrics. Only the HTML
//! report also reads `eval_results` and `episodes`. Two rules hold throughout: a corrupt line or
//! file is skipped and reported (`corruption`), and no server's URL leaves here whole (`redact`).

mod corruption;
pub mod episodes;
pub mod eval_results;
mod history;
mod jsonl;
mod redact;
mod run;
mod scenario;

pub use history::{History, Series, corruption_warnings};
pub use run::Run;
pub use scenario::{ScenarioFile, Setting, flatten};
