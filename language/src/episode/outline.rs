//! What `coevo check` says about a scenario without playing it.

use std::path::PathBuf;

use indexmap::IndexMap;

use crate::error::Error;
use crate::scenario::names::Bound;
use crate::scenario::rules::TurnRule;
use crate::scenario::{Agent, Baseline, Driver, GroupBy, Membership, Scenario};

/// A turn or a block, as it is written.
#[derive(Clone, Debug, PartialEq)]
pub struct TurnOutline {
    /// The name of a turn's text, or of a block's item. It may be empty.
    pub id: String,
    /// The role that plays it, if any.
    pub role: Option<String>,
    /// The source of its prompt.
    pub prompt: Option<String>,
    /// How many blocks it is in.
    pub depth: usize,
    /// For a block, whether it is parallel.
    pub block: Option<bool>,
    /// The key and the source of each of `when`, `each`, `until`, `samples`, `choices`, `reply`,
    /// `reply_of`, `tools`, `agent`, `keep`, `reward` and `learn` that it has.
    pub formulas: Vec<(String, String)>,
}

impl TurnOutline {
    fn new(turn: &TurnRule, scenario: &Scenario) -> TurnOutline {
        let block = turn.block.as_ref();
        let formulas = [
            turn.when.as_ref(),
            block.and_then(|block| block.each.as_ref()),
            block.and_then(|block| block.until.as_ref()),
            turn.samples.as_ref(),
            turn.choices.as_ref(),
            turn.reply.as_ref(),
            turn.keep.as_ref(),
            turn.reward.as_ref(),
            turn.learn.as_ref(),
        ];
        let source = |bound: &Bound| bound.formula.source.clone();
        TurnOutline {
            id: turn.id.clone(),
            role: turn.role.clone(),
            prompt: turn.chat_formulas.prompt.as_ref().map(source),
            depth: turn.depth,
            block: block.map(|block| block.parallel),
            formulas: formulas
                .into_iter()
                .flatten()
                .map(|bound| (bound.formula.key.clone(), source(bound)))
                .chain(
                    turn.agent
                        .as_deref()
                        .map(|agent| describe_agent(agent, scenario)),
                )
                .chain(turn.reply_of.clone().map(|id| ("reply_of".to_owned(), id)))
                .collect(),
        }
    }

    /// The source of one of its formulas.
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.formulas.iter().find(|(other, _)| other == key);
        found.map(|(_, source)| source.as_str())
    }
}

fn describe_agent(agent: &Agent, scenario: &Scenario) -> (String, String) {
    let (key, what) = match &agent.driver {
        Driver::Program(agent) => ("agent", agent.name.clone()),
        Driver::Tools(tools) => {
            let all = scenario.functions.keys();
            let names = tools.iter().map(|tool| all[tool.function].as_str());
            ("tools", Vec::from_iter(names).join(", "))
        }
    };
    (
        key.to_owned(),
        format!("{what}, in up to {} calls", agent.calls),
    )
}

#[doc(hidden)]
impl Scenario {
    /// The turns and blocks in file order, with a block before the turns in it.
    pub fn turns(&self) -> Vec<TurnOutline> {
        let outline = |turn| TurnOutline::new(turn, self);
        self.rules.turns.iter().map(outline).collect()
    }

    /// The paths of the data files that it reads, as they were written.
    pub fn data_files(&self) -> Vec<PathBuf> {
        let inputs = self.files().into_iter().flat_map(|(_, inputs)| inputs);
        inputs.map(|input| input.path.clone()).collect()
    }

    /// Each field of the tasks, with the kinds of value that its first rows have.
    pub fn field_kinds(&self) -> Result<IndexMap<String, Vec<&'static str>>, Error> {
        self.tasks.kinds()
    }

    /// The most replies in an episode of `[[turns]]`, if the file alone decides that.
    pub fn max_replies(&self) -> Option<u64> {
        let (replies, is_known) = self.rules.max_replies();
        (is_known && self.game.is_none()).then_some(replies)
    }

    /// Whether a teacher trains some turn of the role, whatever its rewards.
    pub fn distils(&self, role: &str) -> bool {
        self.rules
            .turns
            .iter()
            .any(|turn| turn.is_played_by(role) && turn.distils())
    }

    /// Why the role's advantage is always 0, if the file alone shows that it is.
    pub fn why_no_advantage(&self, role: &str) -> Option<&'static str> {
        let is_scored = |turn: &&TurnRule| turn.is_played_by(role) && turn.reward.is_some();
        let scored: Vec<_> = self.rules.turns.iter().filter(is_scored).collect();
        if !scored.is_empty() && scored.into_iter().all(never_learns) {
            return Some("its `learn` is always false");
        }
        if self.distils(role) {
            return None;
        }
        // The advantage is 0 only if every one of the role's terms is.
        let mut reason = None;
        for (index, term) in self.terms.iter().enumerate() {
            if term.role == role {
                reason = Some(why_term_is_zero(self, index)?);
            }
        }
        reason
    }
}

fn never_learns(turn: &TurnRule) -> bool {
    let learn = turn
        .learn
        .as_ref()
        .and_then(|learn| learn.formula.constant());
    learn.is_some_and(|learn| !learn.is_true())
}

fn why_term_is_zero(scenario: &Scenario, term_index: usize) -> Option<&'static str> {
    let term = &scenario.terms[term_index];
    if term.critic.is_some() || matches!(term.baseline, Baseline::Moving(_) | Baseline::None) {
        return None;
    }
    let turns = &scenario.rules.turns;
    let members: Vec<_> = turns
        .iter()
        .enumerate()
        .filter_map(|(index, turn)| {
            let mut memberships = turn.memberships.iter();
            Some((
                index,
                memberships.find(|membership| membership.term == term_index)?,
            ))
        })
        .collect();
    if let [(turn, membership)] = members[..]
        && is_alone_in_group(scenario, turn, membership)
    {
        return Some("each of its turns is alone in its group; raise `samples`");
    }
    let constants = members.iter().map(|&(turn, membership)| {
        let value = membership.of.as_ref().or(turns[turn].reward.as_ref())?;
        value.formula.constant().filter(|value| !value.is_none())
    });
    let constants: Vec<_> = constants.collect::<Option<_>>()?;
    let first = constants.first()?;
    (term.discount == 0.0 && constants.iter().all(|value| value == first))
        .then_some("its reward is always the same")
}

/// Whether a term's only turn is sure to have nothing to be compared with.
fn is_alone_in_group(scenario: &Scenario, turn_index: usize, membership: &Membership) -> bool {
    let turn = &scenario.rules.turns[turn_index];
    let earlier = &scenario.rules.turns[..turn_index];
    let is_played_once = scenario.game.is_none()
        && turn.depth == 0
        && turn.samples.is_none()
        && earlier
            .iter()
            .all(|turn| turn.samples.is_none() || turn.keep.is_some());
    // Turns that are under no fork are compared across the whole step.
    let is_under_fork = earlier
        .iter()
        .any(|turn| turn.samples.is_some() && turn.when.is_none());
    let group_is_one_episode = scenario.train.tasks_per_step == 1
        || membership.by.iter().any(|by| match by {
            GroupBy::Episode => true,
            GroupBy::Fork => is_under_fork,
            _ => false,
        });
    is_played_once && group_is_one_episode
}
