//! Keeping a run's report up to date.

use std::time::{Duration, Instant};

use coevo_reports::{RunFolder, write_live_report, write_report};
use serde_json::json;

use crate::Result;
use crate::eval::Tournament;
use crate::league::League;

/// The least time between reports, and how many times its own cost one waits for the next.
const PAUSE: (Duration, u32) = (Duration::from_secs(10), 50);
/// The most members of each side in `league.json`.
const MEMBERS: usize = 24;

pub(crate) struct Reporter {
    folder: RunFolder,
    due: Instant,
}

impl Reporter {
    pub fn new(folder: RunFolder) -> Self {
        Self {
            folder,
            due: Instant::now(),
        }
    }

    /// Writes the report of a run that goes on, if it is time to.
    pub async fn refresh(&mut self, league: Option<&League<'_>>, step: u64) {
        let start = Instant::now();
        if start >= self.due {
            // No reason to stop training: a lasting fault shows when the last report is written.
            let _ = self
                .standings(league, step)
                .await
                .map(|()| write_live_report(&self.folder));
            self.due = Instant::now() + PAUSE.0.max(PAUSE.1 * start.elapsed());
        }
    }

    pub async fn finish(&self, league: Option<&League<'_>>, step: u64) -> Result<()> {
        self.standings(league, step).await?;
        Ok(write_report(
            std::slice::from_ref(&self.folder),
            &self.folder.report_file(),
        )?)
    }

    async fn standings(&self, league: Option<&League<'_>>, step: u64) -> Result<()> {
        let Some(league) = league else {
            return Ok(());
        };
        let (pools, tallies) = league.standings().await?.subtable(MEMBERS);
        if pools.iter().any(Vec::is_empty) {
            return Ok(());
        }
        let sides = league
            .settings
            .sides
            .each_ref()
            .map(|side| side.name.clone());
        let mut standings = json!(Tournament::of(
            sides,
            league.settings.range,
            pools,
            &tallies
        )?);
        standings["step"] = step.into();
        Ok(self
            .folder
            .write("league.json", standings.to_string().as_bytes())?)
    }
}
