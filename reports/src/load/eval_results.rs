//! Finds the newest tournament and exploiters in `league.json` and in the results of `coevo eval`.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::corruption::{WRONG_SHAPE, read_json};
use super::run::Run;
use super::scenario::ScenarioFile;
use crate::statistics::Interval;

/// Training writes this file. The others come from `coevo eval`.
const LEAGUE_FILE: &str = "league.json";
const LAST_EVAL_FILE: &str = "eval.json";

#[derive(Default)]
pub struct EvalResults {
    /// The newest from `coevo eval`, followed by that of training if it reaches a later step.
    pub tournaments: Vec<Sourced<Tournament>>,
    /// The newest for each role.
    pub exploits: Vec<Sourced<Exploit>>,
}

/// A result, and where it came from.
pub struct Sourced<T> {
    pub result: T,
    pub origin: Origin,
    /// The least and the greatest possible payoff.
    pub payoff_range: [f64; 2],
}

#[derive(Clone, Serialize)]
pub struct Origin {
    pub file: String,
    pub step: u64,
    /// The `--set` options that `coevo eval` was given.
    pub overrides: Vec<String>,
    pub from_training: bool,
}

#[derive(Deserialize)]
pub struct Tournament {
    pub cross_play: CrossPlay,
    #[serde(default)]
    pub nash: BySideAndMember<f64>,
    /// The exploitability of `nash` on this table, where it is not solved exactly.
    pub solver_gap: Option<f64>,
    #[serde(default)]
    pub ratings: BySideAndMember<Interval>,
    #[serde(default)]
    pub regressions: Vec<Regression>,
}

type BySideAndMember<T> = IndexMap<String, IndexMap<String, T>>;

/// By row, and then by column. A pair that has no result is `None`.
pub type PayoffMatrix = Vec<Vec<Option<Interval>>>;

#[derive(Deserialize)]
#[serde(untagged)]
pub enum CrossPlay {
    TwoSides(PairTable),
    MoreSides {
        constant_sum: bool,
        pairs: Vec<PairTable>,
        matches: Vec<MatchResult>,
    },
}

#[derive(Deserialize)]
pub struct MatchResult {
    /// By team. It is empty if the match has no result.
    payoffs: IndexMap<String, Interval>,
}

impl CrossPlay {
    /// A table for every two sides.
    pub fn pairs(&self) -> &[PairTable] {
        match self {
            Self::TwoSides(table) => std::slice::from_ref(table),
            Self::MoreSides { pairs, .. } => pairs,
        }
    }

    /// Whether the payoffs of all the teams add up to a constant.
    pub fn is_constant_sum(&self) -> bool {
        match self {
            Self::TwoSides(table) => table.is_constant_sum(),
            Self::MoreSides { constant_sum, .. } => *constant_sum,
        }
    }

    /// For each match, whether it has a result.
    pub fn played(&self) -> Vec<bool> {
        match self {
            Self::TwoSides(table) => {
                let cells = table.win_rates.iter().flatten();
                cells
                    .map(|cell| cell.is_some_and(|cell| cell.mean.is_some()))
                    .collect()
            }
            Self::MoreSides { matches, .. } => matches
                .iter()
                .map(|result| !result.payoffs.is_empty())
                .collect(),
        }
    }
}

/// How the members of two sides fare with each other, over all who played any other sides.
#[derive(Deserialize)]
pub struct PairTable {
    pub sides: [String; 2],
    #[serde(default)]
    pub teammates: bool,
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// The first side's payoff, scaled to 0 to 1.
    pub win_rates: PayoffMatrix,
    constant_sum: Option<bool>,
    /// Each side's payoff, in its own units.
    pub payoffs: Option<[PayoffMatrix; 2]>,
}

impl PairTable {
    /// The word that goes between the two sides' names.
    pub fn preposition(&self) -> &'static str {
        if self.teammates { "with" } else { "against" }
    }

    /// A result that does not say is taken to be constant-sum.
    pub fn is_constant_sum(&self) -> bool {
        self.constant_sum.unwrap_or(true)
    }
}

/// A later snapshot that does worse against some opponent than an earlier one did.
#[derive(Deserialize)]
pub struct Regression {
    pub side: String,
    pub earlier: String,
    pub later: String,
    pub opponent: String,
    /// Only if there are more than two sides.
    pub opponent_side: Option<String>,
}

/// What `coevo eval --exploit` found.
#[derive(Deserialize)]
pub struct Exploit {
    pub role: String,
    pub budget: u64,
    pub against_step: BestResponse,
    pub against_step_0: BestResponse,
    pub conclusive: bool,
}

#[derive(Deserialize)]
pub struct BestResponse {
    /// Its payoff after training, scaled to 0 to 1.
    pub after: Interval,
}

