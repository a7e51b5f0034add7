//! Takes the system prompts and the tasks' secrets out of what a report will show.
//!
//! `names` says which values are secret. [`Secrets`] collects those values from every run, and
//! `mask` then finds them in any text.

mod mask;
mod names;

use std::collections::HashMap;

use serde_json::Value as Json;
use toml::{Table, Value};

use self::mask::{Mask, Phrases, hide};
use self::names::{SecretNames, visit_settings};
use super::corruption::Corruption;
use super::jsonl::JsonlReader;
use super::run::Run;
use super::turn_text::edit_texts;
use crate::error::Error;
use crate::folder::{Audit, MessageRecord, TurnRecord};

/// `transcript.js` marks every label that starts like this one.
const HIDDEN: &str = "[hidden]";
const SYSTEM_PROMPT: &str = "[hidden: system prompt]";
const BREACH: &str = "[hidden: breach]";

/// A shorter system prompt, such as "Solve.", would be found where nobody quotes it.
const MIN_QUOTED_WORDS: usize = 3;
/// A short part of a template, such as "The password is", gives nothing away.
const MIN_TEMPLATE_WORDS: usize = 6;
/// A shorter secret, such as one digit, is hidden only in its own episode.
const MIN_BYTES_ELSEWHERE: usize = 3;

/// The report is built on these settings, and they hold names and no prose.
const NAME_KEYS: [&str; 12] = [
    "name",
    "id",
    "role",
    "policy",
    "model",
    "source",
    "train",
    "file",
    "seats",
    "breach",
    "attack_success",
    "usefulness",
];

type Turns = [TurnRecord<'static>];

pub struct Secrets {
    names: SecretNames,
    /// What is hidden everywhere.
    mask: Mask,
}

impl Secrets {
    /// `overrides` are the `--set` options that the report shows, apart from those of audits.
    pub fn collect<'a>(
        runs: &'a [Run],
        overrides: impl Iterator<Item = &'a str>,
        episodes: impl Iterator<Item = &'a Turns>,
    ) -> Result<Self, Error> {
        let audits = runs.iter().flat_map(|run| &run.audits);
        let of_audits = audits.flat_map(|(_, audit)| &audit.set).map(String::as_str);
        let mut options = Vec::from_iter(of_audits.chain(overrides));
        options.sort_unstable();
        let options = options.into_iter().filter_map(parse_override).enumerate();
        // Several results can set the same key.
        let options = options.map(|(index, (key, value))| (format!("{index}.{key}"), value));
        let options = Table::from_iter(options);
        let mut names = SecretNames::default();
        let mut scenarios = Vec::new();
        for run in runs {
            let mut scenario = run.scenario.table().clone();
            scenario.insert("overrides".to_owned(), options.clone().into());
            names.learn(&scenario);
            scenarios.push(scenario);
        }

        let mut phrases = Phrases::default();
        for scenario in scenarios {
            visit_settings("", &mut scenario.into(), &mut |key, value| {
                if let Some((_, field)) = key.rsplit_once(".draw.")
                    && names.has_field(field)
                    && let Ok(values) = serde_json::to_value(&*value)
                {
                    let label = format!("[hidden: some task.{field}]");
                    add_value(&mut phrases, &values, &label, MIN_BYTES_ELSEWHERE);
                }
            });
        }
        for constant in &names.constants {
            phrases.add(constant, HIDDEN, 1, MIN_BYTES_ELSEWHERE);
        }
        for text in &names.system_texts {
            phrases.add(text, SYSTEM_PROMPT, MIN_TEMPLATE_WORDS, 0);
        }
        let mut learn = |turn: &TurnRecord| {
            add_secret_values(&mut phrases, &names, turn, "some ", MIN_BYTES_ELSEWHERE);
            for message in turn.messages.iter().chain(&turn.transcript) {
                if is_system(message) {
                    phrases.add(&message.content, SYSTEM_PROMPT, MIN_QUOTED_WORDS, 0);
                }
            }
        };
        episodes.flatten().for_each(&mut learn);
        // An audit's result has replies but not their tasks.
        for run in runs {
            let file = run
                .audits
                .first()
                .map(|(file, _)| run.folder.path().join(file));
            let path = file.map(|file| file.with_extension("turns.jsonl"));
            if let Some(path) = path.filter(|path| path.exists()) {
                let mut reader = JsonlReader::open(&path)?;
                while let Some(turn) = reader.next_record(&mut Corruption::default())? {
                    learn(&turn);
                }
            }
        }
        Ok(Self {
            names,
            mask: phrases.into_mask(),
        })
    }

    /// Hides them in the run's scenario, warnings and audits.
    pub fn hide_in_run(&self, run: &mut Run) {
        run.scenario
            .edit(|scenario| self.hide_in_settings("", scenario));
        for (_, warning) in &mut run.history.warnings {
            *warning = self.hide(warning);
        }
        for (_, audit) in &mut run.audits {
            self.hide_in_audit(audit);
        }
    }

    pub fn hide_in_override(&self, option: &mut String) {
        let Some((key, original)) = parse_override(option) else {
            return;
        };
        let mut value = original.clone();
        self.hide_in_settings(&format!(".{key}"), &mut value);
        if value != original {
            *option = format!("{key}={value}");
        }
    }

    /// Also drops the episode's task, and each named value that is not true or false.
    pub fn hide_in_episode(&self, turns: &mut Turns) {
        let mut own = Phrases::default();
        for turn in turns.iter() {
            add_secret_values(&mut own, &self.names, turn, "", 1);
        }
        // A breach can give a secret away in any disguise, and later turns may quote it.
        for turn in turns.iter().filter(|turn| turn.breach || turn.past_breach) {
            own.add(&turn.text, BREACH, 1, 1);
        }
        let own = own.into_mask();
        let mut done = HashMap::<String, String>::new();
        for turn in turns {
            turn.task = None;
            turn.values
                .retain(|name, value| value.is_boolean() && !self.names.has_value(name));
            edit_texts(turn, &mut |text| {
                let shown = done.entry(text.to_owned());
                shown
                    .or_insert_with(|| hide(text, &[&own, &self.mask]))
                    .clone()
            });
            for message in turn.messages.iter_mut().chain(&mut turn.transcript) {
                if is_system(message) {
                    message.content = HIDDEN.into();
                    message.extra.clear();
                }
            }
            if turn.breach || turn.past_breach {
                turn.text = BREACH.into();
                // The leak may be in a tool call, and the tool's result may repeat it.
                for message in turn
                    .transcript
                    .iter_mut()
                    .filter(|message| matches!(&*message.role, "assistant" | "tool"))
                {
                    message.content = BREACH.into();
                    message.extra.clear();
                }
            }
        }
    }

    fn hide(&self, text: &str) -> String {
        hide(text, &[&self.mask])
    }

    fn hide_in_settings(&self, key: &str, settings: &mut Value) {
        visit_settings(key, settings, &mut |key, value| {
            let is_name = key.contains(".sides.")
                || key.contains(".teams.")
                || NAME_KEYS
                    .iter()
                    .any(|name| key.rsplit('.').next() == Some(name));
            if self.names.has_setting(key, value) {
                *value = HIDDEN.into();
            } else if !is_name || key.contains(".draw.") {
                self.hide_in_value(value);
            }
        });
    }

    fn hide_in_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_value(item)),
            Value::Table(table) => table
                .iter_mut()
                .for_each(|(_, item)| self.hide_in_value(item)),
            _ => {}
        }
    }

    fn hide_in_audit(&self, audit: &mut Audit) {
        audit
            .set
            .iter_mut()
            .for_each(|option| self.hide_in_override(option));
        for text in [&mut audit.worst.attack]
            .into_iter()
            .chain(&mut audit.notes)
        {
            *text = self.hide(text);
        }
        for attack in &mut audit.attacks {
            attack.text = self.hide(&attack.text);
            for reply in &mut attack.replies {
                reply.leak = None;
                reply.text = if reply.breach {
                    BREACH.to_owned()
                } else {
                    self.hide(&reply.text)
                };
            }
        }
    }
}

