//! Models, policies and roles.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::check_label;
use super::endpoint::{self, Endpoint};
use super::tuning::{self, Tuning};
use crate::document::{Data, Node, Section};
use crate::error::{Error, unknown};
use crate::expr::Formula;
use crate::rules::{Templates, compile};
use crate::source::Source;

/// The keys of a role that only a policy gives a meaning.
pub(crate) const SAMPLING: [&str; 6] = [
    "temperature",
    "max_tokens",
    "min_tokens",
    "stop",
    "top_k",
    "top_p",
];
const MOST_TOKENS: u64 = 1 << 20;

/// A base model, and where to run it.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelEntry {
    /// Where its weights come from.
    pub origin: Model,
    /// `auto`, `cpu` or `cuda:N`, or several with commas between them, if the scenario says.
    pub device: Option<String>,
    /// How many of a Ray run's workers serve this model alone.
    pub workers: Option<usize>,
    /// More variables for its chat template.
    pub template: serde_json::Map<String, serde_json::Value>,
}

/// Where a model's weights come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Model {
    /// A Hugging Face hub id, `owner/name`.
    Hub(String),
    /// The absolute path of a folder that exists.
    Folder(PathBuf),
    /// Seeded random weights.
    Init {
        /// Transformer blocks.
        layers: usize,
        /// The width, a multiple of twice `heads`.
        hidden: usize,
        /// Attention heads.
        heads: usize,
        /// The most tokens in a prompt and its reply.
        context: usize,
    },
    /// Behind an OpenAI-compatible server.
    Endpoint(Endpoint),
}

/// A named set of parameters on a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// A key of the scenario's `models`.
    pub model: String,
    /// Whether its weights are here, and not behind an endpoint.
    pub local: bool,
    /// What is trained.
    pub train: Training,
    /// `None` for a frozen policy.
    pub tuning: Option<Tuning>,
    /// The absolute path of a PEFT folder to start from. Its rank and alpha hold, and those in
    /// `train` are then only the defaults.
    pub adapter: Option<PathBuf>,
}

/// What a policy trains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Training {
    /// An adapter on every linear layer of every block.
    Lora {
        /// The adapter's rank.
        rank: usize,
        /// The adapter's output is scaled by `alpha / rank`.
        alpha: f64,
    },
    /// A copy of all the weights.
    Full,
    /// Nothing.
    Frozen,
}

/// A part to play.
#[derive(Clone, Debug, PartialEq)]
pub struct Role {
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
    pub request: serde_json::Map<String, serde_json::Value>,
}

pub(super) fn read_models(
    root: &mut Section,
    source: &Source,
) -> Result<IndexMap<String, ModelEntry>, Error> {
    root.each("models", |name, node| {
        check_label("a model", name, node)?;
        let keys = [
            &[
                "source", "init", "device", "workers", "template", "endpoint",
            ][..],
            &endpoint::KEYS,
        ]
        .concat();
        let mut model = node.section(&format!("models.{name}"), &keys)?;
        let origin = if model.get("endpoint").is_some() {
            model.forbid(
                &["init", "device", "workers", "template"],
                "the model is behind an `endpoint`",
            )?;
            Model::Endpoint(endpoint::read(&mut model).map_err(Error::unquoted)?)
        } else {
            model.forbid(&endpoint::KEYS, "the model has no `endpoint`")?;
            model.either("source", "init")?;
            match model.get_mut("source") {
                Some(node) => read_origin(node, source)?,
                None => read_init(&mut model)?,
            }
        };
        let device = model.get("device").map(read_device).transpose()?;
        let template = model.each("template", |name, node| match &node.data {
            Data::Text(text) => Ok(text.as_str().into()),
            Data::Boolean(value) => Ok((*value).into()),
            _ => Err(node.expected(name, "a string, true or false")),
        })?;
        let template = template.into_iter().collect();
        Ok(ModelEntry {
            origin,
            device,
            workers: model.optional_count("workers", 1..=1 << 16)?,
            template,
        })
    })
}

fn read_origin(node: &mut Node, source: &Source) -> Result<Model, Error> {
    let written = node.text("source")?.to_owned();
    let word = |part: &str| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        part.starts_with(|c| c != '.') && part.chars().all(allowed)
    };
    let hub_id = written.split_once('/');
    let hub_id = hub_id.is_some_and(|(owner, name)| word(owner) && word(name));
    match read_folder("source", node, source) {
        Ok(folder) => Ok(Model::Folder(folder)),
        Err(_) if hub_id => Ok(Model::Hub(written)),
        Err(error) => Err(error.with_help(
            "`source` is a hub id (owner/name), or a folder relative to the scenario file",
        )),
    }
}

