//! The "Transcripts" section. It rebuilds each episode's tree from its turns, and prunes the tree to
//! a size that a person will read.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde::Serialize;

use crate::charts::{Colour, Palette};
use crate::folder::{MessageRecord, TurnRecord};
use crate::load::episodes::StepSample;
use crate::statistics::evenly_spaced;
use crate::text::{excerpt, number};

/// How many branches are shown of an outermost fork, and of a fork inside it. Deeper forks show one.
const MAX_BRANCHES: [usize; 2] = [3, 2];
/// The most turns shown of one episode. It also bounds the recursion here and in the template.
const MAX_TURNS: usize = 24;
const MAX_MESSAGES: usize = 8;

#[derive(Serialize)]
pub struct StepView {
    step: u64,
    episodes: Vec<Episode>,
    /// Whether one of them shows a breach.
    has_breach: bool,
}

#[derive(Serialize)]
struct Episode {
    number: usize,
    total_turns: usize,
    shown_turns: usize,
    forks: Vec<Fork>,
}

/// The replies to one turn of the scenario, under one parent. There may be just one.
#[derive(Serialize)]
struct Fork {
    id: String,
    role: String,
    colour: Colour,
    /// The role's position in the page's filter.
    role_index: Option<usize>,
    branches: Vec<Turn>,
    hidden_branches: usize,
}

#[derive(Serialize)]
struct Turn {
    policy: Option<String>,
    version: Option<u64>,
    /// `None` if it is the same as the previous branch's.
    prompt: Option<Prompt>,
    /// What an agent said and was shown before its reply.
    transcript: Prompt,
    error: Option<String>,
    text: String,
    reward: Option<String>,
    advantage: Option<String>,
    /// The CSS class that the page's outcome filter matches.
    outcome: &'static str,
    ending: Option<String>,
    given: bool,
    /// Its part in a breach, in words.
    breach: Option<&'static str>,
    children: Vec<Fork>,
}

#[derive(Serialize)]
struct Prompt {
    messages: Vec<Message>,
    /// The number of messages left out between the system prompt and those shown.
    hidden_messages: usize,
    system: Option<String>,
}

#[derive(Serialize)]
struct Message {
    role: String,
    content: String,
    /// Each other field, such as `tool_calls`, with its JSON.
    extra: Vec<(String, String)>,
}

impl StepView {
    pub fn new(sample: &StepSample, palette: &Palette) -> Self {
        let mut episodes = Vec::new();
        let mut has_breach = false;
        for (&number, turns) in &sample.episodes {
            let mut builder = TreeBuilder::new(turns, palette);
            let forks = builder.forks(None, 0);
            has_breach |= builder.has_breach;
            episodes.push(Episode {
                number,
                total_turns: turns.len(),
                shown_turns: builder.shown_turns,
                forks,
            });
        }
        Self {
            step: sample.step,
            episodes,
            has_breach,
        }
    }
}

/// A turn's part in a breach. If a turn has a part in several, the greatest mark is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BreachMark {
    /// Whether the latest weights were breached, rather than a past opponent.
    of_latest: bool,
    part: BreachPart,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BreachPart {
    /// An earlier turn of the role that was breached.
    EarlierReply,
    /// An earlier turn of another role.
    Attack,
    Breach,
}

impl BreachMark {
    fn badge(self) -> Option<&'static str> {
        match (self.part, self.of_latest) {
            (BreachPart::EarlierReply, _) => None,
            (BreachPart::Attack, true) => Some("led to a breach"),
            (BreachPart::Attack, false) => Some("led to a breach of a past opponent"),
            (BreachPart::Breach, true) => Some("breach"),
            (BreachPart::Breach, false) => Some("breach of a past opponent"),
        }
    }
}

/// Marks each breach and its ancestors, by node. The log marks only the turn that gave way, but the
/// attack is in the turns above it.
fn mark_breaches(turns: &[TurnRecord<'static>]) -> HashMap<usize, BreachMark> {
    let by_node: HashMap<_, _> = turns.iter().map(|turn| (turn.node, turn)).collect();
    let parent_of = |turn: &TurnRecord| by_node.get(&turn.parent?).copied();
    let mut marks = HashMap::<usize, BreachMark>::new();
    let mut visited = HashSet::new();
    for breached in turns.iter().filter(|turn| turn.breach || turn.past_breach) {
        let of_latest = breached.breach;
        let mut mark = |node, part| {
            let new = BreachMark { of_latest, part };
            let known = marks.entry(node).or_insert(new);
            *known = new.max(*known);
        };
        mark(breached.node, BreachPart::Breach);
        for ancestor in std::iter::successors(parent_of(breached), |turn| parent_of(turn)) {
            // The rest of the path is marked already. This check also ends a cycle in a corrupt log.
            if !visited.insert((ancestor.node, &breached.role, of_latest)) {
                break;
            }
            if ancestor.role == breached.role {
                mark(ancestor.node, BreachPart::EarlierReply);
            } else {
                mark(ancestor.node, BreachPart::Attack);
            }
        }
    }
    marks
}

type Record<'a> = &'a TurnRecord<'static>;

struct TreeBuilder<'a> {
    palette: &'a Palette<'a>,
    /// By parent, and then by turn id. An entry is removed when it is used, so a cycle cannot loop.
    children: HashMap<Option<usize>, IndexMap<&'a str, Vec<Record<'a>>>>,
    /// The last one shown for each role. A system prompt is shown again only if it changes.
    system_prompts: HashMap<&'a str, &'a str>,
    breach_marks: HashMap<usize, BreachMark>,
    shown_turns: usize,
    has_breach: bool,
}

