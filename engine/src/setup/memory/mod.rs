//! Refusing work that will not fit in memory, before any weights load.
//!
//! The estimate leans low: what may never be needed is left out, so that a run that fits is not refused.

mod reach;
mod room;

use coevo_agents::Device;
use coevo_language::Training;
use indexmap::IndexMap;

use super::placement::WorkerLayout;
use super::plan::Plan;
use super::purpose;
use crate::{Error, Result};
use reach::{Reach, reach};

/// An evaluation plays this many episodes at once, at the most.
pub(crate) const EVAL_BATCH_EPISODES: usize = 1024;
/// What is kept of a reply until its step ends, and of each token that it must have.
const REPLY_BYTES: f64 = 500.0;
const TOKEN_BYTES: f64 = 16.0;

#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    Train,
    /// `coevo eval`, which may train a copy of one policy.
    Assess {
        exploiter: Option<&'a str>,
    },
    /// `coevo play`: one episode at a time.
    Play,
}

/// Some bytes, what they hold, and how to make them fewer.
struct Part {
    bytes: f64,
    holds: String,
    advice: String,
}

impl Part {
    fn new(bytes: f64, holds: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            bytes,
            holds: holds.into(),
            advice: advice.into(),
        }
    }
}

fn total(parts: &[Part]) -> f64 {
    parts.iter().map(|part| part.bytes).sum()
}

pub(crate) fn require_fit(plan: &Plan, work: Work) -> Result<()> {
    let Some((room, bound)) = room::room() else {
        return Ok(());
    };
    let estimate = Estimate::new(plan, work);
    let models = plan.models.keys().map(|name| {
        let workers = match &plan.layout {
            WorkerLayout::Here(models) => {
                models[name].iter().filter(|on| **on == Device::Cpu).count()
            }
            WorkerLayout::Ray { .. } => 0,
        };
        (name.as_str(), workers as f64)
    });
    let mut parts = estimate.parts(models);
    let needed = total(&parts);
    if needed <= room {
        return Ok(());
    }
    parts.sort_by(|a, b| b.bytes.total_cmp(&a.bytes));
    let large = parts
        .iter()
        .take_while(|part| part.bytes >= parts[0].bytes / 10.0);
    let lines = large.map(|part| {
        format!(
            "\n{:.2} GB for {}: {}",
            part.bytes / 1e9,
            part.holds,
            part.advice
        )
    });
    Err(Error::Input(format!(
        "this needs about {:.2} GB of memory, and {:.2} GB is {bound}{}",
        needed / 1e9,
        room / 1e9,
        lines.collect::<String>()
    )))
}

/// The bytes that training needs for one model, with one worker on a CPU.
pub(crate) fn of_model(plan: &Plan, name: &str) -> f64 {
    total(&Estimate::new(plan, Work::Train).parts([(name, 1.0)].into_iter()))
}

struct Estimate<'a> {
    plan: &'a Plan<'a>,
    work: Work<'a>,
    /// By role, in a training step; empty if there is none.
    step: IndexMap<String, Reach>,
    /// The same in each evaluation, or in one episode with a person.
    watched: Vec<IndexMap<String, Reach>>,
}

impl<'a> Estimate<'a> {
    fn new(plan: &'a Plan<'a>, work: Work<'a>) -> Self {
        let scenario = plan.scenario;
        let step = match work {
            Work::Train if scenario.train.steps == 0 => IndexMap::new(),
            Work::Play | Work::Assess { exploiter: None } => IndexMap::new(),
            _ => reach(
                plan,
                scenario,
                purpose::TRAINING,
                scenario.train.tasks_per_step,
            ),
        };
        let evaluations = scenario.evals.iter().map(|(name, own)| {
            let episodes = own.episodes.min(EVAL_BATCH_EPISODES);
            reach(plan, &own.scenario, &purpose::evaluation(name), episodes)
        });
        let mut watched = match work {
            Work::Play => vec![reach(plan, scenario, purpose::TRAINING, 1)],
            _ => evaluations.collect(),
        };
        if let Work::Play = work {
            watched[0].values_mut().for_each(|own| own.replies = 1.0);
        }
        Self {
            plan,
            work,
            step,
            watched,
        }
    }

