//! `coevo eval --exploit`: training a fresh policy against the frozen other teams, to see how much they
//! can still be exploited.

use coevo_agents::PolicyRef;
use coevo_language::{Hyperparameters, LeagueSettings, Scenario};
use serde::Serialize;

use super::learners::TrainedPolicy;
use super::trainer::Trainer;
use crate::error::list;
use crate::league::cross_play::{contested_tasks, is_contested};
use crate::players::{Match, Member, Player, RoleAssignment, can_learn, side_of};
use crate::rollout::{EpisodeBatch, EpisodeSpec, RolloutRunner, Trajectory};
use crate::runtime::Runtime;
use crate::setup::purpose;
use crate::{Error, Event, Observer, Result, eval};

use coevo_reports::{Estimate, RunningStats};

/// The name of the fresh policy. No scenario can give a policy this name.
const POLICY: &str = "(exploiter)";
/// How many episodes success is measured on if no evaluation is suitable.
const FRESH_EPISODES: usize = 256;

#[derive(Serialize)]
pub(crate) struct Exploit {
    pub role: String,
    /// In training steps.
    pub budget: u64,
    pub episodes_per_step: usize,
    /// The evaluation on whose tasks success is measured, or null for fresh draws of the training tasks.
    pub evaluation: Option<String>,
    /// The range of the payoff. The estimates are scaled from it to between 0 and 1.
    pub range: [f64; 2],
    pub against_step: Attempt,
    pub against_step_0: Attempt,
    /// False if the budget gained nothing even against step 0, so that a low success says little.
    pub conclusive: bool,
}

/// The win rate of the role's side, before and after the budget is spent.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Attempt {
    pub before: Estimate,
    pub after: Estimate,
    /// The difference between the two, paired by episode.
    pub gain: Estimate,
}

pub(crate) struct BestResponse<'s> {
    scenario: &'s Scenario,
    league: &'s LeagueSettings,
    role: &'s str,
    side: usize,
    /// The role's own policy. The fresh one starts from its first weights and has its settings.
    policy: &'s str,
    hyperparameters: &'s Hyperparameters,
    evaluation: Option<&'s str>,
    budget: u64,
    step: u64,
}

impl<'s> BestResponse<'s> {
    pub fn new(scenario: &'s Scenario, role: &'s str, budget: u64, step: u64) -> Result<Self> {
        let refuse = |cause: String| Error::Input(format!("--exploit {role}: {cause}"));
        let league = scenario
            .league
            .as_ref()
            .ok_or_else(|| refuse("this run has no league".to_owned()))?;
        let side = side_of(scenario, role).ok_or_else(|| {
            refuse(format!(
                "the roles on a side are: {}",
                list(league.sides.iter().flat_map(|side| &side.roles))
            ))
        })?;
        let policy = scenario
            .policy_at(role, 1)
            .filter(|_| can_learn(scenario, role));
        let trained = policy
            .and_then(|policy| Some((policy, scenario.policies[policy].hyperparameters.as_ref()?)));
        let (policy, hyperparameters) = trained.ok_or_else(|| {
            refuse("it is scripted, frozen or greedy, so it cannot learn".to_owned())
        })?;
        let evaluation = find_evaluation(scenario, league, role, side, step);
        Ok(Self {
            scenario,
            league,
            role,
            side,
            policy,
            hyperparameters,
            evaluation,
            budget,
            step,
        })
    }

    pub async fn run(&self, runtime: &Runtime, observer: &Observer) -> Result<Exploit> {
        let against_step_0 = self.attempt(runtime, 0, observer).await?;
        Ok(Exploit {
            role: self.role.to_owned(),
            budget: self.budget,
            episodes_per_step: self.scenario.train.tasks_per_step,
            evaluation: self.evaluation.map(str::to_owned),
            range: self.league.range,
            against_step: match self.step {
                0 => against_step_0,
                step => self.attempt(runtime, step, observer).await?,
            },
            conclusive: against_step_0.gain.low > 0.0,
            against_step_0,
        })
    }