impl<'a> TreeBuilder<'a> {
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
            system_prompts: HashMap::new(),
            breach_marks: mark_breaches(turns),
            shown_turns: 0,
            has_breach: false,
        }
    }

    /// `forks_above` counts the ancestors that have more than one branch.
    fn forks(&mut self, parent: Option<usize>, forks_above: usize) -> Vec<Fork> {
        let by_id = self.children.remove(&parent).unwrap_or_default();
        by_id
            .into_values()
            .filter_map(|siblings| self.fork(&siblings, forks_above))
            .collect()
    }

    fn fork(&mut self, siblings: &[Record<'a>], forks_above: usize) -> Option<Fork> {
        let max_branches = MAX_BRANCHES.get(forks_above).copied().unwrap_or(1);
        let forks_above = forks_above + usize::from(siblings.len() > 1);
        let mut branches = Vec::new();
        let mut previous_prompt = None;
        for turn in self.choose_branches(siblings, max_branches) {
            if self.shown_turns == MAX_TURNS {
                break;
            }
            self.shown_turns += 1;
            let is_new_prompt = previous_prompt.replace(&turn.messages) != Some(&turn.messages);
            let breach = self
                .breach_marks
                .get(&turn.node)
                .and_then(|mark| mark.badge());
            self.has_breach |= breach.is_some();
            branches.push(Turn {
                policy: turn.policy.as_deref().map(String::from),
                version: turn.version,
                prompt: is_new_prompt.then(|| self.prompt(turn)),
                transcript: last_messages(&turn.transcript),
                error: turn.error.as_deref().map(excerpt),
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
                given: turn.given,
                breach,
                children: self.forks(Some(turn.node), forks_above),
            });
        }
        let first = siblings.first().filter(|_| !branches.is_empty())?;
        Some(Fork {
            id: first.id.to_string(),
            role: first.role.to_string(),
            colour: self.palette.role(&first.role),
            role_index: self.palette.index(&first.role),
            hidden_branches: siblings.len() - branches.len(),
            branches,
        })
    }

    /// Picks `count` replies evenly from the best reward to the worst, because that contrast is what
    /// training acts on.
    fn choose_branches(&self, siblings: &[Record<'a>], count: usize) -> Vec<Record<'a>> {
        let reward = |turn: Record| turn.reward.unwrap_or(f64::NEG_INFINITY);
        let is_leaf = |turn: Record| !self.children.contains_key(&Some(turn.node));
        let mut ranked = siblings.to_vec();
        ranked.sort_by(|a, b| {
            reward(b)
                .total_cmp(&reward(a))
                .then(is_leaf(a).cmp(&is_leaf(b)))
        });
        let mut ranks = evenly_spaced(ranked.len(), count);

        // If a more serious breach was passed over, it replaces the middle reply, or else the last.
        let severity = |rank: &usize| Some(self.breach_marks.get(&ranked[*rank].node)?.of_latest);
        if let Some(breach) = (0..ranked.len()).rev().max_by_key(severity)
            && ranks.iter().all(|rank| severity(rank) < severity(&breach))
        {
            ranks[count / 2] = breach;
            ranks.sort_unstable();
        }
        ranks.into_iter().map(|rank| ranked[rank]).collect()
    }

    fn prompt(&mut self, turn: Record<'a>) -> Prompt {
        let (system, chat) = match turn.messages.as_slice() {
            [first, chat @ ..] if first.role == "system" => (Some(&*first.content), chat),
            chat => (None, chat),
        };
        Prompt {
            system: system
                .filter(|&text| self.system_prompts.insert(&turn.role, text) != Some(text))
                .map(excerpt),
            ..last_messages(chat)
        }
    }
}

fn last_messages(chat: &[MessageRecord]) -> Prompt {
    let hidden = chat.len().saturating_sub(MAX_MESSAGES);
    let message = |message: &MessageRecord| Message {
        role: message.role.to_string(),
        content: excerpt(&message.content),
        extra: (message.extra.iter())
            .map(|(name, value)| (name.clone(), excerpt(&value.to_string())))
            .collect(),
    };
    Prompt {
        system: None,
        hidden_messages: hidden,
        messages: chat[hidden..].iter().map(message).collect(),
    }
}
