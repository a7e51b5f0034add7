//! A role's examples: replies that it is trained to give, with no reward.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;

use super::messages::{Message, RenderedChat, render_chat};
use super::names::{Bound, Moment, Names, Reference};
use super::policies::Policy;
use super::roles::RoleSettings;
use super::rules::ChatFormulas;
use super::scalar_expr::ScalarExpr;
use super::task_fields;
use crate::address::Address;
use crate::config::{RoleConfig, ScenarioConfig};
use crate::data::{DataLoader, Task, Tasks};
use crate::error::{Error, Place};
use crate::expr::Formula;

/// Where a role's examples come from, and how they are used.
pub struct Examples {
    /// Examples in each update that uses them.
    pub batch: u64,
    /// The weight of their loss in the steps of training, over `step` and `steps`.
    weight: Option<ScalarExpr>,
    pub(super) rows: Tasks,
    chat_formulas: ChatFormulas,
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
            .map_or(Ok(0.0), |weight| weight.at_step(step, steps))
    }

    /// The rows of their file, if there is one.
    pub fn rows(&self) -> Option<usize> {
        self.rows.rows()
    }

    /// The example at `index` in an endless sequence, of which each `purpose` has its own. `take`
    /// converts it, or refuses it with a cause.
    pub fn get<T>(
        &self,
        seed: u64,
        purpose: &str,
        index: u64,
        take: impl FnOnce(Example) -> Result<T, String>,
    ) -> Result<T, Error> {
        let purpose = &format!("{purpose}/{}", self.role);
        let task = self.rows.task(seed, purpose, index)?;
        let address = Address {
            seed,
            purpose,
            step: 0,
            episode: index,
        };
        self.render(&task, address)
            .and_then(|example| take(example).map_err(|cause| self.place.error(cause)))
            .map_err(|error| match &task.place {
                Some(row) => error.during(format_args!("example {row}")),
                None => error,
            })
    }

    fn render(&self, task: &Task, address: Address) -> Result<Example, Error> {
        let key = address.key(&[]);
        let fail = |bound: &Bound, failure| task.error(bound, failure);
        let evaluate = |bound: &Bound| {
            let values = bound.references.iter().map(|reference| match reference {
                Reference::Task => task.fields.clone(),
                Reference::Step => 0.into(),
                _ => Value::UNDEFINED,
            });
            let value = bound.formula.evaluate(values.collect(), Some(&key));
            value.map_err(|failure| fail(bound, failure))
        };
        let RenderedChat {
            system,
            own,
            mut answer,
        } = render_chat(&self.chat_formulas, evaluate, fail)?;
        let mut messages: Vec<_> = system.into_iter().chain(own).collect();
        if let Some(reply) = &self.reply {
            let reply = evaluate(reply)?.to_string();
            return Ok(Example { messages, reply });
        }
        let Some(last) = answer.pop() else {
            let cause = "there is no `reply`, and the last message is not the assistant's";
            return Err(self.place.error(cause));
        };
        if last
            .extra
            .is_some_and(|extra| extra.contains_key("tool_calls"))
        {
            let cause = "the last message has `tool_calls`, and only a text can be trained; write it as the `reply`";
            return Err(self.place.error(cause));
        }
        messages.extend(answer);
        Ok(Example {
            messages,
            reply: last.content,
        })
    }
}

/// The examples of each role that has any.
pub(super) fn compile(
    config: &ScenarioConfig,
    roles: &IndexMap<String, RoleSettings>,
    policies: &IndexMap<String, Policy>,
    loader: &mut DataLoader,
) -> Result<IndexMap<String, Examples>, Error> {
    let mut all = IndexMap::new();
    for (name, table) in config.roles.entries()? {
        let role = table.get()?;
        if !role.examples.is_set() {
            continue;
        }
        let place = role.examples.key_place();
        let policy = roles[&name].policy.as_ref().map(|policy| &policies[policy]);
        let Some(hyperparameters) = policy.and_then(|policy| policy.hyperparameters.as_ref())
        else {
            let cause = format!("`examples` has no effect: `{name}` has no policy that is trained");
            return Err(place.error(cause));
        };
        if hyperparameters.warm_up.is_none() && !role.examples.key("weight").is_set() {
            let cause = "`examples` has no effect: give them a `weight`, or the policy a `warm_up`";
            return Err(place.error(cause));
        }
        let examples = compile_for_role(&name, &role, loader)?;
        all.insert(name, examples);
    }
    for (name, table) in config.policies.entries()? {
        let warm_up = table.get()?.warm_up;
        let mut players = roles
            .iter()
            .filter(|(_, role)| role.policy.as_ref() == Some(&name))
            .peekable();
        let is_played = players.peek().is_some();
        if warm_up.is_set() && is_played && !players.any(|(role, _)| all.contains_key(role)) {
            let cause = format!("`warm_up` has no effect: no role of `{name}` has `examples`");
            return Err(warm_up.key_place().error(cause));
        }
    }
    Ok(all)
}

fn compile_for_role(
    name: &str,
    role: &RoleConfig,
    loader: &mut DataLoader,
) -> Result<Examples, Error> {
    let table = role.examples.labeled(&format!("roles.{name}.examples"));
    let config = table.get()?;
    if !config.messages.is_set() {
        config.prompt.require()?;
        config.reply.require()?;
    }
    let rows = Tasks::load(&config.file, &config.draw, loader)?;
    let bind = |formula: Option<Arc<Formula>>| {
        let bound = formula.map(|formula| {
            task_fields::check_formula(&formula, &rows)?;
            Names::default().bind(&formula, Moment::Before(0))
        });
        bound
            .transpose()
            .map_err(|error| error.during(format_args!("the examples of `{name}`")))
    };
    let system = config.system.written().unwrap_or(&role.system);
    Ok(Examples {
        chat_formulas: ChatFormulas {
            system: bind(system.optional()?)?,
            messages: bind(config.messages.optional()?)?,
            prompt: bind(config.prompt.optional()?)?,
        },
        reply: bind(config.reply.optional()?)?,
        weight: config
            .weight
            .optional()?
            .map(ScalarExpr::schedule)
            .transpose()?,
        batch: config.batch.get()?,
        place: table.place(),
        role: name.to_owned(),
        rows,
    })
}
