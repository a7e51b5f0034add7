//! The result of `coevo eval`, as JSON and as text for the terminal.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use coevo_reports::Estimate;
use indexmap::IndexMap;
use serde::Serialize;

use crate::Result;
use crate::error::list;
use crate::eval::{ExploitabilityEval, Tournament};
use crate::rollout::RolloutRunner;
use crate::train::{Attempt, Exploit};

/// The contents of `eval.json`. It displays as `coevo eval` prints it.
#[derive(Serialize)]
pub struct Assessment {
    pub(super) step: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) untrained: Vec<String>,
    pub(super) set: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) changed_code: Vec<String>,
    pub(super) evaluations: IndexMap<String, IndexMap<String, Estimate>>,
    #[serde(flatten)]
    pub(super) game: Option<GameResult>,
    #[serde(flatten)]
    pub(super) league: Option<Tournament>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) exploit: Option<Exploit>,
    #[serde(skip)]
    pub(super) file: PathBuf,
}

impl Assessment {
    /// Where it is kept.
    pub fn file(&self) -> &Path {
        &self.file
    }
}

#[derive(Serialize)]
pub(super) struct GameResult {
    pub(super) exploitability: f64,
    /// The exploitability of the cross-play table's Nash mixture.
    pub(super) mixture_exploitability: Option<f64>,
    /// By view, the probability of each legal move.
    pub(super) policy_table: IndexMap<String, Vec<f64>>,
    pub(super) legal_moves: IndexMap<String, Vec<String>>,
}

impl GameResult {
    pub async fn new(
        mut exact: ExploitabilityEval,
        rollout: &RolloutRunner<'_>,
        league: Option<&Tournament>,
        step: u64,
    ) -> Result<Self> {
        let (exploitability, table) = exact.latest(rollout, step).await?;
        let mixture_exploitability = match league {
            Some(league) => exact.mixture(rollout, &league.populations, step).await?,
            None => None,
        };
        let decisions = exact.solution.decisions();
        let views = || {
            decisions
                .iter()
                .map(|decision| decision.observation.clone())
        };
        Ok(Self {
            exploitability,
            mixture_exploitability,
            policy_table: views().zip(table).collect(),
            legal_moves: views()
                .zip(
                    decisions
                        .iter()
                        .map(|decision| decision.legal_actions.clone()),
                )
                .collect(),
        })
    }
}

impl Display for Assessment {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(
            f,
            "Step {}. Ranges are 95% intervals over episodes.",
            self.step
        )?;
        if !self.untrained.is_empty() {
            write!(
                f,
                " With the weights of step 0: {}.",
                list(self.untrained.iter())
            )?;
        }
        for change in &self.changed_code {
            write!(f, "\nNote: {change}")?;
        }
        for (name, metrics) in &self.evaluations {
            write!(f, "\n\nEvaluation {name}")?;
            let width = metrics.keys().map(String::len).max().unwrap_or(0);
            for (metric, estimate) in metrics {
                write!(
                    f,
                    "\n  {metric:width$}  {estimate}, {} episodes",
                    estimate.episodes
                )?;
                if let Some(distinct) = estimate.distinct {
                    write!(f, " ({distinct} distinct)")?;
                }
            }
        }
        if let Some(game) = &self.game {
            write!(f, "\n\nExploitability (exact): {:.4}", game.exploitability)?;
            if let Some(mixture) = game.mixture_exploitability {
                write!(f, "; of the Nash mixture: {mixture:.4}")?;
            }
        }
        if let Some(league) = &self.league {
            write!(f, "\n\n{league}")?;
        }
        if let Some(exploit) = &self.exploit {
            write!(f, "\n\n")?;
            exploit.write(f, self.step)?;
        }
        Ok(())
    }
}

impl Exploit {
    fn write(&self, f: &mut Formatter, step: u64) -> fmt::Result {
        let Self {
            role,
            budget,
            episodes_per_step,
            ..
        } = self;
        let measure = if self.range == [0.0, 1.0] {
            "win rate"
        } else {
            "mean payoff"
        };
        write!(
            f,
            "A fresh {role}, trained for {budget} steps of {episodes_per_step} episodes, and its {measure} on "
        )?;
        match &self.evaluation {
            Some(name) => write!(f, "the tasks of evaluation {name}")?,
            None => write!(
                f,
                "fresh draws of the training tasks (no evaluation has it play)"
            )?,
        }
        for (target, Attempt { before, after, .. }) in
            [(step, self.against_step), (0, self.against_step_0)]
        {
            let [before, after] = [before, after].map(|payoff| payoff.unscaled(self.range));
            write!(f, "\n  against step {target}: {before}, then {after}")?;
        }
        if !self.conclusive {
            write!(
                f,
                "\n  Inconclusive: it gained nothing clear even against step 0. Try a larger --budget."
            )?;
        }
        Ok(())
    }
}
