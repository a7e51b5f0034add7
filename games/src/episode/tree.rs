//! The shape of an episode, and the values bound along it.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;

use super::{Message, Ticket};
use crate::address::Key;
use crate::names::Name;

/// A node's index, or `None` for the root.
pub(super) type Point = Option<usize>;

/// One playing of a turn: a prompt, and a node for each reply to it.
pub(super) struct Playing {
    /// The turn's index in the file.
    pub(super) turn: usize,
    pub(super) parent: Point,
    pub(super) fork: Option<Ticket>,
    pub(super) messages: Arc<[Message]>,
    /// Empty until it is answered.
    pub(super) nodes: Range<usize>,
    seeds: Vec<Key>,
}

pub(super) struct Node {
    pub(super) ticket: Ticket,
    pub(super) sample: usize,
    pub(super) text: String,
    pub(super) bindings: Vec<(Name, Value)>,
    next: Option<Ticket>,
}

pub(super) struct Tree {
    key: Key,
    playings: Vec<Playing>,
    /// In the order of the answers, not of the tree.
    pub(super) nodes: Vec<Node>,
}

impl Tree {
    pub(super) fn new(key: Key) -> Tree {
        Tree {
            key,
            playings: Vec::new(),
            nodes: Vec::new(),
        }
    }

    pub(super) fn playing(&self, ticket: Ticket) -> Option<&Playing> {
        self.playings.get(ticket.0)
    }

    pub(super) fn playing_of(&self, node: usize) -> &Playing {
        &self.playings[self.nodes[node].ticket.0]
    }

    pub(super) fn unanswered(&self) -> Option<&Playing> {
        self.playings.iter().find(|p| p.nodes.is_empty())
    }

    pub(super) fn key(&self, point: Point) -> &Key {
        point.map_or(&self.key, |node| {
            &self.playing_of(node).seeds[self.nodes[node].sample]
        })
    }

    /// Adds a playing that waits for one reply to each seed.
    pub(super) fn open(
        &mut self,
        parent: Point,
        turn: usize,
        messages: Arc<[Message]>,
        seeds: Vec<Key>,
    ) -> Ticket {
        let ticket = Ticket(self.playings.len());
        let fork = match seeds.len() {
            1 => parent.and_then(|node| self.playing_of(node).fork),
            _ => Some(ticket),
        };
        self.playings.push(Playing {
            turn,
            parent,
            fork,
            messages,
            nodes: 0..0,
            seeds,
        });
        if let Some(node) = parent {
            self.nodes[node].next = Some(ticket);
        }
        ticket
    }

    /// Adds a node for each reply, with its text bound to `name`.
    pub(super) fn grow(
        &mut self,
        ticket: Ticket,
        name: Name,
        replies: Vec<String>,
    ) -> Range<usize> {
        let nodes = self.nodes.len()..self.nodes.len() + replies.len();
        let replies = replies.into_iter().enumerate();
        self.nodes.extend(replies.map(|(sample, text)| Node {
            ticket,
            sample,
            bindings: vec![(name, text.as_str().into())],
            text,
            next: None,
        }));
        self.playings[ticket.0].nodes = nodes.clone();
        nodes
    }

    pub(super) fn bind(&mut self, node: usize, name: Name, value: Value) {
        self.nodes[node].bindings.push((name, value));
    }

    /// The binding of `name` at `point`, or the nearest one above it.
    pub(super) fn nearest(&self, point: Point, name: Name) -> Option<&Value> {
        let mut bindings = self.upwards(point).flat_map(|node| &node.bindings);
        let found = bindings.find(|(bound, _)| *bound == name);
        found.map(|(_, value)| value)
    }

    /// The samples that lead from the root to a playing. Routes sort in tree order.
    pub(super) fn route(&self, ticket: Ticket) -> Vec<usize> {
        let above = self.upwards(self.playings[ticket.0].parent);
        let mut route: Vec<_> = above.map(|node| node.sample).collect();
        route.reverse();
        route
    }

    /// Every node, each before those under it.
    pub(super) fn depth_first(&self) -> Vec<usize> {
        let mut order = Vec::with_capacity(self.nodes.len());
        let first = self.playings.iter().take(1);
        let mut waiting: Vec<_> = first.flat_map(|p| p.nodes.clone().rev()).collect();
        while let Some(node) = waiting.pop() {
            order.push(node);
            if let Some(next) = self.nodes[node].next {
                waiting.extend(self.playings[next.0].nodes.clone().rev());
            }
        }
        order
    }

    fn upwards(&self, point: Point) -> impl Iterator<Item = &Node> {
        let path = std::iter::successors(point, |&node| self.playing_of(node).parent);
        path.map(|node| &self.nodes[node])
    }
}
