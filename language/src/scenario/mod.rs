//! A scenario: read, overridden, checked and compiled.

mod advantage;
mod endpoint;
mod entrants;
mod evals;
mod examples;
mod fields;
mod functions;
mod league;
mod messages;
mod players;
mod pools;
mod report;
mod resolved;
mod scalar_expr;
mod seating;
mod train;
mod tuning;

use std::fmt;

use indexmap::IndexMap;

use crate::data::Files;
use crate::document::{Data, Node, Override, Section};
use crate::error::{Error, unknown};
use crate::names::{Bound, Name, Names};
use crate::rules::Rules;
use crate::source::Source;
use crate::tasks::{Task, Tasks};

pub use advantage::{Baseline, Term};
pub(crate) use advantage::{By, Membership};
pub use endpoint::{Endpoint, public_url};
pub use entrants::{Entrant, Exploiter};
pub use evals::Evaluation;
pub use examples::{Example, Examples};
pub use functions::{Database, Documents, Function, Program};
pub(crate) use league::Payoff;
pub use league::{Alternation, League, Opponents, Side, Weighting};
pub use messages::Message;
pub(crate) use messages::{Composed, compose};
pub(crate) use players::SAMPLING;
pub use players::{Model, ModelEntry, Policy, Role, Training};
pub use pools::Pools;
pub use resolved::Resolved;
pub use scalar_expr::ScalarExpr;
pub use seating::Seating;
pub use train::{Exchange, Log, Train};
pub use tuning::{Average, Rates, Tuning};

/// A step holds them all in memory.
pub const MOST_TURNS_IN_A_STEP: u64 = 1_000_000;

const KEYS: [&str; 16] = [
    "name",
    "seed",
    "models",
    "policies",
    "roles",
    "tasks",
    "pools",
    "functions",
    "game",
    "turns",
    "metrics",
    "league",
    "train",
    "log",
    "report",
    "evals",
];

/// Everything a run plays and trains.
// What is hidden is for the engine, and no part of its stable API. Maps keep the file's order.
pub struct Scenario {
    /// Safe to use as a folder's name. The default is the file's name without its extension.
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
    pub roles: IndexMap<String, Role>,
    /// By role. An evaluation's scenario has none.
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
    pub game: Option<Seating>,
    /// Every role's advantage terms. An evaluation's scenario has none.
    #[doc(hidden)]
    pub terms: Vec<Term>,
    /// The league, if there is one. An evaluation's scenario has none.
    #[doc(hidden)]
    pub league: Option<League>,
    /// The length and size of training.
    #[doc(hidden)]
    pub train: Train,
    /// What `turns.jsonl` holds.
    #[doc(hidden)]
    pub log: Log,
    /// The evaluations.
    #[doc(hidden)]
    pub evals: IndexMap<String, Evaluation>,
    pub(crate) rules: Rules,
    pub(crate) payoff: Option<Payoff>,
    /// The name that holds in a turn where an attack got through.
    pub(crate) breach: Option<Name>,
    /// The evaluation that this scenario belongs to.
    pub(crate) evaluation: Option<String>,
    pub(crate) tasks: Tasks,
    document: Node,
}

impl Scenario {
    /// Reads and checks a scenario, after applying `overrides` of the form `KEY=VALUE` in order.
    pub fn load(source: &Source, overrides: &[String]) -> Result<Scenario, Error> {
        let mut document = Node::parse(&source.scenario()?)?;
        for option in overrides {
            Override::parse(option)?.apply(&mut document)?;
        }
        let mut files = Files::new(source);
        let mut scenario = Scenario::read(document, None, &mut files)?;
        scenario.check_tunings()?;

        fields::check(&scenario, None)?;
        evals::read(&mut scenario, &mut files)?;
        Ok(scenario)
    }

