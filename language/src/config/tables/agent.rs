//! A turn's `agent` table.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::setting::Setting;
use crate::config::values::{EnvVars, Folder, Seconds};

/// The most calls of its model that one turn can make.
pub(super) const MAX_CALLS: u64 = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentConfig {
    /// The program and its arguments, which no shell reads.
    #[schemars(extend("x-default" = "required"))]
    pub(crate) command: Setting<Vec<String>>,
    /// The most calls of the model that one run of the program can make. Further calls are refused.
    #[schemars(range(min = 1, max = MAX_CALLS), extend("default" = 8))]
    pub(crate) calls: Setting<usize>,
    /// How long one run may take, not counting the time in which it waits for the model.
    #[schemars(extend("default" = 60.0, "x-resumable" = true))]
    pub(crate) timeout: Setting<Seconds>,
    /// The most copies of the program that run at once for one step.
    #[schemars(range(min = 1, max = 256), extend("default" = 16, "x-resumable" = true))]
    pub(crate) processes: Setting<usize>,
    /// The folder that holds the files which `command` names.
    #[schemars(extend("default" = ".", "x-default" = "the scenario's folder", "x-resumable" = true))]
    pub(crate) folder: Setting<Folder>,
    /// Whether each run starts in an empty folder of its own, which is removed afterwards. With `false`,
    /// all start in `folder`.
    #[schemars(extend("default" = true))]
    pub(crate) fresh_folder: Setting<bool>,
    /// The names of the environment variables that are passed on to the program, as for a function.
    #[schemars(extend("default" = [], "x-record" = false, "x-resumable" = true))]
    pub(crate) env: Setting<EnvVars>,
}
