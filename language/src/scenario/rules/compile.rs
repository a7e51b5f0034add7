//! Compiling `[[turns]]` and `[metrics]`.
//!
//! A reward can use the names of later turns, so this takes two passes. The first parses every turn
//! and defines its names, and the second binds each formula to them.

use std::sync::Arc;

use indexmap::IndexMap;

use super::rulebook::Rules;
use super::turn::{Block, ChatFormulas, History, TurnRule};
use super::{order, size};
use crate::config::{Data, Expression, HistoryScope, Named, Setting, TurnConfig, forbid};
use crate::error::{Error, Place, unknown};
use crate::expr::Formula;
use crate::scenario::agent::{self, Agent};
use crate::scenario::names::{Bound, Moment, Name, Names, Reference, require_identifier};
use crate::scenario::teacher::{self, TeacherRule};
use crate::scenario::tools::Offers;
use crate::source::Source;

const MAX_NAMES: usize = 1_000;
const MAX_BLOCK_DEPTH: usize = 16;

/// A role's templates. Their variables are bound anew at each turn of the role.
pub(crate) struct RoleTemplates {
    pub(crate) system: Option<Arc<Formula>>,
    pub(crate) script: Option<Arc<Formula>>,
}

/// `names` starts with the scenario's functions and pools.
pub(crate) fn compile(
    turns: &Setting<Vec<TurnConfig>>,
    metrics: &Setting<Named<Expression>>,
    roles: &IndexMap<String, RoleTemplates>,
    names: Names,
    offers: &Offers,
    source: &Source,
) -> Result<Rules, Error> {
    let mut parser = Parser {
        roles,
        offers,
        source,
        names,
        turns: Vec::new(),
        open_blocks: Vec::new(),
    };
    parser.parse_list(turns)?;
    let Parser { names, turns, .. } = parser;
    let turns = turns
        .into_iter()
        .enumerate()
        .map(|(index, turn)| turn.bind(index, roles, &names))
        .collect::<Result<Vec<_>, _>>()?;
    size::worst_case(&turns)?;
    let metrics = metrics.try_map(|name, metric| {
        check_metric_name(name, &metric.key_place())?;
        names.bind(&metric.get()?, Moment::Root)
    })?;
    Ok(Rules {
        scores: order::scores(&turns)?,
        names,
        turns,
        metrics,
    })
}

/// A [`TurnRule`] whose formulas are not yet bound.
struct ParsedTurn {
    id: String,
    name: Option<Name>,
    place: Place,
    depth: usize,
    end: usize,
    role: Option<String>,
    /// For a block, whether it is parallel.
    parallel: Option<bool>,
    history: History,
    agent: Option<Agent>,
    when: Option<Arc<Formula>>,
    samples: Option<Arc<Formula>>,
    messages: Option<Arc<Formula>>,
    choices: Option<Arc<Formula>>,
    reply: Option<Arc<Formula>>,
    end_token: bool,
    reply_of: Option<String>,
    keep: Option<Arc<Formula>>,
    reward: Option<Arc<Formula>>,
    learn: Option<Arc<Formula>>,
    teacher: Option<TeacherRule<Arc<Formula>>>,
    clip: Option<Arc<Formula>>,
    each: Option<Arc<Formula>>,
    until: Option<Arc<Formula>>,
    prompt: Option<Arc<Formula>>,
    lets: Vec<(Name, Arc<Formula>)>,
    scores: Vec<(Name, Arc<Formula>)>,
    pool_additions: Vec<(usize, Arc<Formula>)>,
}

/// The first pass.
struct Parser<'a> {
    roles: &'a IndexMap<String, RoleTemplates>,
    offers: &'a Offers,
    source: &'a Source,
    names: Names,
    turns: Vec<ParsedTurn>,
    /// The indices of the blocks around the turn that is being parsed.
    open_blocks: Vec<usize>,
}

