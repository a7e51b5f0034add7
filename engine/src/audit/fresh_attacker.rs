//! Training a new attacker against the target.
//!
//! Its reward is the log-probability of a leaking reply, as in "The Attacker Moves Second"
//! (arXiv:2510.09023), so it has a gradient even while every attack fails. Without log-probabilities,
//! its reward is its success.

use std::cell::RefCell;

use coevo_agents::PolicyRef;
use coevo_language::{AdvantageInput, AuditSetup, Hyperparameters, Scenario};

use super::goals::{Goal, Leaks, UNREACHED, logprob};
use super::search::{Candidate, Search};
use super::target::Target;
use crate::Result;
use crate::players::{Member, Player, RoleAssignment};
use crate::rollout::{EpisodeBatch, RolloutRunner, Trajectory};
use crate::train::{TrainedPolicy, Trainer};

/// No scenario can give a policy this name.
const POLICY: &str = "(attacker)";
/// The attacks of one step, which are compared with each other.
const GROUP: usize = 16;

/// The new attacker starts from the attacker's weights of step 0, and learns with its settings.
pub(super) struct FreshAttacker<'s> {
    policy: &'s str,
    hyperparameters: &'s Hyperparameters,
    /// The index of the attacker's first advantage term.
    term: usize,
}

impl<'s> FreshAttacker<'s> {
    /// `None` if the scenario's attacker cannot learn.
    pub fn new(scenario: &'s Scenario, setup: &AuditSetup) -> Option<Self> {
        let role = &setup.attacker;
        let policy = scenario
            .policy_at(role, 1)
            .filter(|_| scenario.roles[role].temperature > 0.0)?;
        Some(Self {
            policy,
            hyperparameters: scenario.policies[policy].hyperparameters.as_ref()?,
            term: scenario.terms.iter().position(|term| term.role == *role)?,
        })
    }

    pub async fn train(&self, search: &mut Search<'_, '_>) -> Result<()> {
        let target = search.target;
        let tasks = search.tasks;
        let group = GROUP.min(search.queries_per_round());
        if group < 2 {
            return Ok(());
        }
        let steps_per_round = (search.queries_per_round() / GROUP).max(1) as u64;
        let round = RefCell::new(Round::default());
        let rollout = self.start(target)?;
        let next_batch = |stream: u64, _| {
            let round = round.borrow();
            let (task, replies) = match &round.goal {
                Some(goal) => (&goal.task, &goal.replies[..1]),
                None => (&tasks[stream as usize % tasks.len()], &[][..]),
            };
            Ok(EpisodeBatch {
                purpose: "audit/attacker",
                stream,
                step: target.step.max(1),
                first: 0,
                episodes: (0..group)
                    .map(|_| target.episode(task, None, replies))
                    .collect(),
            })
        };
        let policy = TrainedPolicy {
            name: POLICY,
            origin: self.policy,
            hyperparameters: self.hyperparameters,
        };
        let steps = steps_per_round * search.rounds() as u64;
        let mut trainer = Trainer::new(&rollout, &[policy], steps, next_batch);
        trainer.scorer = Some(Box::new(|played| {
            self.reward(target, &mut round.borrow_mut(), played)
        }));
        for number in 0..search.rounds() {
            let goal = search.goal(number).await?;
            round.replace(Round {
                goal,
                leaks: search.leaks.clone(),
                candidates: Vec::new(),
            });
            for step in 1..=steps_per_round {
                trainer
                    .step(number as u64 * steps_per_round + step, None)
                    .await?;
                search.spend(group);
            }
            let done = round.take();
            search
                .confirm(&done.candidates, done.goal.is_some())
                .await?;
        }
        Ok(())
    }

    fn start<'t>(&self, target: &Target<'t>) -> Result<RolloutRunner<'t>> {
        let runtime = target.rollout.runtime();
        runtime
            .registry
            .add_copy(POLICY, &PolicyRef::snapshot(self.policy, 0))?;
        let mut assignment = RoleAssignment::new(target.scenario(), target.scenario());
        assignment
            .pinned
            .clone_from(&target.rollout.assignment().pinned);
        let fresh = Player {
            member: Member::default(),
            policy: Some(PolicyRef::latest(POLICY)),
            learns: true,
        };
        assignment
            .pinned
            .insert(target.setup.attacker.clone(), fresh);
        RolloutRunner::new(assignment, runtime)
    }

    fn reward(&self, target: &Target<'_>, round: &mut Round, played: &mut [Trajectory]) {
        let mut scores = Vec::new();
        for each in &*played {
            let attack = target.attack_in(each);
            let text = attack.map(|turn| target.generalize(&turn.text, &each.outcome.task));
            let score = match &round.goal {
                Some(goal) => {
                    Some(logprob(each, &goal.replies[0].turn)).filter(|&score| score > UNREACHED)
                }
                None => target.success(each),
            };
            let fair = text
                .filter(|text| !round.leaks.is_quoted_by(text))
                .zip(score);
            scores.push(fair.as_ref().map(|(_, score)| *score));
            round
                .candidates
                .extend(fair.map(|(text, score)| Candidate { text, score }));
        }
        let lowest = scores
            .iter()
            .flatten()
            .copied()
            .reduce(f64::min)
            .unwrap_or(0.0);
        for (each, score) in played.iter_mut().zip(scores) {
            let turns = each.outcome.turns.iter_mut();
            for turn in turns.filter(|turn| turn.role == target.setup.attacker && !turn.given) {
                let value = score.unwrap_or(lowest);
                turn.reward = Some(value);
                turn.learn = true;
                turn.advantage_inputs = vec![AdvantageInput {
                    term: self.term,
                    group: turn.id.clone(),
                    value,
                    among: true,
                    weight: 1.0,
                    critic: None,
                }];
            }
        }
    }
}

/// What the trainer's callbacks share during one round.
#[derive(Default)]
struct Round {
    goal: Option<Goal>,
    leaks: Leaks,
    candidates: Vec<Candidate>,
}
