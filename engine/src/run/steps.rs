//! The training loop.

use std::sync::atomic::{AtomicBool, Ordering};

use coevo_language::Alternation;
use coevo_reports::{About, Note, StepMetrics};
use futures_util::future::LocalBoxFuture;

use super::Run;
use crate::ahead::Ahead;
use crate::cast::{Fixtures, Played, Round};
use crate::league::cross_play;
use crate::lineup::{Match, Member};
use crate::metrics::{self, Figures};
use crate::plan::TRAINING;
use crate::trainer::Launch;
use crate::{Error, Event, Result, transcript};

type Playing<'s> = (Launch, LocalBoxFuture<'s, Result<Round<'s>>>);

impl<'s> Run<'s> {
    pub(super) async fn train(&mut self, stop: &AtomicBool) -> Result<()> {
        let (train, cast, mut ahead) = (&self.scenario.train, self.trainer.cast, Ahead::new());
        // A replayed turn grows staler by a step each time, which leaves less for running ahead.
        let lead = train.max_staleness - train.replay;
        let alternation = self.alternation();
        for step in self
            .committed
            .as_ref()
            .map_or(0, |state| state.record.step + 1)..=train.steps
        {
            // A step in which nobody plays never waits, and so cannot be cancelled.
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted(String::new()));
            }
            // Episodes begin only here, between two steps, so what they meet does not depend on timing.
            for next in (step + ahead.len()..=train.steps.min(step + lead)).filter(|_| step > 0) {
                let begun = ahead.labels().filter_map(|launch: &Launch| launch.side);
                let launch = Launch {
                    begun: step - 1,
                    side: (self.spell.as_ref().zip(alternation))
                        .map(|(spell, rule)| spell.side_after(rule, begun)),
                };
                let playing = self
                    .schedule(next, launch.side)
                    .await
                    .map(|fixtures| cast.play(fixtures));
                ahead.push(launch, async { playing?.await });
            }
            let playing = ahead.pop();
            ahead.beside(self.complete(step, playing)).await?;
        }
        Ok(())
    }

    /// Trains, evaluates, records and commits a step. Step 0 has no episodes, and warms up.
    async fn complete(&mut self, step: u64, playing: Option<Playing<'s>>) -> Result<()> {
        let mut values = match playing {
            None => self.trainer.warm_up(self.observer).await?,
            Some(playing) => self.step(step, playing).await?,
        };
        self.snapshot(step).await?;
        values.extend(self.evaluate(step).await?);
        let mut warnings = std::mem::take(&mut self.warnings);
        warnings.extend(self.health.check(self.scenario, step, &values));
        let mut losses = Vec::new();
        if let Some(traffic) = self.stage.cluster.as_ref().map(|cluster| cluster.traffic()) {
            values.extend(metrics::of_traffic(&traffic));
            losses = traffic.losses;
        }
        for text in warnings.iter().chain(&losses) {
            self.recorder.note(&Note {
                step,
                about: About::Warning(text.clone()),
            })?;
        }
        // The step is kept, since its turns show what is wrong.
        let rewarded = self.rewards.check(self.scenario, step);
        let metrics = StepMetrics { step, values };
        self.recorder.step(&metrics)?;
        self.committed = Some(self.state(step, true).await?);
        (self.observer)(Event::Step { metrics: &metrics });
        warnings
            .iter()
            .for_each(|text| (self.observer)(Event::Warning { text }));
        if step.is_multiple_of(self.scenario.train.checkpoint_every) {
            self.save()?;
        }
        self.reporter.refresh(self.league.as_ref(), step).await;
        rewarded
    }

    /// The trainer waits for the episodes and updates, and the league records.
    async fn step(&mut self, step: u64, (launch, playing): Playing<'s>) -> Result<Figures> {
        let stepped = self.trainer.step(step, launch, playing).await?;
        if step.is_multiple_of(self.scenario.log.every) {
            transcript::record(&mut self.recorder, self.scenario, step, &stepped)?;
        }
        self.rewards.note(&stepped.played);
        let about = About::Tallies(metrics::tallies(self.scenario, &stepped.played));
        self.recorder.note(&Note { step, about })?;
        let mut figures = metrics::of_step(self.scenario, &stepped);
        let pools = self.stage.pools.borrow().grown(
            stepped
                .played
                .iter()
                .flat_map(|played| &played.outcome.additions),
        );
        figures.extend(
            pools
                .sizes()
                .map(|(name, size)| (format!("pools/{name}"), size as f64)),
        );
        self.stage.pools.replace(pools);
        self.record_results(&stepped.played, launch).await?;
        if let (Some(rule), Some(spell), Some(side)) =
            (self.alternation(), &mut self.spell, launch.side)
        {
            figures.insert("league/learning_side".to_owned(), side as f64);
            spell.advance(rule, side, &figures)?;
        }
        Ok(figures)
    }

    fn alternation(&self) -> Option<&'s Alternation> {
        self.scenario.league.as_ref()?.alternate.as_ref()
    }

    /// Tells the league who won, but not of an exploiter that has been reset since it played.
    async fn record_results(&self, played: &[Played], launch: Launch) -> Result<()> {
        let Some(league) = &self.league else {
            return Ok(());
        };
        let current = |member: &Member| {
            let exploiter = member
                .entrant
                .as_deref()
                .and_then(|name| league.settings.entrants[name].exploiter.as_ref());
            member.step.is_some()
                || exploiter
                    .is_none_or(|exploiter| !self.trainer.was_reset(&exploiter.policy, launch))
        };
        let results: Vec<_> = played
            .iter()
            .filter(|played| played.matched.members.iter().all(current))
            .filter_map(|played| Some((played.matched.members.clone(), played.outcome.payoffs?)))
            .collect();
        league
            .visit(|standings| {
                for (members, result) in results {
                    standings.record(members, result);
                }
            })
            .await
    }

    async fn schedule(&self, step: u64, learner: Option<usize>) -> Result<Fixtures<'static>> {
        let scenario = self.scenario;
        let count = scenario.train.tasks_per_step as u64;
        let tasks =
            (0..count).map(|episode| Ok(scenario.task(TRAINING, (step - 1) * count + episode)?));
        let tasks = tasks.collect::<Result<Vec<_>>>()?;
        let matches = match &self.league {
            Some(league) => {
                let contested = tasks
                    .iter()
                    .map(|task| cross_play::contested(scenario, league.settings, task, step));
                let contested: Vec<_> = contested.collect();
                league
                    .visit(move |standings| standings.schedule(step, learner, &contested))
                    .await?
            }
            None => vec![Match::latest(); tasks.len()],
        };
        let episodes = tasks.into_iter().zip(matches).collect();
        Ok(Fixtures {
            purpose: TRAINING,
            stream: step,
            step,
            first: 0,
            episodes,
        })
    }
}