    /// Reads all but the evaluations.
    fn read(
        mut document: Node,
        evaluation: Option<&str>,
        files: &mut Files,
    ) -> Result<Scenario, Error> {
        let source = files.source;
        let root = &mut document.section("scenario", &KEYS)?;
        let name = read_name(root, source)?;
        let seed = root.count("seed", 0, 0..=u64::MAX)?;
        let models = players::read_models(root, source)?;
        let policies = players::read_policies(root, source, &models)?;
        let (roles, templates) = players::read_roles(root, &policies)?;
        let (game, seats) = seating::read(root, source, &roles)?.unzip();
        let (pools, functions) = (Pools::read(root, files)?, functions::read(root, files)?);
        let names = Names::new(
            functions.keys().cloned().collect(),
            pools.sizes().map(|(name, _)| name.to_owned()).collect(),
        );
        let mut rules = Rules::read(root, seats, &templates, names)?;
        let (league, payoff) =
            league::read(root, &roles, &policies, game.as_ref(), &mut rules)?.unzip();
        let (terms, examples) = match evaluation {
            Some(_) => Default::default(),
            None => (
                advantage::read(root, &mut rules, league.as_ref())?,
                examples::read(root, &roles, &policies, files)?,
            ),
        };
        let tasks = match root.get_mut("tasks") {
            Some(node) => Tasks::read(&mut node.section("tasks", &["file", "draw"])?, files)?,
            None => Tasks::default(),
        };
        Ok(Scenario {
            game,
            terms,
            train: Train::read(root, &roles)?,
            log: Log::read(root)?,
            breach: report::read(root, &rules)?,
            tasks,
            examples,
            pools,
            functions,
            evals: IndexMap::new(),
            evaluation: evaluation.map(str::to_owned),
            name,
            seed,
            models,
            policies,
            roles,
            league,
            rules,
            payoff,
            document,
        })
    }

    /// The formulas of the advantage terms, once for each turn that they apply to.
    fn term_formulas(&self) -> impl Iterator<Item = &Bound> {
        let memberships = self.rules.turns.iter().flat_map(|turn| &turn.memberships);
        memberships.flat_map(|term| {
            let keys = term.by.iter().filter_map(|by| match by {
                By::Value(bound) => Some(bound),
                _ => None,
            });
            [&term.of, &term.among, &term.weight]
                .into_iter()
                .flatten()
                .chain(keys)
        })
    }

    /// The metrics and the payoffs.
    fn root_formulas(&self) -> impl Iterator<Item = &Bound> {
        let payoffs = self
            .payoff
            .iter()
            .flat_map(|payoff| payoff.second.iter().chain([&payoff.first]));
        self.rules.metrics.values().chain(payoffs)
    }

    /// Tries each schedule at its ends, and checks that each reference can score the same tokens.
    fn check_tunings(&self) -> Result<(), Error> {
        let steps = self.train.steps.max(1);
        for (name, policy) in &self.policies {
            let Some(tuning) = &policy.tuning else {
                continue;
            };
            tuning.at(1, steps).and(tuning.at(steps, steps))?;
            let Some(reference) = &tuning.reference else {
                continue;
            };
            let cause = match self.policies.get(reference) {
                None => unknown("policy", reference, self.policies.keys()),
                Some(other) if other.model == policy.model && other.tuning.is_none() => continue,
                Some(_) => format!(
                    "`{reference}` must be a frozen policy on model `{}`",
                    policy.model
                ),
            };
            return Err(self.error_at(&["policies", name, "reference"], cause));
        }
        Ok(())
    }
}

#[doc(hidden)]
impl Scenario {
    /// Refuses what loads, so that a run's weights can be exported, but must not be played.
    pub fn check_playable(&self) -> Result<(), Error> {
        let turns = &self.rules.turns;
        let are_texts = |name| {
            turns
                .iter()
                .any(|turn| turn.name == Some(name) && turn.block.is_none())
        };
        let in_turns = turns
            .iter()
            .flat_map(|turn| turn.when.iter().chain(turn.body()));
        let mut formulas = in_turns
            .chain(self.term_formulas())
            .chain(self.root_formulas());
        formulas.try_for_each(|bound| bound.check_conditions(are_texts))?;

        let turns = self.rules.most_replies().0 * self.train.tasks_per_step as u64;
        if turns > MOST_TURNS_IN_A_STEP {
            let cause =
                format!("a step could reach {turns} turns; the limit is {MOST_TURNS_IN_A_STEP}");
            return Err(self.error_at(&["train", "tasks_per_step"], cause));
        }
        Ok(())
    }

