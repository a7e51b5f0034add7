//! The "Who played" section: the turns in their order, and which roles share a policy or a model.

use indexmap::IndexMap;
use serde::Serialize;
use toml::Value;

use crate::charts::{Colour, NEUTRAL, Palette};
use crate::load::ScenarioFile;

/// The keys of a turn that are shown, in this order.
const SHOWN_KEYS: [&str; 7] = [
    "when", "each", "until", "parallel", "samples", "keep", "reward",
];
/// These defaults are not worth showing.
const DEFAULTS: [(&str, &str); 2] = [("samples", "1"), ("parallel", "false")];

/// The roles of each policy of one model, by a description of the policy.
type RolesByPolicy = IndexMap<String, Vec<(String, Colour)>>;

#[derive(Serialize)]
pub struct Players {
    turns: Vec<TurnBox>,
    /// By a description of the model.
    models: IndexMap<String, RolesByPolicy>,
}

/// A box in the diagram of the turns: a turn, a block of turns, a game, or a seat in a game.
#[derive(Serialize)]
struct TurnBox {
    name: String,
    colour: Colour,
    settings: Vec<(&'static str, String)>,
    children: Vec<TurnBox>,
}

impl Players {
    pub fn new(scenario: &ScenarioFile, palette: &Palette) -> Self {
        let mut turns = turn_boxes(scenario.value(&["turns"]), palette);
        turns.extend(game_box(scenario, palette));

        let mut models = IndexMap::<_, RolesByPolicy>::new();
        for (role, policy) in &scenario.roles {
            let (model, policy) = describe_weights(scenario, policy.as_deref());
            let roles = models.entry(model).or_default().entry(policy).or_default();
            roles.push((role.clone(), palette.role(role)));
        }
        Self { turns, models }
    }
}

/// Describes a role's model and its policy.
fn describe_weights(scenario: &ScenarioFile, policy: Option<&str>) -> (String, String) {
    let Some(policy) = policy else {
        return ("no model".to_owned(), "scripted".to_owned());
    };
    let setting = |key| {
        scenario
            .text(&["policies", policy, key])
            .unwrap_or_default()
    };
    let model = setting("model");
    let source = scenario.text(&["models", model, "source"]);
    let tuning = setting("train").replace("lora", "LoRA");
    (
        format!("model {model} · {}", source.unwrap_or("random weights")),
        format!("policy {policy} · {tuning}"),
    )
}

fn turn_boxes(turns: Option<&Value>, palette: &Palette) -> Vec<TurnBox> {
    let turns = turns.and_then(Value::as_array).into_iter().flatten();
    turns.map(|turn| turn_box(turn, palette)).collect()
}

fn turn_box(turn: &Value, palette: &Palette) -> TurnBox {
    let id = turn.get("id").map(unquoted);
    let role = turn.get("role").map(unquoted);
    let settings = SHOWN_KEYS
        .into_iter()
        .filter_map(|key| Some((key, unquoted(turn.get(key)?))))
        .filter(|(key, value)| !DEFAULTS.contains(&(key, value)));
    TurnBox {
        colour: role.as_ref().map_or(NEUTRAL, |role| palette.role(role)),
        name: match (id, role) {
            (Some(id), Some(role)) if id != role => format!("{role}: {id}"),
            (id, role) => id.or(role).unwrap_or("values".to_owned()),
        },
        settings: settings.collect(),
        children: turn_boxes(turn.get("turns"), palette),
    }
}

fn game_box(scenario: &ScenarioFile, palette: &Palette) -> Option<TurnBox> {
    let seats = scenario.value(&["game", "seats"])?.as_array()?;
    let seat_box = |role: String| TurnBox {
        colour: palette.role(&role),
        name: role,
        settings: Vec::new(),
        children: Vec::new(),
    };
    Some(TurnBox {
        name: scenario.text(&["game", "name"]).unwrap_or("a game").into(),
        colour: NEUTRAL,
        settings: Vec::new(),
        children: seats.iter().map(unquoted).map(seat_box).collect(),
    })
}

/// A string as it is, and any other value as TOML.
fn unquoted(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
