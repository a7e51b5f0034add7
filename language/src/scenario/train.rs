//! The settings of the training loop and its log.

use indexmap::IndexMap;

use super::Role;
use crate::document::Section;
use crate::error::Error;

/// The most episodes in a step or an evaluation.
pub(super) const MOST_EPISODES: u64 = 1_000_000;

/// Each step of it holds a version of every policy, and a step's episodes.
const MOST_STALENESS: u64 = 64;

/// The length and size of training.
#[derive(Clone, Debug, PartialEq)]
pub struct Train {
    /// Training steps; with 0, only the evaluations are played.
    pub steps: u64,
    /// Episodes in a step.
    pub tasks_per_step: usize,
    /// Steps between checkpoints.
    pub checkpoint_every: u64,
    /// How many checkpoints are kept.
    pub keep_checkpoints: usize,
    /// Tokens in a chunk of the update; `None` leaves it to the device.
    pub chunk_tokens: Option<usize>,
    /// KV-cache tokens in a sampling batch; `None` leaves it to the device.
    pub batch_tokens: Option<usize>,
    /// Whether the backward pass computes each block's activations again, to save memory.
    pub recompute: bool,
    /// The most steps that may end between the start of a turn's episode and an update on it.
    pub max_staleness: u64,
    /// In how many later steps a turn is trained on again; at most `max_staleness`.
    pub replay: u64,
    /// The most that a stale token's importance weight can be, if the scenario says.
    pub importance_cap: Option<f64>,
    /// Roles that pass their policies round.
    pub exchange: Option<Exchange>,
}

/// Every so many steps, each of these roles takes the policy of the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    /// Two or more roles, none of them scripted.
    pub roles: Vec<String>,
    /// Steps between exchanges.
    pub every: u64,
}

fn read_exchange(
    train: &mut Section,
    roles: &IndexMap<String, Role>,
) -> Result<Option<Exchange>, Error> {
    let Some(node) = train.get_mut("exchange") else {
        return Ok(None);
    };
    let mut exchange = node.section("exchange", &["roles", "every"])?;
    let (mut names, mut policies) = (Vec::new(), Vec::new());
    for node in exchange.require("roles")?.filled_list("roles", "roles")? {
        let name = node.reference("role", roles)?;
        let policy = &roles[&name].policy;
        if policy.is_none() || policies.contains(&policy) {
            return Err(node
                .place
                .error(format!("`{name}` has no policy of its own to exchange")));
        }
        policies.push(policy);
        names.push(name);
    }
    if names.len() < 2 {
        return Err(exchange.error("roles", "an exchange needs two roles or more"));
    }
    let every = exchange.count("every", 5, 1..=u64::MAX)?;
    Ok(Some(Exchange {
        roles: names,
        every,
    }))
}

/// What `turns.jsonl` holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    /// Whether turns carry their token ids and log-probabilities.
    pub tokens: bool,
    /// Whether turns carry the advantage that they would have if every scored turn were trained.
    pub dry_advantages: bool,
    /// Every Nth step is kept.
    pub every: u64,
}

impl Train {
    pub(super) fn read(root: &mut Section, roles: &IndexMap<String, Role>) -> Result<Train, Error> {
        let keys = [
            "steps",
            "tasks_per_step",
            "checkpoint_every",
            "keep_checkpoints",
            "chunk_tokens",
            "batch_tokens",
            "recompute",
            "max_staleness",
            "replay",
            "importance_cap",
            "exchange",
        ];
        let mut train = root.section("train", &keys)?;
        let max_staleness = train.count("max_staleness", 0, 0..=MOST_STALENESS)?;
        let replay = train
            .optional_count("replay", 0..=MOST_STALENESS)?
            .unwrap_or(0);
        if replay > max_staleness {
            return Err(train.error(
                "replay",
                format!("a replayed turn is stale, so `max_staleness` must be at least {replay}"),
            ));
        }
        let importance_cap = train
            .get("importance_cap")
            .map(|node| node.number("importance_cap"))
            .transpose()?;
        if importance_cap.is_some_and(|cap| cap < 1.0) {
            return Err(train.error("importance_cap", "`importance_cap` must be 1 or more"));
        }
        Ok(Train {
            max_staleness,
            replay,
            importance_cap,
            steps: train.count("steps", 40, 0..=1_000_000_000)?,
            tasks_per_step: train.count("tasks_per_step", 4, 1..=MOST_EPISODES)?,
            checkpoint_every: train.count("checkpoint_every", 10, 1..=u64::MAX)?,
            keep_checkpoints: train.count("keep_checkpoints", 3, 1..=1_000_000_000)?,
            chunk_tokens: train.optional_count("chunk_tokens", 1..=1 << 30)?,
            batch_tokens: train.optional_count("batch_tokens", 1..=1 << 30)?,
            recompute: train.flag("recompute", false)?,
            exchange: read_exchange(&mut train, roles)?,
        })
    }
}

impl Log {
    pub(super) fn read(root: &mut Section) -> Result<Log, Error> {
        let mut log = root.section("log", &["tokens", "dry_advantages", "every"])?;
        Ok(Log {
            tokens: log.flag("tokens", false)?,
            dry_advantages: log.flag("dry_advantages", false)?,
            every: log.count("every", 1, 1..=u64::MAX)?,
        })
    }
}
