//! Finds the newest cross-play and exploiters among `league.json` and the results of `coevo eval`.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Interval;
use crate::damage::{Damage, WRONG_SHAPE};
use crate::outline::Outline;
use crate::run::{Run, read_json};

const FROM_TRAINING: &str = "league.json";

#[derive(Default)]
pub struct Results {
    /// That of `coevo eval`, and then that of training if it reaches a later step.
    pub tournaments: Vec<Found<Tournament>>,
    /// One for each role.
    pub exploits: Vec<Found<Exploit>>,
}

/// A part of a result.
pub struct Found<T> {
    pub part: T,
    pub origin: Origin,
    /// The least and the greatest payoff.
    pub range: [f64; 2],
}

#[derive(Clone, Serialize)]
pub struct Origin {
    pub file: String,
    pub step: u64,
    /// The overrides that `coevo eval` was given.
    pub set: Vec<String>,
    pub from_training: bool,
}

#[derive(Deserialize)]
pub struct Tournament {
    pub cross_play: CrossPlay,
    #[serde(default)]
    pub nash: ByMember<f64>,
    #[serde(default)]
    pub ratings: ByMember<Interval>,
    #[serde(default)]
    pub regressions: Vec<Regression>,
}

/// By side, and then by member.
type ByMember<T> = IndexMap<String, IndexMap<String, T>>;
/// By row, and then by column.
pub type Cells = Vec<Vec<Option<Interval>>>;

#[derive(Deserialize)]
pub struct CrossPlay {
    pub sides: [String; 2],
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// The first side's payoff, scaled to 0 to 1.
    pub win_rates: Cells,
    pub constant_sum: Option<bool>,
    /// Each side's, in their own units.
    pub payoffs: Option<[Cells; 2]>,
}

#[derive(Deserialize)]
pub struct Regression {
    pub side: String,
    pub earlier: String,
    pub later: String,
    pub opponent: String,
}

#[derive(Deserialize)]
pub struct Exploit {
    pub role: String,
    pub budget: u64,
    pub against_step: Attempt,
    pub against_step_0: Attempt,
    pub conclusive: bool,
}

#[derive(Deserialize)]
pub struct Attempt {
    /// Scaled to 0 to 1.
    pub after: Interval,
}

#[derive(Deserialize)]
struct Head {
    step: u64,
    #[serde(default)]
    set: Vec<String>,
}

impl Results {
    pub fn read(run: &Run, damage: &mut Damage) -> Self {
        let mut tournament = None;
        let mut exploits = IndexMap::new();
        for (file, result) in assessments(run, damage) {
            tournament = part(run, &file, &result, "cross_play", damage).or(tournament);
            let exploit = part::<Holder>(run, &file, &result, "exploit", damage);
            exploits.extend(exploit.map(|found| {
                let found = Found {
                    part: found.part.exploit,
                    origin: found.origin,
                    range: found.range,
                };
                (found.part.role.clone(), found)
            }));
        }
        let trained = read_json(run.folder, FROM_TRAINING, damage)
            .and_then(|result| part(run, FROM_TRAINING, &result, "cross_play", damage));
        let step = |found: &Option<Found<Tournament>>| Some(found.as_ref()?.origin.step);
        let is_later = step(&trained) > step(&tournament);
        Self {
            tournaments: Vec::from_iter(tournament.into_iter().chain(trained.filter(|_| is_later))),
            exploits: exploits.into_values().collect(),
        }
    }
}

#[derive(Deserialize)]
struct Holder {
    exploit: Exploit,
}

/// The results of `coevo eval`, oldest first, each with its file.
fn assessments(run: &Run, damage: &mut Damage) -> Vec<(String, Value)> {
    let kept = run.folder.evaluation_files().into_iter();
    let kept = kept.filter_map(|path| Some(format!("evals/{}", path.file_name()?.display())));
    let mut all: Vec<(String, Value)> = Vec::new();
    for file in kept.chain(["eval.json".to_owned()]) {
        match read_json::<Value>(run.folder, &file, damage) {
            Some(result) if !result.is_object() => damage.file(&file, WRONG_SHAPE),
            Some(result) if file == "eval.json" && all.iter().any(|(_, own)| *own == result) => {}
            result => all.extend(result.map(|result| (file, result))),
        }
    }
    all
}

/// `result` as a `T`, if it has the part under `key`.
fn part<T: DeserializeOwned>(
    run: &Run,
    file: &str,
    result: &Value,
    key: &str,
    damage: &mut Damage,
) -> Option<Found<T>> {
    let own = result.get(key).filter(|part| !part.is_null())?;
    let (Ok(Head { step, set }), Ok(part)) = (Head::deserialize(result), T::deserialize(result))
    else {
        damage.file(file, &format!("its `{key}` has the wrong shape"));
        return None;
    };
    let range = <[f64; 2]>::deserialize(&own["range"]).ok();
    let endpoints = &run.outline.endpoints;
    Some(Found {
        part,
        range: range
            .or_else(|| set_range(&set, &run.outline))
            .unwrap_or([0.0, 1.0]),
        origin: Origin {
            file: file.to_owned(),
            step,
            set: set.iter().map(|own| endpoints.cut_option(own)).collect(),
            from_training: file == FROM_TRAINING,
        },
    })
}

/// For a result that does not hold its range.
fn set_range(set: &[String], outline: &Outline) -> Option<[f64; 2]> {
    let given = set.iter().rev().find_map(|option| {
        let (key, value) = option.split_once('=')?;
        (key.trim() == "league.range").then(|| value.trim().parse::<toml::Value>().ok())?
    });
    let range = given.or_else(|| outline.value(&["league", "range"]).cloned())?;
    range.try_into().ok()
}

/// In the payoff's own units, of one that was scaled from `range` to 0 to 1.
pub fn unscaled(interval: Interval, [least, greatest]: [f64; 2]) -> Interval {
    let [mean, low, high] = [interval.mean, interval.low, interval.high]
        .map(|value| Some(least + value? * (greatest - least)));
    Interval {
        mean,
        low,
        high,
        ..interval
    }
}