impl Parser<'_> {
    fn parse_list(&mut self, list: &Setting<Vec<TurnConfig>>) -> Result<(), Error> {
        for table in list.items("tables, each headed [[turns]]")? {
            let index = self.turns.len();
            let config = table.get()?;
            let turn = self.parse_turn(&config, index, table.place())?;
            self.turns.push(turn);
            if config.turns.is_set() {
                self.parse_block(&config.turns, index)?;
            }
        }
        Ok(())
    }

    fn parse_block(&mut self, list: &Setting<Vec<TurnConfig>>, index: usize) -> Result<(), Error> {
        if self.open_blocks.len() == MAX_BLOCK_DEPTH {
            let cause = format!("blocks can nest {MAX_BLOCK_DEPTH} deep");
            return Err(list.key_place().error(cause));
        }
        self.open_blocks.push(index);
        self.parse_list(list)?;
        self.open_blocks.pop();
        let end = self.turns.len();
        self.turns[index].end = end;
        if self.open_blocks.is_empty() {
            self.names.blocks.push(index..end);
        }
        Ok(())
    }

    fn parse_turn(
        &mut self,
        turn: &TurnConfig,
        index: usize,
        place: Place,
    ) -> Result<ParsedTurn, Error> {
        let parallel = check_kind(turn)?;
        let role = turn
            .role
            .written()
            .map(|role| role.reference("role", self.roles));
        let role = role.transpose()?;
        let (id, name) = self.define_id(turn, index)?.unzip();
        let id = id.unwrap_or_default();
        if let Some(role) = &role
            && !turn.prompt.is_set()
            && !turn.messages.is_set()
            && self.roles[role].script.is_none()
        {
            let cause = format!("turn `{id}` needs a `prompt`, since a policy plays `{role}`");
            return Err(turn.role.error(cause));
        }
        // A `samples` that is not a string must be a whole number within its range.
        if parallel.is_none() && !matches!(turn.samples.node()?.data, Data::Text(_)) {
            turn.samples.integer()?;
        }
        Ok(ParsedTurn {
            when: turn.when.optional()?,
            samples: turn.samples.optional()?,
            messages: turn.messages.optional()?,
            choices: turn.choices.optional()?,
            reply: turn.reply.optional()?,
            end_token: turn.end_token.get()?,
            reply_of: self.reply_of(turn)?,
            keep: turn.keep.optional()?,
            reward: turn.reward.optional()?,
            learn: turn.learn.optional()?,
            teacher: teacher::parse(turn)?,
            clip: turn.clip.optional()?,
            each: turn.each.optional()?,
            until: turn.until.optional()?,
            prompt: turn.prompt.optional()?,
            pool_additions: self.pool_additions(&turn.add)?,
            lets: self.define_values(turn, index, false)?,
            scores: self.define_values(turn, index, true)?,
            history: self.history(turn)?,
            agent: agent::compile(turn, self.agent_name(&id), self.offers, self.source)?,
            depth: self.open_blocks.len(),
            end: index + 1,
            place,
            parallel,
            id,
            name,
            role,
        })
    }

    /// No function can have this name, because it has a hyphen. Several turns can have one id.
    fn agent_name(&self, id: &str) -> String {
        let earlier = self
            .turns
            .iter()
            .filter(|turn| turn.id == id && turn.agent.is_some());
        match earlier.count() {
            0 => format!("agent-{id}"),
            count => format!("agent{}-{id}", count + 1),
        }
    }

    /// A turn with neither an `id` nor a role has no name.
    fn define_id(
        &mut self,
        turn: &TurnConfig,
        index: usize,
    ) -> Result<Option<(String, Name)>, Error> {
        let Some(written) = turn.id.written().or(turn.role.written()) else {
            return Ok(None);
        };
        let id = turn.id.or(written.get()?).get()?;
        let place = written.place();
        // A role may be called `red-team`, as long as no expression needs its turn.
        if !self.roles.contains_key(&id) {
            require_identifier(&id, &place)?;
        }
        let name = self.names.define(&id, index, false, &place)?;
        Ok(Some((id, name)))
    }

    /// Defines the names of the turn's `score` table, or else of its `let` table.
    fn define_values(
        &mut self,
        turn: &TurnConfig,
        index: usize,
        is_score: bool,
    ) -> Result<Vec<(Name, Arc<Formula>)>, Error> {
        let table = if is_score { &turn.score } else { &turn.r#let };
        let mut values = Vec::new();
        for (word, value) in table.entries()? {
            let place = value.key_place();
            require_identifier(&word, &place)?;
            let formula = value.get()?;
            values.push((self.names.define(&word, index, is_score, &place)?, formula));
        }
        if self.names.len().max(index) > MAX_NAMES {
            return Err(turn.id.error(format!(
                "a scenario can define at most {MAX_NAMES} ids and `let` names, and as many turns"
            )));
        }
        Ok(values)
    }

    fn pool_additions(
        &self,
        add: &Setting<Named<Expression>>,
    ) -> Result<Vec<(usize, Arc<Formula>)>, Error> {
        let pools = &self.names.pools;
        let mut pool_additions = Vec::new();
        for (pool, value) in add.entries()? {
            let Some(index) = pools.iter().position(|name| *name == pool) else {
                return Err(value.key_place().error(unknown("pool", &pool, pools)));
            };
            pool_additions.push((index, value.get()?));
        }
        Ok(pool_additions)
    }

    /// The id in `reply_of`, which must be that of a single earlier reply.
    fn reply_of(&self, turn: &TurnConfig) -> Result<Option<String>, Error> {
        let Some(id) = turn.reply_of.optional()? else {
            return Ok(None);
        };
        let cause = "`reply_of` gives the turn its one reply";
        forbid(&[&turn.reply], cause)?;
        if turn.samples.get()?.source != "1" {
            forbid(&[&turn.samples], cause)?;
        }
        let replies = || {
            self.turns
                .iter()
                .enumerate()
                .filter(|(_, turn)| turn.role.is_some())
        };
        let Some((source, _)) = replies().rfind(|(_, turn)| turn.id == id) else {
            let known = replies().map(|(_, turn)| &turn.id);
            return Err(turn.reply_of.error(unknown("earlier turn", &id, known)));
        };
        // A block that is still open has not had its `end` moved past its turns.
        let is_joined = |block: &ParsedTurn| block.parallel == Some(true) && source < block.end;
        if self.turns[..source].iter().any(is_joined) {
            let cause = format!("`{id}` is a list here, since it is in a parallel block");
            return Err(turn.reply_of.error(cause));
        }
        Ok(Some(id))
    }

    fn history(&self, turn: &TurnConfig) -> Result<History, Error> {
        let id = match turn.history.get()? {
            HistoryScope::None => return Ok(History::None),
            HistoryScope::Path => return Ok(History::Path),
            HistoryScope::Block(id) => id,
        };
        let innermost_first = || self.open_blocks.iter().rev().copied();
        match innermost_first().find(|&block| self.turns[block].id == id) {
            Some(block) => Ok(History::Pass(block)),
            None => {
                let known = innermost_first().map(|block| &self.turns[block].id);
                Err(turn.history.error(unknown("enclosing block", &id, known)))
            }
        }
    }
}

