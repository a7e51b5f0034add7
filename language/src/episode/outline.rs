//! What `coevo check` says of a scenario without playing it.

use indexmap::IndexMap;

use crate::names::Bound;
use crate::rules::TurnRule;
use crate::scenario::{Baseline, By, Scenario};
use crate::{Address, Episode, Error, Request, Setting};

/// A turn or a block.
#[derive(Clone, Debug, PartialEq)]
pub struct TurnPlan {
    /// The name of its text, or of a block's item; it may be empty.
    pub id: String,
    /// The role that plays it, if any.
    pub role: Option<String>,
    /// The source of its prompt.
    pub prompt: Option<String>,
    /// How many blocks it is in.
    pub depth: usize,
    /// For a block, whether it is parallel.
    pub block: Option<bool>,
    /// The source of each of `samples`, `when`, `each`, `until`, `choices`, `keep`, `reward` and
    /// `learn` that it has.
    pub formulas: Vec<(String, String)>,
}

impl TurnPlan {
    /// The source of one of its formulas.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.formulas
            .iter()
            .find(|(own, _)| own == key)
            .map(|(_, source)| source.as_str())
    }
}

#[doc(hidden)]
impl Scenario {
    /// In file order, a block before the turns in it.
    pub fn turns(&self) -> Vec<TurnPlan> {
        let plan = |turn: &TurnRule| {
            let block = turn
                .block
                .iter()
                .flat_map(|block| [&block.each, &block.until]);
            let own = [
                &turn.samples,
                &turn.choices,
                &turn.keep,
                &turn.reward,
                &turn.learn,
            ];
            let formulas = [&turn.when].into_iter().chain(block).chain(own).flatten();
            TurnPlan {
                id: turn.id.clone(),
                role: turn.role.clone(),
                prompt: turn
                    .wording
                    .prompt
                    .as_ref()
                    .map(|bound| bound.formula.source.clone()),
                depth: turn.depth,
                block: turn.block.as_ref().map(|block| block.parallel),
                formulas: formulas
                    .map(|bound| (bound.formula.key.clone(), bound.formula.source.clone()))
                    .collect(),
            }
        };
        self.rules.turns.iter().map(plan).collect()
    }

    /// The first request to each role that can be reached in a few episodes, with placeholders for the
    /// models' replies and the functions' results.
    pub fn example_requests(&self) -> IndexMap<String, Request> {
        const EPISODES: u64 = 32;
        const WAVES: usize = 32;
        let mut found = IndexMap::new();
        let mut sketch = |index: u64| -> Result<(), Error> {
            let address = Address {
                seed: self.seed,
                purpose: "example",
                step: 1,
                episode: index,
            };
            let setting = Setting {
                step: 1,
                address,
                stand_ins: Vec::new(),
                pools: &self.pools,
                single: true,
                stop: None,
            };
            let mut episode = Episode::start(self, self.task(address.purpose, index)?, setting)?;
            for _ in 0..WAVES {
                for call in episode.calls() {
                    let name = &self.functions.keys()[call.function];
                    episode.resolve(&call, format!("<the result of {name}>").into())?;
                }
                for request in episode.requests() {
                    let choice = request
                        .choices
                        .as_ref()
                        .map(|choices| choices[index as usize % choices.len()].clone());
                    let reply = request.script.clone().unwrap_or_else(|| {
                        vec![choice.unwrap_or(format!("<{}'s reply>", request.role))]
                    });
                    let ticket = request.ticket;
                    found.entry(request.role.clone()).or_insert(request);
                    episode.answer(ticket, reply)?;
                }
            }
            Ok(())
        };
        // A formula may well fail on a placeholder; the episode has then shown what it can.
        (0..EPISODES).for_each(|index| drop(sketch(index)));
        found
    }

    /// Why the role's advantage is always 0, if the file alone shows that it is.
    pub fn without_signal(&self, role: &str) -> Option<&'static str> {
        let turns = &self.rules.turns;
        let mut scored = turns
            .iter()
            .filter(|turn| turn.is_played_by(role) && turn.reward.is_some())
            .peekable();
        let off = |learn: &Bound| {
            learn
                .formula
                .constant()
                .is_some_and(|learn| !learn.is_true())
        };
        if scored.peek().is_some() && scored.all(|turn| turn.learn.as_ref().is_some_and(off)) {
            return Some("its `learn` is always false");
        }
        let reasons = self
            .terms
            .iter()
            .enumerate()
            .filter(|(_, term)| term.role == role)
            .map(|(index, term)| {
                let members = turns.iter().enumerate().filter_map(|(at, turn)| {
                    Some((at, turn, turn.memberships.iter().find(|m| m.term == index)?))
                });
                let values = members.clone().map(|(_, turn, own)| {
                    own.of.as_ref().or(turn.reward.as_ref())?.formula.constant()
                });
                let (values, (at, turn, own)) =
                    (values.collect::<Vec<_>>(), members.clone().next()?);
                let alone = values.len() == 1
                    && self.game.is_none()
                    && turn.depth == 0
                    && turn.samples.is_none()
                    && turns[..at]
                        .iter()
                        .all(|turn| turn.samples.is_none() || turn.keep.is_some())
                    && (self.train.tasks_per_step == 1
                        || own.by.iter().any(|by| {
                            matches!(by, By::Episode)
                                || matches!(by, By::Fork)
                                    && turns[..at]
                                        .iter()
                                        .any(|turn| turn.samples.is_some() && turn.when.is_none())
                        }));
                match term.baseline {
                    Baseline::Moving(_) | Baseline::None => None,
                    _ if alone => Some("each of its turns is alone in its group; raise `samples`"),
                    _ => (term.discount == 0.0
                        && values.iter().all(|value| {
                            value.as_ref().is_some_and(|value| !value.is_none())
                                && *value == values[0]
                        }))
                    .then_some("its reward is always the same"),
                }
            });
        reasons.collect::<Option<Vec<_>>>()?.pop()
    }

    /// The paths of the data files that it reads, as they were written.
    pub fn data_files(&self) -> Vec<std::path::PathBuf> {
        self.files()
            .into_iter()
            .flat_map(|(_, inputs)| inputs)
            .map(|input| input.path.clone())
            .collect()
    }

    /// Each field of the tasks, with the kinds of value that its first rows have.
    pub fn field_kinds(&self) -> Result<IndexMap<String, Vec<&'static str>>, Error> {
        self.tasks.kinds()
    }

    /// The most replies in an episode of `[[turns]]`, if the file alone decides that.
    pub fn most_replies(&self) -> Option<u64> {
        let (replies, known) = self.rules.most_replies();
        (known && self.game.is_none()).then_some(replies)
    }
}
