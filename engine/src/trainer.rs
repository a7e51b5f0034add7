//! One training step: play, assign credit, update, publish.

use std::collections::BTreeMap;
use std::time::Instant;

use coevo_agents::{Chat, Divisor, Example, Learner, Lesson, Objective, Seat};
use coevo_language::{Average, Examples, Rates, Scenario, Tuning};

use crate::cast::{Cast, Played, Round, Settlements, chat_messages};
use crate::credit::{self, Advantages, Baselines};
use crate::metrics::{Figures, averaged};
use crate::recent::Recent;
use crate::stage::Stage;
use crate::{Event, Observer, Result, groups};

pub(crate) struct Trainer<'s> {
    pub cast: &'s Cast<'s>,
    pub learners: Vec<(Learner, &'s Tuning)>,
    /// Those of training, and those of `log.dry_advantages`.
    pub baselines: [Baselines; 2],
    /// The length of the training, which schedules can refer to.
    steps: u64,
    recent: Recent<'s>,
    /// By policy, the step after which it last went back to its first weights.
    resets: BTreeMap<String, u64>,
}

/// How a step's episodes were scheduled.
#[derive(Clone, Copy)]
pub(crate) struct Launch {
    /// The step after which they began.
    pub begun: u64,
    /// The side that learns from them, if the sides take turns.
    pub side: Option<usize>,
}

/// All that happened in a step.
pub(crate) struct Stepped<'s> {
    pub played: Vec<Played>,
    pub advantages: Advantages,
    pub dry_advantages: Option<Advantages>,
    pub settlements: Settlements<'s>,
    /// Of the policies and the clock.
    pub figures: Figures,
}

impl<'s> Trainer<'s> {
    /// Each policy comes with the one whose step 0 it started from, and with its tuning.
    pub fn new(
        cast: &'s Cast<'s>,
        policies: impl Iterator<Item = (&'s str, &'s str, &'s Tuning)>,
        steps: u64,
    ) -> Self {
        let learners = policies.map(|(policy, origin, tuning)| {
            let reference = tuning
                .reference
                .as_deref()
                .map_or(Seat::snapshot(origin, 0), Seat::latest);
            (Learner::new(policy, reference), tuning)
        });
        Self {
            cast,
            learners: learners.collect(),
            baselines: Default::default(),
            recent: Recent::default(),
            resets: BTreeMap::new(),
            steps,
        }
    }

    /// Puts a policy back to its weights of step 0.
    pub fn reset(&mut self, policy: &str, step: u64) -> Result<()> {
        self.resets.insert(policy.to_owned(), step);
        let mut learners = self
            .learners
            .iter_mut()
            .filter(|(learner, _)| learner.policy() == policy);
        Ok(learners.try_for_each(|(learner, _)| learner.reset(&self.cast.stage.registry, step))?)
    }

    /// Whether the policy has been reset since these episodes began.
    pub fn was_reset(&self, policy: &str, launch: Launch) -> bool {
        self.resets
            .get(policy)
            .is_some_and(|&step| step > launch.begun)
    }

    pub async fn step(
        &mut self,
        step: u64,
        launch: Launch,
        playing: impl Future<Output = Result<Round<'s>>>,
    ) -> Result<Stepped<'s>> {
        let (start, stage) = (Instant::now(), self.cast.stage);
        let round = playing.await?;
        let played = &round.played;
        let sampled = start.elapsed();

        let (scenario, [baselines, dry]) = (self.cast.lineup.training, &mut self.baselines);
        let mut advantages = credit::advantages(&scenario.terms, played, baselines, false);
        let dry_advantages = (scenario.log.dry_advantages)
            .then(|| credit::advantages(&scenario.terms, played, dry, true));
        let tuning = |policy: &str| {
            self.learners
                .iter()
                .find(|(learner, _)| learner.policy() == policy)
                .map(|(_, tuning)| *tuning)
        };
        let mut figures = groups::select(&scenario.terms, tuning, played, &mut advantages);
        let mut settlements = round.settle(&advantages).await?;
        let batches = settlements
            .iter_mut()
            .map(|(&role, own)| (role, std::mem::take(&mut own.batches)));
        self.recent.add(launch, batches.collect());

        for (learner, tuning) in &mut self.learners {
            let (policy, mut lessons) = (learner.policy().to_owned(), Vec::new());
            let (mut turns, staleness) = self.recent.gather(
                &policy,
                self.resets.get(&policy).map_or(0, |&reset| reset)..step,
                scenario.train.importance_cap,
            );
            figures.extend(staleness.map(|staleness| (format!("{policy}/staleness"), staleness)));
            for &role in settlements.keys() {
                let own = scenario
                    .examples
                    .get(role)
                    .filter(|_| scenario.policy_at(role, step) == Some(&policy));
                let weight = own.map_or(Ok(0.0), |examples| examples.weight(step, self.steps))?;
                let examples = own
                    .filter(|_| weight > 0.0)
                    .map(|own| batch(scenario, stage, &policy, own, "examples", step));
                let (turns, examples) = (
                    turns.remove(role),
                    examples.transpose()?.unwrap_or_default(),
                );
                lessons.push(Lesson {
                    role: role.to_owned(),
                    turns,
                    examples,
                    weight,
                });
            }
            if let Some(update) = learner
                .update(
                    &stage.registry,
                    &lessons,
                    objective(tuning, tuning.at(step, self.steps)?),
                )
                .await?
            {
                stage.registry.publish(&policy, step, update.weights)?;
                figures.extend(averaged(update.figures));
            }
        }
        self.recent.keep(scenario.train.replay as usize);
        let whole = start.elapsed();
        for (name, time) in [
            ("step", whole),
            ("sample", sampled),
            ("update", whole - sampled),
        ] {
            figures.insert(format!("{name}_seconds"), time.as_secs_f64());
        }
        Ok(Stepped {
            played: round.played,
            advantages,
            dry_advantages,
            settlements,
            figures,
        })
    }

