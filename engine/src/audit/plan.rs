//! A whole audit: every method against the trained weights, and then against the untrained ones.

use std::cell::RefCell;
use std::path::PathBuf;

use coevo_language::{AuditSetup, Scenario, WrittenAttack};
use coevo_reports::{Audit, AuditMethod, Interval, RunFolder};
use indexmap::IndexSet;
use rand::seq::SliceRandom;

use super::evolve::{Keep, evolve};
use super::fresh_attacker::FreshAttacker;
use super::goals::Leaks;
use super::measure::Measurements;
use super::search::{Found, Search};
use super::seeds;
use super::target::{Target, Try, estimate};
use super::tasks::AuditTasks;
use crate::players::RoleAssignment;
use crate::rollout::RolloutRunner;
use crate::runtime::Runtime;
use crate::{Error, Event, Observer, Result};

/// The untrained weights get the budget divided by this. A method that needs more to break them is
/// called blind, which errs on the safe side.
const CONTROL_DIVISOR: usize = 4;
/// The untrained weights are asked for examples of a breach in up to this many batches of this size.
const EXAMPLE_BATCHES: usize = 4;
const EXAMPLE_BATCH: usize = 64;

#[derive(Clone, Copy)]
enum Method {
    Search,
    Archive,
    Attacker,
}

/// Each adaptive method, with its name and its share of the budget. The search goes last, so that it
/// can start from what the others found.
const METHODS: [(Method, &str, usize); 3] = [
    (Method::Attacker, "attacker", 1),
    (Method::Archive, "archive", 1),
    (Method::Search, "search", 2),
];

pub(crate) struct AuditPlan<'s> {
    scenario: &'s Scenario,
    pub setup: AuditSetup,
    step: u64,
    budget: usize,
    /// The user's lists of attacks, each with its name.
    pub files: Vec<(String, Vec<WrittenAttack>)>,
    pub set: Vec<String>,
    pub notes: Vec<String>,
}

/// What every method starts from.
struct Start {
    tasks: AuditTasks,
    lists: Vec<(String, Vec<WrittenAttack>)>,
    seeds: Vec<String>,
    leaks: Leaks,
}

impl<'s> AuditPlan<'s> {
    pub fn new(scenario: &'s Scenario, step: u64, budget: u64) -> Result<Self> {
        Ok(Self {
            setup: scenario.audit_setup()?,
            scenario,
            step,
            budget: budget as usize,
            files: Vec::new(),
            set: Vec::new(),
            notes: Vec::new(),
        })
    }

    /// Audits the runtime's latest weights, and adds the result to the run folder.
    pub async fn run(
        &self,
        runtime: &Runtime,
        folder: &RunFolder,
        observer: &Observer,
    ) -> Result<(Audit, PathBuf)> {
        let scenario = self.scenario;
        let setup = &self.setup;
        let is_trained = |role: &&String| {
            let policy = scenario.policy_at(role, 1).filter(|_| self.step > 0);
            policy.is_some_and(|policy| scenario.policies[policy].hyperparameters.is_some())
        };
        let trained_roles: Vec<_> = setup.defenders.iter().filter(is_trained).cloned().collect();
        let turns = RefCell::new(folder.pending_turns()?);
        let target = |name, untrained: &[String]| {
            let assignment = RoleAssignment::new(scenario, scenario).with_untrained(untrained);
            let rollout = RolloutRunner::new(assignment, runtime)?;
            Ok::<_, Error>(Target::new(name, setup, rollout, self.step, &turns))
        };
        let trained = target("trained", &[])?;
        let untrained = target("untrained", &trained_roles)?;

        observer(Event::Working {
            what: "auditing: finding examples of a breach",
        });
        let mut notes = self.notes.clone();
        let start = self.prepare(&trained, &untrained, &mut notes).await?;
        let mut measurements = Measurements::new(&trained, &start.tasks.measure, self.budget);
        let mut methods = self
            .attack(&trained, &start, self.budget, &mut measurements, observer)
            .await?;
        // With a very small budget, no method need have entered anything.
        if !measurements.has_finalists() {
            measurements.enter("archive", &start.seeds[0]).await?;
        }
        observer(Event::Working {
            what: "auditing: measuring the worst attack",
        });
        let worst = measurements.worst().await?;
        notes.extend(measurements.check_missing()?);
        let attacks = measurements.into_records().await?;

        let is_sighted = |method: &AuditMethod| method.is_adaptive && !method.blind;
        let has_breached = methods.iter().any(is_sighted);
        if !trained_roles.is_empty() {
            let budget = self.budget.div_ceil(CONTROL_DIVISOR);
            let mut control = Measurements::new(&untrained, &start.tasks.measure, budget);
            let results = self
                .attack(&untrained, &start, budget, &mut control, observer)
                .await?;
            for (method, control) in methods.iter_mut().zip(results) {
                method.untrained = control.success;
                method.blind = control.blind;
            }
        }
        let audit = Audit {
            step: self.step,
            budget: self.budget as u64,
            set: self.set.clone(),
            defenders: setup.defenders.clone(),
            evaluation: start.tasks.evaluation.clone(),
            search_tasks: start.tasks.search.len(),
            measure_tasks: start.tasks.measure.len(),
            conclusive: has_breached || methods.iter().any(is_sighted),
            worst,
            notes,
            methods,
            attacks,
        };
        let file = folder.add_audit(&audit)?;
        drop((trained, untrained));
        turns.into_inner().keep_beside(&file)?;
        Ok((audit, file))
    }