/// The fields that every result file has.
#[derive(Deserialize)]
struct Header {
    step: u64,
    #[serde(default)]
    set: Vec<String>,
}

impl EvalResults {
    /// Adds the files that cannot be read to the run's `corruption`.
    pub fn read(run: &mut Run) -> Self {
        let mut evaluated = None;
        let mut exploits = IndexMap::new();
        for file in ResultFile::read_evaluations(run) {
            evaluated = file.tournament(run).or(evaluated);
            if let Some(exploit) = file.exploit(run) {
                exploits.insert(exploit.result.role.clone(), exploit);
            }
        }
        let last_evaluated = evaluated.as_ref().map(|newest| newest.origin.step);
        let from_training = ResultFile::read(run, LEAGUE_FILE.to_owned())
            .and_then(|file| file.tournament(run))
            .filter(|tournament| Some(tournament.origin.step) > last_evaluated);
        Self {
            tournaments: evaluated.into_iter().chain(from_training).collect(),
            exploits: exploits.into_values().collect(),
        }
    }

    /// The `--set` options of every result.
    pub fn overrides(&mut self) -> impl Iterator<Item = &mut String> {
        let tournaments = self.tournaments.iter_mut().map(|found| &mut found.origin);
        let exploits = self.exploits.iter_mut().map(|found| &mut found.origin);
        tournaments
            .chain(exploits)
            .flat_map(|origin| &mut origin.overrides)
    }
}

struct ResultFile {
    /// Its path within the run folder.
    name: String,
    json: Value,
}

impl ResultFile {
    fn read(run: &mut Run, name: String) -> Option<Self> {
        let json = read_json(&run.folder, &name, &mut run.corruption)?;
        Some(Self { name, json })
    }

    /// The results of `coevo eval`, oldest first.
    fn read_evaluations(run: &mut Run) -> Vec<Self> {
        let archived = run.folder.evaluation_files().into_iter();
        let names = archived
            .filter_map(|path| Some(format!("evals/{}", path.file_name()?.display())))
            .chain([LAST_EVAL_FILE.to_owned()]);
        let mut files: Vec<Self> = Vec::new();
        for name in names {
            let Some(file) = Self::read(run, name) else {
                continue;
            };
            let is_copy =
                file.name == LAST_EVAL_FILE && files.iter().any(|other| other.json == file.json);
            if !file.json.is_object() {
                run.corruption.add_file(&file.name, WRONG_SHAPE);
            } else if !is_copy {
                files.push(file);
            }
        }
        files
    }

    /// A tournament's fields lie at the top level of the file.
    fn tournament(&self, run: &mut Run) -> Option<Sourced<Tournament>> {
        self.parse(run, "cross_play", &self.json)
    }

    fn exploit(&self, run: &mut Run) -> Option<Sourced<Exploit>> {
        self.parse(run, "exploit", self.json.get("exploit")?)
    }

    /// Parses `fields` as a `T`, if the file has a section named `key`.
    fn parse<T: DeserializeOwned>(
        &self,
        run: &mut Run,
        key: &str,
        fields: &Value,
    ) -> Option<Sourced<T>> {
        let section = self.json.get(key).filter(|section| !section.is_null())?;
        let Ok(header) = Header::deserialize(&self.json) else {
            return self.reject(run, key);
        };
        let Ok(result) = T::deserialize(fields) else {
            return self.reject(run, key);
        };
        let payoff_range = <[f64; 2]>::deserialize(&section["range"])
            .ok()
            .or_else(|| configured_range(&header.set, &run.scenario))
            .unwrap_or([0.0, 1.0]);
        let redact = |option: &String| run.scenario.redactor.redact_override(option);
        let origin = Origin {
            file: self.name.clone(),
            step: header.step,
            overrides: header.set.iter().map(redact).collect(),
            from_training: self.name == LEAGUE_FILE,
        };
        Some(Sourced {
            result,
            origin,
            payoff_range,
        })
    }

    fn reject<T>(&self, run: &mut Run, key: &str) -> Option<T> {
        let cause = format!("its `{key}` has the wrong shape");
        run.corruption.add_file(&self.name, &cause);
        None
    }
}

/// `league.range` as the overrides or else the scenario set it, for a result that does not hold it.
fn configured_range(overrides: &[String], scenario: &ScenarioFile) -> Option<[f64; 2]> {
    let overridden = overrides.iter().rev().find_map(|option| {
        let (key, value) = option.split_once('=')?;
        (key.trim() == "league.range").then(|| value.trim().parse::<toml::Value>().ok())?
    });
    let range = overridden.or_else(|| scenario.value(&["league", "range"]).cloned())?;
    range.try_into().ok()
}
