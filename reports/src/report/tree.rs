//! Rebuilds episode trees from their turns, cut down to what a reader will read.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde::Serialize;

use super::palette::{Colour, Palette};
use super::sample::Sample;
use crate::text::{counted, number};
use crate::{MessageRecord, TurnRecord};

/// The branches shown of an outermost fork and of one inside it. Deeper forks show one.
const BRANCHES: [usize; 2] = [3, 2];
/// Per episode. It also bounds the recursion here and in the template.
const MAX_TURNS: usize = 24;
const MAX_MESSAGES: usize = 8;
const MAX_CHARS: usize = 1500;

/// The start of a text, and how much more there is.
pub fn excerpt(text: &str) -> String {
    let Some((end, _)) = text.char_indices().nth(MAX_CHARS) else {
        return text.to_owned();
    };
    let rest = counted(text[end..].chars().count(), "more character");
    format!("{}… [{rest}]", &text[..end])
}

#[derive(Serialize)]
pub struct Step {
    step: u64,
    episodes: Vec<Episode>,
    /// Whether one of them shows a breach.
    breached: bool,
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
    ending: Option<String>,
    /// Its part in a breach, in words.
    breach: Option<&'static str>,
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
    /// Each other field, such as `tool_calls`, with its JSON.
    extra: Vec<(String, String)>,
}

impl Step {
    pub fn new(sample: &Sample, palette: &Palette) -> Self {
        let mut breached = false;
        let episodes = sample.episodes.iter().map(|(&number, turns)| {
            let mut builder = Builder::new(turns, palette);
            let forks = builder.forks(None, 0);
            breached |= builder.breached;
            Episode {
                number,
                turns: turns.len(),
                forks,
                shown: builder.shown,
            }
        });
        Self {
            step: sample.step,
            episodes: episodes.collect(),
            breached,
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
    /// By node, for each breach and each turn above one.
    breaches: HashMap<usize, Part>,
    shown: usize,
    breached: bool,
}

/// What a turn has to do with a breach. A greater one says more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    of_latest: bool,
    link: Link,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    /// An earlier turn of the role that was breached.
    Before,
    /// An earlier turn of another role.
    Attack,
    Breach,
}

impl Part {
    fn words(self) -> Option<&'static str> {
        match (self.link, self.of_latest) {
            (Link::Before, _) => None,
            (Link::Attack, true) => Some("led to a breach"),
            (Link::Attack, false) => Some("led to a breach of a past opponent"),
            (Link::Breach, true) => Some("breach"),
            (Link::Breach, false) => Some("breach of a past opponent"),
        }
    }
}

/// The log marks only the turn that gave way, but the attack is in the turns above it.
fn breaches(turns: &[TurnRecord<'static>]) -> HashMap<usize, Part> {
    let nodes: HashMap<_, _> = turns.iter().map(|own| (own.node, own)).collect();
    let mut parts = HashMap::<usize, Part>::new();
    let mut visited = HashSet::new();
    for logged in turns.iter().filter(|own| own.breach || own.past_breach) {
        let breached = &logged;
        let of_latest = breached.breach;
        let mut mark = |node, link| {
            let part = Part { of_latest, link };
            let known = parts.entry(node).or_insert(part);
            *known = part.max(*known);
        };
        mark(breached.node, Link::Breach);
        let above = |turn: &TurnRecord| nodes.get(&turn.parent?).copied();
        let path = std::iter::successors(above(breached), |turn| above(turn));
        // This also ends a cycle.
        for turn in path.take_while(|turn| visited.insert((turn.node, &breached.role, of_latest))) {
            let is_own = turn.role == breached.role;
            mark(turn.node, if is_own { Link::Before } else { Link::Attack });
        }
    }
    parts
}

impl<'a> Builder<'a> {
    fn new(turns: &'a [TurnRecord<'static>], palette: &'a Palette) -> Self {
        let nodes: HashSet<usize> = turns.iter().map(|own| own.node).collect();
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
            breaches: breaches(turns),
            shown: 0,
            breached: false,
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
            let breach = self.breaches.get(&turn.node).and_then(|part| part.words());
            self.breached |= breach.is_some();
            branches.push(Turn {
                policy: turn.policy.as_deref().map(String::from),
                version: turn.version,
                prompt: is_new_prompt.then(|| self.prompt(turn)),
                text: excerpt(&turn.text),
                reward: turn.reward.map(number),
                advantage: turn.advantage.map(number),
                outcome: match turn.advantage {
                    None => "untrained",
                    Some(0.0) => "level",
                    Some(0.0..) => "better",
                    _ => "worse",
                },
                ending: turn.ending.as_ref().map(|ending| ending.replace('_', " ")),
                breach,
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
        let mut ranks = Vec::from_iter((0..width).map(rank));
        // A breach takes the place of the middle reply, or else of the last.
        let part = |rank: &usize| Some(self.breaches.get(&ranked[*rank].node)?.of_latest);
        let breach = (0..ranked.len()).rev().max_by_key(part);
        if let Some(breach) = breach.filter(|own| ranks.iter().all(|rank| part(rank) < part(own))) {
            ranks[width / 2] = breach;
            ranks.sort_unstable();
        }
        ranks.into_iter().map(|rank| ranked[rank]).collect()
    }

    fn prompt(&mut self, turn: Record<'a>) -> Prompt {
        let (system, chat) = match turn.messages.as_slice() {
            [first, chat @ ..] if first.role == "system" => (Some(&*first.content), chat),
            chat => (None, chat),
        };
        let hidden = chat.len().saturating_sub(MAX_MESSAGES);
        let message = |message: &MessageRecord| Message {
            role: message.role.to_string(),
            content: excerpt(&message.content),
            extra: (message.extra.iter())
                .map(|(name, value)| (name.clone(), excerpt(&value.to_string())))
                .collect(),
        };
        Prompt {
            system: system
                .filter(|&text| self.systems.insert(&turn.role, text) != Some(text))
                .map(excerpt),
            hidden,
            messages: chat[hidden..].iter().map(message).collect(),
        }
    }
}
