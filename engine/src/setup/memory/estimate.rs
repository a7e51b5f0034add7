//! What a command will keep in main memory, and how large each piece is.

use coevo_agents::Device;
use coevo_language::Training;

use super::turn_size::{TurnSize, TurnSizes, turn_sizes};
use crate::setup::plan::Plan;
use crate::setup::purpose;

/// An evaluation plays no more than this many episodes at once.
pub(crate) const EVAL_BATCH_EPISODES: usize = 1024;
/// What is kept of each reply, and of each of its tokens, until its step ends.
const BYTES_PER_REPLY: f64 = 500.0;
const BYTES_PER_TOKEN: f64 = 16.0;
/// A reply may end long before `max_tokens`, so it is assumed to have no more tokens than this.
const TYPICAL_REPLY_TOKENS: usize = 256;

/// The command whose memory is estimated.
#[derive(Clone, Copy)]
pub(crate) enum Workload<'a> {
    Train,
    /// This is `coevo eval`, which may train a copy of one policy.
    Assess {
        exploiter: Option<&'a str>,
    },
    /// This is `coevo play`, which plays one episode at a time.
    Play,
}

pub(super) struct Allocation {
    pub bytes: f64,
    pub contents: String,
    /// How the user can make it smaller.
    pub advice: String,
}

/// The size of one version of a policy.
struct VersionSize {
    bytes: f64,
    /// The fraction of which each worker keeps a copy of its own: the B matrices of an adapter, or all
    /// of a full set of weights.
    copied_fraction: f64,
    advice: String,
}

pub(super) struct Estimator<'a> {
    plan: &'a Plan<'a>,
    work: Workload<'a>,
    /// The turns of one training step. This is empty if nothing is trained.
    training_turns: TurnSizes,
    /// The turns of each evaluation, or those of one episode with a person.
    inference_turns: Vec<TurnSizes>,
}

impl<'a> Estimator<'a> {
    pub fn new(plan: &'a Plan<'a>, work: Workload<'a>) -> Self {
        let scenario = plan.scenario;
        let has_training_steps = match work {
            Workload::Train => scenario.train.steps > 0,
            Workload::Assess { exploiter } => exploiter.is_some(),
            Workload::Play => false,
        };
        let training_turns = if has_training_steps {
            let episodes = scenario.train.tasks_per_step;
            turn_sizes(plan, scenario, purpose::TRAINING, episodes)
        } else {
            TurnSizes::new()
        };
        let inference_turns = match work {
            Workload::Play => vec![interactive_turns(plan)],
            _ => evaluation_turns(plan),
        };
        Self {
            plan,
            work,
            training_turns,
            inference_turns,
        }
    }

    /// What is in memory at the peak. Each model's name comes with the number of its workers that are on
    /// this machine's CPU.
    pub fn allocations<'m>(
        &self,
        models: impl IntoIterator<Item = (&'m str, usize)>,
    ) -> Vec<Allocation> {
        let mut allocations = Vec::new();
        let mut temporary = Vec::new();
        for (model, workers) in models {
            let workers = workers as f64;
            allocations.extend(self.policy_weights(model, workers));
            allocations.push(self.base_weights(model, workers));
            temporary.extend(self.sampling(model, workers));
            temporary.extend(self.updates(model, workers));
        }
        // Only one model samples or is updated at a time, so only the largest of these counts.
        let largest = temporary
            .into_iter()
            .max_by(|a, b| a.bytes.total_cmp(&b.bytes));
        allocations.extend(largest);
        allocations.extend(self.stored_replies());
        allocations
    }

    /// The versions, optimizer states and gradient of the policies that use `model`.
    fn policy_weights(&self, model: &str, workers: f64) -> Vec<Allocation> {
        let scenario = self.plan.scenario;
        let mut allocations = Vec::new();
        let mut largest_gradient = 0.0_f64;
        for policy in self.policies_of(model) {
            let size = self.version_size(policy, model);
            let is_trained = self.is_trained(policy);
            let mut copies = 1.0;
            if self.is_played(policy) {
                copies += size.copied_fraction * workers;
            }
            if is_trained {
                // An update makes new weights and Adam's two moments. From the second step on, the old
                // moments are there too.
                copies += if scenario.train.steps > 1 { 5.0 } else { 3.0 };
                if self.is_full(policy) {
                    copies += workers;
                }
                // Only one gradient is held at a time, so this one adds only its excess over the others.
                copies += (size.bytes - largest_gradient).max(0.0) / size.bytes;
                largest_gradient = largest_gradient.max(size.bytes);
            }
            allocations.push(Allocation {
                bytes: copies * size.bytes,
                contents: format!("policy `{policy}`"),
                advice: size.advice,
            });
            if is_trained {
                // A version is kept for as long as episodes that began with it are under way.
                allocations.push(Allocation {
                    bytes: self.steps_ahead() * size.bytes,
                    contents: format!("older versions of `{policy}`"),
                    advice: "lower `train.max_staleness`".to_owned(),
                });
            }
        }
        allocations
    }

