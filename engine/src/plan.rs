//! All that can be checked and said about a run before any weights load.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use coevo_agents::{Chat, Device, Model, Origin, Shape, Weights};
use coevo_games::{Address, Scenario, Training};
use indexmap::IndexMap;

use crate::cast::chat;
use crate::error::list;
use crate::lineup::{Lineup, Match};
use crate::provenance::Used;
use crate::{Error, Event, Observer, Result, evaluation};

/// The purpose of the random streams of training's tasks and turns.
pub(crate) const TRAINING: &str = "train";

/// How many tasks are rehearsed: at least the first, so that drawn fields vary, and at most the
/// second, so that a huge task file does not hold up the start.
const REHEARSED: [usize; 2] = [64, 10_000];

/// A scenario whose models, adapters and first prompts have passed their checks. It displays as
/// the plan that `coevo check` prints.
pub struct Plan<'s> {
    pub(crate) scenario: &'s Scenario,
    /// The models that some policy uses.
    pub(crate) models: IndexMap<String, (Arc<Model>, Device)>,
    /// The adapters that policies start from.
    pub(crate) adapters: IndexMap<String, Weights>,
}

impl<'s> Plan<'s> {
    /// `device` is `auto`, `cpu` or `cuda:N`, for the models that name none of their own.
    pub fn new(scenario: &'s Scenario, device: &str, observer: &Observer) -> Result<Self> {
        Self::pinned(scenario, device, &Used::new(), observer)
    }

    /// The same, with hub models at the revisions that a run used.
    pub(crate) fn pinned(
        scenario: &'s Scenario,
        device: &str,
        used: &Used,
        observer: &Observer,
    ) -> Result<Self> {
        let device: Device = device
            .parse()
            .map_err(|error| Error::Input(format!("--device: {error}")))?;
        let mut plan = Self {
            scenario,
            models: IndexMap::new(),
            adapters: IndexMap::new(),
        };
        for (name, entry) in &scenario.models {
            if !scenario
                .policies
                .values()
                .any(|policy| policy.model == *name)
            {
                continue;
            }
            let own = entry.device.as_deref().map(str::parse).transpose();
            let own =
                own.map_err(|error| Error::at(scenario, &["models", name, "device"], error))?;
            let model = open_model(scenario, name, used, observer)?;
            plan.models
                .insert(name.clone(), (Arc::new(model), own.unwrap_or(device)));
        }
        for (name, policy) in &scenario.policies {
            if let Some(folder) = &policy.adapter {
                let adapter = Weights::from_peft(&plan.models[&policy.model].0, folder)
                    .map_err(|error| Error::at(scenario, &["policies", name, "adapter"], error))?;
                plan.adapters.insert(name.clone(), adapter);
            }
        }
        plan.rehearse(scenario, TRAINING)?;
        for (name, evaluation) in &scenario.evals {
            plan.rehearse(&evaluation.scenario, &evaluation::purpose(name))?;
        }
        Ok(plan)
    }

    /// Renders and encodes the prompts that do not depend on a model's reply.
    fn rehearse(&self, scenario: &Scenario, purpose: &str) -> Result<()> {
        let encode = |role: &str, chat: &Chat| {
            let role = &scenario.roles[role];
            let Some(policy) = &role.policy else {
                return Ok(());
            };
            let (model, _) = &self.models[&scenario.policies[policy].model];
            chat.encode(model, role.max_tokens).map(drop)
        };
        let shortest = Chat {
            messages: vec![("user", "a".to_owned())],
            choices: None,
        };
        for turn in scenario
            .turns()
            .into_iter()
            .filter(|turn| turn.choices.is_none())
        {
            encode(&turn.role, &shortest).map_err(|error| {
                let cause = format!(
                    "role `{}` cannot take even a one-letter prompt: {error}",
                    turn.role
                );
                scenario.error_at(&["roles", &turn.role, "max_tokens"], cause)
            })?;
        }
        let mut seen = HashSet::new();
        for index in 0..scenario
            .rows()
            .unwrap_or(0)
            .clamp(REHEARSED[0], REHEARSED[1])
        {
            let task = scenario.task(purpose, index as u64)?;
            for request in scenario.rehearse(task.clone())? {
                if request.script.is_none()
                    && seen.insert((request.role.clone(), request.messages.clone()))
                {
                    encode(&request.role, &chat(&request)).map_err(|error| {
                        scenario.prompt_error(&task, 1, &request, error.to_string())
                    })?;
                }
            }
        }
        Ok(())
    }

    /// The weights that a policy starts a run with.
    pub(crate) fn first_weights(&self, name: &str) -> Result<Weights> {
        let policy = &self.scenario.policies[name];
        let (model, _) = &self.models[&policy.model];
        Ok(match (self.adapters.get(name), policy.train) {
            (Some(adapter), _) => adapter.clone(),
            (None, Training::Frozen) => Weights::base(),
            (None, Training::Full) => Weights::full(model)?,
            (None, Training::Lora { rank, alpha }) => {
                Weights::lora(model, rank, alpha, key(self.scenario, "policy", name))?
            }
        })
    }

