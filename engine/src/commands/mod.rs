//! The library's entry points, one for each command that needs the engine.

mod assess;
mod assess_output;
mod audit;
mod best_step;
mod donor;
mod export;
mod play;
mod run;
mod serve;
mod tournament_output;

pub use assess::{Assess, assess};
pub use assess_output::Assessment;
pub use audit::{AuditOptions, audit};
pub use best_step::best_step;
pub use donor::Donor;
pub use export::export;
pub use play::{PlayOptions, play};
pub use run::run;
pub use serve::{ServeOptions, Serving, serve};
