//! The result of an episode for each team.

use serde_json::{Map, Value};

use super::sides::Side;
use crate::config::{Expression, Node, Payoffs, Setting};
use crate::error::{Error, list};
use crate::scenario::game::GameSetup;
use crate::scenario::names::{Bound, Moment, Names};

/// The formulas for the teams' results, and their range.
pub(crate) struct Payoff {
    /// One for each team. Or there is only one, and the second of two teams gets what the first
    /// leaves of the range.
    pub(crate) formulas: Vec<Bound>,
    pub(crate) range: [f64; 2],
}

impl Payoff {
    /// `payoff` is a table with each team's result or, between two teams, just the first one's. A
    /// game supplies the default.
    pub(super) fn compile(
        setting: &Setting<Payoffs>,
        range: [f64; 2],
        sides: &[Side],
        teams: &[String],
        game: Option<&GameSetup>,
        names: &Names,
    ) -> Result<Payoff, Error> {
        let bind = |formula: Setting<Expression>| names.bind(&formula.get()?, Moment::Root);
        let returns: Vec<_> = (0..teams.len())
            .map(|team| team_return(game?, sides, team))
            .collect();
        if let Some(default) = default_payoff(teams, &returns) {
            setting.or(default);
        }
        if setting.node()?.is_table() {
            setting.check_keys_among(&Vec::from_iter(teams.iter().map(String::as_str)))?;
            let own = |team: &String| bind(Setting::from(setting.key(team)).labeled("payoff"));
            let formulas = teams.iter().map(own).collect::<Result<_, _>>()?;
            return Ok(Payoff { formulas, range });
        }
        let [first_return, second_return] = &returns[..] else {
            let cause = format!("one payoff cannot say how each of {} fared", list(teams));
            let entries = Vec::from_iter(teams.iter().map(|team| format!("{team} = \"...\"")));
            let help = format!("write payoff = {{ {} }}", entries.join(", "));
            return Err(setting.error(cause).with_help(help));
        };
        let mut formulas = vec![bind(setting.cast())?];
        // Unless the two are known to be zero-sum, the second team needs its own return too.
        let is_default = Some(formulas[0].formula.source.trim()) == first_return.as_deref();
        let built_in = game.and_then(|game| game.built_in);
        let is_zero_sum =
            built_in.is_some_and(|game| game.is_zero_sum() && game.num_players() == 2);
        if let Some(source) = second_return
            && is_default
            && !is_zero_sum
        {
            let node = Node::from_json(&source.as_str().into(), &setting.place());
            formulas.push(bind(setting.detached(node).cast())?);
        }
        Ok(Payoff { formulas, range })
    }

    /// The same payoff for an evaluation's turns, if they still define the names that it uses.
    pub(crate) fn rebind(&self, names: &Names) -> Option<Payoff> {
        let bind = |bound: &Bound| names.bind(&bound.formula, Moment::Root).ok();
        Some(Payoff {
            formulas: self.formulas.iter().map(bind).collect::<Option<_>>()?,
            range: self.range,
        })
    }
}

/// The formula for the mean, over the team's sides, of the return of each one's first seat.
fn team_return(game: &GameSetup, sides: &[Side], team: usize) -> Option<String> {
    let returns: Vec<_> = sides
        .iter()
        .filter(|side| side.team == team)
        .filter_map(|side| game.seats.iter().position(|role| side.roles.contains(role)))
        .map(|seat| format!("returns[{seat}]"))
        .collect();
    match &returns[..] {
        [] => None,
        [only] => Some(only.clone()),
        _ => Some(format!("mean([{}])", returns.join(", "))),
    }
}

fn default_payoff(teams: &[String], returns: &[Option<String>]) -> Option<Value> {
    if let [first, _] = returns {
        return first.clone().map(Value::from);
    }
    let entries = teams.iter().zip(returns);
    let entries = entries.map(|(team, own)| Some((team.clone(), own.clone()?.into())));
    entries.collect::<Option<Map<_, _>>>().map(Value::from)
}
