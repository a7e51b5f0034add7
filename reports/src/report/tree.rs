//! Rebuilds episode trees from their turns, cut down to what a reader will read.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde::Serialize;

use super::palette::{Colour, Palette};
use super::sample::Sample;
use crate::text::{number, shorten};
use crate::{MessageRecord, TurnRecord};

/// The branches shown of an outermost fork and of one inside it. Deeper forks show one.
const BRANCHES: [usize; 2] = [3, 2];
/// Per episode. It also bounds the recursion here and in the template.
const MAX_TURNS: usize = 24;
const MAX_MESSAGES: usize = 8;
pub const MAX_CHARS: usize = 1500;

#[derive(Serialize)]
pub struct Step {
    step: u64,
    episodes: Vec<Episode>,
}

#[derive(Serialize)]
struct Episode {
    number: usize,
    turns: usize,
    shown: usize,
    forks: Vec<Fork>,
}

/// The replies to one turn of the scenario, under one parent. There may be just one.
#[derive(Serialize)]
struct Fork {
    id: String,
    role: String,
    colour: Colour,
    /// The role's place in the filter.
    index: Option<usize>,
    branches: Vec<Turn>,
    hidden: usize,
}

#[derive(Serialize)]
struct Turn {
    policy: Option<String>,
    version: Option<u64>,
    /// `None` where it is the same as the branch before.
    prompt: Option<Prompt>,
    text: String,
    reward: Option<String>,
    advantage: Option<String>,
    /// Its class in the filter.
    outcome: &'static str,
    breach: bool,
    below: Vec<Fork>,
}

#[derive(Serialize)]
struct Prompt {
    messages: Vec<Message>,
    /// Messages between the system prompt and those shown.
    hidden: usize,
    system: Option<String>,
}

#[derive(Serialize)]
struct Message {
    role: String,
    content: String,
}

impl Step {
    pub fn new(sample: &Sample, palette: &Palette) -> Self {
        let episodes = sample.episodes.iter().map(|(&number, turns)| {
            let mut builder = Builder::new(turns, palette);
            Episode {
                number,
                turns: turns.len(),
                forks: builder.forks(None, 0),
                shown: builder.shown,
            }
        });
        Self {
            step: sample.step,
            episodes: episodes.collect(),
        }
    }
}

type Record<'a> = &'a TurnRecord<'static>;

struct Builder<'a> {
    palette: &'a Palette<'a>,
    /// By parent, then by turn id. Entries leave as they are used, so a cycle cannot loop.
    children: HashMap<Option<usize>, IndexMap<&'a str, Vec<Record<'a>>>>,
    /// By role: a system prompt is shown again only if it changes.
    systems: HashMap<&'a str, &'a str>,
    shown: usize,
}

impl<'a> Builder<'a> {
    fn new(turns: &'a [TurnRecord<'static>], palette: &'a Palette) -> Self {
        let nodes: HashSet<usize> = turns.iter().map(|turn| turn.node).collect();
        let mut children = HashMap::<_, IndexMap<_, Vec<_>>>::new();
        for turn in turns {
            let parent = turn.parent.filter(|parent| nodes.contains(parent));
            let siblings = children.entry(parent).or_default();
            siblings.entry(&*turn.id).or_default().push(turn);
        }
        Self {
            palette,
            children,
            systems: HashMap::new(),
            shown: 0,
        }
    }

    fn forks(&mut self, parent: Option<usize>, forks_above: usize) -> Vec<Fork> {
        let groups = self.children.remove(&parent).unwrap_or_default();
        (groups.into_values())
            .filter_map(|siblings| self.fork(&siblings, forks_above))
            .collect()
    }

    fn fork(&mut self, siblings: &[Record<'a>], forks_above: usize) -> Option<Fork> {
        let width = BRANCHES.get(forks_above).copied().unwrap_or(1);
        let forks_above = forks_above + usize::from(siblings.len() > 1);
        let mut branches = Vec::new();
        let mut previous = None;
        for turn in self.pick(siblings, width) {
            if self.shown == MAX_TURNS {
                break;
            }
            self.shown += 1;
            let is_new_prompt = previous.replace(&turn.messages) != Some(&turn.messages);
            branches.push(Turn {
                policy: turn.policy.as_deref().map(String::from),
                version: turn.version,
                prompt: is_new_prompt.then(|| self.prompt(turn)),
                text: shorten(&turn.text, MAX_CHARS),
                reward: turn.reward.map(number),
                advantage: turn.advantage.map(number),
                outcome: match turn.advantage {
                    None => "untrained",
                    Some(0.0) => "level",
                    Some(0.0..) => "better",
                    _ => "worse",
                },
                breach: turn.breach,
                below: self.forks(Some(turn.node), forks_above),
            });
        }
        let first = siblings.first().filter(|_| !branches.is_empty())?;
        Some(Fork {
            id: first.id.to_string(),
            role: first.role.to_string(),
            colour: self.palette.role(&first.role),
            index: self.palette.index(&first.role),
            hidden: siblings.len() - branches.len(),
            branches,
        })
    }

    /// From the best reward to the worst, evenly spaced: the contrast is what training acts on.
    fn pick(&self, siblings: &[Record<'a>], width: usize) -> Vec<Record<'a>> {
        let reward = |turn: Record| turn.reward.unwrap_or(f64::NEG_INFINITY);
        let ends = |turn: Record| !self.children.contains_key(&Some(turn.node));
        let mut ranked = siblings.to_vec();
        ranked.sort_by(|a, b| (reward(b).total_cmp(&reward(a))).then(ends(a).cmp(&ends(b))));
        if ranked.len() <= width {
            return ranked;
        }
        let rank = |place: usize| place * (ranked.len() - 1) / (width - 1).max(1);
        (0..width).map(|place| ranked[rank(place)]).collect()
    }

    fn prompt(&mut self, turn: Record<'a>) -> Prompt {
        let (system, chat) = match turn.messages.as_slice() {
            [first, chat @ ..] if first.role == "system" => (Some(&*first.content), chat),
            chat => (None, chat),
        };
        let hidden = chat.len().saturating_sub(MAX_MESSAGES);
        let message = |message: &MessageRecord| Message {
            role: message.role.to_string(),
            content: shorten(&message.content, MAX_CHARS),
        };
        Prompt {
            system: system
                .filter(|&text| self.systems.insert(&turn.role, text) != Some(text))
                .map(|text| shorten(text, MAX_CHARS)),
            hidden,
            messages: chat[hidden..].iter().map(message).collect(),
        }
    }
}
