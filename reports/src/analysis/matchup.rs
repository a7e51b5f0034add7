//! Describes in words who plays whom, in an evaluation and in training.

use indexmap::{IndexMap, IndexSet};
use minijinja::{Environment, context};
use toml::Value;

use crate::load::{ScenarioFile, flatten};
use crate::text::{list, shorten};

/// An override's value is cut to this length. The report's copy of the scenario has all of it.
const MAX_VALUE_CHARS: usize = 60;

/// Says whom the metrics of training are measured against.
pub fn describe_training(scenario: &ScenarioFile) -> &'static str {
    if scenario.has_past_opponents() && scenario.has_more_sides() {
        "Means over those steps, in which each side also met the others' past snapshots and any \
         fixed opponents. They move with the opponents."
    } else if scenario.has_past_opponents() {
        "Means over those steps, in which each side also met the other's past snapshots and any \
         fixed opponents. They move with the opponent."
    } else {
        "Means over those steps. They move with the opponent."
    }
}

/// The players and the tasks of one evaluation.
pub struct Matchup<'a> {
    scenario: &'a ScenarioFile,
    name: &'a str,
    /// The evaluation's table, or `None` if the scenario's `evals` do not have it.
    evaluation: Option<&'a Value>,
    /// The evaluation's `set`, by dotted key.
    overrides: IndexMap<String, String>,
}

impl<'a> Matchup<'a> {
    pub fn new(scenario: &'a ScenarioFile, name: &'a str) -> Self {
        let evaluation = scenario.value(&["evals", name]);
        let set = evaluation.and_then(|evaluation| evaluation.get("set")?.as_table());
        Self {
            scenario,
            name,
            evaluation,
            overrides: set.map(flatten).unwrap_or_default(),
        }
    }

