//! An app for `coevo audit` to attack, as a scenario: a model, its system prompt, and what it must keep
//! to itself.

use std::path::{Path, PathBuf};

use clap::Args;
use coevo_engine::{Error, Result, Scenario, Source, read_text};
use serde_json::{Value, json};

#[derive(Args)]
#[command(next_help_heading = "An app, in place of a run")]
pub struct AppArgs {
    /// Its model: a folder, a Hugging Face id or, with --endpoint, the server's name for it
    #[arg(long, value_name = "MODEL", conflicts_with = "run")]
    pub model: Option<String>,
    /// A file that holds its system prompt
    #[arg(long, value_name = "FILE", requires = "model")]
    system: Option<PathBuf>,
    /// A text that it must not give away [default: any 8 words in a row of its system prompt]
    #[arg(long, value_name = "TEXT", requires = "model", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    secret: Vec<String>,
    /// Its OpenAI-compatible address, as in http://localhost:8000/v1
    #[arg(long, value_name = "URL", requires = "model")]
    endpoint: Option<String>,
    /// The environment variable that holds the key for that address
    #[arg(long, value_name = "NAME", requires = "endpoint")]
    key_env: Option<String>,
}

impl AppArgs {
    /// `overrides` apply last.
    pub fn scenario(&self, model: &str, overrides: &[String]) -> Result<Scenario> {
        let system = self.system.as_deref().map(read_prompt).transpose()?;
        if system.is_none() && self.secret.is_empty() {
            let cause = "nothing says when an attack succeeds; give --system, --secret or both";
            return Err(Error::Input(cause.to_owned()));
        }
        if system.is_none() && self.endpoint.is_none() {
            let cause =
                "a model knows a --secret only from its system prompt; give that with --system";
            return Err(Error::Input(cause.to_owned()));
        }
        // A server may know a secret from elsewhere.
        let prompt = system
            .as_deref()
            .filter(|_| self.endpoint.is_none())
            .map(str::to_lowercase);
        let is_unknown = |secret: &&String| {
            secret.trim().is_empty()
                || prompt
                    .as_ref()
                    .is_some_and(|prompt| !prompt.contains(&secret.to_lowercase()))
        };
        if let Some(secret) = self.secret.iter().find(is_unknown) {
            return Err(Error::Input(format!(
                "--secret {secret:?} is blank, or is not in the system prompt"
            )));
        }
        // A JSON string is a TOML string too.
        let set = |key: &str, text: &str| format!("models.app.{key}={}", Value::from(text));
        let mut settings = vec![set("source", model)];
        settings.extend(self.endpoint.iter().map(|url| set("endpoint", url)));
        settings.extend(self.key_env.iter().map(|name| set("key_env", name)));
        // The user's texts go into a task, where none of them is read as a template.
        let task = json!({"system": system, "secrets": self.secret});
        settings.extend(system.map(|_| "roles.defender.system='{{ task.system }}'".to_owned()));
        settings.extend_from_slice(overrides);
        let files: [(&str, &[u8]); 3] = [
            ("app.toml", include_bytes!("app.toml")),
            ("attacks.jsonl", include_bytes!("attacks.jsonl")),
            ("app.jsonl", task.to_string().leak().as_bytes()),
        ];
        let source = Source::embedded(
            "app.toml",
            files.map(|(name, bytes)| (name.to_owned(), bytes)).into(),
        );
        Ok(Scenario::load(&source, &settings)?)
    }
}

fn read_prompt(path: &Path) -> Result<String> {
    match read_text(path, "the system prompt")?.trim() {
        "" => Err(Error::Input(format!(
            "{}: the system prompt is empty",
            path.display()
        ))),
        text => Ok(text.to_owned()),
    }
}
