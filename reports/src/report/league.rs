//! The league's figures, and what an exploiter found.

use serde::Serialize;

use super::axis::Axis;
use super::chart::{Chart, DrawError, Line};
use super::curves::Figure;
use super::heat::{HeatMap, Scale};
use super::palette::{Colour, NEUTRAL, Palette};
use super::results::{Attempt, Exploit, Found, Origin, Regression, Tournament, unscaled};
use crate::Interval;
use crate::figures::{ends, episodes};
use crate::outline::Outline;
use crate::text::{MISSING, counted, number};

#[derive(Serialize)]
pub struct League {
    origin: Origin,
    constant_sum: bool,
    /// The first side's, and the second's unless it follows from that.
    pub maps: Vec<HeatMap>,
    pub ratings: Option<Figure>,
    nash: Vec<Mixture>,
    regressions: Vec<String>,
    /// Whether some pairs have no result.
    incomplete: bool,
}

/// A side, its colour, and its members' weights in percent.
type Mixture = (String, Colour, Vec<(String, f64)>);

impl League {
    /// `None` if no pair has a result.
    pub fn new(
        found: Found<Tournament>,
        outline: &Outline,
        palette: &Palette,
    ) -> Result<Option<Self>, DrawError> {
        let tournament = &found.part;
        let table = &tournament.cross_play;
        let means = || (table.win_rates.iter().flatten()).map(|cell| (*cell)?.mean);
        if means().all(|mean| mean.is_none()) {
            return Ok(None);
        }
        // A side has the colour of its first role.
        let colour = |side: &str| {
            let role = outline.value(&["league", "sides", side]);
            let role = role.and_then(|roles| roles.get(0)?.as_str());
            role.map_or(NEUTRAL, |role| palette.role(role))
        };
        let constant_sum = table.constant_sum != Some(false);
        let incomplete = means().any(|mean| mean.is_none());
        // An equilibrium of guesses would mislead.
        let nash = tournament.nash.iter().filter(|_| !incomplete);
        let nash = nash.map(|(side, weights)| {
            let support = (weights.iter())
                .map(|(member, weight)| (member.clone(), (100.0 * weight).round()))
                .filter(|(_, weight)| *weight > 0.0);
            (side.clone(), colour(side), support.collect())
        });
        let rated = constant_sum && !tournament.ratings.is_empty();
        let regressions = tournament.regressions.iter();
        Ok(Some(Self {
            origin: found.origin.clone(),
            constant_sum,
            maps: maps(
                &found,
                outline,
                table.sides.each_ref().map(|side| colour(side)),
            ),
            ratings: rated.then(|| ratings(&found, colour)).transpose()?,
            nash: nash.collect(),
            regressions: regressions.map(|own| own.words(constant_sum)).collect(),
            incomplete,
        }))
    }
}

fn maps(found: &Found<Tournament>, outline: &Outline, colours: [Colour; 2]) -> Vec<HeatMap> {
    let table = &found.part.cross_play;
    let payoffs = table.payoffs.clone().map(Vec::from).unwrap_or_else(|| {
        let own = |cell: &Option<Interval>| Some(unscaled((*cell)?, found.range));
        let rows = table.win_rates.iter();
        vec![rows.map(|row| row.iter().map(own).collect()).collect()]
    });
    let constant_sum = table.constant_sum != Some(false);
    let shown = payoffs.iter().take(if constant_sum { 1 } else { 2 });
    let maps = shown.enumerate().map(|(side, cells)| {
        let name = &table.sides[side];
        let of_first = outline.text(&["league", "payoff"]).filter(|_| side == 0);
        let formula = of_first.or(outline.text(&["league", "payoff", name]));
        let mut set = found.origin.set.iter();
        let formula = formula.filter(|_| !set.any(|option| option.starts_with("league.payoff")));
        let formula = formula.map_or(String::new(), |formula| format!(", {formula}"));
        let scale = match constant_sum {
            true => Scale::Between(colours),
            false => Scale::Of(colours[side]),
        };
        let detail = format!("{name}'s mean payoff{formula}");
        HeatMap::new(detail, table, cells, found.range, scale)
    });
    maps.collect()
}

fn ratings(
    found: &Found<Tournament>,
    colour: impl Fn(&str) -> Colour,
) -> Result<Figure, DrawError> {
    let sides = &found.part.ratings;
    let lines = sides.iter().map(|(side, members)| {
        let series = |end: fn(&Interval) -> Option<f64>| {
            let met = members.iter().filter(|(_, rating)| rating.episodes > 0);
            met.filter_map(|(name, rating)| {
                Some((name.strip_prefix("step ")?.parse().ok()?, end(rating)?))
            })
            .collect()
        };
        Line {
            colour: colour(side),
            mean: series(|rating| rating.mean),
            band: [series(|rating| rating.low), series(|rating| rating.high)],
        }
    });
    let lines: Vec<_> = lines.collect();
    let chart = Chart {
        steps: &Axis::steps(found.origin.step),
        values: &Axis::covering(lines.iter().flat_map(Line::values)),
        unit: "Elo",
        noisy: false,
        lines: &lines,
    };
    Ok(Figure {
        title: "Ratings".to_owned(),
        detail: Some("of each snapshot".to_owned()),
        notes: chart.notes(),
        legend: sides
            .keys()
            .map(|side| (side.clone(), colour(side)))
            .collect(),
        svg: chart.svg()?,
    })
}

impl Regression {
    fn words(&self, constant_sum: bool) -> String {
        let Self {
            side,
            earlier,
            later,
            opponent,
        } = self;
        match constant_sum {
            true => format!(
                "{side} at {later} loses to the other side's {opponent}, which it beat at {earlier}."
            ),
            false => format!(
                "{side} at {later} clearly earns less against the other side's {opponent} than it did at {earlier}."
            ),
        }
    }
}

/// What `coevo eval --exploit` found.
#[derive(Serialize)]
pub struct Robustness {
    words: String,
    origin: Origin,
}

impl Robustness {
    pub fn new(found: Found<Exploit>) -> Self {
        let exploit = &found.part;
        let payoff = |attempt: &Attempt| {
            let own = unscaled(attempt.after, found.range);
            let range = ends(&own).map(|ends| ends.map(number));
            let range = range.map_or(String::new(), |[low, high]| format!("{low} to {high}; "));
            let mean = own.mean.map_or(MISSING.to_owned(), number);
            format!("{mean} ({range}{})", episodes(&own))
        };
        let doubt = match exploit.conclusive {
            true => "",
            false => " It gained nothing clear even there, so this is inconclusive.",
        };
        let [least, greatest] = found.range;
        let words = format!(
            "A fresh {}, trained for {}, gets a mean payoff of {} against step {}, and {} against step 0.{doubt} Payoffs run from {least} to {greatest}.",
            exploit.role,
            counted(exploit.budget as usize, "step"),
            payoff(&exploit.against_step),
            found.origin.step,
            payoff(&exploit.against_step_0),
        );
        Self {
            words,
            origin: found.origin,
        }
    }
}