    /// A sentence on the players and their tasks, and one on the overrides if there are any.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::from_iter(self.describe_players());
        if !self.overrides.is_empty() {
            let overrides: Vec<_> = self
                .overrides
                .iter()
                .map(|(key, value)| format!("{key} = {}", shorten(value, MAX_VALUE_CHARS)))
                .collect();
            sentences.push(format!("Overrides: {}.", overrides.join(", ")));
        }
        sentences
    }

    pub fn describe_players(&self) -> Option<String> {
        if self.evaluation.is_none() {
            let exact = "The latest weights, or the league's Nash mixture, against a best \
                         response. Computed exactly, so there is no interval.";
            return (self.name == "exact").then(|| exact.to_owned());
        }
        let (playing, absent): (Vec<_>, Vec<_>) =
            self.roles().into_iter().partition(|role| self.plays(role));
        if playing.is_empty() {
            return None;
        }
        let on_team = |team: Option<&str>| -> Vec<String> {
            playing
                .iter()
                .filter(|role| self.team(role) == team)
                .map(|role| format!("{role} ({})", self.describe_player(role)))
                .collect()
        };
        let sides = self.scenario.entries(&["league", "sides"]);
        let teams = IndexSet::<_>::from_iter(sides.map(|(side, _)| self.scenario.team_of(side)));
        let mut teams = Vec::from_iter(teams.into_iter().map(Some).map(on_team));
        teams.retain(|players| !players.is_empty());
        let rivals = Vec::from_iter(teams.iter().map(|players| list(players))).join(" against ");
        let others = on_team(None);
        let players = if teams.len() < 2 {
            list(&[teams.concat(), others].concat())
        } else if others.is_empty() {
            rivals
        } else {
            format!("{rivals}, with {}", list(&others))
        };
        let absent = match absent.len() {
            0 => String::new(),
            1 => format!("; {} has no turn", absent[0]),
            _ => format!("; {} have no turn", list(&absent)),
        };
        let tasks = self.describe_tasks();
        Some(format!("Played by {players}, on {tasks}{absent}."))
    }

    /// A phrase for each role that has another player here than it has in training.
    pub fn substitutions(&self) -> Vec<String> {
        self.roles()
            .into_iter()
            .filter(|role| self.plays(role) && self.policy(role) != self.training_policy(role))
            .map(|role| format!("`{role}` is {}", self.describe_player(role)))
            .collect()
    }

    /// The scenario's roles, and those that the overrides add.
    fn roles(&self) -> IndexSet<&str> {
        let added = self.overrides.keys().filter_map(|key| {
            let (role, field) = key.strip_prefix("roles.")?.split_once('.')?;
            matches!(field, "policy" | "script").then_some(role)
        });
        let declared = self.scenario.roles.keys().map(String::as_str);
        declared.chain(added).collect()
    }

    fn training_policy(&self, role: &str) -> Option<&str> {
        self.scenario.text(&["roles", role, "policy"])
    }

    /// The role's policy in this evaluation, or `None` if it is scripted.
    fn policy(&self, role: &str) -> Option<&str> {
        let overridden = |field: &str| self.overrides.get(&format!("roles.{role}.{field}"));
        if let Some(policy) = overridden("policy") {
            Some(policy)
        } else if overridden("script").is_some() {
            None
        } else {
            self.training_policy(role)
        }
    }

    fn describe_player(&self, role: &str) -> String {
        let scenario = self.scenario;
        let Some(policy) = self.policy(role) else {
            return "a script".to_owned();
        };
        let setting = |key| scenario.text(&["policies", policy, key]);
        let model = setting("model").unwrap_or_default();
        let is_exchanged = scenario.value(&["train", "exchange"]).is_some()
            && self.training_policy(role) == Some(policy);
        if scenario.value(&["models", model, "endpoint"]).is_some() {
            format!("policy {policy}, on a server")
        } else if setting("train") == Some("frozen") {
            format!("policy {policy}, frozen at its starting weights")
        } else if self.is_frozen(role) {
            format!("policy {policy}, frozen at step 0")
        } else if is_exchanged {
            "the latest weights of its policy at that step".to_owned()
        } else {
            format!("policy {policy}, latest weights")
        }
    }

    fn is_frozen(&self, role: &str) -> bool {
        let frozen = self.scenario.value(&["roles", role, "frozen"]);
        let set = self.evaluation.and_then(|evaluation| evaluation.get("set"));
        let own = set.and_then(|set| match set.get(format!("roles.{role}")) {
            Some(whole) => Some(whole.get("frozen")),
            None => set.get(format!("roles.{role}.frozen")).map(Some),
        });
        own.unwrap_or(frozen).and_then(Value::as_bool) == Some(true)
    }

    /// The role's team in the league, if it is on a side.
    fn team(&self, role: &str) -> Option<&str> {
        let mut sides = self.scenario.entries(&["league", "sides"]);
        let (side, _) =
            sides.find(|(_, roles)| items(roles).any(|name| name.as_str() == Some(role)))?;
        Some(self.scenario.team_of(side))
    }

    fn eval_tasks(&self) -> Option<&Value> {
        self.evaluation?.get("tasks")
    }

    fn overrides_tasks(&self) -> bool {
        let mut keys = self.overrides.keys();
        keys.any(|key| key.split('.').next() == Some("tasks"))
    }

    fn describe_tasks(&self) -> String {
        let file = self.eval_tasks().and_then(|tasks| tasks.get("file"));
        match file.and_then(Value::as_str) {
            Some(file) => format!("the tasks of {}", file.rsplit('/').next().unwrap_or(file)),
            None if self.eval_tasks().is_some() || self.overrides_tasks() => {
                "tasks of its own".to_owned()
            }
            None => "the training tasks".to_owned(),
        }
    }

    /// Returns false only if the settings rule out every turn of the role.
    fn plays(&self, role: &str) -> bool {
        let Some(turns) = self.scenario.value(&["turns"]) else {
            return true;
        };
        let reassigns_turns = self
            .overrides
            .keys()
            .any(|key| key == "turns" || (key.starts_with("turns") && key.ends_with(".role")));
        reassigns_turns || self.scenario.value(&["game"]).is_some() || self.has_turn(role, turns)
    }

    fn has_turn(&self, role: &str, turns: &Value) -> bool {
        let mut reachable = items(turns).filter(|turn| !self.is_always_skipped(turn));
        reachable.any(|turn| {
            turn.get("role").and_then(Value::as_str) == Some(role)
                || turn
                    .get("turns")
                    .is_some_and(|block| self.has_turn(role, block))
        })
    }

    fn is_always_skipped(&self, turn: &Value) -> bool {
        let id = turn.get("id").and_then(Value::as_str).unwrap_or_default();
        let suffix = format!(".{id}.when");
        if let Some((_, when)) = self
            .overrides
            .iter()
            .find(|(key, _)| key.ends_with(&suffix))
        {
            return self.is_always_false(when);
        }
        match turn.get("when") {
            Some(Value::String(when)) => self.is_always_false(when),
            when => when == Some(&Value::Boolean(false)),
        }
    }

    /// Whether `condition` is a chain of `and` with a clause that can never hold. Anything more
    /// complex is assumed to hold sometimes.
    fn is_always_false(&self, condition: &str) -> bool {
        let mut words = condition.split(|c: char| !c.is_alphanumeric() && c != '_');
        if words.any(|word| matches!(word, "or" | "if")) || condition.contains('(') {
            return false;
        }
        let tasks = self.eval_tasks().or(self.scenario.value(&["tasks"]));
        let draws = tasks
            .filter(|_| !self.overrides_tasks())
            .and_then(|tasks| tasks.get("draw"));
        condition.split(" and ").any(|clause| {
            clause.trim() == "false"
                || draws.is_some_and(|draws| fails_for_every_draw(clause, draws) == Some(true))
        })
    }
}

/// For a clause that compares one drawn field of the task, whether it is false for each value that
/// the field can take. Returns `None` for any other clause.
fn fails_for_every_draw(clause: &str, draws: &Value) -> Option<bool> {
    let is_comparison = clause.contains("==") || clause.contains("!=") || clause.contains(" in ");
    // These operators could build a string of any size, so they are never evaluated.
    if !is_comparison || clause.len() > 200 || clause.contains(['*', '~', '%']) {
        return None;
    }
    let mut environment = Environment::empty();
    environment.set_fuel(Some(1000));
    let expression = environment.compile_expression(clause).ok()?;
    let variables = Vec::from_iter(expression.undeclared_variables(true));
    let [variable] = &variables[..] else {
        return None;
    };
    let field = variable.strip_prefix("task.")?;
    let values = draws.get(field)?.as_array()?;
    Some(values.iter().all(|value| {
        let task = minijinja::value::Serde(IndexMap::from([(field, value)]));
        let result = expression.eval(context! { task });
        result.is_ok_and(|result| !result.is_true())
    }))
}

/// The items of an array, or none if `value` is something else.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
