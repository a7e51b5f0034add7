//! Reads a run folder back, whether the run is finished, still going or partly corrupt.
//!
//! Start with [`Run`], which holds the scenario and the [`History`] of the metrics. Only the HTML
//! report also reads `eval_results` and `episodes`. Two rules hold throughout: a corrupt line or
//! file is skipped and reported (`corruption`), and no server's URL leaves here whole (`redact`).
//! Unless a report is asked to show them, `secrets` then takes out the system prompts and secrets.

pub mod breaches;
mod corruption;
pub mod episodes;
pub mod eval_results;
mod history;
mod jsonl;
mod redact;
mod run;
mod scenario;
mod secrets;
mod turn_log;
mod turn_text;

pub use history::{History, Series, corruption_warnings};
pub use run::Run;
pub use scenario::{ScenarioFile, Setting, flatten};
pub use secrets::Secrets;
