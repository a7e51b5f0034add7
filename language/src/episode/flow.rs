//! Which turn comes next: conditions, forks, blocks and joins.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;

use super::tree::{Cursor, Kind, Pass};
use super::{Episode, Halt, ready};
use crate::address::{Key, descend};
use crate::error::Error;
use crate::expr::{describe, items, missing};
use crate::names::Bound;
use crate::rules::{Block, LONGEST_PATH, MOST_TURNS_PLAYED, TurnRule};

/// A piece of play. One that has to wait has changed nothing, or only what it will not redo.
#[derive(Clone)]
pub(super) enum Job {
    /// Finds and starts the next turn.
    Advance(Cursor),
    /// Evaluates the `let` values and `keep` of one playing's nodes.
    Settle(Range<usize>),
}

impl Episode<'_> {
    /// Does the jobs, and those that they lead to. A loop and not recursion, since paths can be long.
    pub(super) fn work(&mut self, mut jobs: Vec<Job>) -> Result<(), Error> {
        while let Some(job) = jobs.pop() {
            let attempt = match job.clone() {
                Job::Advance(at) => self.advance(at),
                Job::Settle(nodes) => self.settle(nodes),
            };
            match ready(attempt)? {
                Some(next) => jobs.extend(next.into_iter().rev()),
                None => self.stalled.push(job),
            }
        }
        Ok(())
    }

    fn advance(&mut self, mut at: Cursor) -> Result<Vec<Job>, Halt> {
        let scenario = self.scenario;
        if let Some(seating) = &scenario.game {
            return self.advance_game(seating, at.node).map(|()| Vec::new());
        }
        let (turns, above) = (&scenario.rules.turns, self.tree.nodes[at.node].key);
        loop {
            if let Some(pass) = at.pass.map(|pass| &self.tree.passes[pass])
                && let TurnRule {
                    end,
                    block: Some(block),
                    ..
                } = &turns[pass.block]
                && at.turn == *end
            {
                if let Some(gate) = pass.gate.filter(|_| block.parallel) {
                    return Ok(self.arrive(gate, Some(at.node)));
                }
                let (items, next) = (pass.items.clone(), pass.index + 1);
                let start = Cursor {
                    turn: pass.block,
                    pass: pass.outer,
                    ..at
                };
                let ends = || match self.holds(&block.until, start) {
                    Err(Halt::Missing(_)) => Ok(false),
                    holds => holds.map(|holds| holds == Some(true)),
                };
                if next < items.len() && !ends()? {
                    return Ok(vec![self.open_pass(
                        start,
                        items,
                        next,
                        self.tree.gate(start),
                    )?]);
                }
                at.pass = start.pass;
                continue;
            }
            let Some(rule) = turns.get(at.turn) else {
                self.tree.nodes[at.node].finishes = true;
                return Ok(Vec::new());
            };
            let key = descend(&above, &rule.id, 0);
            match self.start_turn(at, rule, key) {
                Ok(None) => at.turn = rule.end,
                Ok(Some(jobs)) => return Ok(jobs),
                Err(Halt::Missing(_)) => return Ok(vec![self.leave_unplayed(at, key)?]),
                Err(halt) => return Err(halt),
            }
        }
    }

    /// `None` if its `when` skips it.
    fn start_turn(
        &mut self,
        at: Cursor,
        rule: &TurnRule,
        key: Key,
    ) -> Result<Option<Vec<Job>>, Halt> {
        if !self.holds(&rule.when, at)?.unwrap_or(true) {
            return Ok(None);
        }
        Ok(Some(match (&rule.block, &rule.role) {
            (Some(block), _) => self.open_block(at, block, key)?,
            (_, Some(_)) => self.request(at, &key).map(|()| Vec::new())?,
            _ => {
                let prompt = rule.wording.prompt.as_ref();
                let text = prompt.map(|prompt| self.look_up(prompt, at.node, &key));
                let text = text.transpose()?.unwrap_or_else(|| "".into());
                let seeds = self.seeds(at, &key)?.into_iter();
                vec![self.fork(
                    at,
                    seeds.map(|key| (Kind::Plain, key, text.clone())).collect(),
                )]
            }
        }))
    }

    /// Goes past the turn or the block at `at`, and marks each of its names as missing.
    fn leave_unplayed(&mut self, at: Cursor, key: Key) -> Result<Job, Error> {
        self.make_room(at, 1)?;
        let rules = &self.scenario.rules;
        let end = rules.turns[at.turn].end;
        let node = self.tree.grow(at, Kind::Unplayed, key, None);
        let names = rules.names.within(at.turn..end, false).into_iter();
        self.tree.nodes[node].bindings = names.map(|name| (name, missing())).collect();
        Ok(Job::Advance(Cursor {
            node,
            turn: end,
            ..at
        }))
    }

    /// Several conditions can be tested at one node, even of turns with one id, so each draws by its turn.
    fn holds(&self, condition: &Option<Bound>, at: Cursor) -> Result<Option<bool>, Halt> {
        let key = || descend(&self.tree.nodes[at.node].key, "$condition", at.turn as u64);
        let holds = |bound| Ok(self.truth(bound, &self.look_up(bound, at.node, &key())?)?);
        condition.as_ref().map(holds).transpose()
    }

    /// One for each sample of the turn at `at`.
    pub(super) fn seeds(&self, at: Cursor, key: &Key) -> Result<Vec<Key>, Halt> {
        let mut samples = 1;
        if let Some(bound) = self.scenario.rules.turns[at.turn]
            .samples
            .as_ref()
            .filter(|_| !self.single)
        {
            let value = self.look_up(bound, at.node, key)?;
            let count = value
                .as_usize()
                .filter(|&count| (1..=MOST_TURNS_PLAYED).contains(&(count as u64)));
            samples = count.ok_or_else(|| {
                let cause = format!(
                    "expected a whole number from 1 to {MOST_TURNS_PLAYED}, not {}",
                    describe(&value)
                );
                self.error(bound, cause.into())
            })?;
        }
        self.make_room(at, samples)?;
        Ok((0..samples as u64)
            .map(|sample| descend(key, "", sample))
            .collect())
    }

    /// Refuses a tree that has outgrown the limits, counting the replies it still waits for.
    fn make_room(&self, at: Cursor, more: usize) -> Result<(), Error> {
        let cause =
            if (self.tree.nodes.len() + self.tree.awaited + more) as u64 > MOST_TURNS_PLAYED + 1 {
                format!("the episode has reached the limit of {MOST_TURNS_PLAYED} turns")
            } else if self.tree.nodes[at.node].depth >= LONGEST_PATH {
                format!("a path has reached the limit of {LONGEST_PATH} turns")
            } else {
                return Ok(());
            };
        let error = self.scenario.rules.turns[at.turn].place.error(cause);
        Err(error.during(self.scenario.circumstances(&self.task, self.step)))
    }

    /// Adds the samples of one playing, each with the value of the turn's id.
    pub(super) fn fork(&mut self, at: Cursor, samples: Vec<(Kind, Key, Value)>) -> Job {
        let name = self.scenario.rules.turns[at.turn].name;
        let nodes = self.tree.nodes.len()..self.tree.nodes.len() + samples.len();
        for (kind, key, value) in samples {
            let node = self.tree.grow(at, kind, key, name.zip(Some(value)));
            if nodes.len() > 1 {
                self.tree.nodes[node].fork = Some(nodes.start);
            }
        }
        Job::Settle(nodes)
    }

    fn open_block(&mut self, at: Cursor, block: &Block, key: Key) -> Result<Vec<Job>, Halt> {
        let items: Arc<[Value]> = match &block.each {
            Some(each) => items(&self.look_up(each, at.node, &key)?)
                .map_err(|failure| self.error(each, failure))?
                .into(),
            None => [0.into()].into(),
        };
        if !block.parallel {
            return Ok(vec![match items.is_empty() {
                true => Job::Advance(Cursor {
                    turn: self.scenario.rules.turns[at.turn].end,
                    ..at
                }),
                false => self.open_pass(at, items, 0, self.tree.gate(at))?,
            }]);
        }
        // One more than the passes, so that a block of none is joined all the same.
        let kind = Kind::Gate {
            open: items.len() + 1,
            arrivals: Vec::new(),
        };
        let gate = self.tree.grow(at, kind, key, None);
        let passes = (0..items.len()).map(|index| {
            self.open_pass(
                Cursor { node: gate, ..at },
                items.clone(),
                index,
                Some(gate),
            )
        });
        let mut jobs = passes.collect::<Result<Vec<_>, _>>()?;
        jobs.extend(self.arrive(gate, None));
        Ok(jobs)
    }

    /// `at` is the block itself, in the pass around it.
    fn open_pass(
        &mut self,
        at: Cursor,
        items: Arc<[Value]>,
        index: usize,
        gate: Option<usize>,
    ) -> Result<Job, Error> {
        self.make_room(at, 1)?;
        let key = descend(&self.tree.nodes[at.node].key, "$pass", index as u64);
        let (item, pass) = (items[index].clone(), Some(self.tree.passes.len()));
        self.tree.passes.push(Pass {
            block: at.turn,
            items,
            index,
            outer: at.pass,
            gate,
        });
        Ok(self.fork(Cursor { pass, ..at }, vec![(Kind::Plain, key, item)]))
    }

    /// A branch has come to the end of a parallel pass. The last one goes on, with all their values.
    fn arrive(&mut self, gate: usize, last: Option<usize>) -> Vec<Job> {
        let Kind::Gate { open, arrivals } = &mut self.tree.nodes[gate].kind else {
            return Vec::new();
        };
        arrivals.extend(last);
        *open -= 1;
        if *open > 0 {
            return Vec::new();
        }
        let mut arrivals = std::mem::take(arrivals);
        arrivals.sort_by_cached_key(|&node| self.tree.route(node));
        self.tree.nodes[gate].kind = Kind::Gate { open: 0, arrivals };

        let (at, key) = (
            self.tree.nodes[gate].at,
            descend(&self.tree.nodes[gate].key, "$join", 0),
        );
        let (rules, node) = (
            &self.scenario.rules,
            self.tree
                .grow(Cursor { node: gate, ..at }, Kind::Join, key, None),
        );
        let end = rules.turns[at.turn].end;
        let names = rules.names.within(at.turn..end, false).into_iter();
        self.tree.nodes[node].bindings = names
            .map(|name| (name, self.tree.gathered(gate, name)))
            .collect();
        vec![Job::Advance(Cursor {
            node,
            turn: end,
            pass: at.pass,
        })]
    }

    fn settle(&mut self, nodes: Range<usize>) -> Result<Vec<Job>, Halt> {
        let at = self.tree.nodes[nodes.start].at;
        let rule = &self.scenario.rules.turns[at.turn];
        let marks = nodes
            .clone()
            .map(|node| ready(self.bind_values(node, rule)));
        let marks: Option<Vec<_>> = marks.collect::<Result<Vec<_>, _>>()?.into_iter().collect();
        let marks = marks.ok_or(Halt::Wait)?;
        let mut going = nodes.clone();
        if rule.keep.is_some() {
            let best = nodes.start
                + (0..marks.len()).fold(0, |best, i| if marks[i] > marks[best] { i } else { best });
            nodes.for_each(|node| self.tree.nodes[node].dropped = node != best);
            going = best..best + 1;
        }
        if let Some(gate) = self.tree.gate(at)
            && let Kind::Gate { open, .. } = &mut self.tree.nodes[gate].kind
        {
            *open += going.len() - 1;
        }
        Ok(going
            .map(|node| {
                Job::Advance(Cursor {
                    node,
                    turn: at.turn + 1,
                    ..at
                })
            })
            .collect())
    }

    /// Binds the node's `let` values, and returns its `keep`.
    fn bind_values(&mut self, node: usize, rule: &TurnRule) -> Result<Option<f64>, Halt> {
        let key = self.tree.nodes[node].key;
        for (name, bound) in &rule.lets {
            if self.tree.nodes[node].value(*name).is_none() {
                let value = self.evaluate(bound, node, &key, 0, None)?;
                self.tree.nodes[node].bindings.push((*name, value));
            }
        }
        match &rule.keep {
            Some(keep) => Ok(self.number(keep, &self.evaluate(keep, node, &key, 0, None)?)?),
            None => Ok(None),
        }
    }
}
