//! A person at the terminal, playing a role.

use std::io::{Write, stdin, stdout};

use coevo_engine::{Person, printable};

pub struct Terminal;

fn say(text: &str) {
    let _ = write!(stdout(), "{}", printable(text)).and_then(|()| stdout().flush());
}

impl Person for Terminal {
    fn reply(
        &self,
        messages: &[(&'static str, String)],
        choices: Option<&[String]>,
    ) -> Option<String> {
        messages
            .iter()
            .for_each(|(role, content)| say(&format!("[{role}] {content}\n")));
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

    fn ended(&self, turns: &[(&str, &str, Option<f64>)], metrics: &[(String, f64)]) {
        say("\n");
        for (role, text, reward) in turns {
            say(&format!(
                "  {role}: {text}{}\n",
                reward.map_or(String::new(), |reward| format!("   (reward {reward:.2})"))
            ));
        }
        metrics
            .iter()
            .for_each(|(name, value)| say(&format!("  {name} = {value:.2}\n")));
        say("\nA new episode. Ctrl-D ends the game.\n");
    }
}