    fn version_size(&self, policy: &str, model: &str) -> VersionSize {
        if let Some(adapter) = self.plan.adapters.get(policy) {
            return VersionSize {
                bytes: adapter.bytes(),
                copied_fraction: 0.5,
                advice: format!("use a smaller `policies.{policy}.adapter`"),
            };
        }
        let memory = self.plan.models[model].memory();
        match self.plan.scenario.policies[policy].train {
            Training::Lora { rank, .. } => VersionSize {
                bytes: memory.rank * rank as f64,
                copied_fraction: 0.5,
                advice: format!("lower `policies.{policy}.rank`"),
            },
            Training::Full => VersionSize {
                bytes: memory.full,
                copied_fraction: 1.0,
                advice: format!(
                    "set `policies.{policy}.train` to \"lora\", or {}",
                    self.smaller_model_advice(model)
                ),
            },
            Training::Frozen => VersionSize {
                bytes: 0.0,
                copied_fraction: 0.0,
                advice: String::new(),
            },
        }
    }

    /// Each worker holds the base weights, unless every policy that plays has a full set of its own.
    fn base_weights(&self, model: &str, workers: f64) -> Allocation {
        let memory = self.plan.models[model].memory();
        let mut bytes = 0.0_f64;
        for policy in self.policies_of(model) {
            if self.is_played(policy) && !self.is_full(policy) {
                bytes = bytes.max(memory.base);
                if self.is_trained(policy) {
                    bytes = bytes.max(memory.trained_base);
                }
            }
        }
        Allocation {
            bytes: bytes * workers,
            contents: format!("model `{model}`"),
            advice: match self.plan.models[model].quantization {
                Some(_) => self.smaller_model_advice(model),
                None => format!(
                    "set `models.{model}.quantize`, or {}",
                    self.smaller_model_advice(model)
                ),
            },
        }
    }

    fn smaller_model_advice(&self, model: &str) -> String {
        match self.plan.models[model].name_or_path() {
            None => format!("lower `hidden` or `layers` in `models.{model}.init`"),
            Some(_) => format!("name a smaller model in `models.{model}.source`"),
        }
    }

    /// What sampling needs for each role that uses `model`, in each evaluation and in training.
    fn sampling(&self, model: &str, workers: f64) -> Vec<Allocation> {
        let memory = self.plan.models[model].memory();
        let budget = self.plan.limits(Device::Cpu).batch_tokens;
        let mut allocations = Vec::new();
        let all_turns = self.inference_turns.iter().chain([&self.training_turns]);
        let on_model = |(role, _): &(&String, _)| self.policy_on_model(role, model).is_some();
        let turns = all_turns.flatten().filter(on_model);
        // The cache keeps every role's tokens until it is full or a policy is updated.
        let cached: f64 = turns.clone().map(|(_, turn)| turn.total_tokens()).sum();
        for (role, turn) in turns {
            let limit = workers * turn.batch_tokens(budget);
            let tokens = turn.total_tokens().min(limit);
            let advice = if tokens < 2.0 * turn.max_sequence_tokens() {
                format!("lower `roles.{role}.max_tokens`, or shorten its prompt")
            } else {
                format!("lower `train.batch_tokens` or `roles.{role}.max_tokens`")
            };
            allocations.push(Allocation {
                bytes: cached.min(limit) * memory.kv_cache_per_token + memory.sampling(tokens),
                contents: format!("sampling `{role}`"),
                advice,
            });
        }
        allocations
    }

    /// What the update needs for each trained role that uses `model`.
    fn updates(&self, model: &str, workers: f64) -> Vec<Allocation> {
        let memory = self.plan.models[model].memory();
        let limits = self.plan.limits(Device::Cpu);
        let (bytes_per_token, or_recompute) = if limits.recompute {
            (memory.recompute_per_token, "")
        } else {
            (memory.activations_per_token, ", or set `train.recompute`")
        };
        let mut allocations = Vec::new();
        for (role, &turn) in &self.training_turns {
            let Some(minibatches) = self.minibatches(role, model) else {
                continue;
            };
            // Sampling reserves its cache for the longest reply, but the update holds only the tokens
            // that were sampled.
            let turn = self.with_typical_replies(role, turn);
            let longest = turn.max_sequence_tokens();
            let tokens = (turn.total_tokens() / minibatches)
                .max(longest)
                .min(workers * turn.batch_tokens(limits.chunk_tokens));
            let advice = if tokens < 2.0 * longest {
                format!("lower `roles.{role}.max_tokens` or shorten its prompt{or_recompute}")
            } else {
                format!("lower `train.chunk_tokens`{or_recompute}")
            };
            allocations.push(Allocation {
                bytes: tokens * bytes_per_token + memory.updating(tokens, longest),
                contents: format!("the update of `{role}`"),
                advice,
            });
        }
        allocations
    }

