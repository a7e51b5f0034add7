//! Who plays each role in an episode.
//!
//! The league picks a [`Match`], which names a [`Member`] for each of its sides. A
//! [`RoleAssignment`] turns that into a [`Player`] for each role. Without a league, every match is
//! [`Match::latest`].

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use coevo_agents::PolicyRef;
use coevo_language::Scenario;
use serde::{Deserialize, Serialize};

/// Someone who can play a side of the league. The default is the side itself, with its latest weights.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    /// The name of a fixed opponent or an exploiter, or `None` for the side itself.
    pub entrant: Option<Arc<str>>,
    /// The step of a snapshot, or `None` for the latest weights.
    pub step: Option<u64>,
}

impl Member {
    pub fn snapshot(step: u64) -> Self {
        Self {
            entrant: None,
            step: Some(step),
        }
    }

    pub fn entrant(name: &str) -> Self {
        Self {
            entrant: Some(name.into()),
            step: None,
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.entrant, self.step) {
            (None, None) => write!(f, "latest"),
            (None, Some(step)) => write!(f, "step {step}"),
            (Some(name), None) => write!(f, "{name}"),
            (Some(name), Some(step)) => write!(f, "{name} at step {step}"),
        }
    }
}

/// Who plays each side in an episode, and whether they learn from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Match {
    /// Both are empty in [`Match::latest`], which fits any number of sides.
    pub members: Vec<Member>,
    pub learning: Vec<bool>,
}

impl Match {
    /// Everyone plays their latest weights, and learns.
    pub fn latest() -> Self {
        Self {
            members: Vec::new(),
            learning: Vec::new(),
        }
    }

    /// A match from which nobody learns.
    pub fn between(members: Vec<Member>) -> Self {
        Self {
            learning: vec![false; members.len()],
            members,
        }
    }

    pub fn member(&self, side: usize) -> Member {
        self.members.get(side).cloned().unwrap_or_default()
    }

    pub fn learns(&self, side: usize) -> bool {
        self.learning.get(side).is_none_or(|&learns| learns)
    }

    pub fn is_all_latest(&self) -> bool {
        self.members
            .iter()
            .all(|member| *member == Member::default())
    }

    /// The names of the fixed opponents and exploiters that play in it.
    pub fn entrants(&self) -> Vec<String> {
        self.members
            .iter()
            .filter_map(|member| member.entrant.as_deref())
            .map(str::to_owned)
            .collect()
    }
}

/// Who plays one role in one episode.
#[derive(Clone, Debug)]
pub(crate) struct Player {
    pub member: Member,
    /// `None` for a script.
    pub policy: Option<PolicyRef>,
    /// Whether the policy is trained on the role's turns.
    pub learns: bool,
}

pub(crate) struct RoleAssignment<'s> {
    /// The scenario that is being trained, which has the league.
    pub training: &'s Scenario,
    /// The scenario that is being played. It is the same one, or an evaluation's variant of it.
    pub scenario: &'s Scenario,
    /// By role, the players that stay the same whatever the match.
    pub pinned: HashMap<String, Player>,
}

impl<'s> RoleAssignment<'s> {
    pub fn new(training: &'s Scenario, scenario: &'s Scenario) -> Self {
        Self {
            training,
            scenario,
            pinned: HashMap::new(),
        }
    }

    /// Has those of `roles` that have weights here play with their weights of step 0.
    pub fn with_untrained(mut self, roles: &[String]) -> Self {
        let scenario = self.scenario;
        let has_weights = |role: &&String| scenario.roles.get(*role).is_some_and(|role| role.local);
        for role in roles.iter().filter(has_weights) {
            let mut player = self.player(role, &Match::latest(), 1);
            if let Some(policy) = &mut player.policy {
                policy.snapshot = Some(0);
            }
            self.pinned.insert(role.clone(), player);
        }
        self
    }

    /// Has frozen roles play the latest weights, which outside a run are the only ones.
    pub fn without_snapshots(mut self) -> Self {
        for (role, _) in self.scenario.roles.iter().filter(|(_, role)| role.frozen) {
            let mut player = self.player(role, &Match::latest(), 1);
            if let Some(policy) = &mut player.policy {
                policy.snapshot = None;
            }
            self.pinned.insert(role.clone(), player);
        }
        self
    }

    /// Weights are chosen role by role, so a policy that two sides share can meet its own snapshot.
    /// The step matters because roles can exchange their policies during a run.
    pub fn player(&self, role: &str, matchup: &Match, step: u64) -> Player {
        if let Some(player) = self.pinned.get(role) {
            return player.clone();
        }
        let training = self.training;
        let settings = &self.scenario.roles[role];
        let side = side_of(training, role);
        let member = side.map_or_else(Member::default, |side| matchup.member(side));
        let policy = if let Some(entrant) = &member.entrant
            && let Some(league) = &training.league
        {
            league.entrants[&**entrant]
                .policies
                .get(role)
                .map(String::as_str)
        } else if training
            .roles
            .get(role)
            .is_none_or(|trained| trained.policy != settings.policy)
        {
            // An evaluation that names another policy means that one, whatever has been exchanged.
            settings.policy.as_deref()
        } else {
            training.policy_at(role, member.step.unwrap_or(step))
        };
        let snapshot = match settings.frozen && member.entrant.is_none() {
            true => Some(0),
            false => member.step,
        };
        let learns = snapshot.is_none()
            && side.is_none_or(|side| matchup.learns(side))
            && settings.has_trainable_replies()
            && policy.is_some_and(|policy| training.policies[policy].hyperparameters.is_some());
        Player {
            policy: policy.map(|name| PolicyRef {
                name: name.into(),
                snapshot,
            }),
            member,
            learns,
        }
    }
}

/// Whether the role's policy would be trained on its turns in the first step of self-play.
pub(crate) fn can_learn(scenario: &Scenario, role: &str) -> bool {
    RoleAssignment::new(scenario, scenario)
        .player(role, &Match::latest(), 1)
        .learns
}

/// The index of the league's side that the role is on, if it is on one.
pub(crate) fn side_of(scenario: &Scenario, role: &str) -> Option<usize> {
    let sides = &scenario.league.as_ref()?.sides;
    sides
        .iter()
        .position(|side| side.roles.iter().any(|name| name == role))
}
