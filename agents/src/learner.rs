//! A trained policy's optimizer, and its updates in one training step.

use std::sync::Arc;

use coevo_backbone::{Gradient, Optimizer, Sequence};

use crate::drift::Drift;
use crate::objective::Share;
use crate::registry::Version;
use crate::{Error, Lesson, Objective, Registry, Result, Seat, Weights, Workers, guard};

pub struct Learner {
    seat: Seat,
    /// The weights that the KL term pulls toward.
    reference: Seat,
    pub optimizer: Optimizer,
}

/// The outcome of a step, not yet published.
pub struct Update {
    pub weights: Weights,
    /// Values by the name of their figure, such as `POLICY/grad_norm`, to be averaged.
    pub figures: Vec<(String, f64)>,
}

impl Learner {
    pub fn new(policy: &str, reference: Seat) -> Self {
        Self {
            seat: Seat::latest(policy),
            reference,
            optimizer: Optimizer::default(),
        }
    }

    pub fn policy(&self) -> &str {
        &self.seat.policy
    }

    /// Makes an optimizer step for each minibatch of each epoch, except where the whole loss is zero:
    /// momentum alone would move the weights. `None` if that leaves none.
    pub async fn update(
        &mut self,
        registry: &Registry,
        lessons: &[Lesson],
        objective: Objective,
    ) -> Result<Option<Update>> {
        let (workers, first) = (
            registry.workers(self.policy())?,
            registry.resolve(&self.seat)?,
        );
        let mut minibatches: Vec<_> = (0..objective.minibatches)
            .map(|index| objective.minibatch(lessons, index))
            .collect();
        minibatches.retain(|shares| !shares.is_empty());
        let updates = objective.epochs * minibatches.len();
        for share in minibatches
            .iter_mut()
            .flatten()
            .filter(|share| share.turns > 0)
        {
            let turns = &mut share.sequences[..share.turns];
            if objective.kl > 0.0 {
                let scores = workers
                    .score(&registry.resolve(&self.reference)?, turns)
                    .await?;
                turns
                    .iter_mut()
                    .zip(scores)
                    .for_each(|(turn, logprobs)| turn.loss.reference = Some(logprobs));
            }
            // Later updates are clipped against the weights before the first. Those did not draw a stale
            // turn, and a sequence ratio's clip is narrower than a bf16 sampler's rounding.
            let stale = turns.iter().any(|turn| turn.loss.stale.is_some());
            if updates > 1 && (stale || objective.sequence_ratio) {
                share.start = workers.score(&first, turns).await?;
                for (Sequence { loss, .. }, logprobs) in turns.iter_mut().zip(&share.start) {
                    if let Some(stale) = &mut loss.stale {
                        stale.start = Some(logprobs.clone());
                        loss.old = Some(logprobs.clone());
                    }
                }
            }
        }
        let (mut version, mut figures, mut drift) = (first.clone(), Vec::new(), Drift::default());
        for (update, shares) in (0..objective.epochs).flat_map(|_| &minibatches).enumerate() {
            // Role by role, for each one's norm. Their prompts seldom start alike, so little is lost.
            let mut gradient = Gradient::default();
            for share in shares {
                let mut sequences = share.sequences.clone();
                if Arc::ptr_eq(&version, &first) {
                    sequences
                        .iter_mut()
                        .for_each(|sequence| sequence.loss.old = None);
                } else if objective.sequence_ratio && share.turns > 0 {
                    let turns = &mut sequences[..share.turns];
                    let clipped = fold_ratios(&workers, &version, turns, &share.start).await?;
                    figures.extend(
                        clipped
                            .into_iter()
                            .map(|clipped| (format!("{}/clipped", self.policy()), clipped.into())),
                    );
                }
                let own = workers.gradient(&version, &sequences).await?;
                if update < minibatches.len() {
                    for (turn, now) in share.sequences[..share.turns].iter().zip(&own.logprobs) {
                        drift.add(&turn.loss, Some(now).filter(|_| update == 0));
                    }
                }
                let token_ratios = !objective.sequence_ratio && !Arc::ptr_eq(&version, &first);
                self.describe(
                    &lessons[share.lesson].role,
                    share,
                    &own,
                    token_ratios,
                    &mut figures,
                )?;
                gradient.add(own)?;
            }
            let (weights, norm) = guard(|| {
                self.optimizer
                    .step(&version.weights, &gradient, objective.lr)
            })
            .map_err(|error| Error::Failure(format!("policy `{}`: {error}", self.policy())))?;
            figures.push((format!("{}/grad_norm", self.policy()), norm));
            version = registry.version(first.step, first.model.clone(), weights);
        }
        figures.extend(drift.figures(self.policy()));
        Ok((!minibatches.is_empty()).then(|| Update {
            weights: version.weights.clone(),
            figures,
        }))
    }

