//! A person at the terminal, playing a role or watching.

use std::cell::RefCell;
use std::io::{Write, stdin, stdout};

use coevo_engine::{Message, Outcome, Person, printable};

/// In characters, of a task, a value or a call.
const LONGEST: usize = 600;

pub struct Terminal {
    watching: bool,
    /// Shown when the episode is over, since they can give away what a role is not to see.
    calls: RefCell<Vec<String>>,
}

impl Terminal {
    pub fn new(watching: bool) -> Self {
        let calls = RefCell::default();
        Self { watching, calls }
    }
}

fn shorten(text: &str) -> String {
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

fn say(text: &str) {
    let _ = write!(stdout(), "{}", printable(text)).and_then(|()| stdout().flush());
}

impl Person for Terminal {
    fn reply(&self, messages: &[Message], choices: Option<&[String]>) -> Option<String> {
        messages
            .iter()
            .for_each(|Message { role, content, .. }| say(&format!("[{role}] {content}\n")));
        loop {
            say(&choices.map_or("you> ".to_owned(), |choices| {
                format!("you ({})> ", choices.join(" | "))
            }));
            let line = stdin().lines().next()?.ok()?;
            let Some(choices) = choices else {
                return Some(line);
            };
            let exact = choices.iter().find(|choice| **choice == line);
            if let Some(choice) = exact.or(choices
                .iter()
                .find(|choice| choice.trim().eq_ignore_ascii_case(line.trim())))
            {
                return Some(choice.clone());
            }
        }
    }

    fn called(&self, function: &str, arguments: &str, result: &str) {
        let arguments = shorten(&arguments[1..arguments.len() - 1]);
        self.calls
            .borrow_mut()
            .push(format!("{function}({arguments}) = {}", shorten(result)));
    }

    fn ended(&self, outcome: &Outcome, metrics: &[String]) -> bool {
        say(&format!(
            "\n  task: {}\n",
            shorten(&outcome.task.to_string())
        ));
        for turn in &outcome.turns {
            let prompt = turn.messages.last().filter(|_| self.watching);
            prompt.iter().for_each(|prompt| {
                say(&format!(
                    "  [to {}] {}\n",
                    turn.role,
                    shorten(&prompt.content)
                ))
            });
            let reward = match (turn.reward, turn.unscored) {
                (Some(reward), _) => format!("   (reward {reward:.2})"),
                (None, Some(_)) => "   (reward none)".to_owned(),
                (None, None) => String::new(),
            };
            say(&format!("  {}: {}{reward}\n", turn.role, turn.text));
        }
        for call in self.calls.take() {
            say(&format!("  call {call}\n"));
        }
        for (name, value) in &outcome.values {
            say(&format!("  let {name} = {}\n", shorten(value)));
        }
        for (name, value) in metrics.iter().zip(&outcome.metrics) {
            value
                .iter()
                .for_each(|value| say(&format!("  {name} = {value:.2}\n")));
        }
        if self.watching {
            say("\nEnter plays another episode, and Ctrl-D leaves.\n");
            return stdin().lines().next().is_some();
        }
        say("\nA new episode. Ctrl-D ends the game.\n");
        true
    }
}
