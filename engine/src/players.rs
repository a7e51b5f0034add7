//! Who plays each role in an episode.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use coevo_agents::PolicyRef;
use coevo_language::Scenario;
use serde::{Deserialize, Serialize};

/// One of those who can play a side. The default is the side itself, with its latest weights.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    /// A fixed opponent or an exploiter; `None` is the side itself.
    pub entrant: Option<Arc<str>>,
    /// The step of a snapshot; `None` is the latest weights.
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
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Match {
    pub members: [Member; 2],
    pub learning: [bool; 2],
}

impl Match {
    /// Everyone plays their latest weights, and learns.
    pub fn latest() -> Self {
        Self {
            members: Default::default(),
            learning: [true; 2],
        }
    }

    /// Nobody learns.
    pub fn between(members: [Member; 2]) -> Self {
        Self {
            members,
            learning: [false; 2],
        }
    }

    pub fn is_all_latest(&self) -> bool {
        self.members
            .iter()
            .all(|member| *member == Member::default())
    }

    /// The entrants that play in it.
    pub fn entrants(&self) -> Vec<String> {
        self.members
            .iter()
            .filter_map(|member| member.entrant.as_deref())
            .map(str::to_owned)
            .collect()
    }
}

/// How one role is played in one episode.
#[derive(Clone, Debug)]
pub(crate) struct Player {
    pub member: Member,
    /// `None` for a script.
    pub policy: Option<PolicyRef>,
    pub learns: bool,
}

pub(crate) struct RoleAssignment<'s> {
    /// The scenario that is trained, which has the league.
    pub training: &'s Scenario,
    /// The one that is played: the same, or an evaluation's.
    pub scenario: &'s Scenario,
    /// Parts that hold whatever the match.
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

    /// Weights resolve per role, so a shared policy can meet its own snapshot.
    pub fn player(&self, role: &str, matchup: &Match, step: u64) -> Player {
        if let Some(part) = self.pinned.get(role) {
            return part.clone();
        }
        let Self {
            training, scenario, ..
        } = *self;
        let side = side_of(training, role);
        let member = side.map_or_else(Member::default, |side| matchup.members[side].clone());
        let settings = &scenario.roles[role];
        let policy = match member.entrant.as_deref().zip(training.league.as_ref()) {
            Some((name, league)) => league.entrants[name].policies.get(role).map(String::as_str),
            // An evaluation that names another policy means that one, whatever was exchanged.
            None if training
                .roles
                .get(role)
                .is_none_or(|trained| trained.policy != settings.policy) =>
            {
                settings.policy.as_deref()
            }
            None => training.policy_at(role, member.step.unwrap_or(step)),
        };
        let learns = member.step.is_none()
            && side.is_none_or(|side| matchup.learning[side])
            && settings.temperature > 0.0
            && policy.is_some_and(|policy| training.policies[policy].tuning.is_some());
        let policy = policy.map(|policy| PolicyRef {
            name: policy.into(),
            snapshot: member.step,
        });
        Player {
            member,
            policy,
            learns,
        }
    }
}

pub(crate) fn side_of(scenario: &Scenario, role: &str) -> Option<usize> {
    let sides = &scenario.league.as_ref()?.sides;
    sides
        .iter()
        .position(|side| side.roles.iter().any(|name| name == role))
}
