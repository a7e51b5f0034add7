//! Who plays whom in an evaluation and in training, in words.

use indexmap::IndexMap;
use minijinja::{Environment, context};
use toml::Value;

use crate::outline::{Outline, flatten};
use crate::text::{list, shorten};

/// Of an override's value. The scenario has the whole.
const MOST_CHARS: usize = 60;

pub struct Lineup<'a> {
    outline: &'a Outline,
    name: &'a str,
    /// `None` for figures that the scenario's `evals` do not name.
    evaluation: Option<&'a Value>,
    /// By dotted key.
    overrides: IndexMap<String, String>,
}

impl<'a> Lineup<'a> {
    pub fn of(outline: &'a Outline, name: &'a str) -> Self {
        let evaluation = outline.value(&["evals", name]);
        let mut overrides = IndexMap::new();
        let set = evaluation.and_then(|evaluation| evaluation.get("set")?.as_table());
        for (key, value) in set.into_iter().flatten() {
            flatten(key.clone(), value, &mut overrides);
        }
        Self {
            outline,
            name,
            evaluation,
            overrides,
        }
    }

    /// The players and their tasks, and then any overrides.
    pub fn sentences(&self) -> Vec<String> {
        let overrides: Vec<_> = (self.overrides.iter())
            .map(|(key, value)| format!("{key} = {}", shorten(value, MOST_CHARS)))
            .collect();
        let overrides =
            (!overrides.is_empty()).then(|| format!("Overrides: {}.", overrides.join(", ")));
        self.players().into_iter().chain(overrides).collect()
    }

    pub fn players(&self) -> Option<String> {
        if self.evaluation.is_none() {
            let exact = "The latest weights, or the league's Nash mixture, against a best \
                         response. Computed exactly, so there is no interval.";
            return (self.name == "exact").then(|| exact.to_owned());
        }
        let (playing, absent): (Vec<_>, Vec<_>) =
            self.roles().into_iter().partition(|role| self.plays(role));
        let mut sides = [const { Vec::new() }; 3];
        for role in playing {
            sides[self.side(role)].push(format!("{role} ({})", self.player(role)));
        }
        let players = match &sides {
            [first, second, _] if first.is_empty() || second.is_empty() => list(&sides.concat()),
            [first, second, others] => {
                let with = if others.is_empty() { "" } else { ", with " };
                let [first, second, others] = [first, second, others].map(|side| list(side));
                format!("{first} against {second}{with}{others}")
            }
        };
        let absent = match absent.len() {
            0 => String::new(),
            1 => format!("; {} has no turn", absent[0]),
            _ => format!("; {} have no turn", list(&absent)),
        };
        (!players.is_empty()).then(|| format!("Played by {players}, on {}{absent}.", self.tasks()))
    }

    /// Each role whose player is not the one that it has in training, with the one that it has here.
    pub fn replaced(&self) -> Vec<(&str, String)> {
        let roles = self.roles().into_iter().filter(|role| {
            self.plays(role) && self.policy(role) != self.outline.text(&["roles", role, "policy"])
        });
        roles.map(|role| (role, self.player(role))).collect()
    }

    fn roles(&self) -> Vec<&str> {
        let added = self.overrides.keys().filter_map(|key| {
            let (role, field) = key.strip_prefix("roles.")?.split_once('.')?;
            matches!(field, "policy" | "script").then_some(role)
        });
        let all = self.outline.roles.keys().map(String::as_str).chain(added);
        Vec::from_iter(indexmap::IndexSet::<_>::from_iter(all))
    }

    fn policy(&self, role: &str) -> Option<&str> {
        let set = |field: &str| self.overrides.get(&format!("roles.{role}.{field}"));
        match (set("policy"), set("script")) {
            (Some(policy), _) => Some(policy),
            (None, Some(_)) => None,
            (None, None) => self.outline.text(&["roles", role, "policy"]),
        }
    }

    fn player(&self, role: &str) -> String {
        let outline = self.outline;
        let Some(policy) = self.policy(role) else {
            return "a script".to_owned();
        };
        let setting = |key| outline.text(&["policies", policy, key]);
        let model = setting("model").unwrap_or_default();
        let exchanged = outline.value(&["train", "exchange"]).is_some()
            && outline.text(&["roles", role, "policy"]) == Some(policy);
        if outline.value(&["models", model, "endpoint"]).is_some() {
            format!("policy {policy}, on a server")
        } else if setting("train") == Some("frozen") {
            format!("policy {policy}, frozen at its starting weights")
        } else if exchanged {
            "the latest weights of its policy at that step".to_owned()
        } else {
            format!("policy {policy}, latest weights")
        }
    }

