//! Reading `[[turns]]`: first every turn's names, and then what its formulas mean by them.

use std::sync::Arc;

use indexmap::IndexMap;

use super::size::MOST_TURNS_PLAYED;
use super::{Block, History, Templates, TurnRule, Wording, compile, order};
use crate::document::{Data, Node, Section};
use crate::error::{Error, Place, unknown};
use crate::expr::Formula;
use crate::names::{Moment, Name, Names, require_identifier};

const MOST_NAMES: usize = 1_000;
const DEEPEST_BLOCKS: usize = 16;
const KEYS: [&str; 18] = [
    "id", "role", "when", "prompt", "messages", "history", "samples", "choices", "let", "keep",
    "score", "reward", "learn", "add", "turns", "each", "until", "parallel",
];
const EXPRESSIONS: [&str; 9] = [
    "when", "samples", "messages", "choices", "keep", "reward", "learn", "each", "until",
];

/// A turn that has been read, while the names of later turns are still unknown.
struct Draft {
    id: String,
    name: Option<Name>,
    place: Place,
    depth: usize,
    end: usize,
    role: Option<String>,
    /// For a block, whether it is parallel.
    block: Option<bool>,
    history: History,
    /// By key.
    formulas: IndexMap<&'static str, Arc<Formula>>,
    lets: Vec<(Name, Arc<Formula>)>,
    scores: Vec<(Name, Arc<Formula>)>,
    additions: Vec<(usize, Arc<Formula>)>,
}

pub(super) struct Drafts<'a> {
    roles: &'a IndexMap<String, Templates>,
    names: Names,
    drafts: Vec<Draft>,
    /// The blocks around the turn being read.
    open: Vec<usize>,
}

impl<'a> Drafts<'a> {
    pub(super) fn read(
        node: &mut Node,
        roles: &'a IndexMap<String, Templates>,
        names: Names,
    ) -> Result<(Names, Vec<TurnRule>), Error> {
        let mut all = Drafts {
            roles,
            names,
            drafts: Vec::new(),
            open: Vec::new(),
        };
        all.list(node)?;
        let Drafts { names, drafts, .. } = all;
        let turns = drafts.into_iter().enumerate();
        let turns = turns
            .map(|(index, draft)| draft.bind(index, roles, &names))
            .collect::<Result<_, _>>()?;
        Ok((names, turns))
    }

    fn list(&mut self, node: &mut Node) -> Result<(), Error> {
        node.filled_list("turns", "tables, each headed [[turns]]")?;
        let Data::List(turns) = &mut node.data else {
            return Ok(());
        };
        for node in turns {
            let (index, mut turn) = (self.drafts.len(), node.section("turns", &KEYS)?);
            let draft = self.turn(&mut turn, index)?;
            self.drafts.push(draft);
            if let Some(inner) = turn.get_mut("turns") {
                if self.open.len() == DEEPEST_BLOCKS {
                    return Err(inner
                        .key
                        .error(format!("blocks can nest {DEEPEST_BLOCKS} deep")));
                }
                self.open.push(index);
                self.list(inner)?;
                self.open.pop();
                let end = self.drafts.len();
                self.drafts[index].end = end;
                self.names
                    .blocks
                    .extend(self.open.is_empty().then_some(index..end));
            }
        }
        Ok(())
    }

    fn turn(&mut self, turn: &mut Section, index: usize) -> Result<Draft, Error> {
        let block = check_kind(turn)?;
        let role = turn
            .get("role")
            .map(|node| node.reference("role", self.roles))
            .transpose()?;
        let named = turn.get("id").or(turn.get("role")).cloned();
        let (mut id, mut name) = (String::new(), None);
        if let Some(node) = named {
            id = turn.or("id", node.data.clone()).text("id")?.to_owned();
            // A role may be called `red-team` as long as no expression needs its turn.
            if !self.roles.contains_key(&id) {
                require_identifier(&id, &node.place)?;
            }
            name = Some(self.names.define(&id, index, false, &node.place)?);
        }
        if let Some(role) = &role
            && turn.get("prompt").or(turn.get("messages")).is_none()
            && self.roles[role].script.is_none()
        {
            let cause = format!("turn `{id}` needs a `prompt`, since a policy plays `{role}`");
            return Err(turn.error("role", cause));
        }
        if block.is_none()
            && !matches!(
                turn.get("samples").map(|node| &node.data),
                Some(Data::Text(_))
            )
        {
            turn.count::<usize>("samples", 1, 1..=MOST_TURNS_PLAYED)?;
        }
        let mut formulas = IndexMap::new();
        for key in EXPRESSIONS {
            formulas.extend(compile(turn, key, Formula::expression)?.map(|formula| (key, formula)));
        }
        formulas
            .extend(compile(turn, "prompt", Formula::template)?.map(|formula| ("prompt", formula)));
        let additions = turn.each("add", |pool, node| {
            let known = &self.names.pools;
            let index = known.iter().position(|name| name == pool);
            let index = index.ok_or_else(|| node.key.error(unknown("pool", pool, known)))?;
            Ok((
                index,
                Arc::new(Formula::expression(&format!("add.{pool}"), node)?),
            ))
        })?;
        Ok(Draft {
            lets: self.values(turn, "let", index)?,
            scores: self.values(turn, "score", index)?,
            additions: additions.into_values().collect(),
            history: self.history(turn)?,
            place: turn.place().clone(),
            depth: self.open.len(),
            end: index + 1,
            formulas,
            block,
            id,
            name,
            role,
        })
    }

