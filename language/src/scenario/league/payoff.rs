//! The result of an episode for each side.

use super::sides::{self, Side};
use crate::config::{Expression, Node, Payoffs, Setting};
use crate::error::Error;
use crate::scenario::game::GameSetup;
use crate::scenario::names::{Bound, Moment, Names};

/// The formulas for the sides' results, and their range.
pub(crate) struct Payoff {
    pub(crate) first: Bound,
    /// `None` if the second side gets what the first leaves of the range.
    pub(crate) second: Option<Bound>,
    pub(crate) range: [f64; 2],
}

impl Payoff {
    /// `payoff` is the first side's result, or a table with each side's. In a game, a side's
    /// result is by default the return of its first seat.
    pub(super) fn compile(
        setting: &Setting<Payoffs>,
        range: [f64; 2],
        sides: &[Side; 2],
        game: Option<&GameSetup>,
        names: &Names,
    ) -> Result<Payoff, Error> {
        let bind = |formula: Setting<Expression>| names.bind(&formula.get()?, Moment::Root);
        let [first_return, second_return] = sides.each_ref().map(|side| {
            let mut seats = game?.seats.iter();
            let seat = seats.position(|role| side.roles.contains(role))?;
            Some(format!("returns[{seat}]"))
        });
        if let Some(default) = &first_return {
            setting.or(default.as_str());
        }
        if setting.node()?.is_table() {
            let names = sides::names(sides);
            setting.check_keys_among(&names)?;
            let own = |side| bind(Setting::from(setting.key(side)).labeled("payoff"));
            return Ok(Payoff {
                first: own(names[0])?,
                second: Some(own(names[1])?),
                range,
            });
        }
        let first = bind(setting.cast())?;
        // Unless the game is known to be zero-sum, the second side needs its own return too.
        let is_default = Some(first.formula.source.trim()) == first_return.as_deref();
        let built_in = game.and_then(|game| game.built_in);
        let is_zero_sum = built_in.is_some_and(|game| game.is_zero_sum());
        let second = second_return
            .filter(|_| is_default && !is_zero_sum)
            .map(|source| {
                let node = Node::from_json(&source.into(), &setting.place());
                bind(setting.detached(node).cast())
            });
        Ok(Payoff {
            first,
            second: second.transpose()?,
            range,
        })
    }

    /// The same payoff for an evaluation's turns, if they still define the names that it uses.
    pub(crate) fn rebind(&self, names: &Names) -> Option<Payoff> {
        let bind = |bound: &Bound| names.bind(&bound.formula, Moment::Root);
        Some(Payoff {
            first: bind(&self.first).ok()?,
            second: self.second.as_ref().map(bind).transpose().ok()?,
            range: self.range,
        })
    }
}