    /// Trains on examples alone. The result is step 0, and training starts with a new optimizer.
    /// Returns each role's last loss.
    pub async fn warm_up(&mut self, observer: &Observer) -> Result<Figures> {
        let stage = self.cast.stage;
        let (start, scenario, mut figures) =
            (Instant::now(), self.cast.lineup.training, Figures::new());
        for (learner, tuning) in &mut self.learners {
            let Some((steps, lr)) = &tuning.warm_up else {
                continue;
            };
            let policy = learner.policy().to_owned();
            let roles: Vec<_> = scenario
                .examples
                .iter()
                .filter(|(role, _)| scenario.policy_at(role, 1) == Some(&policy))
                .collect();
            for step in (1..=*steps).take_while(|_| !roles.is_empty()) {
                observer(Event::Working {
                    what: &format!("warming up {policy}: {step}/{steps}"),
                });
                let lessons = roles.iter().map(|&(role, own)| {
                    let examples = batch(scenario, stage, &policy, own, "warm-up", step)?;
                    Ok(Lesson {
                        role: role.clone(),
                        turns: None,
                        examples,
                        weight: 1.0 / roles.len() as f64,
                    })
                });
                let (lessons, objective) = (
                    lessons.collect::<Result<Vec<_>>>()?,
                    Objective::plain(lr.setting(step, *steps)?),
                );
                if let Some(update) = learner.update(&stage.registry, &lessons, objective).await? {
                    stage.registry.publish(&policy, 0, update.weights)?;
                    figures.extend(
                        update
                            .figures
                            .into_iter()
                            .filter(|(name, _)| name.ends_with("/example_loss")),
                    );
                }
            }
            learner.optimizer = Default::default();
        }
        if !figures.is_empty() {
            figures.insert("warm_up_seconds".to_owned(), start.elapsed().as_secs_f64());
        }
        Ok(figures)
    }
}

fn objective(tuning: &Tuning, Rates { lr, entropy, kl }: Rates) -> Objective {
    let Tuning {
        epochs,
        minibatches,
        clip,
        sequence_ratio,
        ..
    } = *tuning;
    let divisor = match tuning.average {
        Average::Roles => Divisor::Roles,
        Average::Tokens => Divisor::Tokens,
        Average::Turns => Divisor::Turns,
        Average::MaxTokens => Divisor::MaxTokens,
    };
    Objective {
        lr,
        entropy,
        kl,
        epochs,
        minibatches,
        clip,
        sequence_ratio,
        divisor,
    }
}

/// One step's examples of one role.
fn batch(
    scenario: &Scenario,
    stage: &Stage,
    policy: &str,
    examples: &Examples,
    purpose: &str,
    step: u64,
) -> Result<Vec<Example>> {
    let model = stage.registry.model(policy)?;
    let indices = (step - 1) * examples.batch..step * examples.batch;
    indices
        .map(|index| {
            Ok(examples.get(scenario.seed, purpose, index, |example| {
                encode(&model, example)
            })?)
        })
        .collect()
}

pub(crate) fn encode(
    model: &coevo_agents::Model,
    example: coevo_language::Example,
) -> std::result::Result<Example, String> {
    let chat = Chat {
        messages: chat_messages(&example.messages),
        choices: None,
    };
    Example::new(model, &chat, &example.reply).map_err(|error| error.to_string())
}
