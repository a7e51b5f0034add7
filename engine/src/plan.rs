//! All that can be checked and said about a run before any weights load.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use coevo_agents::{Device, Message, Model, Origin, Shape, Weights};
use coevo_games::{Address, Scenario, Training};
use indexmap::IndexMap;

use crate::cast::learns;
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
            let model = open_model(scenario, name, &origin(scenario, name), observer)?;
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
        let encode = |role: &str, messages: &[Message]| {
            let role = &scenario.roles[role];
            let Some(policy) = &role.policy else {
                return Ok(());
            };
            let (model, _) = &self.models[&scenario.policies[policy].model];
            model.encode(messages, role.max_tokens).map(drop)
        };
        for turn in scenario.turns() {
            encode(
                &turn.role,
                &[Message {
                    role: "user",
                    content: "a",
                }],
            )
            .map_err(|error| {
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
                    let messages = request.messages.iter().map(|m| Message {
                        role: m.role,
                        content: &m.content,
                    });
                    encode(&request.role, &messages.collect::<Vec<_>>()).map_err(|error| {
                        scenario.prompt_error(&task, 1, &request, error.to_string())
                    })?;
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn origin(scenario: &Scenario, name: &str) -> Origin {
    match scenario.models[name].origin.clone() {
        coevo_games::Model::Hub(id) => Origin::Hub { id, revision: None },
        coevo_games::Model::Folder(folder) => Origin::Folder(folder),
        coevo_games::Model::Init {
            layers,
            hidden,
            heads,
            context,
        } => {
            let purpose = &format!("model/{name}");
            let seed = Address {
                seed: scenario.seed,
                purpose,
                step: 0,
                episode: 0,
            }
            .key(&[]);
            Origin::Init {
                shape: Shape {
                    layers,
                    hidden,
                    heads,
                    context,
                },
                seed,
            }
        }
    }
}

pub(crate) fn open_model(
    scenario: &Scenario,
    name: &str,
    origin: &Origin,
    observer: &Observer,
) -> Result<Model> {
    let observer = observer.clone();
    let progress =
        Arc::new(move |file: &str, done, total| observer(Event::Download { file, done, total }));
    let key = if matches!(origin, Origin::Init { .. }) {
        "init"
    } else {
        "source"
    };
    Model::open(origin, progress)
        .map_err(|error| Error::at(scenario, &["models", name, key], error))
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
            if !(rewarded && learns(scenario, name)) {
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
            for (key, expression) in [("when", turn.when), ("reward", turn.reward)] {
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
