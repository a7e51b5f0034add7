//! Where a run's first weights came from, if that was another run.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(crate) const ORIGINS_FILE: &str = "origins.json";

/// A saved step of another run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The absolute path that its folder had.
    pub run: PathBuf,
    /// The saved step.
    pub step: u64,
    /// If only one policy was taken, its name here and its name there. A fork takes everything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<[String; 2]>,
}

impl fmt::Display for Origin {
    /// Names only the folder itself, since a report that is passed on should not show its whole path.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run = self.run.file_name().unwrap_or_default().display();
        match &self.policy {
            Some([here, there]) => write!(f, "Policy {here} started from {there} of {run}")?,
            None => write!(f, "Forked from {run}")?,
        }
        write!(f, " at step {}.", self.step)
    }
}
