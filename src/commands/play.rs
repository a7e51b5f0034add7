//! `coevo play`: a person at the terminal plays a role, or watches.

use std::cell::RefCell;
use std::io::{Write, stdin, stdout};
use std::path::PathBuf;

use clap::Args;
use coevo_engine::{Message, Outcome, Person, PlayOptions, Result, Scenario, play, printable};

use super::common::{CommonArgs, open_run_or_scenario};
use super::step::Step;
use crate::progress::Progress;

/// A task, a value or a function call is cut to this length.
const MAX_CHARS: usize = 600;

#[derive(Args)]
pub struct PlayArgs {
    /// A run folder, a TOML file or the name of a shipped scenario
    #[arg(value_name = "RUN")]
    run: PathBuf,
    /// The role that you play [default: none; you watch]
    #[arg(long = "as", value_name = "ROLE")]
    role: Option<String>,
    /// Use programs whose code has changed since the run
    #[arg(long)]
    allow_changed_code: bool,
    /// Step 0, a snapshot, a checkpoint or `best` [default: the last]
    #[arg(long, value_name = "N")]
    step: Option<Step>,
    #[command(flatten)]
    common: CommonArgs,
}

pub fn execute(args: PlayArgs, progress: &Progress) -> Result<String> {
    let (run, scenario) = open_run_or_scenario(&args.run, &args.common.set)?;
    let options = PlayOptions {
        run: run.as_ref(),
        step: Step::number(args.step, run.as_ref(), progress)?,
        role: args.role.as_deref(),
        device: &args.common.device,
        allow_changed_code: args.allow_changed_code,
    };
    let terminal = Terminal {
        is_watching: args.role.is_none(),
        calls: RefCell::default(),
    };
    play(&scenario, &options, &terminal, &progress.observer(None))?;
    Ok(String::new())
}

struct Terminal {
    is_watching: bool,
    /// Held back until the episode ends, because they can give away what a role must not see.
    calls: RefCell<Vec<String>>,
}

impl Person for Terminal {
    fn reply(&self, messages: &[Message], choices: Option<&[String]>) -> Option<String> {
        for Message { role, content, .. } in messages {
            print(&format!("[{role}] {content}\n"));
        }
        let Some(choices) = choices else {
            return prompt("you> ");
        };
        loop {
            let line = prompt(&format!("you ({})> ", choices.join(" | ")))?;
            let exact = choices.iter().find(|choice| **choice == line);
            let is_similar = |choice: &&String| choice.trim().eq_ignore_ascii_case(line.trim());
            if let Some(choice) = exact.or(choices.iter().find(is_similar)) {
                return Some(choice.clone());
            }
        }
    }

    fn called(&self, function: &str, arguments: &str, result: &str) {
        // The arguments come as a list, whose brackets are dropped.
        let arguments = shorten(&arguments[1..arguments.len() - 1]);
        let call = format!("{function}({arguments}) = {}", shorten(result));
        self.calls.borrow_mut().push(call);
    }

    fn ended(&self, outcome: &Outcome, scenario: &Scenario) -> bool {
        let task = shorten(&outcome.task.to_string());
        print(&format!("\n  task: {task}\n"));
        for turn in &outcome.turns {
            if self.is_watching
                && let Some(message) = turn.messages.last()
            {
                let content = shorten(&message.content);
                print(&format!("  [to {}] {content}\n", turn.role));
            }
            if let Some(transcript) = &turn.transcript {
                for Message {
                    role,
                    content,
                    extra,
                } in &transcript.messages
                {
                    let calls = extra
                        .as_ref()
                        .and_then(|extra| extra.get("tool_calls")?.as_array());
                    let calls = calls
                        .into_iter()
                        .flatten()
                        .map(|call| format!(" {}", call["function"]));
                    let text = shorten((content.clone() + &calls.collect::<String>()).trim());
                    print(&format!("    [{role}] {text}\n"));
                }
                transcript
                    .error
                    .iter()
                    .for_each(|error| print(&format!("    ({error})\n")));
            }
            let reward = match (turn.reward, turn.unscored) {
                (Some(reward), _) => format!("   (reward {reward:.2})"),
                (None, Some(_)) => "   (reward none)".to_owned(),
                (None, None) => String::new(),
            };
            print(&format!("  {}: {}{reward}\n", turn.role, turn.text));
        }
        for call in self.calls.take() {
            print(&format!("  call {call}\n"));
        }
        let names = scenario.value_names();
        for value in &outcome.values {
            let json = value
                .to_json()
                .map_or("missing".to_owned(), |json| json.to_string());
            print(&format!(
                "  let {} = {}\n",
                names[value.name],
                shorten(&json)
            ));
        }
        for (name, value) in scenario.metric_names().iter().zip(&outcome.metrics) {
            if let Some(value) = value {
                print(&format!("  {name} = {value:.2}\n"));
            }
        }
        if self.is_watching {
            print("\nEnter plays another episode, and Ctrl-D leaves.\n");
            return stdin().lines().next().is_some();
        }
        print("\nA new episode. Ctrl-D ends the game.\n");
        true
    }
}

fn print(text: &str) {
    let _ = write!(stdout(), "{}", printable(text)).and_then(|()| stdout().flush());
}

/// Prints `text` and reads a line. Returns `None` at the end of the input.
fn prompt(text: &str) -> Option<String> {
    print(text);
    stdin().lines().next()?.ok()
}

fn shorten(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