    /// 2 for a role on neither side.
    fn side(&self, role: &str) -> usize {
        let sides = self.outline.value(&["league", "sides"]);
        let mut sides = sides
            .and_then(Value::as_table)
            .into_iter()
            .flatten()
            .take(2);
        let has = |roles: &Value| {
            (roles.as_array().into_iter().flatten()).any(|name| name.as_str() == Some(role))
        };
        sides.position(|(_, roles)| has(roles)).unwrap_or(2)
    }

    fn own_tasks(&self) -> Option<&Value> {
        self.evaluation?.get("tasks")
    }

    fn tasks(&self) -> String {
        let file = self.own_tasks().and_then(|tasks| tasks.get("file"));
        match file.and_then(Value::as_str) {
            Some(file) => format!("the tasks of {}", file.rsplit('/').next().unwrap_or(file)),
            None if self.own_tasks().is_some() || self.overrides_any("tasks") => {
                "tasks of its own".to_owned()
            }
            None => "the training tasks".to_owned(),
        }
    }

    fn overrides_any(&self, table: &str) -> bool {
        (self.overrides.keys()).any(|key| key.split('.').next() == Some(table))
    }

    /// False only where the settings rule out every turn of the role.
    fn plays(&self, role: &str) -> bool {
        let recast = (self.overrides.keys())
            .any(|key| key.starts_with("turns") && key.ends_with(".role") || key == "turns");
        let Some(turns) = self.outline.value(&["turns"]) else {
            return true;
        };
        recast || self.outline.value(&["game"]).is_some() || self.has_turn(role, turns)
    }

    fn has_turn(&self, role: &str, turns: &Value) -> bool {
        turns.as_array().into_iter().flatten().any(|turn| {
            let id = turn.get("id").and_then(Value::as_str).unwrap_or_default();
            let ending = format!(".{id}.when");
            let set = self
                .overrides
                .iter()
                .find(|(key, _)| key.ends_with(&ending));
            let never = match (set, turn.get("when")) {
                (Some((_, when)), _) | (None, Some(Value::String(when))) => self.never(when),
                (None, when) => when == Some(&Value::Boolean(false)),
            };
            let own = turn.get("role").and_then(Value::as_str) == Some(role);
            !never && (own || (turn.get("turns")).is_some_and(|block| self.has_turn(role, block)))
        })
    }

    /// Whether `when` is a chain of `and` with a part that no value of a drawn field satisfies.
    fn never(&self, when: &str) -> bool {
        let mut words = when.split(|c: char| !c.is_alphanumeric() && c != '_');
        if words.any(|word| matches!(word, "or" | "if")) || when.contains('(') {
            return false;
        }
        let tasks = self.own_tasks().or(self.outline.value(&["tasks"]));
        let tasks = tasks.filter(|_| !self.overrides_any("tasks"));
        let mut environment = Environment::empty();
        environment.set_fuel(Some(1000));
        let fails = |part: &str| {
            // Arithmetic could build a text of any size.
            let comparison = part.contains("==") || part.contains("!=") || part.contains(" in ");
            if part.len() > 200 || part.contains(['*', '~', '%']) || !comparison {
                return Some(part.trim() == "false");
            }
            let expression = environment.compile_expression_owned(part.to_owned()).ok()?;
            let names = Vec::from_iter(expression.undeclared_variables(true));
            let [name] = &names[..] else { return None };
            let field = name.strip_prefix("task.")?;
            let values = tasks?.get("draw")?.get(field)?.as_array()?;
            Some(values.iter().all(|value| {
                let task = minijinja::value::Serde(IndexMap::from([(field, value)]));
                let result = expression.eval(context! { task });
                result.is_ok_and(|result| !result.is_true())
            }))
        };
        when.split(" and ").any(|part| fails(part) == Some(true))
    }
}

/// Whom the figures of training are measured against.
pub fn in_training(outline: &Outline) -> &'static str {
    if outline.meets_past_opponents() {
        "Means over those steps, in which each side also met the other's past snapshots and any \
         fixed opponents. They move with the opponent."
    } else {
        "Means over those steps. They move with the opponent."
    }
}
