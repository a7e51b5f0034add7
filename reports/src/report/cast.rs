//! Who played: the turns in their order, and the roles inside their policies inside their models.

use indexmap::IndexMap;
use serde::Serialize;
use toml::Value;

use super::palette::{Colour, NEUTRAL, Palette};
use crate::outline::Outline;

#[derive(Serialize)]
pub struct Cast {
    turns: Vec<Turn>,
    /// By a description of each, and then of each of its policies.
    models: IndexMap<String, IndexMap<String, Vec<(String, Colour)>>>,
}

#[derive(Serialize)]
struct Turn {
    name: String,
    colour: Colour,
    /// Keys and their values.
    facts: Vec<(&'static str, String)>,
    /// Those of a block.
    turns: Vec<Turn>,
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn turns(list: Option<&Value>, palette: &Palette) -> Vec<Turn> {
    let turn = |turn: &Value| {
        let [id, role] = ["id", "role"].map(|key| turn.get(key).map(plain));
        let facts = [
            "when", "each", "until", "parallel", "samples", "keep", "reward",
        ]
        .into_iter();
        let facts = facts
            .filter_map(|key| Some((key, plain(turn.get(key)?))))
            .filter(|(key, value)| {
                !matches!(
                    (*key, value.as_str()),
                    ("samples", "1") | ("parallel", "false")
                )
            });
        Turn {
            colour: role.as_ref().map_or(NEUTRAL, |role| palette.role(role)),
            facts: facts.collect(),
            turns: turns(turn.get("turns"), palette),
            name: match (id, role) {
                (Some(id), Some(role)) if id != role => format!("{role}: {id}"),
                (id, role) => id.or(role).unwrap_or("values".to_owned()),
            },
        }
    };
    list.and_then(Value::as_array)
        .into_iter()
        .flatten()
        .map(turn)
        .collect()
}

impl Cast {
    pub fn new(outline: &Outline, palette: &Palette) -> Self {
        let mut turns = turns(outline.document.get("turns"), palette);
        if let Some(seats) = outline
            .document
            .get("game")
            .and_then(|game| game.get("seats")?.as_array())
        {
            let seat = |role: String| Turn {
                colour: palette.role(&role),
                name: role,
                facts: Vec::new(),
                turns: Vec::new(),
            };
            let name = outline
                .text(&["game", "name"])
                .unwrap_or("a game")
                .to_owned();
            turns.push(Turn {
                name,
                colour: NEUTRAL,
                facts: Vec::new(),
                turns: seats.iter().map(plain).map(seat).collect(),
            });
        }
        let mut models: IndexMap<_, IndexMap<_, Vec<_>>> = IndexMap::new();
        for (role, policy) in &outline.roles {
            let (model, policy) = policy.as_deref().map_or(
                ("no model".to_owned(), "scripted".to_owned()),
                |policy| {
                    let [model, train] = ["model", "train"]
                        .map(|key| outline.text(&["policies", policy, key]).unwrap_or_default());
                    let source = outline
                        .text(&["models", model, "source"])
                        .unwrap_or("random weights");
                    (
                        format!("model {model} · {source}"),
                        format!("policy {policy} · {}", train.replace("lora", "LoRA")),
                    )
                },
            );
            models
                .entry(model)
                .or_default()
                .entry(policy)
                .or_default()
                .push((role.clone(), palette.role(role)));
        }
        Self { turns, models }
    }
}