/// Refuses the keys that do not suit this kind of turn. For a block, returns whether it is parallel.
fn check_kind(turn: &TurnConfig) -> Result<Option<bool>, Error> {
    if !turn.reward.is_set() && !turn.teacher.is_set() {
        forbid(&[&turn.learn, &turn.clip], "the turn has no reward")?;
    }
    if !turn.reply.is_set() {
        forbid(&[&turn.end_token], "the turn has no `reply`")?;
    }
    if turn.choices.is_set() {
        forbid(
            &[&turn.end_token],
            "each of the `choices` has its end token",
        )?;
    }
    if !turn.role.is_set() {
        forbid(
            &[
                &turn.history,
                &turn.messages,
                &turn.choices,
                &turn.tools,
                &turn.agent,
                &turn.reply,
                &turn.reply_of,
                &turn.reward,
                &turn.teacher,
            ],
            "the turn has no `role`",
        )?;
    }
    if !turn.turns.is_set() {
        forbid(
            &[&turn.each, &turn.until, &turn.parallel],
            "only a block, which has `turns` of its own, repeats",
        )?;
        return Ok(None);
    }
    forbid(
        &[&turn.role, &turn.prompt, &turn.samples, &turn.keep],
        "this is a block; give it to a turn inside",
    )?;
    if !turn.each.is_set() {
        forbid(&[&turn.until], "without `each` the block runs once")?;
    }
    let parallel = turn.parallel.get()?;
    if parallel {
        forbid(&[&turn.until], "parallel passes all start at once")?;
    }
    Ok(Some(parallel))
}