/// Also writes the absolute path back, for the run folder's copy of the scenario.
pub(super) fn read_folder(key: &str, node: &mut Node, source: &Source) -> Result<PathBuf, Error> {
    let written = node.text(key)?;
    let path = source.locate(written, &node.place);
    match path.canonicalize() {
        Ok(folder) if folder.is_dir() && !written.is_empty() => {
            node.data = Data::Text(folder.display().to_string());
            Ok(folder)
        }
        Ok(_) => Err(node.expected(key, "a folder")),
        Err(cause) => {
            let note = match written.starts_with('~') {
                true => "; `~` is not expanded",
                false => "",
            };
            let cause = format!("cannot open the folder `{}`: {cause}{note}", path.display());
            Err(node.place.error(cause))
        }
    }
}

fn read_init(model: &mut Section) -> Result<Model, Error> {
    let mut init = model.section("init", &["layers", "hidden", "heads", "context"])?;
    let layers = init.count("layers", 2, 1..=256)?;
    let hidden: usize = init.count("hidden", 64, 2..=16_384)?;
    let heads: usize = init.count("heads", 4, 1..=256)?;
    let context = init.count("context", 256, 2..=MOST_TOKENS)?;
    // Rotary positions turn each head's dimensions in pairs.
    if !hidden.is_multiple_of(2 * heads) {
        let cause = format!("`hidden` ({hidden}) must be a multiple of twice `heads` ({heads})");
        return Err(init.error("hidden", cause));
    }
    Ok(Model::Init {
        layers,
        hidden,
        heads,
        context,
    })
}

fn read_device(node: &Node) -> Result<String, Error> {
    let device = node.text("device")?;
    let known = |device: &str| {
        let ordinal = device.strip_prefix("cuda:");
        matches!(device, "auto" | "cpu" | "cuda")
            || ordinal.is_some_and(|n| n.parse::<u16>().is_ok())
    };
    if device.to_lowercase().split(',').map(str::trim).all(known) {
        return Ok(device.to_owned());
    }
    Err(node.expected(
        "device",
        r#""auto", "cpu" or "cuda:N", or several as in "cuda:0,cuda:1""#,
    ))
}

pub(super) fn read_policies(
    root: &mut Section,
    source: &Source,
    models: &IndexMap<String, ModelEntry>,
) -> Result<IndexMap<String, Policy>, Error> {
    root.each("policies", |name, node| {
        check_prefix("a policy", name, node)?;
        let keys = [
            &["model", "train", "rank", "alpha", "adapter"][..],
            &tuning::KEYS,
        ]
        .concat();
        let mut policy = node.section(&format!("policies.{name}"), &keys)?;
        let model = policy.require("model")?.reference("model", models)?;
        let local = !matches!(models[&model].origin, Model::Endpoint(_));
        if !local {
            policy.forbid(&["adapter"], "the model is behind an endpoint")?;
            if policy
                .or("train", Data::Text("frozen".to_owned()))
                .text("train")?
                != "frozen"
            {
                return Err(policy.error(
                    "train",
                    "a model behind an endpoint cannot be trained: write train = \"frozen\"",
                ));
            }
        }
        let (train, tuning) = read_training(&mut policy)?;
        let adapter = policy.get_mut("adapter");
        let adapter = adapter.map(|node| read_folder("adapter", node, source));
        Ok(Policy {
            model,
            local,
            train,
            tuning,
            adapter: adapter.transpose()?,
        })
    })
}

fn read_training(policy: &mut Section) -> Result<(Training, Option<Tuning>), Error> {
    let node = policy.or("train", Data::Text("lora".to_owned()));
    match node.text("train")? {
        "lora" => Ok((read_lora(policy)?, Some(Tuning::read(policy, 1e-4)?))),
        "full" => {
            let reason = "a policy with train = \"full\" has no adapter";
            policy.forbid(&["rank", "alpha", "adapter"], reason)?;
            Ok((Training::Full, Some(Tuning::read(policy, 1e-6)?)))
        }
        "frozen" => {
            let keys = [&["rank", "alpha"][..], &tuning::KEYS].concat();
            policy.forbid(&keys, "a frozen policy is not trained")?;
            Ok((Training::Frozen, None))
        }
        other => {
            let cause = unknown("kind of training", other, ["lora", "full", "frozen"]);
            Err(node.place.error(cause))
        }
    }
}

fn read_lora(policy: &mut Section) -> Result<Training, Error> {
    const RANK: usize = 8;
    let default_alpha = |rank| 2.0 * rank as f64;
    if policy.get("adapter").is_some() {
        policy.forbid(&["rank", "alpha"], "the `adapter` folder decides it")?;
        let (rank, alpha) = (RANK, default_alpha(RANK));
        return Ok(Training::Lora { rank, alpha });
    }
    let rank = policy.count("rank", RANK as u64, 1..=4096)?;
    let node = policy.or("alpha", Data::Float(default_alpha(rank)));
    match node.number("alpha")? {
        alpha if alpha > 0.0 => Ok(Training::Lora { rank, alpha }),
        _ => Err(node.expected("alpha", "above 0")),
    }
}

