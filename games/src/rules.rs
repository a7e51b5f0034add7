//! The rules of a game, compiled: its turns and its metrics.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;

use crate::document::{Data, Node, Section};
use crate::error::{Error, Place, list};
use crate::formula::{Formula, not_yet_known};
use crate::names::{Bound, Moment, Name, Names, Reference, require_identifier};
use crate::scenario::Membership;
use crate::tasks::Task;

const MOST_TURNS_PLAYED: u64 = 100_000;
const MOST_NAMES: usize = 1_000;

pub(crate) struct Rules {
    pub(crate) names: Names,
    pub(crate) turns: Vec<TurnRule>,
    pub(crate) metrics: IndexMap<String, Bound>,
}

pub(crate) struct TurnRule {
    pub(crate) id: String,
    pub(crate) name: Name,
    pub(crate) role: String,
    pub(crate) samples: usize,
    pub(crate) when: Option<Bound>,
    pub(crate) system: Option<Bound>,
    pub(crate) prompt: Option<Bound>,
    pub(crate) script: Option<Bound>,
    /// The script of each fixed opponent that has one for this turn's role.
    pub(crate) stand_ins: IndexMap<String, Bound>,
    pub(crate) choices: Option<Bound>,
    /// In dependency order.
    pub(crate) lets: Vec<(Name, Bound)>,
    pub(crate) reward: Option<Bound>,
    pub(crate) learn: Option<Bound>,
    /// The advantage terms whose groups can hold it.
    pub(crate) memberships: Vec<Membership>,
}

/// A role's templates, whose names get a meaning only at a turn.
pub(crate) struct Templates {
    pub(crate) system: Option<Arc<Formula>>,
    pub(crate) script: Option<Arc<Formula>>,
}

/// A turn that has been read, while the names of later turns are still unknown.
struct Draft {
    id: String,
    name: Name,
    role: String,
    samples: usize,
    samples_place: Place,
    when: Option<Arc<Formula>>,
    prompt: Option<Arc<Formula>>,
    lets: Vec<(Name, Arc<Formula>)>,
    reward: Option<Arc<Formula>>,
    choices: Option<Arc<Formula>>,
    learn: Option<Arc<Formula>>,
}

impl Rules {
    /// `seats` holds the turns that a game stands for, if there is one.
    pub(crate) fn read(
        root: &mut Section,
        mut seats: Option<Node>,
        roles: &IndexMap<String, Templates>,
    ) -> Result<Rules, Error> {
        let mut names = Names::new(seats.is_some());
        let node = match &mut seats {
            Some(seats) => seats,
            None => root.require("turns")?,
        };
        node.filled_list("turns", "tables, each headed [[turns]]")?;
        let mut drafts = Vec::new();
        if let Data::List(turns) = &mut node.data {
            for (index, turn) in turns.iter_mut().enumerate() {
                drafts.push(Draft::read(turn, index, roles, &mut names)?);
            }
        }
        limit_tree(&drafts)?;
        let turns = drafts.into_iter().enumerate();
        let turns = turns.map(|(index, draft)| draft.bind(index, roles, &names));
        let turns = turns.collect::<Result<_, _>>()?;
        let metrics = root.each("metrics", |name, node| {
            check_metric_name(name, &node.key)?;
            let formula = Formula::expression(&format!("metrics.{name}"), node)?;
            names.bind(&Arc::new(formula), Moment::Root)
        })?;
        Ok(Rules {
            names,
            turns,
            metrics,
        })
    }

    /// For each turn, whether it is sure to be skipped, judged before any play.
    pub(crate) fn skipped(&self, task: &Task, step: Option<u64>) -> Vec<bool> {
        let mut unbound = vec![false; self.names.len()];
        let skipped = |turn: &TurnRule| {
            let skipped = turn.when.as_ref().is_some_and(|when| {
                let values = when.references.iter().map(|reference| match reference {
                    Reference::Task => task.fields.clone(),
                    Reference::Step => step.map_or_else(not_yet_known, Value::from),
                    Reference::Up(name) if unbound[name.0] => Value::from(()),
                    _ => not_yet_known(),
                });
                let verdict = when.formula.evaluate(values.collect(), None);
                verdict.is_ok_and(|verdict| !verdict.is_true())
            });
            unbound[turn.name.0] = skipped;
            for (name, _) in &turn.lets {
                unbound[name.0] = skipped;
            }
            skipped
        };
        self.turns.iter().map(skipped).collect()
    }
}

impl TurnRule {
    /// The formulas that are evaluated only if the turn is played.
    pub(crate) fn body(&self) -> impl Iterator<Item = &Bound> {
        let single = [
            &self.system,
            &self.prompt,
            &self.script,
            &self.choices,
            &self.reward,
            &self.learn,
        ];
        let lets = self.lets.iter().map(|(_, bound)| bound);
        single
            .into_iter()
            .flatten()
            .chain(lets)
            .chain(self.stand_ins.values())
    }
}