    fn describe(
        &self,
        role: &str,
        share: &Share,
        gradient: &Gradient,
        token_ratios: bool,
        figures: &mut Vec<(String, f64)>,
    ) -> Result<()> {
        let (mut kl, mut clipped, mut losses) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (Sequence { loss, .. }, ours)) in
            share.sequences.iter().zip(&gradient.logprobs).enumerate()
        {
            let gaps = |theirs: &Option<Vec<f32>>| {
                theirs
                    .iter()
                    .flatten()
                    .zip(ours)
                    .map(|(theirs, ours)| theirs - ours)
                    .collect::<Vec<_>>()
            };
            kl.extend(
                gaps(&loss.reference)
                    .into_iter()
                    .map(f64::from)
                    .map(|d| d.exp_m1() - d),
            );
            if token_ratios {
                clipped.extend(
                    gaps(&loss.old)
                        .into_iter()
                        .map(|d| f64::from(loss.clips((-d).exp()))),
                );
            }
            losses.extend(
                ours.iter()
                    .filter(|_| index >= share.turns)
                    .map(|&logprob| -f64::from(logprob)),
            );
        }
        let policy = self.policy();
        for (owner, name, values) in [
            (policy, "kl", kl),
            (policy, "clipped", clipped),
            (role, "example_loss", losses),
        ] {
            figures.extend((!values.is_empty()).then(|| {
                (
                    format!("{owner}/{name}"),
                    values.iter().sum::<f64>() / values.len() as f64,
                )
            }));
        }
        figures.push((format!("{role}/role_grad_norm"), gradient.norm()?));
        Ok(())
    }

    /// Goes back to the weights of step 0, with a new optimizer.
    pub fn reset(&mut self, registry: &Registry, step: u64) -> Result<()> {
        self.optimizer = Optimizer::default();
        let first = registry.resolve(&Seat::snapshot(self.policy(), 0))?;
        registry.publish(self.policy(), step, first.weights.clone())
    }
}

/// Moves each turn's one ratio, the geometric mean of its tokens', into its advantage, and says which
/// were clipped. The ratio is needed before any token's slope, which costs a forward pass.
async fn fold_ratios(
    workers: &Workers,
    version: &Arc<Version>,
    turns: &mut [Sequence],
    start: &[Vec<f32>],
) -> Result<Vec<bool>> {
    let now = workers.score(version, turns).await?;
    let fold = |((turn, now), old): ((&mut Sequence, Vec<f32>), &Vec<f32>)| {
        turn.loss.old = None;
        let ratio = ((now.iter().sum::<f32>() - old.iter().sum::<f32>()) / now.len() as f32).exp();
        let clipped = turn.loss.clips(ratio);
        turn.loss.advantage *= if clipped { 0.0 } else { ratio };
        clipped
    };
    Ok(turns.iter_mut().zip(now).zip(start).map(fold).collect())
}

#[cfg(test)]
mod tests {
    use coevo_backbone::Loss;

    use super::*;
    use crate::{Batch, Device, Limits, Model, Origin, Shape, Worker};

    #[test]
    fn a_sequence_ratio_does_not_see_the_samplers_rounding() {
        let shape = Shape {
            layers: 1,
            hidden: 16,
            heads: 2,
            context: 32,
        };
        let origin = Origin::Init {
            shape,
            seed: [0; 32],
        };
        let model = Arc::new(Model::open(&origin, Arc::new(|_, _, _| ())).unwrap());
        let figures = actix::System::new().block_on(async {
            let worker = Worker::start(Device::Cpu, Limits::default_for(Device::Cpu));
            let weights = Weights::lora(&model, 2, 4.0, [0; 32]).unwrap();
            let registry = Registry::default();
            registry.add("p", model, [worker].into_iter().collect(), weights);
            let mut turn = Sequence {
                prompt: [1, 2].into(),
                tokens: vec![3, 4],
                temperature: 1.0,
                min_tokens: 0,
                choices: None,
                kept: Vec::new(),
                loss: Loss {
                    advantage: 1.0,
                    ..Loss::default()
                },
            };
            let first = registry.resolve(&Seat::latest("p")).unwrap();
            let workers = registry.workers("p").unwrap();
            let exact = workers
                .score(&first, &[turn.clone()])
                .await
                .unwrap()
                .remove(0);
            turn.loss.old = Some(exact.iter().map(|logprob| logprob - 0.03).collect());
            let lesson = Lesson {
                role: "r".to_owned(),
                turns: Some(Batch {
                    sequences: vec![turn],
                    max_tokens: 2,
                }),
                examples: Vec::new(),
                weight: 0.0,
            };
            let objective = Objective {
                epochs: 2,
                clip: [3e-4, 4e-4],
                sequence_ratio: true,
                ..Objective::plain(1e-7)
            };
            let mut learner = Learner::new("p", Seat::latest("p"));
            let update = learner.update(&registry, &[lesson], objective).await;
            update.unwrap().unwrap().figures
        });
        let figure = |name: &str| figures.iter().find(|(own, _)| own == name).unwrap().1;
        assert_eq!(figure("p/clipped"), 0.0);
        assert!((figure("p/logprob_gap") - 0.03).abs() < 1e-4);
    }
}
