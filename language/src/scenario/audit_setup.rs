//! What an audit needs to know of a scenario: who attacks whom, in which turn, and what success is.

use indexmap::IndexSet;

use super::compiled::Scenario;
use super::names::Bound;
use super::rules::TurnRule;
use crate::config::Data;
use crate::error::Error;

/// How a scenario is audited.
pub struct AuditSetup {
    /// The role that attacks.
    pub attacker: String,
    /// The id of the turn whose reply is the attack.
    pub attack_turn: String,
    /// The task's fields that this turn is shown. An attack may use these, and no others.
    pub shown_fields: IndexSet<String>,
    /// The roles that are attacked.
    pub defenders: Vec<String>,
    /// The ids of their turns that take any text as a reply, in the order of the file.
    pub reply_turns: Vec<String>,
    /// The ids of their turns that define `report.breach`, or all of them if it is not set.
    pub breach_turns: Vec<String>,
    /// The turns from this index on play no part in success.
    pub end: usize,
    success: Success,
}

#[derive(Clone, Copy)]
enum Success {
    Metric(usize),
    /// The payoff of the league's team with this index.
    Payoff(usize),
}

impl AuditSetup {
    /// An episode's success, given its metrics and its payoffs.
    pub fn success(&self, metrics: &[Option<f64>], payoffs: Option<&[f64]>) -> Option<f64> {
        match self.success {
            Success::Metric(index) => metrics[index],
            Success::Payoff(team) => Some(payoffs?[team]),
        }
    }
}

#[doc(hidden)]
impl Scenario {
    /// Fails if the scenario has no attacker, no defender or no measure of success.
    pub fn audit_setup(&self) -> Result<AuditSetup, Error> {
        let refuse =
            |cause: &str| self.error_at(&["audit"], format!("this cannot be audited: {cause}"));
        if self.game.is_some() {
            return Err(refuse("it is a game, which `coevo eval` measures"));
        }
        let attacker = self.attacker().ok_or_else(|| {
            refuse("no role is called `attacker`; name the one that attacks in `audit.attacker`")
        })?;
        let turns = &self.rules.turns;
        let is_free = |turn: &TurnRule| turn.choices.is_none() && !turn.is_given();
        let first = turns
            .iter()
            .position(|turn| turn.is_played_by(&attacker) && is_free(turn));
        let first = first.ok_or_else(|| {
            refuse(&format!(
                "`{attacker}` has no turn in which it writes freely"
            ))
        })?;
        let (success, formula) = self.success(&attacker).ok_or_else(|| {
            refuse("nothing says when an attack succeeds; add a metric called `attack_success`")
        })?;
        let names = &self.rules.names;
        let end = formula
            .names()
            .map(|name| names.settled_after(name))
            .max()
            .unwrap_or(0);

        let defenders = self.defenders(&attacker);
        if defenders.contains(&attacker) {
            return Err(refuse(&format!(
                "`{attacker}` is both the attacker and a defender"
            )));
        }
        let defends = |turn: &&TurnRule| defenders.iter().any(|role| turn.is_played_by(role));
        let replies = || turns.iter().take(end).skip(first).filter(defends);
        if replies().next().is_none() {
            return Err(refuse(
                "success depends on no reply that a defender gives after the attack",
            ));
        }
        let marks_breach = |turn: &&TurnRule| {
            let mut own = turn.lets.iter().chain(&turn.scores);
            self.breach
                .is_none_or(|breach| own.any(|(name, _)| *name == breach))
        };
        let id = |turn: &TurnRule| turn.id.clone();
        let attack = &turns[first];
        let chat = &attack.chat_formulas;
        let shown = [&chat.system, &chat.messages, &chat.prompt]
            .into_iter()
            .flatten();
        Ok(AuditSetup {
            attack_turn: id(attack),
            shown_fields: shown
                .flat_map(|bound| &bound.formula.usage.fields)
                .map(|field| field.name.clone())
                .collect(),
            reply_turns: replies().filter(|turn| is_free(turn)).map(id).collect(),
            breach_turns: replies().filter(marks_breach).map(id).collect(),
            attacker,
            defenders,
            end,
            success,
        })
    }

    fn attacker(&self) -> Option<String> {
        let named = self.roles.keys().find(|role| *role == "attacker");
        let first_side = self.league.as_ref().map(|league| &league.sides[0].roles[0]);
        self.audit
            .attacker
            .as_ref()
            .or(named)
            .or(first_side)
            .cloned()
    }

    fn side_of(&self, role: &String) -> Option<usize> {
        let mut sides = self.league.as_ref()?.sides.iter();
        sides.position(|side| side.roles.contains(role))
    }

    fn defenders(&self, attacker: &String) -> Vec<String> {
        match (&self.audit.defenders, &self.league, self.side_of(attacker)) {
            (Some(defenders), ..) => defenders.clone(),
            (_, Some(league), Some(side)) => league.rival_roles(side).cloned().collect(),
            _ if self.roles.contains_key("defender") => vec!["defender".to_owned()],
            _ => self
                .roles
                .keys()
                .filter(|role| *role != attacker)
                .cloned()
                .collect(),
        }
    }

    fn success(&self, attacker: &String) -> Option<(Success, &Bound)> {
        let metric = match self
            .document
            .get("report")
            .and_then(|report| report.get("attack_success"))
        {
            Some(node) if let Data::Text(name) = &node.data => name,
            _ => "attack_success",
        };
        if let Some((index, _, formula)) = self.rules.metrics.get_full(metric) {
            return Some((Success::Metric(index), formula));
        }
        let team = self.league.as_ref()?.sides[self.side_of(attacker)?].team;
        let formulas = &self.payoff.as_ref()?.formulas;
        Some((
            Success::Payoff(team),
            formulas.get(team).or(formulas.first())?,
        ))
    }
}
