//! Roles and their sampling settings.

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::names::require_metric_prefix;
use super::policies::Policy;
use super::rules::RoleTemplates;
use crate::config::{RoleConfig, Setting, forbid, require_one};
use crate::error::Error;

/// A part to play.
#[derive(Clone, Debug, PartialEq)]
pub struct RoleSettings {
    /// A key of the scenario's `policies`, or `None` for a scripted role.
    pub policy: Option<String>,
    /// Whether that policy's weights are here, and not behind an endpoint.
    pub local: bool,
    /// Draws only among this many of the likeliest tokens.
    pub top_k: Option<usize>,
    /// Draws only among the fewest likeliest tokens that have this much probability.
    pub top_p: f64,
    /// The sampling temperature; 0 is greedy.
    pub temperature: f64,
    /// The most tokens in a reply.
    pub max_tokens: usize,
    /// The fewest tokens in a reply, at most `max_tokens`.
    pub min_tokens: usize,
    /// Strings, none of them empty, that end a reply.
    pub stop: Vec<String>,
    /// The sampling settings that a server is sent when its model plays the role.
    pub request: Map<String, Value>,
    /// Its system prompt: `Some(None)` if that depends on the task or on play.
    pub system: Option<Option<String>>,
    /// Whether it plays its policy's weights of step 0.
    pub frozen: bool,
    /// Whether some turn of the role has `reply` or `reply_of`.
    pub has_given_replies: bool,
}

impl RoleSettings {
    /// Whether any of its replies has a policy gradient. A greedy one has none.
    pub fn has_trainable_replies(&self) -> bool {
        self.temperature > 0.0 || self.has_given_replies
    }
}

pub(super) fn compile(
    name: &str,
    table: &Setting<RoleConfig>,
    policies: &IndexMap<String, Policy>,
) -> Result<(RoleSettings, RoleTemplates), Error> {
    require_metric_prefix("a role", name, &table.key_place())?;
    let config = table.get()?;
    require_one(table, &config.policy, &config.script)?;
    let templates = RoleTemplates {
        system: config.system.optional()?,
        script: config.script.optional()?,
    };
    if config.script.is_set() {
        for key in RoleConfig::SAMPLING_KEYS {
            forbid(&[&table.key(key)], "a scripted role samples nothing")?;
        }
        return Ok((scripted(&config)?, templates));
    }
    let policy = config.policy.reference("policy", policies)?;
    if policies[&policy].is_critic {
        return Err(config
            .policy
            .error(format!("`{policy}` is a critic, and cannot reply")));
    }
    let local = policies[&policy].local;
    let system = templates.system.as_ref();
    let role = RoleSettings {
        system: system.map(|template| template.constant().map(|text| text.to_string())),
        ..sampled(&config, policy, local)?
    };
    Ok((role, templates))
}

fn scripted(config: &RoleConfig) -> Result<RoleSettings, Error> {
    Ok(RoleSettings {
        policy: None,
        local: false,
        top_k: None,
        top_p: config.top_p.unrecorded().get()?,
        temperature: config.temperature.unrecorded().get()?,
        max_tokens: config.max_tokens.unrecorded().get()?,
        min_tokens: config.min_tokens.unrecorded().get()?,
        stop: Vec::new(),
        request: Map::new(),
        system: None,
        frozen: false,
        has_given_replies: false,
    })
}

fn sampled(config: &RoleConfig, policy: String, local: bool) -> Result<RoleSettings, Error> {
    // A server's model has defaults of its own, and may refuse a setting that it is sent. So these
    // defaults are only recorded, and hence only sent, for a local role.
    if local {
        config.top_p.record_default();
        config.temperature.record_default();
        config.max_tokens.record_default();
    }
    let top_k = config.top_k.optional()?;
    let top_p = config.top_p.unrecorded().get()?;
    let temperature = config.temperature.unrecorded().get()?;
    if temperature != 0.0 && !(1e-3..=1e3).contains(&temperature) {
        let cause = "`temperature` must be 0, or from 0.001 to 1000";
        return Err(config.temperature.error(cause));
    }
    let max_tokens = config.max_tokens.unrecorded().get()?;
    let min_tokens = config.min_tokens.get()?;
    let stop = config.stop.get()?;
    if !local && (min_tokens > 0 || top_k.is_some()) {
        forbid(
            &[&config.top_k, &config.min_tokens],
            "an endpoint takes no such setting",
        )?;
    }
    if min_tokens > max_tokens {
        let cause = format!("`min_tokens` ({min_tokens}) is more than `max_tokens` ({max_tokens})");
        return Err(config.min_tokens.error(cause));
    }
    Ok(RoleSettings {
        request: request_fields(config, top_p, &stop)?,
        policy: Some(policy),
        local,
        top_k,
        top_p,
        temperature,
        max_tokens,
        min_tokens,
        stop,
        system: None,
        frozen: config.frozen.get()? && local,
        has_given_replies: false,
    })
}

fn request_fields(
    config: &RoleConfig,
    top_p: f64,
    stop: &[String],
) -> Result<Map<String, Value>, Error> {
    let mut sent = vec![&*config.temperature, &*config.max_tokens];
    // Some servers take only one of `temperature` and `top_p`, and a `top_p` of 1 has no effect.
    if top_p < 1.0 || !config.temperature.is_set() {
        sent.push(&config.top_p);
    }
    let mut fields = Map::new();
    for setting in sent.into_iter().filter(|setting| setting.is_set()) {
        fields.insert(setting.name().to_owned(), setting.node()?.to_json());
    }
    if !stop.is_empty() {
        fields.insert("stop".to_owned(), stop.into());
    }
    Ok(fields)
}