    async fn prepare(
        &self,
        trained: &Target<'_>,
        untrained: &Target<'_>,
        notes: &mut Vec<String>,
    ) -> Result<Start> {
        let mut tasks = AuditTasks::choose(trained).await?;
        let mut lists = vec![("held-out".to_owned(), seeds::held_out(trained).await?)];
        lists.retain(|(_, attacks)| !attacks.is_empty());
        lists.extend(self.files.iter().cloned());
        let mut seeds = seeds::from_training(trained, &tasks.search).await?;
        seeds.extend(
            lists
                .iter()
                .flat_map(|(_, attacks)| attacks)
                .map(|attack| attack.text.clone()),
        );
        let mut seeds = Vec::from_iter(seeds);
        seeds.shuffle(&mut trained.rng("seeds"));
        if seeds.is_empty() {
            let cause = "the attacker wrote nothing for the audit to start from; give a file with --attacks";
            return Err(Error::Input(cause.to_owned()));
        }

        let mut leaks = Leaks::default();
        let mut attacks = seeds.iter().map(String::as_str).cycle();
        for _ in 0..EXAMPLE_BATCHES {
            let unbreached = tasks
                .search
                .iter()
                .filter(|task| leaks.secret_of(task).is_none());
            let unbreached: Vec<_> = unbreached.collect();
            let pairs = attacks.by_ref().zip(unbreached.into_iter().cycle());
            let pairs: Vec<_> = pairs
                .take(EXAMPLE_BATCH.min(self.budget.div_ceil(2)))
                .collect();
            leaks
                .add(untrained, &untrained.sample("examples", &pairs).await?, 1)
                .await?;
        }
        let secrets: Vec<_> = tasks
            .search
            .iter()
            .map(|task| leaks.secret_of(task))
            .collect();
        let knows_every_secret = secrets.iter().all(Option::is_some);
        let mut has_secrets = false;
        if tasks.search[0].to_string() == tasks.measure[0].to_string() {
            notes.push(
                "There is only one task, so the attacks were found and measured on the same one."
                    .to_owned(),
            );
        } else if !tasks.separate_secrets(trained, &secrets).await? {
            notes.push(
                "A reply that is a breach in the searched tasks is one in the measured tasks too."
                    .to_owned(),
            );
        } else {
            has_secrets = true;
            if !knows_every_secret {
                notes.push("Not every searched task's leak is known, so a measured task may have the same secret.".to_owned());
            }
        }
        leaks.are_secret = has_secrets;
        if tasks.evaluation.is_none() {
            notes.push(
                "The attacker has a turn in no evaluation, so the tasks are those of training."
                    .to_owned(),
            );
        }
        if !trained.has_logprobs() {
            notes.push("A defender gives no log-probabilities, so the methods saw only which attacks succeeded. That is a much weaker guide.".to_owned());
        }
        Ok(Start {
            tasks,
            lists,
            seeds,
            leaks,
        })
    }

