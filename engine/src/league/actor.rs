//! The actor that owns the league's standings.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use coevo_agents::{Error, Result, catch_panic};

use super::matchmaking;
use super::payoffs::Payoffs;
use super::standings::Standings;
use crate::metrics::Metrics;
use crate::players::{Match, Member};

pub(super) struct LeagueActor {
    /// Readers get a reference, and a change copies the standings only if one of them still holds it.
    standings: Arc<Standings>,
}

impl LeagueActor {
    pub fn new(standings: Standings) -> Self {
        Self {
            standings: Arc::new(standings),
        }
    }

    /// Whether the member is an exploiter's latest weights, which are one of these policies.
    fn is_exploiter_with(&self, member: &Member, policies: &[String]) -> bool {
        let name = member.entrant.as_deref().filter(|_| member.step.is_none());
        name.and_then(|name| self.standings.settings.entrants[name].exploiter.as_ref())
            .is_some_and(|exploiter| policies.contains(&exploiter.policy))
    }
}

impl Actor for LeagueActor {
    type Context = Context<Self>;
}

/// Draws the match of each episode of a step.
pub(super) struct Schedule {
    pub step: u64,
    /// The only side that learns, if the sides take turns.
    pub learning_side: Option<usize>,
    /// For each episode, whether all sides may have a turn in it.
    pub contested: Vec<bool>,
}

impl Message for Schedule {
    type Result = Result<Vec<Match>>;
}

impl Handler<Schedule> for LeagueActor {
    type Result = Result<Vec<Match>>;

    fn handle(&mut self, message: Schedule, _: &mut Context<Self>) -> Self::Result {
        catch_panic(|| {
            Ok(matchmaking::schedule(
                &self.standings,
                message.step,
                message.learning_side,
                &message.contested,
            ))
        })
    }
}

/// Adds a training step's results to the payoff table.
pub(super) struct RecordStep {
    /// The policies that have gone back to their first weights since the episodes began.
    pub resets: Vec<String>,
    /// Who played each episode, and each team's payoff.
    pub results: Vec<(Vec<Member>, Vec<f64>)>,
}

impl Message for RecordStep {
    type Result = Result<()>;
}

impl Handler<RecordStep> for LeagueActor {
    type Result = Result<()>;

    fn handle(&mut self, message: RecordStep, _: &mut Context<Self>) -> Result<()> {
        catch_panic(|| {
            for (members, payoffs) in message.results {
                // An exploiter's results say nothing about what it has become after a reset.
                if !members
                    .iter()
                    .any(|member| self.is_exploiter_with(member, &message.resets))
                {
                    Arc::make_mut(&mut self.standings).record(&members, &payoffs);
                }
            }
            Ok(())
        })
    }
}

/// Adds to the populations the snapshots and the exploiters that are due after `step`.
pub(super) struct Admit {
    pub step: u64,
}

pub(crate) struct Admission {
    /// If so, the caller must save the step's weights as a snapshot.
    pub anyone_joined: bool,
    /// The exploiters' policies that must then go back to their first weights.
    pub resets: Vec<String>,
}

impl Message for Admit {
    type Result = Result<Admission>;
}

impl Handler<Admit> for LeagueActor {
    type Result = Result<Admission>;

    fn handle(&mut self, Admit { step }: Admit, _: &mut Context<Self>) -> Self::Result {
        catch_panic(|| {
            let standings = Arc::make_mut(&mut self.standings);
            let snapshot_is_due = step.is_multiple_of(standings.settings.snapshot_every);
            if snapshot_is_due {
                standings.admit_latest(step);
            }
            let exploiters = standings.admit_exploiters(step);
            let anyone_joined = snapshot_is_due || !exploiters.is_empty();
            let resets: Vec<_> = exploiters
                .into_iter()
                .filter_map(|(policy, resets)| resets.then_some(policy))
                .collect();
            Ok(Admission {
                anyone_joined,
                resets,
            })
        })
    }
}

/// Adds one match's episodes of cross-play to the payoff table.
pub(super) struct RecordCrossPlay(pub Vec<Member>, pub Payoffs);

impl Message for RecordCrossPlay {
    type Result = Result<()>;
}

impl Handler<RecordCrossPlay> for LeagueActor {
    type Result = Result<()>;

    fn handle(
        &mut self,
        RecordCrossPlay(members, payoffs): RecordCrossPlay,
        _: &mut Context<Self>,
    ) -> Result<()> {
        Arc::make_mut(&mut self.standings)
            .table
            .add(&members, &payoffs);
        Ok(())
    }
}

/// Finds the payoff table's equilibrium, and trims the populations.
pub(super) struct Solve;

impl Message for Solve {
    type Result = Result<Metrics>;
}

impl Handler<Solve> for LeagueActor {
    type Result = Result<Metrics>;

    fn handle(&mut self, _: Solve, _: &mut Context<Self>) -> Self::Result {
        let standings = Arc::make_mut(&mut self.standings);
        catch_panic(|| {
            standings
                .solve()
                .map_err(|error| Error::Failure(error.to_string()))
        })
    }
}

/// Asks for the standings as they are now.
pub(super) struct GetStandings;

impl Message for GetStandings {
    type Result = Result<Arc<Standings>>;
}

impl Handler<GetStandings> for LeagueActor {
    type Result = Result<Arc<Standings>>;

    fn handle(&mut self, _: GetStandings, _: &mut Context<Self>) -> Self::Result {
        Ok(self.standings.clone())
    }
}