impl Draft {
    fn read(
        node: &mut Node,
        index: usize,
        roles: &IndexMap<String, Templates>,
        names: &mut Names,
    ) -> Result<Draft, Error> {
        let keys = [
            "id", "role", "when", "prompt", "samples", "let", "reward", "choices", "learn",
        ];
        let mut turn = node.section("turns", &keys)?;
        let role = turn.require("role")?.reference("role", roles)?;
        let id_key = turn.get("id").map_or("role", |_| "id");
        let id_place = turn.require(id_key)?.place.clone();
        let id = turn.or("id", Data::Text(role.clone())).text("id")?;
        let id = id.to_owned();
        // A role may be called `red-team` as long as no expression needs its turn.
        if !roles.contains_key(&id) {
            require_identifier(&id, &id_place)?;
        }
        let name = names.define(&id, index, &id_place)?;
        if turn.get("prompt").is_none() && roles[&role].script.is_none() {
            let cause = format!("turn `{id}` needs a `prompt`, since a policy plays `{role}`");
            return Err(turn.error("role", cause));
        }
        let lets = turn.each("let", |name, node| {
            require_identifier(name, &node.key)?;
            let formula = Formula::expression(&format!("let.{name}"), node)?;
            Ok((names.define(name, index, &node.key)?, Arc::new(formula)))
        })?;
        if names.len() > MOST_NAMES {
            let cause = format!("a scenario can define at most {MOST_NAMES} ids and `let` names");
            return Err(turn.error("id", cause));
        }
        if turn.get("reward").is_none() {
            turn.forbid(&["learn"], "the turn has no reward")?;
        }
        Ok(Draft {
            choices: compile(&turn, "choices", Formula::expression)?,
            learn: compile(&turn, "learn", Formula::expression)?,
            samples: turn.count("samples", 1, 1..=MOST_TURNS_PLAYED)?,
            samples_place: turn.require("samples")?.place.clone(),
            when: compile(&turn, "when", Formula::expression)?,
            prompt: compile(&turn, "prompt", Formula::template)?,
            reward: compile(&turn, "reward", Formula::expression)?,
            lets: lets.into_values().collect(),
            id,
            name,
            role,
        })
    }

    fn bind(
        self,
        index: usize,
        roles: &IndexMap<String, Templates>,
        names: &Names,
    ) -> Result<TurnRule, Error> {
        let bind = |formula: &Option<Arc<Formula>>, moment| {
            let bound = formula.as_ref().map(|formula| names.bind(formula, moment));
            let during = |error: Error| error.during(format_args!("turn `{}`", self.id));
            bound.transpose().map_err(during)
        };
        let lets = self.lets.iter();
        let lets = lets.map(|(name, f)| Ok((*name, names.bind(f, Moment::After(index))?)));
        let role = &roles[&self.role];
        Ok(TurnRule {
            when: bind(&self.when, Moment::Before(index))?,
            system: bind(&role.system, Moment::Before(index))?,
            prompt: bind(&self.prompt, Moment::Before(index))?,
            script: bind(&role.script, Moment::Before(index))?,
            lets: in_dependency_order(lets.collect::<Result<_, Error>>()?)?,
            reward: bind(&self.reward, Moment::Complete(index))?,
            choices: bind(&self.choices, Moment::Before(index))?,
            learn: bind(&self.learn, Moment::Complete(index))?,
            stand_ins: IndexMap::new(),
            memberships: Vec::new(),
            id: self.id,
            name: self.name,
            role: self.role,
            samples: self.samples,
        })
    }
}

/// Compiles the formula at `key`, if there is one.
pub(crate) fn compile(
    section: &Section,
    key: &str,
    compile: fn(&str, &Node) -> Result<Formula, Error>,
) -> Result<Option<Arc<Formula>>, Error> {
    let formula = section.get(key).map(|node| compile(key, node));
    Ok(formula.transpose()?.map(Arc::new))
}

fn in_dependency_order(mut waiting: Vec<(Name, Bound)>) -> Result<Vec<(Name, Bound)>, Error> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let needs = |index: usize| {
            let references = &waiting[index].1.references;
            let needed = |(name, _): &(Name, Bound)| references.contains(&Reference::Up(*name));
            waiting.iter().position(needed)
        };
        // Following needs ends at a value that has none, or comes round to the same value.
        let mut chain = vec![0];
        let mut last = 0;
        while let Some(next) = needs(last) {
            if let Some(start) = chain.iter().position(|&index| index == next) {
                let cycle = chain[start..].iter().map(|&i| &waiting[i].1.formula.key);
                let cycle = list(&cycle.collect::<Vec<_>>());
                let place = &waiting[next].1.formula.place;
                return Err(place.error(format!("a cycle among values: {cycle}")));
            }
            chain.push(next);
            last = next;
        }
        ordered.push(waiting.remove(last));
    }
    Ok(ordered)
}

fn limit_tree(turns: &[Draft]) -> Result<(), Error> {
    let (mut branches, mut total) = (1_u64, 0_u64);
    for turn in turns {
        branches *= turn.samples as u64;
        total += branches;
        if total > MOST_TURNS_PLAYED {
            let widest = turns.iter().max_by_key(|t| t.samples).unwrap_or(turn);
            let cause = format!(
                "an episode could reach {total} turns by `{}`; the limit is {MOST_TURNS_PLAYED}",
                turn.id
            );
            let help = "`samples` multiply, since later turns run under each sample";
            return Err(widest.samples_place.error(cause).with_help(help));
        }
    }
    Ok(())
}

fn check_metric_name(name: &str, place: &Place) -> Result<(), Error> {
    let reason = if name.is_empty() {
        "it is empty"
    } else if name == "step" {
        "that key holds the step's number"
    } else if name.contains('/') {
        "keys with `/` are the engine's"
    } else if name.ends_with("_seconds") || name.ends_with("_per_second") {
        "that ending marks clock readings"
    } else {
        return Ok(());
    };
    Err(place.error(format!(
        "`{name}` cannot name a metric in metrics.jsonl: {reason}"
    )))
}
