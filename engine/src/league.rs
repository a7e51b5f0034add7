//! The league's actor: the snapshots in the pool, and each side's results against them.

use actix::{Actor, Context, Handler, Message};
use coevo_agents::{Result, guard};
use coevo_games::{Address, Opponents};
use rand::RngExt;
use serde::Serialize;

use crate::matchmaking::{Record, opponent};

/// An episode in which one side learns, and a snapshot holds the other's seats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Match {
    /// 0 or 1.
    pub learner: usize,
    /// The step of the snapshot.
    pub snapshot: u64,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Standings {
    /// Their steps, ascending.
    snapshots: Vec<u64>,
    /// For each learning side, against each snapshot.
    records: [Vec<Record>; 2],
}

pub(crate) struct LeagueActor {
    pub seed: u64,
    pub opponents: Opponents,
    /// The first side's worst and best payoff.
    pub range: [f64; 2],
    pub standings: Standings,
}

impl Actor for LeagueActor {
    type Context = Context<Self>;
}

/// Draws the matches of a step; `None` is an episode in which everyone plays the latest weights.
pub(crate) struct Schedule {
    pub step: u64,
    /// For each episode, whether both sides may have a turn in it.
    pub contested: Vec<bool>,
}

impl Message for Schedule {
    type Result = Result<Vec<Option<Match>>>;
}

impl Handler<Schedule> for LeagueActor {
    type Result = Result<Vec<Option<Match>>>;

    fn handle(
        &mut self,
        Schedule { step, contested }: Schedule,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let draw = |episode: u64| {
            let mut random = Address {
                seed: self.seed,
                purpose: "league",
                step,
                episode,
            }
            .stream(&[]);
            let learner = random.random_range(0..2);
            let index = opponent(
                &self.opponents,
                &self.standings.records[learner],
                &mut random,
            )?;
            Some(Match {
                learner,
                snapshot: self.standings.snapshots[index],
            })
        };
        guard(|| {
            Ok((0..)
                .zip(contested)
                .map(|(i, contested)| draw(i).filter(|_| contested))
                .collect())
        })
    }
}

/// The first side's payoff in each match that had one.
pub(crate) struct Report(pub Vec<(Match, f64)>);

impl Message for Report {
    type Result = Result<()>;
}

impl Handler<Report> for LeagueActor {
    type Result = Result<()>;

    fn handle(&mut self, Report(results): Report, _: &mut Context<Self>) -> Result<()> {
        guard(|| {
            let [low, high] = self.range;
            for (Match { learner, snapshot }, payoff) in results {
                let first = (payoff - low) / (high - low);
                let index = self
                    .standings
                    .snapshots
                    .partition_point(|&step| step < snapshot);
                self.standings.records[learner][index].add([first, 1.0 - first][learner]);
            }
            Ok(())
        })
    }
}

/// The snapshot of this step joins the pool.
pub(crate) struct Admit(pub u64);

impl Message for Admit {
    type Result = Result<()>;
}

impl Handler<Admit> for LeagueActor {
    type Result = Result<()>;

    fn handle(&mut self, Admit(step): Admit, _: &mut Context<Self>) -> Result<()> {
        self.standings.snapshots.push(step);
        for records in &mut self.standings.records {
            records.push(Record::default());
        }
        Ok(())
    }
}

pub(crate) struct GetStandings;

impl Message for GetStandings {
    type Result = Result<Standings>;
}

impl Handler<GetStandings> for LeagueActor {
    type Result = Result<Standings>;

    fn handle(&mut self, _: GetStandings, _: &mut Context<Self>) -> Result<Standings> {
        Ok(self.standings.clone())
    }
}

#[cfg(test)]
mod tests {
    use coevo_agents::ask;

    use super::*;

    #[test]
    fn each_side_is_sent_to_the_snapshot_that_beats_it() {
        actix::System::new().block_on(async {
            let opponents = Opponents {
                latest: 0.0,
                uniform: 0.0,
                pfsp: 1.0,
            };
            let league = LeagueActor {
                seed: 0,
                opponents,
                range: [-2.0, 2.0],
                standings: Standings::default(),
            };
            let league = league.start();
            for step in [0, 10] {
                ask(&league, Admit(step)).await.unwrap();
            }
            // Whoever learns, the first side wins with or against step 0, and loses at step 10.
            let results = [(0, 0, 2.0), (0, 10, -2.0), (1, 0, 2.0), (1, 10, -2.0)]
                .map(|(learner, snapshot, payoff)| (Match { learner, snapshot }, payoff));
            ask(&league, Report(results.to_vec())).await.unwrap();

            let contested = (0..41).map(|episode| episode > 0).collect();
            let matches = ask(
                &league,
                Schedule {
                    step: 11,
                    contested,
                },
            )
            .await
            .unwrap();
            let count = |learner, snapshot| {
                matches
                    .iter()
                    .filter(|&&m| m == Some(Match { learner, snapshot }))
                    .count()
            };
            assert_eq!(matches[0], None);
            assert_eq!(count(0, 10) + count(1, 0), 40);
            assert!(count(0, 10) > 8 && count(1, 0) > 8);
        });
    }
}
