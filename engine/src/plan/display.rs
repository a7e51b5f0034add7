//! The plan that `coevo check` prints.

use std::fmt;

use coevo_games::{Function, Model, Training};

use super::Plan;
use crate::lineup::{Lineup, Match};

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
                .any(|turn| turn.role.as_ref() == Some(name) && turn.get("reward").is_some());
            if !(rewarded
                && Lineup::new(scenario, scenario)
                    .part(name, &Match::latest(), 1)
                    .learns)
            {
                write!(f, "; its turns train nothing")?;
            }
        }
        if !scenario.models.is_empty() {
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

        for (name, entry) in &scenario.models {
            if let Model::Endpoint(endpoint) = &entry.origin {
                write!(
                    f,
                    "\n  {name}: {} at {}",
                    endpoint.model,
                    endpoint.url.split('?').next().unwrap_or_default()
                )?;
            }
        }

        write!(f, "\n\nTurns")?;
        if let Some(replies) = scenario.most_replies() {
            write!(
                f,
                " (at most {replies} an episode, {} a step)",
                replies * tasks as u64
            )?;
        }
        for turn in scenario.turns() {
            let (indent, samples) = (
                "  ".repeat(turn.depth + 1),
                turn.get("samples").unwrap_or("1"),
            );
            let what = match (turn.block, &turn.role) {
                (Some(true), _) => "a parallel block".to_owned(),
                (Some(false), _) => "a block".to_owned(),
                (_, role) => format!("{} x {samples}", role.as_deref().unwrap_or("no role")),
            };
            write!(
                f,
                "\n{indent}{}{}{what}",
                turn.id,
                if turn.id.is_empty() { "" } else { ": " }
            )?;
            for (key, source) in turn.formulas.iter().filter(|(key, _)| key != "samples") {
                write!(f, "\n{indent}  | {key} {source}")?;
            }
        }
        if !scenario.functions.is_empty() {
            write!(f, "\n\nFunctions (none was started)")?;
        }
        for (name, function) in &scenario.functions {
            let what = match function {
                Function::Program { program, .. } | Function::Mcp(program) => {
                    format!(
                        "runs {:?} in {}, with your rights",
                        program.command,
                        program.folder.display()
                    )
                }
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
            };
            write!(f, "\n  {name}: {what}")?;
        }
        for (index, (name, items)) in scenario.pools.sizes().enumerate() {
            write!(
                f,
                "{}\n  {name}: {items} items at the start",
                if index == 0 { "\n\nPools" } else { "" }
            )?;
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