    fn policy_of(&self, role: &str) -> Option<&'a str> {
        self.plan.scenario.roles.get(role)?.policy.as_deref()
    }

    fn trains(&self, policy: &str) -> bool {
        let scenario = self.plan.scenario;
        let Some(tuning) = &scenario.policies[policy].tuning else {
            return false;
        };
        let taught = |role: &String| {
            scenario.examples.contains_key(role)
                && (scenario.train.steps > 0 || tuning.warm_up.is_some())
        };
        let rewarded = |role: &String| {
            scenario.train.steps > 0
                && scenario.roles[role].temperature > 0.0
                && scenario.terms.iter().any(|term| term.role == *role)
                && scenario.without_signal(role).is_none()
        };
        let mut roles = scenario
            .roles
            .keys()
            .filter(|role| self.policy_of(role) == Some(policy));
        match self.work {
            Work::Train => roles.any(|role| taught(role) || rewarded(role)),
            Work::Assess { exploiter } => exploiter == Some(policy),
            Work::Play => false,
        }
    }

    /// Each model comes with the number of its workers that are on this machine's CPU.
    fn parts<'m>(&self, models: impl Iterator<Item = (&'m str, f64)>) -> Vec<Part> {
        let mut parts = Vec::new();
        let mut passing = Vec::new();
        for (model, workers) in models {
            parts.extend(self.weights(model, workers));
            // One model samples or is updated at a time.
            passing.extend(self.sampling(model, workers));
            passing.extend(self.updating(model, workers));
        }
        parts.extend(
            passing
                .into_iter()
                .max_by(|a, b| a.bytes.total_cmp(&b.bytes)),
        );
        parts.extend(self.replies());
        parts
    }

    fn weights(&self, model: &str, workers: f64) -> Vec<Part> {
        let scenario = self.plan.scenario;
        let memory = self.plan.models[model].memory();
        let smaller = match self.plan.models[model].source() {
            None => format!("lower `hidden` or `layers` in `models.{model}.init`"),
            Some(_) => format!("name a smaller model in `models.{model}.source`"),
        };
        let mut parts = Vec::new();
        let mut base = 0.0_f64;
        let mut gradient = 0.0_f64;
        for (name, policy) in scenario
            .policies
            .iter()
            .filter(|(_, own)| own.model == model)
        {
            let trains = self.trains(name);
            let played = scenario
                .roles
                .keys()
                .any(|role| self.policy_of(role) == Some(name));
            // Of a version's size, the share that a worker holds again: B, or all of a full copy.
            let (size, packed, advice) = match (self.plan.adapters.get(name), policy.train) {
                (Some(adapter), _) => (
                    adapter.bytes(),
                    0.5,
                    format!("use a smaller `policies.{name}.adapter`"),
                ),
                (None, Training::Lora { rank, .. }) => (
                    memory.rank * rank as f64,
                    0.5,
                    format!("lower `policies.{name}.rank`"),
                ),
                (None, Training::Full) => {
                    let advice = format!("set `policies.{name}.train` to \"lora\", or {smaller}");
                    (memory.full, 1.0, advice)
                }
                (None, Training::Frozen) => (0.0, 0.0, String::new()),
            };
            let is_full = policy.train == Training::Full;
            if played && !is_full {
                base = base
                    .max(memory.base)
                    .max(f64::from(trains) * memory.trained_base);
            }
            let loaded = packed * workers * f64::from(played);
            let mut copies = 1.0 + loaded;
            if trains {
                // The new weights and both moments; from the second step on, the old moments too.
                copies += 3.0 + 2.0 * f64::from(scenario.train.steps > 1);
                copies += workers * f64::from(is_full);
                // One gradient is held at a time.
                copies += (size - gradient).max(0.0) / size;
                gradient = gradient.max(size);
            }
            parts.push(Part::new(copies * size, format!("policy `{name}`"), advice));
            if trains {
                let advice = "lower `train.max_staleness`";
                let holds = format!("older versions of `{name}`");
                parts.push(Part::new(self.lead() * size, holds, advice));
            }
        }
        parts.push(Part::new(
            base * workers,
            format!("model `{model}`"),
            smaller,
        ));
        parts
    }

    /// The steps that are played ahead of the update.
    fn lead(&self) -> f64 {
        let train = &self.plan.scenario.train;
        match self.work {
            // A version is held while episodes that began with it are under way.
            Work::Train => (train.max_staleness - train.replay).min(train.steps / 2) as f64,
            _ => 0.0,
        }
    }

    /// The roles of `all` whose policy is on the model.
    fn on<'r>(
        &'r self,
        model: &'r str,
        all: &'r IndexMap<String, Reach>,
    ) -> impl Iterator<Item = (&'r String, &'r Reach)> {
        let policies = &self.plan.scenario.policies;
        all.iter().filter(move |(role, _)| {
            self.policy_of(role)
                .is_some_and(|policy| policies[policy].model == model)
        })
    }

    fn sampling(&self, model: &str, workers: f64) -> Vec<Part> {
        let memory = self.plan.models[model].memory();
        let budget = self.plan.limits(Device::Cpu).batch_tokens as f64;
        let waves = self.watched.iter().chain([&self.step]);
        let part = |(role, reach): (&String, &Reach)| {
            let tokens = reach.tokens().min(workers * batch(budget, reach));
            let advice = match tokens < 2.0 * reach.longest() {
                true => format!("lower `roles.{role}.max_tokens`, or shorten its prompt"),
                false => format!("lower `train.batch_tokens` or `roles.{role}.max_tokens`"),
            };
            let bytes = tokens * memory.cached_token + memory.sampling(tokens);
            Part::new(bytes, format!("sampling `{role}`"), advice)
        };
        waves
            .flat_map(|all| self.on(model, all))
            .map(part)
            .collect()
    }

    fn updating(&self, model: &str, workers: f64) -> Vec<Part> {
        let scenario = self.plan.scenario;
        let memory = self.plan.models[model].memory();
        let limits = self.plan.limits(Device::Cpu);
        let (kept, recompute) = match limits.recompute {
            true => (memory.recomputed_token, ""),
            false => (memory.kept_token, ", or set `train.recompute`"),
        };
        let part = |(role, reach): (&String, &Reach)| {
            let policy = self.policy_of(role).filter(|policy| self.trains(policy))?;
            let minibatches = scenario.policies[policy].tuning.as_ref()?.minibatches as f64;
            // Unlike the cache, which is set aside whole, the update holds only what was drawn.
            let mut reach = *reach;
            reach.reply = reach
                .reply
                .min(usual_reply(scenario.roles[role].min_tokens));
            let chunk = batch(limits.chunk_tokens as f64, &reach);
            let tokens = (reach.tokens() / minibatches)
                .max(reach.longest())
                .min(workers * chunk);
            let advice = match tokens < 2.0 * reach.longest() {
                true => format!("lower `roles.{role}.max_tokens` or shorten its prompt{recompute}"),
                false => format!("lower `train.chunk_tokens`{recompute}"),
            };
            let bytes = tokens * kept + memory.updating(tokens, reach.longest());
            Some(Part::new(bytes, format!("the update of `{role}`"), advice))
        };
        self.on(model, &self.step).filter_map(part).collect()
    }

    fn replies(&self) -> Option<Part> {
        let bytes = self.step.iter().map(|(role, reach)| {
            let tokens = reach
                .reply
                .min(usual_reply(self.plan.scenario.roles[role].min_tokens));
            reach.replies * (REPLY_BYTES + TOKEN_BYTES * tokens)
        });
        let advice = match self.lead() > 0.0 {
            true => "lower `train.tasks_per_step`, `samples` or `train.max_staleness`",
            false => "lower `train.tasks_per_step` or `samples`",
        };
        let bytes = bytes.sum::<f64>() * (1.0 + self.lead());
        (bytes > 0.0).then(|| Part::new(bytes, "a step's replies", advice))
    }
}

/// The tokens in a batch or a chunk: its first sequence, and as many more as the budget holds whole.
fn batch(budget: f64, reach: &Reach) -> f64 {
    let each = (reach.reply - 1.0).max(1.0);
    reach.longest() + (budget / each).floor() * each
}

/// A reply may end long before `max_tokens`, so no more than this is counted of what is drawn.
fn usual_reply(min_tokens: usize) -> f64 {
    min_tokens.max(256) as f64
}
