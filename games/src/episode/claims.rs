//! What a scored turn brings to each advantage term.

use std::fmt::Write;

use super::{Episode, Turn};
use crate::error::Error;
use crate::names::Bound;
use crate::scenario::{By, Membership};

/// A turn's place in one [`Term`](crate::Term).
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// The term's index in the scenario.
    pub term: usize,
    /// Equal for the step's turns that agree on the term's `by` keys.
    pub group: String,
    /// The reward, or what the term takes in its place.
    pub value: f64,
    /// Whether it supplies the group's mean and deviation.
    pub among: bool,
    /// The term's weight for this turn.
    pub weight: f64,
}

impl Episode<'_> {
    /// `None` where the term's `of` is `none`. `value` evaluates a formula at the turn.
    pub(super) fn claim(
        &self,
        index: usize,
        turn: &Turn,
        membership: &Membership,
        value: impl Fn(&Bound) -> Result<minijinja::Value, Error>,
    ) -> Result<Option<Claim>, Error> {
        let number = |bound: &Bound| self.number(bound, &value(bound)?);
        let Some(of) = membership.of.as_ref().map_or(Ok(turn.reward), number)? else {
            return Ok(None);
        };
        let mut group = String::new();
        for by in &membership.by {
            // Debug quotes text, so that no two lists of keys spell the same group.
            let _ = match by {
                By::Fork => write!(group, "{:?} ", turn.fork.map(|fork| (index, fork.0))),
                By::Episode => write!(group, "{index} "),
                By::Task => write!(group, "{:?} ", self.task.fields),
                By::State => write!(group, "{:?} ", turn.messages),
                By::Fixed(name) => write!(group, "{name:?} "),
                By::Value(bound) => write!(group, "{:?} ", value(bound)?),
            };
        }
        let among = membership.among.as_ref().map(&value).transpose()?;
        Ok(Some(Claim {
            term: membership.term,
            group,
            value: of,
            among: among.is_none_or(|among| among.is_true()),
            weight: membership
                .weight
                .as_ref()
                .map_or(Ok(Some(1.0)), number)?
                .unwrap_or(0.0),
        }))
    }
}
