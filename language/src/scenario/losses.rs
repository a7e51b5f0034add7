//! The checks on teachers, critics and clipping that involve several tables.

use indexmap::IndexMap;

use super::advantage::AdvantageTerm;
use super::league::LeagueSettings;
use super::policies::{BAND_REPLACES_CLIP, Policy};
use super::roles::RoleSettings;
use super::rules::{Rules, TurnRule};
use super::teacher::SAME_AS_PUPIL;
use crate::config::{ScenarioConfig, Train, forbid};
use crate::error::{Error, unknown};

/// The compiled tables that these checks read.
pub(super) struct Tables<'a> {
    pub policies: &'a IndexMap<String, Policy>,
    pub roles: &'a IndexMap<String, RoleSettings>,
    pub rules: &'a Rules,
    pub terms: &'a [AdvantageTerm],
    pub train: &'a Train,
    pub league: Option<&'a LeagueSettings>,
}

impl Tables<'_> {
    pub(super) fn check(&self, config: &ScenarioConfig) -> Result<(), Error> {
        for (name, policy) in self.policies {
            let written = config.policies.entry(name).get()?;
            let mut critics = self.terms.iter().flat_map(|term| &term.critic);
            if policy.is_critic && !critics.any(|critic| critic.policy == *name) {
                return Err(written.head.error(format!(
                    "no role's `advantage` has `{name}` as its `critic`"
                )));
            }
            if self.train.refill > 1
                && policy
                    .hyperparameters
                    .as_ref()
                    .is_some_and(|own| own.keep_groups < 1.0)
            {
                forbid(
                    &[&written.keep_groups],
                    "`train.refill` already chooses what is trained on",
                )?;
            }
        }
        for turn in &self.rules.turns {
            let policy = turn
                .role
                .as_ref()
                .and_then(|role| self.roles[role].policy.as_deref());
            check_turn(turn, policy, self.policies, self.train)?;
        }
        self.roles
            .keys()
            .try_for_each(|role| self.check_role(role, config))
    }

    fn check_role(&self, role: &str, config: &ScenarioConfig) -> Result<(), Error> {
        let terms = self.terms.iter().filter(|term| term.role == role);
        let mut has_token_advantages = self
            .rules
            .turns
            .iter()
            .any(|turn| turn.is_played_by(role) && turn.distils());
        for (term, critic) in terms.filter_map(|term| Some((term, term.critic.as_ref()?))) {
            has_token_advantages = true;
            let advantage = config.roles.entry(role).get()?.advantage;
            if config.game.is_set() && term.discount > 0.0 {
                let cause = "every move of a game has the final return, which a `discount` would count several times";
                return Err(advantage.error(cause));
            }
            let model = &self.policies[&critic.policy].model;
            if let Some(other) = self
                .learners(role)
                .find(|name| self.policies[*name].model != *model)
            {
                let cause =
                    format!("`{other}` can play `{role}`, and is not on the model of its critic");
                return Err(advantage.error(cause));
            }
        }
        if !has_token_advantages {
            return Ok(());
        }
        let cause = "with a critic or `distil`, equal rewards teach something too";
        if self.train.refill > 1 {
            forbid(&[&config.train.key("refill")], cause)?;
        }
        for name in self.learners(role) {
            let written = config.policies.entry(name).get()?;
            match &self.policies[name].hyperparameters {
                Some(own) if own.drop_equal_groups => forbid(&[&written.drop_equal_groups], cause)?,
                Some(own) if own.keep_groups < 1.0 => forbid(&[&written.keep_groups], cause)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The policies that can be trained on the role's turns: its own, exchanged ones and exploiters.
    fn learners<'s>(&'s self, role: &'s str) -> impl Iterator<Item = &'s String> {
        let exchanges = self
            .train
            .exchange
            .iter()
            .filter(move |exchange| exchange.roles.iter().any(|name| name == role));
        let roles = exchanges
            .flat_map(|exchange| &exchange.roles)
            .map(String::as_str)
            .chain([role]);
        let entrants = self
            .league
            .into_iter()
            .flat_map(|league| league.entrants.values());
        (roles.filter_map(|role| self.roles[role].policy.as_ref()))
            .chain(entrants.filter_map(move |entrant| entrant.policies.get(role)))
            .filter(|name| self.policies[*name].hyperparameters.is_some())
    }
}

/// `policy` is that of the turn's role.
fn check_turn(
    turn: &TurnRule,
    policy: Option<&str>,
    policies: &IndexMap<String, Policy>,
    train: &Train,
) -> Result<(), Error> {
    let hyperparameters = policy.and_then(|name| policies[name].hyperparameters.as_ref());
    if let Some(clip) = &turn.clip {
        if train.importance_band.is_some() {
            return Err(clip.formula.error(BAND_REPLACES_CLIP.to_owned().into()));
        }
        if hyperparameters.is_some_and(|own| own.epochs * own.minibatches == 1) {
            let cause =
                "with one update a step the ratio is always 1; raise `epochs` or `minibatches`";
            return Err(clip.formula.error(cause.to_owned().into()));
        }
    }
    let Some(teacher) = &turn.teacher else {
        return Ok(());
    };
    if let Some(reply) = &turn.reply {
        return Err(reply.formula.error(
            "a `teacher` scores only replies that were sampled"
                .to_owned()
                .into(),
        ));
    }
    if let Some(bound) = &teacher.policy
        && let Some(name) = bound.formula.constant()
    {
        let name = name.to_string();
        let checked = match teacher.prompt {
            None if policy == Some(&name) => Err(SAME_AS_PUPIL.to_owned()),
            _ => check_teacher(&name, policies),
        };
        checked.map_err(|cause| bound.formula.error(cause.into()))?;
    }
    Ok(())
}

pub(crate) fn check_teacher(name: &str, policies: &IndexMap<String, Policy>) -> Result<(), String> {
    match policies.get(name) {
        None => Err(unknown("policy", name, policies.keys())),
        Some(policy) if policy.local && !policy.is_critic => Ok(()),
        Some(_) => Err(format!(
            "`{name}` cannot teach: a critic or a server gives no probabilities of tokens"
        )),
    }
}
