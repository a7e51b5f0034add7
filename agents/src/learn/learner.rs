//! The actor that trains one policy.

use std::rc::Rc;

use actix::{Actor, ActorFutureExt, AtomicResponse, Context, Handler, Message, WrapFuture};
use coevo_backbone::Optimizer;

use super::batch::RoleBatch;
use super::objective::Objective;
use super::update::{MetricValues, PolicyUpdate};
use crate::{PolicyRef, Registry, Result};

/// It owns the policy's optimizer, and it alone publishes new versions of the policy.
pub struct Learner {
    policy: String,
    /// The weights that the KL term pulls toward.
    reference: PolicyRef,
    registry: Rc<Registry>,
    optimizer: Optimizer,
}

impl Learner {
    pub fn new(policy: &str, reference: PolicyRef, registry: Rc<Registry>) -> Self {
        Self {
            policy: policy.to_owned(),
            reference,
            registry,
            optimizer: Optimizer::default(),
        }
    }
}

impl Actor for Learner {
    type Context = Context<Self>;
}

/// Trains on the batches and publishes the result as the version of `step`. The answer holds values by
/// the name of their metric. It is empty if there was nothing to learn, and nothing is then published.
pub struct Update {
    pub step: u64,
    pub batches: Vec<RoleBatch>,
    pub objective: Objective,
}

impl Message for Update {
    type Result = Result<MetricValues>;
}

impl Handler<Update> for Learner {
    // Other messages wait until the update is over, because it has taken the optimizer with it.
    type Result = AtomicResponse<Self, Result<MetricValues>>;

    fn handle(&mut self, message: Update, _: &mut Context<Self>) -> Self::Result {
        let policy = self.policy.clone();
        let reference = self.reference.clone();
        let registry = self.registry.clone();
        let mut optimizer = std::mem::take(&mut self.optimizer);
        let update = async move {
            let mut update = PolicyUpdate {
                policy: &policy,
                reference: &reference,
                registry: &registry,
                workers: registry.workers(&policy)?,
                objective: message.objective,
                metrics: Vec::new(),
            };
            if let Some(weights) = update.run(&mut optimizer, &message.batches).await? {
                registry.publish(&policy, message.step, weights)?;
            }
            Ok((optimizer, update.metrics))
        };
        AtomicResponse::new(Box::pin(update.into_actor(self).map(
            |result: Result<_>, learner, _| {
                let (optimizer, metrics) = result?;
                learner.optimizer = optimizer;
                Ok(metrics)
            },
        )))
    }
}

/// Publishes the weights of step 0 again as the version of `step`, and starts a new optimizer.
pub struct Reset {
    pub step: u64,
}

impl Message for Reset {
    type Result = Result<()>;
}

impl Handler<Reset> for Learner {
    type Result = Result<()>;

    fn handle(&mut self, Reset { step }: Reset, _: &mut Context<Self>) -> Result<()> {
        self.optimizer = Optimizer::default();
        let initial = self
            .registry
            .resolve(&PolicyRef::snapshot(&self.policy, 0))?;
        self.registry
            .publish(&self.policy, step, initial.weights.clone())
    }
}

/// Asks for a copy of the optimizer, for a checkpoint. The copy shares its tensors, so it is cheap.
pub struct GetOptimizer;

impl Message for GetOptimizer {
    type Result = Result<Optimizer>;
}

impl Handler<GetOptimizer> for Learner {
    type Result = Result<Optimizer>;

    fn handle(&mut self, _: GetOptimizer, _: &mut Context<Self>) -> Result<Optimizer> {
        Ok(self.optimizer.clone())
    }
}

/// Replaces the optimizer, as when a run is resumed.
pub struct SetOptimizer(pub Optimizer);

impl Message for SetOptimizer {
    type Result = Result<()>;
}

impl Handler<SetOptimizer> for Learner {
    type Result = Result<()>;

    fn handle(
        &mut self,
        SetOptimizer(optimizer): SetOptimizer,
        _: &mut Context<Self>,
    ) -> Result<()> {
        self.optimizer = optimizer;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use coevo_backbone::{Loss, Sequence};

    use std::sync::Arc;

    use super::*;
    use crate::{
        BatchLimits, Device, InitShape, Model, ModelSource, TurnBatch, Weights, Worker, ask,
    };

    #[test]
    fn a_sequence_ratio_does_not_see_the_samplers_rounding() {
        let shape = InitShape {
            layers: 1,
            hidden: 16,
            heads: 2,
            context: 32,
        };
        let origin = ModelSource::Init {
            shape,
            seed: [0; 32],
        };
        let model = Arc::new(Model::open(&origin, Arc::new(|_, _, _| ())).unwrap());
        let metrics = actix::System::new().block_on(async {
            let worker = Worker::local(Device::Cpu.into(), BatchLimits::default_for(Device::Cpu));
            let weights = Weights::lora(&model, 2, 4.0, [0; 32]).unwrap();
            let registry = Rc::new(Registry::default());
            registry.add("p", model, [worker].into_iter().collect(), weights);
            let mut turn = Sequence {
                prompt: [1, 2].into(),
                tokens: vec![3, 4],
                temperature: 1.0,
                min_tokens: 0,
                choices: None,
                candidates: Vec::new(),
                loss: Loss {
                    advantage: 1.0,
                    ..Loss::default()
                },
            };
            let first = registry.resolve(&PolicyRef::latest("p")).unwrap();
            let workers = registry.workers("p").unwrap();
            let exact = workers
                .score(&first, &[turn.clone()])
                .await
                .unwrap()
                .remove(0);
            turn.loss.old_logprobs = Some(exact.iter().map(|logprob| logprob - 0.03).collect());
            let batch = RoleBatch {
                role: "r".to_owned(),
                turns: TurnBatch {
                    sequences: vec![turn],
                    max_tokens: 2,
                },
                examples: Vec::new(),
                example_weight: 0.0,
            };
            let objective = Objective {
                epochs: 2,
                clip: [3e-4, 4e-4],
                sequence_ratio: true,
                ..Objective::single_update(1e-7)
            };
            let learner = Learner::new("p", PolicyRef::latest("p"), registry).start();
            let update = Update {
                step: 1,
                batches: vec![batch],
                objective,
            };
            ask(&learner, update).await.unwrap()
        });
        let metric = |name: &str| metrics.iter().find(|(own, _)| own == name).unwrap().1;
        assert_eq!(metric("p/clipped"), 0.0);
        assert!((metric("p/logprob_gap") - 0.03).abs() < 1e-4);
    }
}
