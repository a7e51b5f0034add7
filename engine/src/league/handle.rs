//! The league as the trainer sees it.

use std::sync::Arc;

use actix::{Actor, Addr};
use coevo_agents::ask;
use coevo_language::{LeagueSettings, Scenario};

use super::actor::{
    Admission, Admit, GetStandings, LeagueActor, RecordCrossPlay, RecordStep, Schedule, Solve,
};
use super::cross_play;
use super::phase::Phase;
use super::standings::{SavedStandings, Standings};
use crate::Result;
use crate::metrics::Metrics;
use crate::rollout::{EpisodeBatch, RolloutRunner, RolloutStart, Trajectory};

pub(crate) struct League<'s> {
    scenario: &'s Scenario,
    pub settings: &'s LeagueSettings,
    actor: Addr<LeagueActor>,
    /// Which side is learning, if the sides take turns.
    pub phase: Option<Phase>,
}

impl<'s> League<'s> {
    /// Returns `None` if the scenario has no league.
    pub fn start(scenario: &'s Scenario, saved: Option<SavedStandings>) -> Option<Self> {
        let settings = scenario.league.as_ref()?;
        let mut standings = Standings::new(settings.clone(), scenario.seed);
        if let Some(saved) = saved {
            standings.restore(saved);
        }
        Some(Self {
            scenario,
            settings,
            actor: LeagueActor::new(standings).start(),
            phase: settings
                .alternate
                .as_ref()
                .map(|rule| Phase::new(rule.first)),
        })
    }

    /// The side that learns from the next episodes to start, given the rollouts that are already under way.
    pub fn next_learning_side(&self, under_way: &[RolloutStart]) -> Option<usize> {
        let sides = under_way.iter().filter_map(|start| start.learning_side);
        Some(
            self.phase
                .as_ref()?
                .side_after(self.settings.alternate.as_ref()?, sides),
        )
    }

    /// Draws each episode's match.
    pub async fn schedule(
        &self,
        batch: &mut EpisodeBatch<'_>,
        learning_side: Option<usize>,
    ) -> Result<()> {
        let step = batch.step;
        let contested = batch.episodes.iter().map(|episode| {
            cross_play::is_contested(self.scenario, self.settings, &episode.task, step)
        });
        let schedule = Schedule {
            step,
            learning_side,
            contested: contested.collect(),
        };
        for (episode, matchup) in batch
            .episodes
            .iter_mut()
            .zip(ask(&self.actor, schedule).await?)
        {
            episode.matchup = matchup;
        }
        Ok(())
    }

    /// Records who won. If the sides take turns, this also adds the learning side to the step's
    /// metrics, and decides from them whether the next side's turn has come. `resets` are the
    /// policies that have been reset since `start`.
    pub async fn record(
        &mut self,
        start: RolloutStart,
        trajectories: &[Trajectory],
        resets: Vec<String>,
        metrics: &mut Metrics,
    ) -> Result<()> {
        let results = trajectories.iter().filter_map(|trajectory| {
            Some((
                trajectory.matchup.members.clone(),
                trajectory.outcome.payoffs.clone()?,
            ))
        });
        let record = RecordStep {
            resets,
            results: results.collect(),
        };
        ask(&self.actor, record).await?;
        if let Some(rule) = &self.settings.alternate
            && let Some(phase) = &mut self.phase
            && let Some(side) = start.learning_side
        {
            metrics.insert("league/learning_side".to_owned(), side as f64);
            phase.advance(rule, side, metrics)?;
        }
        Ok(())
    }

    /// Admits to the populations whoever is due after `step`.
    pub async fn admit(&self, step: u64) -> Result<Admission> {
        Ok(ask(&self.actor, Admit { step }).await?)
    }

    /// Plays the matches that the payoff table lacks, and solves it. That is costly, so it is done only
    /// if the scenario needs it or asks for it.
    pub async fn solve(&self, rollout: &RolloutRunner<'_>, step: u64) -> Result<Metrics> {
        if !self.settings.solve {
            return Ok(Metrics::new());
        }
        let missing = self.standings().await?.missing_cross_play();
        for (members, episodes) in missing {
            let payoffs =
                cross_play::play(rollout, self.settings, members.clone(), episodes, step).await?;
            ask(&self.actor, RecordCrossPlay(members, payoffs)).await?;
        }
        Ok(ask(&self.actor, Solve).await?)
    }

    /// The scenario's own check assumes that its `pool` has always applied, and in a fork it may not have.
    pub async fn require_small_table(&self) -> Result<()> {
        let standings = self.standings().await?;
        let sizes = standings.populations.iter().map(|own| own.len() as u64);
        match self.settings.why_too_large(&Vec::from_iter(sizes)) {
            Some(cause) if self.settings.solve => Err(crate::Error::Input(format!(
                "{cause}; fork an earlier step, or do not solve this league"
            ))),
            _ => Ok(()),
        }
    }

    pub async fn standings(&self) -> Result<Arc<Standings>> {
        Ok(ask(&self.actor, GetStandings).await?)
    }
}