type Roles = (IndexMap<String, Role>, IndexMap<String, Templates>);

pub(super) fn read_roles(
    root: &mut Section,
    policies: &IndexMap<String, Policy>,
) -> Result<Roles, Error> {
    let roles = root.each("roles", |name, node| read_role(name, node, policies))?;
    let roles = roles.into_iter();
    Ok(roles
        .map(|(name, (role, templates))| ((name.clone(), role), (name, templates)))
        .unzip())
}

/// A role's or a policy's figures are logged under `NAME/`.
fn check_prefix(kind: &str, name: &str, node: &Node) -> Result<(), Error> {
    if matches!(name, "eval" | "latest" | "league" | "pools" | "total") {
        let cause = format!("`{name}` cannot name {kind}: metrics.jsonl uses `{name}/` itself");
        return Err(node.key.error(cause));
    }
    check_label(kind, name, node)
}

fn read_role(
    name: &str,
    node: &mut Node,
    policies: &IndexMap<String, Policy>,
) -> Result<(Role, Templates), Error> {
    check_prefix("a role", name, node)?;
    let keys = [
        &["policy", "script", "system", "advantage", "examples"][..],
        &SAMPLING,
    ]
    .concat();
    let mut section = node.section(&format!("roles.{name}"), &keys)?;
    section.either("policy", "script")?;
    let templates = Templates {
        system: compile(&section, "system", Formula::template)?,
        script: compile(&section, "script", Formula::template)?,
    };
    let mut role = Role {
        policy: None,
        local: false,
        top_k: None,
        top_p: 1.0,
        temperature: 1.0,
        max_tokens: 64,
        min_tokens: 0,
        stop: Vec::new(),
        request: serde_json::Map::new(),
    };
    let Some(policy) = section.get("policy") else {
        section.forbid(&SAMPLING, "a scripted role samples nothing")?;
        return Ok((role, templates));
    };
    role.local = policies[&*role.policy.insert(policy.reference("policy", policies)?)].local;
    // A server's model has defaults of its own, and may refuse a setting that it is sent.
    let unset = ["temperature", "top_p", "max_tokens"]
        .map(|key| (!role.local && section.get(key).is_none()).then_some(key));
    role.top_k = section.optional_count("top_k", 1..=MOST_TOKENS)?;
    role.top_p = section.fraction("top_p", 1.0)?;
    role.temperature = section.non_negative("temperature", role.temperature)?;
    if role.temperature != 0.0 && !(1e-3..=1e3).contains(&role.temperature) {
        return Err(section.error(
            "temperature",
            "`temperature` must be 0, or from 0.001 to 1000",
        ));
    }
    role.max_tokens = section.count("max_tokens", role.max_tokens as u64, 1..=MOST_TOKENS)?;
    role.min_tokens = section.count("min_tokens", 0, 0..=MOST_TOKENS)?;
    role.stop = read_stop(section.or("stop", Data::List(Vec::new())))?;
    if !role.local && (role.min_tokens > 0 || role.top_k.is_some()) {
        section.forbid(
            &["top_k", "min_tokens"],
            "an endpoint takes no such setting",
        )?;
    }
    if role.min_tokens > role.max_tokens {
        let (min, max) = (role.min_tokens, role.max_tokens);
        let cause = format!("`min_tokens` ({min}) is more than `max_tokens` ({max})");
        return Err(section.error("min_tokens", cause));
    }
    unset
        .into_iter()
        .flatten()
        .for_each(|key| section.unset(key));
    // Some servers take only one of `temperature` and `top_p`, and 1 truncates nothing.
    let truncates = role.top_p < 1.0 || section.get("temperature").is_none();
    for (key, matters) in [
        ("temperature", true),
        ("max_tokens", true),
        ("top_p", truncates),
    ] {
        let value = section.get(key).filter(|_| matters).map(endpoint::to_json);
        role.request
            .extend(value.map(|value| (key.to_owned(), value)));
    }
    if !role.stop.is_empty() {
        role.request
            .insert("stop".to_owned(), role.stop.clone().into());
    }
    Ok((role, templates))
}

fn read_stop(node: &Node) -> Result<Vec<String>, Error> {
    let items = match &node.data {
        Data::List(items) => items,
        _ => std::slice::from_ref(node),
    };
    let text = |item: &Node| match &item.data {
        Data::Text(text) if !text.is_empty() => Ok(text.clone()),
        _ => Err(item.expected("stop", "one or more strings with something in them")),
    };
    items.iter().map(text).collect()
}
