//! A compiled scenario, and the questions that the engine asks of it.

use std::fmt;

use indexmap::IndexMap;

use super::advantage::AdvantageTerm;
use super::agent::AgentProgram;
use super::audit::AuditSettings;
use super::environments;
use super::examples::Examples;
use super::functions::Function;
use super::game::GameSetup;
use super::league::{LeagueSettings, Payoff};
use super::models::ModelEntry;
use super::names::{Bound, Name};
use super::policies::Policy;
use super::pools::Pools;
use super::roles::RoleSettings;
use super::rules::Rules;
use super::task_fields;
use crate::config::{Exchange, Log, Node, Train};
use crate::data::{Task, Tasks};
use crate::error::Error;

/// The limit on the turns of one step, all of which are in memory at once.
pub const MAX_TURNS_PER_STEP: u64 = 1_000_000;

/// Everything a run plays and trains.
// The hidden fields are for the engine, and are not part of the stable API. Maps keep the order of
// the file.
pub struct Scenario {
    /// The scenario's name, which is safe to use as the name of a folder. It defaults to the file's
    /// name without its extension.
    pub name: String,
    /// The seed of every random stream.
    pub seed: u64,
    /// The base models.
    #[doc(hidden)]
    pub models: IndexMap<String, ModelEntry>,
    /// The sets of parameters, including any that only an evaluation uses.
    #[doc(hidden)]
    pub policies: IndexMap<String, Policy>,
    /// The parts to play.
    #[doc(hidden)]
    pub roles: IndexMap<String, RoleSettings>,
    /// Each role's examples. An evaluation's scenario has none.
    #[doc(hidden)]
    pub examples: IndexMap<String, Examples>,
    /// The pools, with their first contents.
    #[doc(hidden)]
    pub pools: Pools,
    /// What formulas can call, besides the built-in functions.
    #[doc(hidden)]
    pub functions: IndexMap<String, Function>,
    /// The game, if one takes the place of `[[turns]]`.
    #[doc(hidden)]
    pub game: Option<GameSetup>,
    /// Every role's advantage terms. An evaluation's scenario has none.
    #[doc(hidden)]
    pub terms: Vec<AdvantageTerm>,
    /// The league, if there is one. An evaluation's scenario has none.
    #[doc(hidden)]
    pub league: Option<LeagueSettings>,
    /// The length and size of training.
    #[doc(hidden)]
    pub train: Train,
    /// What `turns.jsonl` holds.
    #[doc(hidden)]
    pub log: Log,
    /// The evaluations.
    #[doc(hidden)]
    pub evals: IndexMap<String, Evaluation>,
    /// What `[audit]` says.
    #[doc(hidden)]
    pub audit: AuditSettings,
    pub(crate) rules: Rules,
    pub(crate) payoff: Option<Payoff>,
    /// The name that holds in a turn where an attack got through.
    pub(crate) breach: Option<Name>,
    /// The evaluation that this scenario belongs to.
    pub(crate) evaluation: Option<String>,
    pub(crate) tasks: Tasks,
    /// The file with its overrides, and with every default that was used.
    pub(super) document: Node,
}

/// A scenario that is played on the latest weights and changes nothing.
#[derive(Debug)]
pub struct Evaluation {
    /// Steps between plays, besides those at step 0 and at the end.
    pub every: Option<u64>,
    /// Episodes in each play.
    pub episodes: usize,
    /// The parent with `tasks` and `set` applied, and with no league or evaluations.
    pub scenario: Scenario,
}

impl Scenario {
    /// The metrics and the payoffs.
    fn root_formulas(&self) -> impl Iterator<Item = &Bound> {
        let payoffs = self
            .payoff
            .iter()
            .flat_map(|payoff| payoff.formulas.iter().rev());
        self.rules.metrics.values().chain(payoffs)
    }

    /// For an evaluation, `training` holds the tasks of its parent.
    pub(super) fn check_task_fields(&self, training: Option<&Tasks>) -> Result<(), Error> {
        task_fields::check(
            &self.rules,
            self.root_formulas(),
            &self.tasks,
            training,
            self.seed,
        )
    }
}

#[doc(hidden)]
impl Scenario {
    /// Refuses a scenario that must not be played. These checks are not part of loading, so that
    /// the weights of a run that fails them can still be exported.
    pub fn check_playable(&self) -> Result<(), Error> {
        let turns = &self.rules.turns;
        let is_reply = |name| {
            turns
                .iter()
                .any(|turn| turn.name == Some(name) && turn.block.is_none())
        };
        let in_turns = turns
            .iter()
            .flat_map(|turn| turn.when.iter().chain(turn.body()));
        let mut formulas = in_turns
            .chain(self.rules.advantage_formulas())
            .chain(self.root_formulas());
        formulas.try_for_each(|bound| bound.check_conditions(is_reply))?;
        environments::check(
            &self.rules,
            &self.functions,
            &Vec::from_iter(self.root_formulas()),
        )?;

        let turns = self.rules.max_replies().0 * self.train.tasks_per_step as u64;
        if turns > MAX_TURNS_PER_STEP {
            let cause =
                format!("a step could reach {turns} turns; the limit is {MAX_TURNS_PER_STEP}");
            return Err(self.error_at(&["train", "tasks_per_step"], cause));
        }
        Ok(())
    }