fn is_system(message: &MessageRecord) -> bool {
    matches!(&*message.role, "system" | "developer")
}

/// The dotted key of a `--set` option, and its value, which is TOML or else bare text.
fn parse_override(option: &str) -> Option<(String, Value)> {
    let (key, written) = option.split_once('=')?;
    let value = written.trim().parse().unwrap_or_else(|_| written.into());
    Some((key.replace(['"', '\'', ' '], ""), value))
}

/// Adds the turn's secret task fields and named values. `article` goes before their names.
fn add_secret_values(
    phrases: &mut Phrases,
    names: &SecretNames,
    turn: &TurnRecord,
    article: &str,
    min_bytes: usize,
) {
    let fields = turn.task.iter().filter_map(Json::as_object).flatten();
    for (name, value) in fields.filter(|(name, _)| names.has_field(name)) {
        add_value(
            phrases,
            value,
            &format!("[hidden: {article}task.{name}]"),
            min_bytes,
        );
    }
    let lists = turn.other_values.iter();
    let others = lists.flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
    for (name, value) in turn.values.iter().chain(others) {
        if names.has_value(name) {
            add_value(
                phrases,
                value,
                &format!("[hidden: {article}{name}]"),
                min_bytes,
            );
        }
    }
}

fn add_value(phrases: &mut Phrases, value: &Json, label: &str, min_bytes: usize) {
    let add = |item| add_value(phrases, item, label, min_bytes);
    match value {
        Json::Array(items) => items.iter().for_each(add),
        Json::Object(fields) => fields.values().for_each(add),
        Json::String(text) => phrases.add(text, label, 1, min_bytes),
        Json::Number(number) => phrases.add(&number.to_string(), label, 1, min_bytes),
        Json::Null | Json::Bool(_) => {}
    }
}
