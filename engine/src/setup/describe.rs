//! The plan that `coevo check` prints.

use std::fmt;

use coevo_language::{Function, ModelOrigin, ProgramSettings, Training, public_url};

use super::memory;
use super::plan::Plan;
use super::warnings::has_signal;
use crate::event::printable;
use crate::players::can_learn;

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scenario = self.scenario;
        let steps = scenario.train.steps;
        let tasks = scenario.train.tasks_per_step;
        write!(
            f,
            "{}: seed {}, {steps} steps of {tasks} tasks",
            scenario.name, scenario.seed
        )?;
        if let Some(rows) = scenario.rows() {
            write!(f, " from {rows} rows")?;
        }
        let turns = scenario
            .max_replies()
            .map_or("Turns".to_owned(), |replies| {
                format!(
                    "Turns (at most {replies} an episode, {} a step)",
                    replies * tasks as u64
                )
            });
        let pools = scenario
            .pools
            .sizes()
            .map(|(name, items)| format!("{name}: {items} items at the start"));
        for (title, lines) in [
            ("Task fields", self.fields()),
            ("Roles", self.roles()),
            ("Models", self.models()),
            (&turns, self.turns()),
            ("Functions (none was started)", self.functions()),
            ("Pools", pools.collect()),
            ("League", self.league()),
            ("Evaluations", self.evaluations()),
            ("Example prompts", self.prompts()),
            ("Warnings", self.warnings()),
        ] {
            if !lines.is_empty() {
                write!(
                    f,
                    "\n\n{title}\n  {}",
                    printable(&lines.join("\n")).replace('\n', "\n  ")
                )?;
            }
        }
        Ok(())
    }
}