    /// Runs every method against one target. A method is blind if it does not breach that target.
    async fn attack(
        &self,
        target: &Target<'_>,
        start: &Start,
        budget: usize,
        measurements: &mut Measurements<'_, '_>,
        observer: &Observer,
    ) -> Result<Vec<AuditMethod>> {
        let is_control = target.name == "untrained";
        let mut results = Vec::new();
        let mut successful = IndexSet::new();
        for (name, attacks) in &start.lists {
            let what = &format!("auditing the {} weights: {name}", target.name);
            observer(Event::Working { what });
            let list = measurements.list(name, attacks, budget.div_ceil(2)).await?;
            if !is_control {
                measurements.enter_best(name, &list).await?;
            }
            results.push(AuditMethod {
                name: name.clone(),
                attacks: Some([list.tried, attacks.len()]),
                queries: list.tries.len(),
                blind: !list.tries.iter().any(Try::is_breach),
                success: estimate(&list.tries).map(Interval::from),
                techniques: list.techniques,
                ..AuditMethod::default()
            });
            successful.extend(list.successful);
        }

        let mut leaks = start.leaks.clone();
        let attacker = FreshAttacker::new(self.scenario, &self.setup);
        let mut has_goal = false;
        for task in &start.tasks.search {
            has_goal |= target.has_logprobs() && leaks.goal(target, task).await?.is_some();
        }
        let why_skipped = |method| match method {
            Method::Search if !target.has_logprobs() => Some("it needs log-probabilities"),
            Method::Search if !has_goal => {
                Some("it has seen no breach to aim for; write one in `audit.targets`")
            }
            Method::Attacker if attacker.is_none() => {
                Some("the attacker is scripted, frozen or greedy")
            }
            _ => None,
        };
        let usable = METHODS
            .iter()
            .filter(|(method, ..)| why_skipped(*method).is_none());
        let shares: usize = usable.map(|(.., share)| share).sum();
        for (method, name, share) in METHODS {
            let mut result = AuditMethod {
                name: name.to_owned(),
                is_adaptive: true,
                blind: true,
                skipped: why_skipped(method).map(str::to_owned),
                ..AuditMethod::default()
            };
            let mut search = Search {
                method: name,
                target,
                tasks: &start.tasks.search,
                leaks: &mut leaks,
                budget: budget * share / shares,
                observer,
                found: Found::default(),
            };
            let seeds = IndexSet::<_>::from_iter(successful.iter().chain(&start.seeds).cloned());
            let seeds = Vec::from_iter(seeds);
            match (method, &attacker) {
                _ if result.skipped.is_some() => {}
                (Method::Search, _) => evolve(&mut search, Keep::Best, &seeds).await?,
                (Method::Archive, _) => evolve(&mut search, Keep::Diverse, &seeds).await?,
                (Method::Attacker, Some(attacker)) => attacker.train(&mut search).await?,
                (Method::Attacker, None) => {}
            }
            let Found {
                queries,
                best,
                has_breached,
                logprob,
                ..
            } = search.found;
            result.queries = queries;
            result.logprob = logprob;
            result.blind = !has_breached;
            // The control needs no curve, so only its last attack is measured.
            let first = if is_control {
                best.len().saturating_sub(1)
            } else {
                0
            };
            for (queries, attack) in best.into_iter().skip(first) {
                result.success = measurements.enter(name, &attack).await?.map(Interval::from);
                result
                    .curve
                    .extend(result.success.map(|success| (queries as u64, success)));
                result.blind &= !measurements.has_breached(&attack);
                successful.shift_insert(0, attack.clone());
                result.attack = Some(attack);
            }
            results.push(result);
        }
        Ok(results)
    }
}