    fn values(
        &mut self,
        turn: &mut Section,
        key: &str,
        index: usize,
    ) -> Result<Vec<(Name, Arc<Formula>)>, Error> {
        let values = turn.each(key, |name, node| {
            require_identifier(name, &node.key)?;
            let formula = Formula::expression(&format!("{key}.{name}"), node)?;
            Ok((
                self.names.define(name, index, key == "score", &node.key)?,
                Arc::new(formula),
            ))
        })?;
        if self.names.len().max(index) > MOST_NAMES {
            let cause = format!(
                "a scenario can define at most {MOST_NAMES} ids and `let` names, and as many turns"
            );
            return Err(turn.error("id", cause));
        }
        Ok(values.into_values().collect())
    }

    fn history(&self, turn: &Section) -> Result<History, Error> {
        let Some(node) = turn.get("history") else {
            return Ok(History::None);
        };
        match &node.data {
            Data::Boolean(true) => Ok(History::Path),
            Data::Boolean(false) => Ok(History::None),
            Data::Text(id) => {
                let around = self
                    .open
                    .iter()
                    .rev()
                    .map(|&block| (block, &self.drafts[block].id));
                let found = around.clone().find(|(_, known)| *known == id);
                let cause = || unknown("enclosing block", id, around.map(|(_, id)| id));
                found
                    .map(|(block, _)| History::Pass(block))
                    .ok_or_else(|| node.place.error(cause()))
            }
            _ => Err(node.expected("history", "true, false or the id of a block")),
        }
    }
}

/// Refuses the keys that do not suit this kind of turn. For a block, says whether it is parallel.
fn check_kind(turn: &mut Section) -> Result<Option<bool>, Error> {
    if turn.get("reward").is_none() {
        turn.forbid(&["learn"], "the turn has no reward")?;
    }
    if turn.get("role").is_none() {
        turn.forbid(
            &["history", "messages", "choices", "reward"],
            "the turn has no `role`",
        )?;
    }
    if turn.get("turns").is_none() {
        turn.forbid(
            &["each", "until", "parallel"],
            "only a block, which has `turns` of its own, repeats",
        )?;
        return Ok(None);
    }
    turn.forbid(
        &["role", "prompt", "samples", "keep"],
        "this is a block; give it to a turn inside",
    )?;
    if turn.get("each").is_none() {
        turn.forbid(&["until"], "without `each` the block runs once")?;
    }
    let parallel = turn.flag("parallel", false)?;
    if parallel {
        turn.forbid(&["until"], "parallel passes all start at once")?;
    }
    Ok(Some(parallel))
}

impl Draft {
    fn bind(
        self,
        index: usize,
        roles: &IndexMap<String, Templates>,
        names: &Names,
    ) -> Result<TurnRule, Error> {
        let bind = |formula: Option<&Arc<Formula>>, moment| {
            let bound = formula
                .map(|formula| names.bind(formula, moment))
                .transpose();
            bound.map_err(|error| match self.id.as_str() {
                "" => error,
                id => error.during(format_args!("turn `{id}`")),
            })
        };
        let own = |key, moment| bind(self.formulas.get(key), moment);
        let named = |values: &[(Name, Arc<Formula>)], moment| {
            let bound = values
                .iter()
                .map(|(name, f)| Ok((*name, names.bind(f, moment)?)));
            bound.collect::<Result<Vec<_>, Error>>()
        };
        let (before, after, complete) = (
            Moment::Before(index),
            Moment::After(index),
            Moment::Complete(index),
        );
        let role = self.role.as_ref().map(|role| &roles[role]);
        let (each, until) = (
            own("each", before)?,
            own("until", Moment::After(self.end - 1))?,
        );
        let additions = self
            .additions
            .iter()
            .map(|(pool, f)| Ok((*pool, names.bind(f, complete)?)));
        Ok(TurnRule {
            block: self.block.map(|parallel| Block {
                each,
                until,
                parallel,
            }),
            samples: own("samples", before)?.filter(|bound| bound.formula.source != "1"),
            when: own("when", before)?,
            wording: Wording {
                system: bind(role.and_then(|role| role.system.as_ref()), before)?,
                messages: own("messages", before)?,
                prompt: own("prompt", before)?,
            },
            script: bind(
                role.and_then(|role| role.script.as_ref()),
                Moment::Script(index),
            )?,
            choices: own("choices", before)?,
            lets: order::lets(named(&self.lets, after)?, |name| {
                self.block.is_some() || names.precedes(name, index)
            })?,
            keep: own("keep", after)?,
            scores: named(&self.scores, complete)?,
            reward: own("reward", complete)?,
            learn: own("learn", complete)?,
            additions: additions.collect::<Result<_, Error>>()?,
            stand_ins: IndexMap::new(),
            memberships: Vec::new(),
            id: self.id,
            name: self.name,
            place: self.place,
            depth: self.depth,
            end: self.end,
            role: self.role,
            history: self.history,
        })
    }
}
