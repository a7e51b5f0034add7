//! What falls due between two steps: snapshots and evaluations.

use std::time::Instant;

use coevo_reports::{About, Note};

use super::Run;
use crate::evaluation::{self, evaluate};
use crate::league::cross_play;
use crate::lineup::{Lineup, Member};
use crate::metrics::Figures;
use crate::{Event, Result};

impl Run<'_> {
    /// Saves step 0, and whoever joins a pool after `step`; then brings the payoff table up to date.
    pub(super) async fn snapshot(&mut self, step: u64) -> Result<()> {
        let registry = &self.stage.registry;
        let Some(league) = &self.league else {
            return if step == 0 {
                self.checkpoints
                    .snapshot(&self.state(0, false).await?, registry)
            } else {
                Ok(())
            };
        };
        let due = step.is_multiple_of(league.settings.snapshot_every);
        let exploiters = league.visit(move |standings| {
            (0..2)
                .filter(|_| due)
                .for_each(|side| standings.admit(side, &Member::default(), step));
            standings.review(step)
        });
        let exploiters = exploiters.await?;
        if !due && exploiters.is_empty() {
            return Ok(());
        }
        self.checkpoints
            .snapshot(&self.state(step, false).await?, registry)?;
        for (policy, _) in exploiters.iter().filter(|(_, resets)| *resets) {
            self.trainer.reset(policy, step)?;
        }
        if league.solves {
            for (members, lacking) in league.visit(|standings| standings.missing()).await? {
                let tally = cross_play::meet(
                    self.trainer.cast,
                    league.settings,
                    members.clone(),
                    lacking,
                    step,
                )
                .await?;
                league
                    .visit(move |standings| standings.add(members, tally))
                    .await?;
            }
            league.visit(|standings| standings.solve()).await??;
        }
        Ok(())
    }

    /// Plays the evaluations, and measures the exploitability, if they are due after `step`.
    pub(super) async fn evaluate(&mut self, step: u64) -> Result<Figures> {
        let (start, scenario) = (Instant::now(), self.scenario);
        let due = |every: Option<u64>| {
            step == 0
                || step == scenario.train.steps
                || every.is_some_and(|every| step.is_multiple_of(every))
        };
        let mut figures = Figures::new();
        for (name, _) in scenario
            .evals
            .iter()
            .filter(|(_, evaluation)| due(evaluation.every))
        {
            (self.observer)(Event::Working {
                what: &format!("evaluating {name}"),
            });
            let estimates = evaluate(
                self.stage,
                Lineup::new(scenario, &scenario.evals[name].scenario),
                name,
                step,
            )
            .await?;
            figures.extend(estimates.iter().map(|(metric, estimate)| {
                (
                    format!("{}/{metric}", evaluation::purpose(name)),
                    estimate.mean,
                )
            }));
            let estimates = estimates
                .into_iter()
                .map(|(metric, estimate)| (metric, estimate.into()))
                .collect();
            self.recorder.note(&Note {
                step,
                about: About::Evaluation {
                    name: name.clone(),
                    estimates,
                },
            })?;
        }
        let every = scenario
            .game
            .as_ref()
            .and_then(|game| game.exploitability_every);
        if let Some(examiner) = self.examiner.as_mut().filter(|_| due(every)) {
            let cast = self.trainer.cast;
            figures.insert(
                "eval/exact/exploitability".to_owned(),
                examiner.latest(cast, step).await?.0,
            );
            if let Some(league) = &self.league {
                let mixtures = league.visit(|standings| standings.mixtures()).await?;
                let mixture = examiner.mixture(cast, &mixtures, step).await?;
                figures.extend(
                    mixture.map(|value| ("eval/exact/mixture_exploitability".to_owned(), value)),
                );
            }
        }
        if !figures.is_empty() {
            figures.insert("eval_seconds".to_owned(), start.elapsed().as_secs_f64());
        }
        Ok(figures)
    }
}