    /// Where each model runs, in words.
    pub(crate) fn devices(&self) -> String {
        list(
            self.models
                .iter()
                .map(|(name, (_, device))| format!("{name} on {device}")),
        )
    }
}

/// The seed of random weights. It goes by name, so that adding a policy changes no other.
fn key(scenario: &Scenario, kind: &str, name: &str) -> [u8; 32] {
    Address {
        seed: scenario.seed,
        purpose: &format!("{kind}/{name}"),
        step: 0,
        episode: 0,
    }
    .key(&[])
}

pub(crate) fn open_model(
    scenario: &Scenario,
    name: &str,
    used: &Used,
    observer: &Observer,
) -> Result<Model> {
    let entry = &scenario.models[name];
    let revision = used.get(name).and_then(|used| used.revision.clone());
    let (origin, place) = match entry.origin.clone() {
        coevo_games::Model::Hub(id) => (Origin::Hub { id, revision }, "source"),
        coevo_games::Model::Folder(folder) => (Origin::Folder(folder), "source"),
        coevo_games::Model::Init {
            layers,
            hidden,
            heads,
            context,
        } => {
            let shape = Shape {
                layers,
                hidden,
                heads,
                context,
            };
            (
                Origin::Init {
                    shape,
                    seed: key(scenario, "model", name),
                },
                "init",
            )
        }
    };
    let observer = observer.clone();
    let progress =
        Arc::new(move |file: &str, done, total| observer(Event::Download { file, done, total }));
    let at = |place| move |error| Error::at(scenario, &["models", name, place], error);
    let mut model = Model::open(&origin, progress).map_err(at(place))?;
    model
        .set_template_values(&entry.template)
        .map_err(at("template"))?;
    Ok(model)
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scenario = self.scenario;
        let (steps, tasks) = (scenario.train.steps, scenario.train.tasks_per_step);
        write!(
            f,
            "{}: seed {}, {steps} steps of {tasks} tasks",
            scenario.name, scenario.seed
        )?;
        if let Some(rows) = scenario.rows() {
            write!(f, " from {rows} rows")?;
        }

        write!(f, "\n\nRoles")?;
        for (name, role) in &scenario.roles {
            let Some(policy) = &role.policy else {
                write!(f, "\n  {name}: scripted")?;
                continue;
            };
            let settings = &scenario.policies[policy];
            let kind = match (&settings.train, &settings.adapter) {
                (Training::Frozen, _) => "frozen".to_owned(),
                (Training::Full, _) => "full copy".to_owned(),
                (Training::Lora { .. }, Some(folder)) => format!("LoRA from {}", folder.display()),
                (Training::Lora { rank, .. }, None) => format!("LoRA rank {rank}"),
            };
            write!(
                f,
                "\n  {name}: policy {policy} ({kind}) on model {}",
                settings.model
            )?;
            let rewarded = scenario
                .turns()
                .iter()
                .any(|turn| turn.role == *name && turn.reward.is_some());
            if !(rewarded
                && Lineup::new(scenario, scenario)
                    .part(name, &Match::latest(), 1)
                    .learns)
            {
                write!(f, "; its turns train nothing")?;
            }
        }
        if !self.models.is_empty() {
            write!(f, "\n\nModels")?;
        }
        for (name, (model, device)) in &self.models {
            let source = model.source().unwrap_or("random weights".to_owned());
            let millions = model.parameters() as f64 / 1e6;
            write!(
                f,
                "\n  {name}: {source}, {millions:.2}M parameters, on {device}"
            )?;
        }

        write!(f, "\n\nTurns")?;
        for turn in scenario.turns() {
            write!(f, "\n  {}: {} x {}", turn.id, turn.role, turn.samples)?;
            for (key, expression) in [
                ("when", turn.when),
                ("choices", turn.choices),
                ("reward", turn.reward),
            ] {
                if let Some(expression) = expression {
                    write!(f, "\n    {key} {expression}")?;
                }
            }
        }
        if let Some(league) = &scenario.league {
            let [first, second] = league
                .sides
                .each_ref()
                .map(|side| format!("{} ({})", side.name, side.roles.join(", ")));
            write!(
                f,
                "\n\nLeague\n  {first} against {second}, a snapshot every {} steps",
                league.snapshot_every
            )?;
            for (name, entrant) in &league.entrants {
                let kind = entrant
                    .exploiter
                    .as_ref()
                    .map_or("a fixed opponent", |_| "an exploiter");
                write!(
                    f,
                    "\n  {name}: {kind} on side {}",
                    league.sides[entrant.side].name
                )?;
            }
        }
        if !scenario.evals.is_empty() {
            write!(f, "\n\nEvaluations")?;
        }
        for (name, evaluation) in &scenario.evals {
            let every = evaluation
                .every
                .map_or(String::new(), |every| format!(", every {every} steps"));
            write!(
                f,
                "\n  {name}: {} episodes at step 0{every} and at the end",
                evaluation.episodes
            )?;
        }
        Ok(())
    }
}
