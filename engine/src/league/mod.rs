//! The league's actor. It owns the [`Standings`], and plain functions decide from them.

mod alternation;
mod bimatrix;
pub(crate) mod cross_play;
mod matchmaking;
mod nash;
pub(crate) mod payoffs;
pub(crate) mod ratings;
mod standings;

use actix::{Actor, Addr, Context, Handler, Message};
use coevo_agents::{ask, guard};
use coevo_language::{League, Scenario};

pub(crate) use alternation::Spell;
pub(crate) use standings::{Mixtures, SavedStandings, Standings};

use crate::Result;

struct LeagueActor(Standings);

impl Actor for LeagueActor {
    type Context = Context<Self>;
}

/// One of the standings' methods, to be run by their owner.
struct Visit<T>(Box<dyn FnOnce(&mut Standings) -> T + Send>);

impl<T: 'static> Message for Visit<T> {
    type Result = coevo_agents::Result<T>;
}

impl<T: 'static> Handler<Visit<T>> for LeagueActor {
    type Result = coevo_agents::Result<T>;

    fn handle(&mut self, Visit(visit): Visit<T>, _: &mut Context<Self>) -> Self::Result {
        guard(|| Ok(visit(&mut self.0)))
    }
}

/// A running league.
pub(crate) struct LeagueHandle<'s> {
    pub settings: &'s League,
    /// Whether anything reads the payoff table, which is then completed after each snapshot.
    pub solves: bool,
    actor: Addr<LeagueActor>,
}

impl<'s> LeagueHandle<'s> {
    pub fn start(scenario: &'s Scenario) -> Option<Self> {
        let settings = scenario.league.as_ref()?;
        let solvable = scenario.game.as_ref().is_some_and(|game| game.solvable);
        Some(Self {
            settings,
            solves: settings.opponents.nash > 0.0 || settings.pool.is_some() || solvable,
            actor: LeagueActor(Standings::new(settings.clone(), scenario.seed)).start(),
        })
    }

    pub async fn visit<T: Send + 'static>(
        &self,
        visit: impl FnOnce(&mut Standings) -> T + Send + 'static,
    ) -> Result<T> {
        Ok(ask(&self.actor, Visit(Box::new(visit))).await?)
    }
}