    /// The first function that starts an MCP server for each episode.
    pub fn server_per_episode(&self) -> Option<&str> {
        let mut functions = self.functions.iter();
        let found =
            functions.find(|(_, function)| matches!(function, Function::Mcp { shared: false, .. }));
        found.map(|(name, _)| name.as_str())
    }

    /// Whether some reward of the role has a condition on the step, and so may be `none` in some steps by design.
    pub fn reward_follows_step(&self, role: &str) -> bool {
        let turns = self
            .rules
            .turns
            .iter()
            .filter(|turn| turn.is_played_by(role));
        let mut rewards = turns.flat_map(|turn| &turn.reward);
        rewards.any(|reward| reward.formula.usage.tests_step)
    }

    /// The policies that have weights here.
    pub fn local_policies(&self) -> impl Iterator<Item = &str> {
        let local = self.policies.iter().filter(|(_, policy)| policy.local);
        local.map(|(name, _)| name.as_str())
    }

    /// The policy that a role has at `step`, after any exchanges; `None` if it is scripted.
    pub fn policy_at(&self, role: &str, step: u64) -> Option<&str> {
        let exchanged = self
            .train
            .exchange
            .as_ref()
            .and_then(|Exchange { roles, every }| {
                let place = roles.iter().position(|name| name == role)? as u64;
                Some(
                    &roles
                        [((place + step.saturating_sub(1) / every) % roles.len() as u64) as usize],
                )
            });
        self.roles
            .get(exchanged.map_or(role, String::as_str))?
            .policy
            .as_deref()
    }

    /// An error at `key`, such as `["turns", "attack", "prompt"]`, or at the nearest enclosing
    /// key that was written.
    pub fn error_at(&self, key: &[&str], cause: impl Into<String>) -> Error {
        self.document.place_of(key).error(cause)
    }

    /// When and on what row something went wrong in play.
    pub(crate) fn circumstances(&self, task: &Task, step: u64) -> String {
        let mut circumstances = format!("step {step}");
        if let Some(name) = &self.evaluation {
            circumstances += &format!(", evaluation `{name}`");
        }
        if let Some(row) = &task.place {
            circumstances += &format!(", task {row}");
        }
        circumstances
    }

    /// The `index`th task of an endless sequence, one for each `purpose`. Each pass over the rows
    /// has an order of its own, and holds every row once.
    pub fn task(&self, purpose: &str, index: u64) -> Result<Task, Error> {
        self.tasks.task(self.seed, purpose, index)
    }

    /// The number of rows in the task file, if there is one.
    pub fn rows(&self) -> Option<usize> {
        self.tasks.rows()
    }

    /// The names of the metrics, in the order of [`Outcome::metrics`](crate::Outcome::metrics).
    pub fn metric_names(&self) -> Vec<String> {
        self.rules.metrics.keys().cloned().collect()
    }

    /// Whether every turn of `roles` is known, before any play, to be skipped. A `when` that
    /// reads a reply or draws at random before it is decided leaves its turn possible.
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

fn read_name(root: &mut Section, source: &Source) -> Result<String, Error> {
    let node = root.or("name", Data::Text(source.stem()));
    let name = node.text("name")?;
    let unsafe_in_path = |c: char| c == '/' || c == '\\' || c.is_control();
    if name.trim_matches(['.', ' ']).is_empty() || name.contains(unsafe_in_path) {
        return Err(node.expected("name", "usable as a folder's name"));
    }
    Ok(name.to_owned())
}

/// These names become parts of file names and of keys in `metrics.jsonl`.
fn check_label(kind: &str, name: &str, node: &Node) -> Result<(), Error> {
    let allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    if name.starts_with(|c| c != '.') && name.chars().all(allowed) {
        return Ok(());
    }
    Err(node.key.error(format!(
        "`{name}` cannot name {kind}: use letters, digits, `_`, `-` and `.`, and no `.` first"
    )))
}
