//! A role's examples: replies that it is trained to give, with no reward.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;

use super::{Composed, Message, compose};
use super::{Policy, Role, ScalarExpr, fields};
use crate::address::Address;
use crate::data::Files;
use crate::document::{Node, Section};
use crate::error::{Error, Place};
use crate::expr::Formula;
use crate::names::{Bound, Moment, Names, Reference};
use crate::rules::{Wording, compile};
use crate::tasks::Tasks;

/// Where a role's examples come from, and how they are used.
pub struct Examples {
    /// Examples in each update that uses them.
    pub batch: u64,
    /// The weight of their loss in the steps of training, over `step` and `steps`.
    weight: Option<ScalarExpr>,
    pub(super) rows: Tasks,
    wording: Wording,
    reply: Option<Bound>,
    role: String,
    place: Place,
}

/// A chat, and the reply to it.
pub struct Example {
    /// What the role sees.
    pub messages: Vec<Message>,
    /// What it should say.
    pub reply: String,
}

impl Examples {
    /// The weight of their loss at `step` of `steps`.
    pub fn weight(&self, step: u64, steps: u64) -> Result<f64, Error> {
        self.weight
            .as_ref()
            .map_or(Ok(0.0), |weight| weight.setting(step, steps))
    }

    /// The rows of their file, if there is one.
    pub fn rows(&self) -> Option<usize> {
        self.rows.rows()
    }

    /// The `index`th of an endless sequence, one for each `purpose`. `take` may refuse it.
    pub fn get<T>(
        &self,
        seed: u64,
        purpose: &str,
        index: u64,
        take: impl FnOnce(Example) -> Result<T, String>,
    ) -> Result<T, Error> {
        let purpose = &format!("{purpose}/{}", self.role);
        let task = self.rows.task(seed, purpose, index)?;
        let key = Address {
            seed,
            purpose,
            step: 0,
            episode: index,
        }
        .key(&[]);
        let value = |bound: &Bound| {
            let values = bound.references.iter().map(|reference| match reference {
                Reference::Task => task.fields.clone(),
                Reference::Step => 0.into(),
                _ => Value::UNDEFINED,
            });
            bound
                .formula
                .evaluate(values.collect(), Some(&key))
                .map_err(|failure| task.error(bound, failure))
        };
        let example = || {
            let fail = |bound: &Bound, failure| task.error(bound, failure);
            let Composed {
                system,
                own,
                mut answer,
            } = compose(&self.wording, value, fail)?;
            let mut messages: Vec<_> = system.into_iter().chain(own).collect();
            let reply = match &self.reply {
                Some(reply) => Some(value(reply)?.to_string()),
                None => {
                    let last = answer.pop();
                    messages.extend(answer);
                    let calls = last
                        .as_ref()
                        .and_then(|last| last.extra.as_ref()?.get("tool_calls"));
                    if calls.is_some() {
                        return Err(self.place.error("the last message has `tool_calls`, and only a text can be trained; write it as the `reply`"));
                    }
                    last.map(|last| last.content)
                }
            };
            let refused =
                || "there is no `reply`, and the last message is not the assistant's".to_owned();
            let taken = reply
                .ok_or_else(refused)
                .and_then(|reply| take(Example { messages, reply }));
            taken.map_err(|cause| self.place.error(cause))
        };
        example().map_err(|error| match &task.place {
            Some(row) => error.during(format_args!("example {row}")),
            None => error,
        })
    }
}

/// By role.
pub(super) fn read(
    root: &mut Section,
    roles: &IndexMap<String, Role>,
    policies: &IndexMap<String, Policy>,
    files: &mut Files,
) -> Result<IndexMap<String, Examples>, Error> {
    let all = root.each("roles", |role, node| {
        let system = node.get("system").cloned();
        let Some(node) = node.get_mut("examples") else {
            return Ok(None);
        };
        let tuning = roles[role]
            .policy
            .as_ref()
            .and_then(|policy| policies[policy].tuning.as_ref());
        let Some(tuning) = tuning else {
            return Err(node.key.error(format!(
                "`examples` has no effect: `{role}` has no policy that is trained"
            )));
        };
        if tuning.warm_up.is_none() && node.get("weight").is_none() {
            let cause = "`examples` has no effect: give them a `weight`, or the policy a `warm_up`";
            return Err(node.key.error(cause));
        }
        read_one(role, node, system, files).map(Some)
    })?;
    let all: IndexMap<_, _> = all
        .into_iter()
        .filter_map(|(role, examples)| Some((role, examples?)))
        .collect();
    root.each("policies", |name, node| {
        let mut players = roles
            .iter()
            .filter(|(_, role)| role.policy.as_deref() == Some(name))
            .peekable();
        match node.get("warm_up") {
            Some(node)
                if players.peek().is_some() && !players.any(|(role, _)| all.contains_key(role)) =>
            {
                Err(node.key.error(format!(
                    "`warm_up` has no effect: no role of `{name}` has `examples`"
                )))
            }
            _ => Ok(()),
        }
    })?;
    Ok(all)
}

fn read_one(
    role: &str,
    node: &mut Node,
    system: Option<Node>,
    files: &mut Files,
) -> Result<Examples, Error> {
    let keys = [
        "file", "draw", "system", "messages", "prompt", "reply", "batch", "weight",
    ];
    let mut section = node.section(&format!("roles.{role}.examples"), &keys)?;
    if section.get("messages").is_none() {
        section.require("prompt")?;
        section.require("reply")?;
    }
    let rows = Tasks::read(&mut section, files)?;
    let bind = |formula: Option<Arc<Formula>>| {
        let bound = formula.map(|formula| {
            fields::check_alone(&formula, &rows)?;
            Names::default().bind(&formula, Moment::Before(0))
        });
        bound
            .transpose()
            .map_err(|error| error.during(format_args!("the examples of `{role}`")))
    };
    let system = section
        .get("system")
        .or(system.as_ref())
        .map(|node| Formula::template("system", node));
    Ok(Examples {
        wording: Wording {
            system: bind(system.transpose()?.map(Arc::new))?,
            messages: bind(compile(&section, "messages", Formula::expression)?)?,
            prompt: bind(compile(&section, "prompt", Formula::template)?)?,
        },
        reply: bind(compile(&section, "reply", Formula::template)?)?,
        weight: section
            .get("weight")
            .map(|node| ScalarExpr::read("weight", node, &["step", "steps"]))
            .transpose()?,
        batch: section.count("batch", 8, 1..=100_000)?,
        place: section.place().clone(),
        role: role.to_owned(),
        rows,
    })
}