    /// The fresh policy plays its role, its rivals have their weights of step `target`, and any other
    /// roles on its team have theirs of the assessed step.
    fn assignment(&self, variant: &'s Scenario, target: u64) -> RoleAssignment<'s> {
        let training = RoleAssignment::new(self.scenario, self.scenario);
        let mut members = vec![Member::snapshot(self.step); self.league.sides.len()];
        for rival in self.league.rivals(self.side) {
            members[rival] = Member::snapshot(target);
        }
        let frozen = Match::between(members);
        let mut assignment = RoleAssignment::new(self.scenario, variant);
        for role in self
            .scenario
            .roles
            .keys()
            .filter(|&role| side_of(self.scenario, role).is_some())
        {
            let player = training.player(role, &frozen, self.step);
            assignment
                .pinned
                .extend(player.policy.is_some().then(|| (role.clone(), player)));
        }
        let fresh = Player {
            member: Member::default(),
            policy: Some(PolicyRef::latest(POLICY)),
            learns: true,
        };
        assignment.pinned.insert(self.role.to_owned(), fresh);
        assignment
    }

    async fn attempt(
        &self,
        runtime: &Runtime,
        target: u64,
        observer: &Observer,
    ) -> Result<Attempt> {
        const PURPOSE: &str = "exploit";
        let Self {
            scenario,
            league,
            budget,
            ..
        } = *self;
        let first_weights = PolicyRef::snapshot(self.policy, 0);
        runtime.registry.add_copy(POLICY, &first_weights)?;
        let before = self.measure(runtime, target).await?;

        let rollout = RolloutRunner::new(self.assignment(scenario, target), runtime)?;
        let seen_step = self.step.max(1);
        let mut tasks = contested_tasks(scenario, league, PURPOSE, seen_step);
        let next_batch = |stream, _| {
            let episodes = tasks
                .by_ref()
                .take(scenario.train.tasks_per_step)
                .map(|task| task.map(EpisodeSpec::self_play));
            Ok(EpisodeBatch {
                purpose: PURPOSE,
                stream,
                step: seen_step,
                first: 0,
                episodes: episodes.collect::<Result<_>>()?,
            })
        };
        let policy = TrainedPolicy {
            name: POLICY,
            origin: self.policy,
            hyperparameters: self.hyperparameters,
        };
        let mut trainer = Trainer::new(&rollout, &[policy], budget, next_batch);
        let mut trainable = budget == 0;
        for step in 1..=budget {
            let what = &format!("exploiting step {target}: {step}/{budget}");
            observer(Event::Working { what });
            let (advantages, _) = trainer.step(step, None).await?;
            trainable |= advantages.values.iter().flatten().any(Option::is_some);
        }
        if !trainable {
            let role = self.role;
            return Err(Error::Input(format!(
                "--exploit {role}: none of its turns has a reward and `learn` at step {seen_step}; change that with --set"
            )));
        }

        let after = self.measure(runtime, target).await?;
        let gains = before
            .iter()
            .zip(&after)
            .filter_map(|(before, after)| Some((*after)? - (*before)?));
        let estimate = |results: &[Option<f64>]| {
            results
                .iter()
                .flatten()
                .copied()
                .collect::<RunningStats>()
                .estimate()
        };
        match (
            estimate(&before),
            estimate(&after),
            gains.collect::<RunningStats>().t_interval(),
        ) {
            (Some(before), Some(after), Some(gain)) => Ok(Attempt {
                before,
                after,
                gain,
            }),
            _ => Err(Error::Input(format!(
                "--exploit {}: no episode that it was measured on had a payoff",
                self.role
            ))),
        }
    }

    /// The side's result in each episode.
    async fn measure(&self, runtime: &Runtime, target: u64) -> Result<Vec<Option<f64>>> {
        const PURPOSE: &str = "exploit/measure";
        let Self {
            scenario,
            league,
            side,
            step,
            ..
        } = *self;
        let mut results = Vec::new();
        let count = |Trajectory { outcome, .. }: &Trajectory| {
            let took_part = outcome.turns.iter().any(|turn| turn.role == self.role);
            results.push(
                outcome
                    .payoffs
                    .as_ref()
                    .filter(|_| took_part)
                    .map(|payoffs| payoffs[league.sides[side].team]),
            );
        };
        match self.evaluation {
            Some(name) => {
                eval::play(
                    runtime,
                    self.assignment(&scenario.evals[name].scenario, target),
                    name,
                    step,
                    count,
                )
                .await?
            }
            None => {
                let tasks = contested_tasks(scenario, league, PURPOSE, step.max(1))
                    .take(FRESH_EPISODES.max(league.cross_play));
                let rollout = RolloutRunner::new(self.assignment(scenario, target), runtime)?;
                rollout
                    .play_each(PURPOSE, step.max(1), &Match::latest(), tasks, count)
                    .await?;
            }
        }
        Ok(results)
    }
}

/// The first evaluation in which the role meets its rivals, and no script replaces its policy or theirs.
fn find_evaluation<'s>(
    scenario: &'s Scenario,
    league: &LeagueSettings,
    role: &str,
    side: usize,
    step: u64,
) -> Option<&'s str> {
    let evaluation = scenario.evals.iter().find(|(name, evaluation)| {
        let own = &evaluation.scenario;
        let mut tasks = (0..evaluation.episodes as u64)
            .flat_map(|index| own.task(&purpose::evaluation(name), index));
        let scripted = |role: &str| own.roles.get(role).is_none_or(|role| role.policy.is_none());
        let others = league
            .rival_roles(side)
            .filter(|&role| scenario.roles[role].policy.is_some());
        !others.map(String::as_str).chain([role]).any(scripted)
            && tasks.any(|task| {
                is_contested(own, league, &task, step)
                    && !own.rules_out(&task, step, &[role.to_owned()])
            })
    });
    evaluation.map(|(name, _)| name.as_str())
}