    /// The minibatches of a role's update, or `None` unless the role is trained on `model`.
    fn minibatches(&self, role: &str, model: &str) -> Option<f64> {
        let policy = self.policy_on_model(role, model)?;
        let hyperparameters = self.plan.scenario.policies[policy]
            .hyperparameters
            .as_ref()?;
        self.is_trained(policy)
            .then_some(hyperparameters.minibatches as f64)
    }

    /// The replies of the steps that are in memory at once.
    fn stored_replies(&self) -> Option<Allocation> {
        let mut bytes_per_step = 0.0;
        for (role, &turn) in &self.training_turns {
            let tokens = self.with_typical_replies(role, turn).max_reply_tokens;
            bytes_per_step += turn.replies * (BYTES_PER_REPLY + BYTES_PER_TOKEN * tokens);
        }
        let advice = if self.steps_ahead() > 0.0 {
            "lower `train.tasks_per_step`, `samples` or `train.max_staleness`"
        } else {
            "lower `train.tasks_per_step` or `samples`"
        };
        (bytes_per_step > 0.0).then(|| Allocation {
            bytes: bytes_per_step * (1.0 + self.steps_ahead()),
            contents: "a step's replies".to_owned(),
            advice: advice.to_owned(),
        })
    }

    fn with_typical_replies(&self, role: &str, mut turn: TurnSize) -> TurnSize {
        let min_tokens = self.plan.scenario.roles[role].min_tokens;
        let typical = min_tokens.max(TYPICAL_REPLY_TOKENS) as f64;
        turn.max_reply_tokens = turn.max_reply_tokens.min(typical);
        turn
    }

    /// How many steps are played ahead of the update.
    fn steps_ahead(&self) -> f64 {
        let train = &self.plan.scenario.train;
        match self.work {
            Workload::Train => (train.max_staleness - train.replay).min(train.steps / 2) as f64,
            _ => 0.0,
        }
    }

    fn is_trained(&self, policy: &str) -> bool {
        let scenario = self.plan.scenario;
        let Some(hyperparameters) = &scenario.policies[policy].hyperparameters else {
            return false;
        };
        let has_steps = scenario.train.steps > 0;
        let learns_from_examples = |role: &String| {
            scenario.examples.contains_key(role) && (has_steps || hyperparameters.warm_up.is_some())
        };
        let learns_from_rewards = |role: &String| {
            has_steps
                && scenario.roles[role].has_trainable_replies()
                && (scenario.distils(role) || scenario.terms.iter().any(|term| term.role == *role))
                && scenario.why_no_advantage(role).is_none()
        };
        match self.work {
            Workload::Train if scenario.policies[policy].is_critic => has_steps,
            Workload::Train => self
                .roles_of(policy)
                .any(|role| learns_from_examples(role) || learns_from_rewards(role)),
            Workload::Assess { exploiter } => exploiter == Some(policy),
            Workload::Play => false,
        }
    }

    fn is_played(&self, policy: &str) -> bool {
        self.roles_of(policy).next().is_some()
    }

    fn is_full(&self, policy: &str) -> bool {
        self.plan.scenario.policies[policy].train == Training::Full
    }

    fn roles_of(&self, policy: &str) -> impl Iterator<Item = &String> {
        let roles = self.plan.scenario.roles.iter();
        roles
            .filter(move |(_, role)| role.policy.as_deref() == Some(policy))
            .map(|(name, _)| name)
    }

    fn policies_of(&self, model: &str) -> impl Iterator<Item = &String> {
        let policies = self.plan.scenario.policies.iter();
        policies
            .filter(move |(_, policy)| policy.model == model)
            .map(|(name, _)| name)
    }

    /// The role's policy, if that uses `model`.
    fn policy_on_model(&self, role: &str, model: &str) -> Option<&'a str> {
        let scenario = self.plan.scenario;
        let policy = scenario.roles.get(role)?.policy.as_deref()?;
        (scenario.policies[policy].model == model).then_some(policy)
    }
}

fn evaluation_turns(plan: &Plan) -> Vec<TurnSizes> {
    let mut turns = Vec::new();
    for (name, eval) in &plan.scenario.evals {
        let episodes = eval.episodes.min(EVAL_BATCH_EPISODES);
        let purpose = purpose::evaluation(name);
        turns.push(turn_sizes(plan, &eval.scenario, &purpose, episodes));
    }
    turns
}

/// With a person, one episode is played, and each turn has one reply.
fn interactive_turns(plan: &Plan) -> TurnSizes {
    let mut turns = turn_sizes(plan, plan.scenario, purpose::TRAINING, 1);
    for turn in turns.values_mut() {
        turn.replies = 1.0;
    }
    turns
}
