//! Rebuilds an episode's tree from its turns, and prunes it to a size that a page can hold.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use crate::folder::TurnRecord;
use crate::statistics::evenly_spaced;

/// How many branches a large episode keeps of an outermost fork, and of the forks inside it. Deeper
/// forks keep one.
const MAX_BRANCHES: [usize; 3] = [8, 4, 2];
/// An episode that is still too large keeps this many, so that its last branches are not lost.
const FEWER_BRANCHES: [usize; 2] = [3, 2];
/// The most turns kept of one episode. It also bounds the recursion.
const MAX_TURNS: usize = 100;

type Record<'a> = &'a TurnRecord<'static>;

pub struct Node<'a> {
    pub turn: Record<'a>,
    /// Its parent's index among the nodes.
    pub parent: Option<usize>,
    /// Its part in a breach, in words.
    pub breach: Option<&'static str>,
    /// How many other replies to the same prompt were not kept.
    pub omitted_siblings: usize,
}

/// The turns to show, each before its children. The replies of a fork run from best to worst.
pub fn prune<'a>(turns: &'a [TurnRecord<'static>]) -> Vec<Node<'a>> {
    let build = |max_branches| {
        let mut builder = TreeBuilder::new(turns, max_branches);
        builder.add_children(None, 0);
        builder.nodes
    };
    [&[usize::MAX; MAX_TURNS][..], &MAX_BRANCHES]
        .into_iter()
        .map(build)
        .find(|nodes| nodes.len() < MAX_TURNS)
        .unwrap_or_else(|| build(&FEWER_BRANCHES))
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

struct TreeBuilder<'a> {
    /// By parent, and then by turn id. An entry is removed when it is used, so a cycle cannot loop.
    children: HashMap<Option<usize>, IndexMap<&'a str, Vec<Record<'a>>>>,
    breach_marks: HashMap<usize, BreachMark>,
    max_branches: &'static [usize],
    nodes: Vec<Node<'a>>,
}

impl<'a> TreeBuilder<'a> {
    fn new(turns: &'a [TurnRecord<'static>], max_branches: &'static [usize]) -> Self {
        let nodes: HashSet<usize> = turns.iter().map(|turn| turn.node).collect();
        let mut children = HashMap::<_, IndexMap<_, Vec<_>>>::new();
        for turn in turns {
            let parent = turn.parent.filter(|parent| nodes.contains(parent));
            let siblings = children.entry(parent).or_default();
            siblings.entry(&*turn.id).or_default().push(turn);
        }
        Self {
            children,
            breach_marks: mark_breaches(turns),
            max_branches,
            nodes: Vec::new(),
        }
    }

    /// `parent` is an index among the nodes. `forks_above` counts the ancestors that have siblings.
    fn add_children(&mut self, parent: Option<usize>, forks_above: usize) {
        let logged_parent = parent.map(|index| self.nodes[index].turn.node);
        let by_id = self.children.remove(&logged_parent).unwrap_or_default();
        for siblings in by_id.into_values() {
            let count = self.max_branches.get(forks_above).copied().unwrap_or(1);
            let chosen = self.choose_branches(&siblings, count);
            for &turn in &chosen {
                if self.nodes.len() == MAX_TURNS {
                    return;
                }
                let mark = self.breach_marks.get(&turn.node);
                self.nodes.push(Node {
                    turn,
                    parent,
                    breach: mark.and_then(|mark| mark.badge()),
                    omitted_siblings: siblings.len() - chosen.len(),
                });
                let index = self.nodes.len() - 1;
                self.add_children(Some(index), forks_above + usize::from(siblings.len() > 1));
            }
        }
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
}