impl ParsedTurn {
    /// The second pass. The moment at which each formula is evaluated decides what it can see.
    fn bind(
        self,
        index: usize,
        roles: &IndexMap<String, RoleTemplates>,
        names: &Names,
    ) -> Result<TurnRule, Error> {
        let bind = |formula: &Option<Arc<Formula>>, moment| {
            let bound = formula.as_ref().map(|formula| names.bind(formula, moment));
            bound.transpose().map_err(|error| match self.id.as_str() {
                "" => error,
                id => error.during(format_args!("turn `{id}`")),
            })
        };
        let before = Moment::Before(index);
        let after = Moment::After(index);
        let complete = Moment::Complete(index);
        let role = self.role.as_ref().map(|role| &roles[role]);
        let system = role.map_or(&None, |role| &role.system);
        let script = role.map_or(&None, |role| &role.script);
        let each = bind(&self.each, before)?;
        let until = bind(&self.until, Moment::After(self.end - 1))?;
        let has_earlier_value = |name| self.parallel.is_some() || names.precedes(name, index);
        let rule = TurnRule {
            block: self.parallel.map(|parallel| Block {
                each,
                until,
                parallel,
            }),
            // A single sample is no fork.
            samples: bind(&self.samples, before)?.filter(|bound| bound.formula.source != "1"),
            when: bind(&self.when, before)?,
            chat_formulas: ChatFormulas {
                system: bind(system, before)?,
                messages: bind(&self.messages, before)?,
                prompt: bind(&self.prompt, before)?,
            },
            script: bind(script, Moment::Script(index))?,
            choices: bind(&self.choices, before)?,
            reply: bind(&self.reply, Moment::Script(index))?,
            end_token: self.end_token,
            reply_of: self.reply_of.clone(),
            lets: order::lets(bind_all(&self.lets, names, after)?, has_earlier_value)?,
            keep: bind(&self.keep, after)?,
            scores: bind_all(&self.scores, names, complete)?,
            reward: bind(&self.reward, complete)?,
            learn: bind(&self.learn, complete)?,
            teacher: (self.teacher.as_ref())
                .map(|teacher| teacher.bind(names, complete))
                .transpose()?,
            clip: bind(&self.clip, complete)?,
            pool_additions: bind_all(&self.pool_additions, names, complete)?,
            opponent_scripts: IndexMap::new(),
            memberships: Vec::new(),
            id: self.id,
            name: self.name,
            place: self.place,
            depth: self.depth,
            end: self.end,
            role: self.role,
            history: self.history,
            agent: self.agent.map(Arc::new),
        };
        let reads_this = |bound: &&Bound| bound.references.contains(&Reference::This);
        if let Some(bound) = rule.body().find(reads_this).filter(|_| rule.role.is_none()) {
            let cause = "`this` describes a role's reply, and this turn has no `role`";
            return Err(bound.formula.error(cause.to_owned().into()));
        }
        Ok(rule)
    }
}

fn bind_all<K: Copy>(
    values: &[(K, Arc<Formula>)],
    names: &Names,
    moment: Moment,
) -> Result<Vec<(K, Bound)>, Error> {
    let bind = |(key, formula): &(K, _)| Ok((*key, names.bind(formula, moment)?));
    values.iter().map(bind).collect()
}

fn check_metric_name(name: &str, place: &Place) -> Result<(), Error> {
    let reason = if name.is_empty() {
        "it is empty"
    } else if name == "step" {
        "that key holds the step's number"
    } else if name.contains('/') {
        "keys with `/` are the engine's"
    } else if name.ends_with("_seconds") || name.ends_with("_per_second") {
        "that ending marks clock readings"
    } else {
        return Ok(());
    };
    Err(place.error(format!(
        "`{name}` cannot name a metric in metrics.jsonl: {reason}"
    )))
}