    /// The first function that starts a process for each episode: an MCP server, or an interpreter.
    pub fn process_per_episode(&self) -> Option<&str> {
        let starts_one = |function: &Function| {
            matches!(function, Function::Mcp { .. } | Function::Python { .. })
                && function.keeps_state()
        };
        let found = self
            .functions
            .iter()
            .find(|(_, function)| starts_one(function));
        found.map(|(name, _)| name.as_str())
    }

    /// Whether an episode is just one turn's replies, with no call before or after them.
    pub fn is_one_request(&self) -> bool {
        self.functions.is_empty() && matches!(&self.rules.turns[..], [turn] if turn.agent.is_none())
    }

    pub fn keeps_state(&self) -> bool {
        self.functions.values().any(Function::keeps_state)
    }

    /// Each outside agent, with the id of its turn and its role.
    pub fn agent_programs(&self) -> impl Iterator<Item = (&str, &str, &AgentProgram)> {
        let turns = self.rules.turns.iter();
        turns.filter_map(|turn| {
            Some((
                &*turn.id,
                turn.role.as_deref()?,
                turn.agent.as_ref()?.program()?,
            ))
        })
    }

    /// Whether some reward of the role has a condition on the step. It may then be `none` in some
    /// steps by design.
    pub fn reward_follows_step(&self, role: &str) -> bool {
        let turns = self
            .rules
            .turns
            .iter()
            .filter(|turn| turn.is_played_by(role));
        let mut rewards = turns.flat_map(|turn| &turn.reward);
        rewards.any(|reward| reward.formula.usage.branches_on_step)
    }

    /// The policies that have weights here.
    pub fn local_policies(&self) -> impl Iterator<Item = &str> {
        let local = self.policies.iter().filter(|(_, policy)| policy.local);
        local.map(|(name, _)| name.as_str())
    }

    /// The policy that a role has at `step`, after any exchanges; `None` if it is scripted.
    pub fn policy_at(&self, role: &str, step: u64) -> Option<&str> {
        let mut original = role;
        if let Some(Exchange { roles, every }) = &self.train.exchange
            && let Some(position) = roles.iter().position(|name| name == role)
        {
            let exchanges = step.saturating_sub(1) / every;
            original = &roles[((position as u64 + exchanges) % roles.len() as u64) as usize];
        }
        self.roles.get(original)?.policy.as_deref()
    }

    /// An error at `key`, such as `["turns", "attack", "prompt"]`, or at the nearest enclosing
    /// key that was written.
    pub fn error_at(&self, key: &[&str], cause: impl Into<String>) -> Error {
        self.document.place_of(key).error(cause)
    }

    /// For an error in play: the step, the evaluation and the task's row.
    pub(crate) fn error_context(&self, task: &Task, step: u64) -> String {
        let mut error_context = format!("step {step}");
        if let Some(name) = &self.evaluation {
            error_context += &format!(", evaluation `{name}`");
        }
        if let Some(row) = &task.place {
            error_context += &format!(", task {row}");
        }
        error_context
    }

    /// The task at `index` in an endless sequence, of which each `purpose` has its own. Each pass
    /// over the rows has every row once, in a new order.
    pub fn task(&self, purpose: &str, index: u64) -> Result<Task, Error> {
        self.tasks.task(self.seed, purpose, index)
    }

    /// The number of rows in the task file, if there is one.
    pub fn rows(&self) -> Option<usize> {
        self.tasks.rows()
    }

    /// Whether some role plays its weights of step 0.
    pub fn has_frozen_roles(&self) -> bool {
        self.roles.values().any(|role| role.frozen)
    }

    /// The names of the metrics, in the order of [`Outcome::metrics`](crate::Outcome::metrics).
    pub fn metric_names(&self) -> Vec<String> {
        self.rules.metrics.keys().cloned().collect()
    }

    /// The turns' ids and their `let` and `score` names.
    pub fn value_names(&self) -> Vec<&str> {
        self.rules.names.words().collect()
    }

    /// Whether every turn of `roles` is known, before any play, to be skipped. A turn whose `when`
    /// depends on a reply or on a random draw counts as possible.
    pub fn rules_out(&self, task: &Task, step: u64, roles: &[String]) -> bool {
        let skipped = self.rules.skipped(task, Some(step));
        let mut turns = self.rules.turns.iter().zip(skipped);
        turns.all(|(turn, skipped)| skipped || !roles.iter().any(|role| turn.is_played_by(role)))
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut scenario = f.debug_struct("Scenario");
        scenario.field("name", &self.name).finish_non_exhaustive()
    }
}
