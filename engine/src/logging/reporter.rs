//! Keeping a run's `report.html` and `league.json` up to date.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use coevo_reports::{RunFolder, keep_report_alive, write_live_report, write_report};
use serde_json::json;

use crate::Result;
use crate::eval::Tournament;
use crate::league::League;

const MIN_PAUSE: Duration = Duration::from_secs(10);
/// The pause after a report is at least this many times what it took, which bounds its share of the run.
const PAUSE_PER_COST: u32 = 50;
/// An open page takes a minute without one to mean that the run was killed.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The most cells of the payoff table that `league.json` holds: 24 members a side, if there are two.
const MAX_CELLS: usize = 24 * 24;

pub(crate) struct Reporter {
    folder: RunFolder,
    due: Instant,
    /// Dropping it ends the heartbeat.
    _heartbeat: Sender<()>,
}

impl Reporter {
    pub fn new(folder: RunFolder) -> Self {
        let (heartbeat, ended) = mpsc::channel();
        let run = folder.clone();
        // It has a thread of its own, because a step can keep this one busy for any length of time.
        // If that cannot start, an open page only stops reloading early.
        let _ = thread::Builder::new().spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = keep_report_alive(&run);
            }
        });
        Self {
            folder,
            due: Instant::now(),
            _heartbeat: heartbeat,
        }
    }

    /// Writes the report of a run in progress, if one is due.
    pub async fn refresh(&mut self, league: Option<&League<'_>>, step: u64) {
        let start = Instant::now();
        if start < self.due {
            return;
        }
        // A failure here is no reason to stop training. If it lasts, the final report shows it.
        if self.write_league(league, step).await.is_ok() {
            let _ = write_live_report(&self.folder);
        }
        // The first step's episodes are what a reader is waiting for.
        if step > 0 {
            self.due = Instant::now() + MIN_PAUSE.max(PAUSE_PER_COST * start.elapsed());
        }
    }

    pub async fn finish(&self, league: Option<&League<'_>>, step: u64) -> Result<()> {
        self.write_league(league, step).await?;
        Ok(write_report(
            std::slice::from_ref(&self.folder),
            &self.folder.report_file(),
        )?)
    }

    async fn write_league(&self, league: Option<&League<'_>>, step: u64) -> Result<()> {
        let Some(league) = league else {
            return Ok(());
        };
        let sides = league.settings.sides.len() as u32;
        let fitting = (1..).take_while(|members: &usize| members.pow(sides) <= MAX_CELLS);
        let (members, results) = league.standings().await?.subtable(fitting.count());
        if members.iter().any(Vec::is_empty) {
            return Ok(());
        }
        let mut table = json!(Tournament::new(league.settings, &members, &results)?);
        table["step"] = step.into();
        Ok(self
            .folder
            .write("league.json", table.to_string().as_bytes())?)
    }
}
