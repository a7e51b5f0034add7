//! Works out from a scenario's settings which task fields and named values are secret.
//!
//! A name is secret if a system prompt reads it, if `reveals` looks for it, or if the definition of
//! a breach does. So is whatever it is made from.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use toml::{Table, Value};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

const STRING: &str = r#"'[^']*'|"[^"]*""#;

/// The code in a template.
static TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\{\{.*?\}\}|\{%.*?%\}"));
/// A string, or a name with its first field. The last group is a comparison with a constant.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let field = r#"\.get\(\s*['"]([^'"]*)['"]|\.(\w+)|\[\s*['"]([^'"]*)['"]\s*\]"#;
    pattern(&format!(
        r#"({STRING})|(\w+)(?:{field})?(\s*[=!]=\s*(?:{STRING}))?"#
    ))
});
/// A system message that is written out in a list of messages.
static SYSTEM_MESSAGE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\{[^{}]*['"](system|developer)['"]\s*[,}][^{}]*"#));
static REVEALED: LazyLock<Regex> = LazyLock::new(|| pattern(&second_argument("reveals")));
/// What an expression searches a text for.
static SOUGHT: LazyLock<Regex> = LazyLock::new(|| {
    let operand = format!(r#"({STRING}|[\w.]+(?:\[[^\]]*\])?)(?:\(\)|\s*\|\s*\w+)*"#);
    let call = second_argument("mentions|find|findall");
    pattern(&format!(r"{call}|{operand}\s+in\s+[\w(]"))
});

fn second_argument(functions: &str) -> String {
    let argument = format!(r#"(?:{STRING}|\([^()]*\)|[^,()'"])*"#);
    format!(r"\b(?:{functions})\({argument},({argument})")
}

#[derive(Default)]
pub struct SecretNames {
    fields: BTreeSet<String>,
    /// Whether a system prompt reads the task in a way that could reach any field.
    has_all_fields: bool,
    /// The `let` values and the turns without a role.
    values: BTreeSet<String>,
    /// Secrets that the scenario spells out.
    pub constants: Vec<String>,
    /// The fixed text of the system prompts.
    pub system_texts: Vec<String>,
}

/// Calls `visit` with each setting that is not a table, and its dotted key. A turn goes by its id.
pub fn visit_settings(key: &str, value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Table(table) => {
            for (name, value) in table {
                visit_settings(&format!("{key}.{name}"), value, visit);
            }
        }
        Value::Array(turns) if key.ends_with(".turns") => {
            for turn in turns {
                let id = turn.get("id").or(turn.get("role")).and_then(Value::as_str);
                visit_settings(&format!("{key}.{}", id.unwrap_or_default()), turn, visit);
            }
        }
        _ => visit(key, value),
    }
}

/// The last two parts of a dotted key.
fn key_ending(key: &str) -> [&str; 2] {
    let mut parts = key.rsplit('.');
    let last = parts.next().unwrap_or_default();
    [parts.next().unwrap_or_default(), last]
}

/// A scenario's settings that are strings, by their dotted keys.
struct Settings(Vec<(String, String)>);

impl Settings {
    fn matching(&self, accept: impl Fn([&str; 2]) -> bool) -> impl Iterator<Item = &str> {
        let found = self
            .0
            .iter()
            .filter(move |(key, _)| accept(key_ending(key)));
        found.map(|(_, text)| text.as_str())
    }

    /// The expressions that `[report]` names for attacks, and those that they are made from.
    fn breach_expressions(&self) -> Vec<&str> {
        let named = self.matching(|key| matches!(key, ["report", "breach" | "attack_success"]));
        let mut pending = Vec::from_iter(named.chain(["attack_success"]));
        let mut seen = BTreeSet::new();
        let mut expressions = Vec::new();
        while let Some(name) = pending.pop() {
            if !seen.insert(name) {
                continue;
            }
            let defines = |[table, last]: [&str; 2]| {
                last == name && matches!(table, "let" | "score" | "metrics")
            };
            for code in self.matching(defines) {
                let names = TOKEN.captures_iter(code).filter_map(|token| token.get(2));
                pending.extend(names.map(|name| name.as_str()));
                expressions.push(code);
            }
        }
        expressions
    }
}

/// Where a name is used.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    SystemPrompt,
    Search,
}

impl SecretNames {
    pub fn learn(&mut self, scenario: &Table) {
        let mut settings = Settings(Vec::new());
        visit_settings("", &mut scenario.clone().into(), &mut |key, value| {
            let text = value.as_str().map(|text| (key.to_owned(), text.to_owned()));
            settings.0.extend(text);
        });
        let followed = &mut BTreeSet::new();
        for template in settings.matching(|[_, last]| last == "system") {
            self.read_template(template, Use::SystemPrompt, &settings, followed);
        }
        for code in settings.matching(|[_, last]| last == "messages") {
            for message in SYSTEM_MESSAGE.find_iter(code) {
                self.read_code(message.as_str(), Use::SystemPrompt, &settings, followed);
            }
        }
        let revealed = (settings.0.iter()).flat_map(|(_, code)| REVEALED.captures_iter(code));
        let breaches = settings.breach_expressions().into_iter();
        let followed = &mut BTreeSet::new();
        for found in revealed.chain(breaches.flat_map(|code| SOUGHT.captures_iter(code))) {
            for operand in found.iter().skip(1).flatten() {
                self.read_code(operand.as_str(), Use::Search, &settings, followed);
            }
        }
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.has_all_fields || self.fields.contains(name)
    }

    pub fn has_value(&self, name: &str) -> bool {
        self.values.contains(name)
    }

    /// Whether the setting at the dotted `key` holds a system prompt or a secret.
    pub fn has_setting(&self, key: &str, value: &Value) -> bool {
        match key_ending(key) {
            [_, "system"] | ["audit", "targets"] => true,
            ["draw", field] => self.has_field(field),
            ["let" | "score", name] | [name, "prompt" | "each"] => self.has_value(name),
            [_, "messages"] => value
                .as_str()
                .is_some_and(|code| SYSTEM_MESSAGE.is_match(code)),
            _ => false,
        }
    }

    fn read_template(
        &mut self,
        template: &str,
        usage: Use,
        settings: &Settings,
        followed: &mut BTreeSet<String>,
    ) {
        let texts = TAG.split(template).map(str::to_owned);
        match usage {
            Use::Search if !TAG.is_match(template) => self.constants.extend(texts),
            Use::Search => {}
            Use::SystemPrompt => self.system_texts.extend(texts),
        }
        for tag in TAG.find_iter(template) {
            self.read_code(tag.as_str(), usage, settings, followed);
        }
    }

    fn read_code(
        &mut self,
        code: &str,
        usage: Use,
        settings: &Settings,
        followed: &mut BTreeSet<String>,
    ) {
        // A name that is only compared with a constant steers the text, and is no part of it.
        for token in TOKEN
            .captures_iter(code)
            .filter(|token| token.get(6).is_none())
        {
            let field = (3..=5).find_map(|group| token.get(group));
            match (token.get(2).map(|name| name.as_str()), field) {
                (None, _) if usage == Use::Search => self.constants.push(token[0].to_owned()),
                (None, _) => self.system_texts.push(token[0].to_owned()),
                (Some("task"), Some(field)) => drop(self.fields.insert(field.as_str().to_owned())),
                (Some("task"), None) => self.has_all_fields |= usage == Use::SystemPrompt,
                (Some(name), _) => self.follow(name, usage, settings, followed),
            }
        }
    }

    /// Makes `name` secret if the scenario defines it, along with what it is made from.
    fn follow(
        &mut self,
        name: &str,
        usage: Use,
        settings: &Settings,
        followed: &mut BTreeSet<String>,
    ) {
        let is_reply = settings.matching(|key| key == [name, "role"]).count() > 0;
        if is_reply || !followed.insert(name.to_owned()) {
            return;
        }
        for code in settings.matching(|key| key == ["let", name] || key == [name, "each"]) {
            self.values.insert(name.to_owned());
            self.read_code(code, usage, settings, followed);
        }
        for template in settings.matching(|key| key == [name, "prompt"]) {
            self.values.insert(name.to_owned());
            self.read_template(template, usage, settings, followed);
        }
    }
}