impl Plan<'_> {
    fn fields(&self) -> Vec<String> {
        const MAX_FIELDS: usize = 60;
        let kinds = self.scenario.field_kinds().unwrap_or_default();
        let lines = kinds
            .iter()
            .take(MAX_FIELDS)
            .map(|(field, kinds)| format!("{field}: {}", kinds.join(" or ")));
        lines
            .chain(
                (kinds.len() > MAX_FIELDS)
                    .then(|| format!("and {} more", kinds.len() - MAX_FIELDS)),
            )
            .collect()
    }

    fn roles(&self) -> Vec<String> {
        let scenario = self.scenario;
        let describe = |name: &String| {
            let Some(policy) = &scenario.roles[name].policy else {
                return format!("{name}: scripted");
            };
            let settings = &scenario.policies[policy];
            let kind = match (&settings.train, &settings.adapter) {
                _ if let Some(average) = &settings.average_of => {
                    format!("moving average of {}", average.policy)
                }
                (Training::Frozen, _) => "frozen".to_owned(),
                (Training::Full, _) => "full copy".to_owned(),
                (Training::Lora { .. }, Some(folder)) => format!("LoRA from {}", folder.display()),
                (Training::Lora { rank, .. }, None) => format!("LoRA rank {rank}"),
            };
            let learns = has_signal(scenario, name) && can_learn(scenario, name);
            let idle = if learns {
                ""
            } else {
                "; its turns train nothing"
            };
            let examples = if scenario.examples.contains_key(name) {
                "; it has examples"
            } else {
                ""
            };
            format!(
                "{name}: policy {policy} ({kind}) on model {}{idle}{examples}",
                settings.model
            )
        };
        scenario.roles.keys().map(describe).collect()
    }

    fn models(&self) -> Vec<String> {
        let local = self.models.iter().map(|(name, model)| {
            let gigabytes = memory::model_bytes(self, name) / 1e9;
            let source = model.name_or_path().unwrap_or("random weights".to_owned());
            let millions = model.num_parameters() as f64 / 1e6;
            let rounded = model
                .quantization
                .map(|format| format!(" in {format:?}").to_lowercase());
            let rounded = rounded.unwrap_or_default();
            format!(
                "{name}: {source}, {millions:.2}M parameters{rounded}, on {}, in about {:.1} GB",
                self.layout.describe(name, None),
                gigabytes.max(0.1)
            )
        });
        let remote = self
            .scenario
            .models
            .iter()
            .filter_map(|(name, entry)| match &entry.origin {
                ModelOrigin::Endpoint(to) => {
                    Some(format!("{name}: {} at {}", to.model, public_url(&to.url)))
                }
                _ => None,
            });
        local.chain(remote).collect()
    }

    fn turns(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for turn in self.scenario.turns() {
            let indent = "    ".repeat(turn.depth);
            let samples = turn.get("samples").unwrap_or("1");
            let what = match (turn.block, &turn.role) {
                (Some(true), _) => "a parallel block".to_owned(),
                (Some(false), _) => "a block".to_owned(),
                (_, role) => format!("{} x {samples}", role.as_deref().unwrap_or("no role")),
            };
            lines.push(format!(
                "{indent}{}{}{what}",
                turn.id,
                if turn.id.is_empty() { "" } else { ": " }
            ));
            let formulas = turn.formulas.iter().filter(|(key, _)| key != "samples");
            lines.extend(formulas.map(|(key, source)| format!("{indent}  {key} {source}")));
        }
        lines
    }

    fn functions(&self) -> Vec<String> {
        let scenario = self.scenario;
        let describe = |(name, function): (&String, &Function)| {
            let state = if function.keeps_state() {
                "; each sample has its own state"
            } else {
                ""
            };
            format!("{name}: {}{state}", self.describe_function(name, function))
        };
        let agents = scenario.agent_programs();
        let agents = agents
            .map(|(.., agent)| format!("{}: {}", agent.name, describe_program(&agent.program)));
        let game = scenario.game.iter().flat_map(|game| &game.program);
        let game = game.map(|program| format!("the game: {}", describe_program(program)));
        scenario
            .functions
            .iter()
            .map(describe)
            .chain(agents)
            .chain(game)
            .collect()
    }

    fn describe_function(&self, name: &str, function: &Function) -> String {
        match function {
            Function::Program { program, .. } | Function::Mcp { program, .. } => {
                describe_program(program)
            }
            Function::OpenEnv { url, .. } => format!("an OpenEnv server at {url}"),
            Function::Pooling(_) => match &self.pooling_models[name].labels[..] {
                [] => "gives an embedding".to_owned(),
                [_] => "gives one score".to_owned(),
                labels => format!("scores the labels {}", labels.join(", ")),
            },
            Function::Native => "given by a Rust program".to_owned(),
            Function::Calculator => "a calculator".to_owned(),
            Function::Search { .. } => "searches documents".to_owned(),
            Function::Sql { .. } => "reads a SQLite database".to_owned(),
            Function::Python {
                interpreter,
                isolate: true,
                ..
            } => format!("runs code in {interpreter}, isolated"),
            Function::Python { interpreter, .. } => {
                format!("runs code in {interpreter}, NOT isolated: it has your rights")
            }
        }
    }

    fn league(&self) -> Vec<String> {
        let Some(league) = &self.scenario.league else {
            return Vec::new();
        };
        let teams = league.teams.iter().enumerate().map(|(team, name)| {
            let sides: Vec<_> = (league.sides.iter())
                .filter(|side| side.team == team)
                .map(|side| format!("{} ({})", side.name, side.roles.join(", ")))
                .collect();
            match &sides[..] {
                [only] => only.clone(),
                _ => format!("team {name} of {}", sides.join(" and ")),
            }
        });
        let teams = Vec::from_iter(teams).join(" against ");
        let entrants = league.entrants.iter().map(|(name, entrant)| {
            let kind = entrant
                .exploiter
                .as_ref()
                .map_or("a fixed opponent", |_| "an exploiter");
            format!("{name}: {kind} on side {}", league.sides[entrant.side].name)
        });
        [format!(
            "{teams}, a snapshot every {} steps",
            league.snapshot_every
        )]
        .into_iter()
        .chain(entrants)
        .collect()
    }

    fn evaluations(&self) -> Vec<String> {
        let lines = self.scenario.evals.iter().map(|(name, evaluation)| {
            let every = evaluation
                .every
                .map_or(String::new(), |every| format!(", every {every} steps"));
            format!(
                "{name}: {} episodes at step 0{every} and at the end",
                evaluation.episodes
            )
        });
        lines.collect()
    }

    fn prompts(&self) -> Vec<String> {
        let requests = self.scenario.example_requests();
        let turns = self.scenario.turns();
        let mut lines = Vec::new();
        for (role, _) in self
            .scenario
            .roles
            .iter()
            .filter(|(_, role)| role.policy.is_some())
        {
            lines.push(role.clone());
            let mut say = |label: &str, text: &str| {
                lines.push(format!("  {label}: {:.600}", text.replace('\n', "\n    ")))
            };
            match (
                requests.get(role),
                turns.iter().find(|turn| turn.role.as_ref() == Some(role)),
            ) {
                (Some(request), _) => {
                    request
                        .messages
                        .iter()
                        .for_each(|message| say(message.role, &message.content));
                    request
                        .choices
                        .iter()
                        .for_each(|choices| say("choices", &choices.join(" | ")));
                }
                (None, Some(turn)) => say(
                    "reached only after a real reply; its template is",
                    turn.prompt.as_deref().unwrap_or_default(),
                ),
                (None, None) => say("none", "it has no turn"),
            }
        }
        lines
    }
}

fn describe_program(program: &ProgramSettings) -> String {
    let env = program.env.iter().map(|name| format!(", and ${name}"));
    format!(
        "runs {:?} in {}, with your rights{}",
        program.command,
        program.folder.display(),
        env.collect::<String>()
    )
}
