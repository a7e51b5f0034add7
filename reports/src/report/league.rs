//! The league's figures, and a safety run's attack success against its usefulness.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Run;
use super::axis::Axis;
use super::chart::{Chart, DrawError, Line, points, smoothed};
use super::curves::Figure;
use super::palette::{Colour, NEUTRAL, Palette};
use super::planes::{HeatMap, path};
use crate::Interval;
use crate::history::Series;

#[derive(Default, Serialize)]
pub struct League {
    pub figures: Vec<Figure>,
    nash: Vec<Mixture>,
    regressions: Vec<Regression>,
    /// Whether some pairs have not met.
    incomplete: bool,
    /// What `coevo eval --exploit` found, in words.
    exploit: Option<String>,
    /// The overrides that `coevo eval` was given, if any of its results are shown.
    set: Vec<String>,
}

/// A side, its colour, and its members' weights in percent.
type Mixture = (String, Colour, Vec<(String, f64)>);

/// As `league.json` and `eval.json` hold it.
#[derive(Deserialize)]
struct Tournament {
    step: u64,
    #[serde(default)]
    set: Vec<String>,
    cross_play: CrossPlay,
    nash: IndexMap<String, IndexMap<String, f64>>,
    ratings: IndexMap<String, IndexMap<String, Interval>>,
    regressions: Vec<Regression>,
}

#[derive(Deserialize)]
struct CrossPlay {
    sides: [String; 2],
    rows: Vec<String>,
    columns: Vec<String>,
    win_rates: Vec<Vec<Option<Interval>>>,
}

#[derive(Deserialize, Serialize)]
struct Regression {
    side: String,
    earlier: String,
    later: String,
    opponent: String,
}

impl League {
    pub fn new(run: &Run, palette: &Palette) -> Result<Self, DrawError> {
        let mut league = Self::default();
        let read = ["league.json", "eval.json"]
            .into_iter()
            .filter_map(|name| serde_json::from_value::<Tournament>(run.json(name)).ok());
        if let Some(tournament) = read.max_by_key(|tournament| tournament.step) {
            league.set = tournament.set.clone();
            league.tournament(run, palette, tournament)?;
        }
        let assessment = run.json("eval.json");
        league.exploit = exploit(&assessment);
        if league.exploit.is_some() {
            league.set = serde_json::from_value(assessment["set"].clone()).unwrap_or_default();
        }
        if let [Some(attack), Some(useful)] =
            ["attack_success", "usefulness"].map(|key| run.outline.text(&["report", key]))
        {
            let evaluations = run.history.evaluations();
            let prefixes = evaluations
                .keys()
                .map(|name| (format!("eval/{name}/"), *name))
                .chain([(String::new(), "training, past opponents too")]);
            for (prefix, detail) in prefixes {
                let [Some(x), Some(y)] =
                    [useful, attack].map(|name| run.history.series(&format!("{prefix}{name}")))
                else {
                    continue;
                };
                let [x, y] = [(x, y), (y, x)].map(|(own, other)| {
                    let both: Series = own
                        .iter()
                        .filter(|(step, _)| other.contains_key(step))
                        .map(|(&step, &value)| (step, value))
                        .collect();
                    if prefix.is_empty() {
                        smoothed(&points(&both))
                    } else {
                        points(&both)
                    }
                });
                let points: Vec<_> = x
                    .into_iter()
                    .zip(y)
                    .map(|(x, y)| (x.0 as u64, (x.1, y.1)))
                    .collect();
                league.add(
                    "Attack success against usefulness",
                    detail,
                    Vec::new(),
                    path([useful, attack], &points)?,
                );
            }
        }
        Ok(league)
    }

    fn add(&mut self, title: &str, detail: &str, legend: Vec<(String, Colour)>, svg: String) {
        self.figures.push(Figure {
            title: title.to_owned(),
            detail: Some(detail.to_owned()),
            legend,
            svg,
        });
    }

    fn tournament(
        &mut self,
        run: &Run,
        palette: &Palette,
        tournament: Tournament,
    ) -> Result<(), DrawError> {
        let Tournament {
            step,
            cross_play: table,
            nash,
            ratings,
            regressions,
            ..
        } = tournament;
        // A side has the colour of its first role.
        let colour = |side: &str| {
            let role = || {
                run.outline
                    .document
                    .get("league")?
                    .get("sides")?
                    .get(side)?
                    .get(0)?
                    .as_str()
            };
            role().map_or(NEUTRAL, |role| palette.role(role))
        };
        let legend: Vec<_> = table
            .sides
            .iter()
            .map(|side| (side.clone(), colour(side)))
            .collect();
        let cells: Vec<Vec<_>> = table
            .win_rates
            .iter()
            .map(|row| row.iter().map(|cell| (*cell)?.mean).collect())
            .collect();
        self.incomplete = cells.iter().flatten().any(Option::is_none);
        if cells.iter().flatten().all(Option::is_none) {
            return Ok(());
        }
        let sides = table
            .sides
            .each_ref()
            .map(|side| (side.as_str(), colour(side).into()));
        let map = HeatMap {
            sides,
            names: [&table.rows, &table.columns],
            cells,
        };
        self.add(
            "Cross-play",
            &format!("{}'s win rate, in %", table.sides[0]),
            Vec::new(),
            map.svg()?,
        );

        let lines = ratings.iter().map(|(side, members)| {
            let series = |end: fn(&Interval) -> Option<f64>| {
                let met = members.iter().filter(|(_, rating)| rating.episodes > 0);
                met.filter_map(|(name, rating)| {
                    Some((name.strip_prefix("step ")?.parse().ok()?, end(rating)?))
                })
                .collect()
            };
            Line {
                colour: colour(side),
                mean: series(|r| r.mean),
                band: [series(|r| r.low), series(|r| r.high)],
            }
        });
        let lines: Vec<_> = lines.collect();
        let values = &Axis::covering(lines.iter().flat_map(Line::values));
        let chart = Chart {
            steps: &Axis::steps(step),
            values,
            unit: "Elo",
            noisy: false,
            lines: &lines,
        };
        self.add("Ratings", "of each snapshot", legend, chart.svg()?);
        // An equilibrium of guesses would mislead.
        for (side, weights) in nash.into_iter().filter(|_| !self.incomplete) {
            let support = weights
                .into_iter()
                .map(|(member, weight)| (member, (100.0 * weight).round()))
                .filter(|(_, weight)| *weight > 0.0);
            self.nash
                .push((side.clone(), colour(&side), support.collect()));
        }
        self.regressions = regressions;
        Ok(())
    }
}

fn exploit(assessment: &serde_json::Value) -> Option<String> {
    let found = &assessment["exploit"];
    let rate = |against: &str| {
        let [mean, low, high] = ["mean", "low", "high"].map(|key| {
            found[against]["after"][key]
                .as_f64()
                .map(|rate| 100.0 * rate)
        });
        Some(format!("{:.1}% ({:.1} to {:.1})", mean?, low?, high?))
    };
    let doubt = if found["conclusive"] == true {
        ""
    } else {
        " It gained nothing clear even there, so this is inconclusive."
    };
    let (role, budget, step) = (
        found["role"].as_str()?,
        &found["budget"],
        &assessment["step"],
    );
    Some(format!(
        "A fresh {role}, trained for {budget} steps, wins {} against step {step}, and {} against step 0.{doubt}",
        rate("against_step")?,
        rate("against_step_0")?
    ))
}
