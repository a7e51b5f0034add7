//! The "The league" section, and the paragraph on what an exploiter found.

use serde::Serialize;

use crate::charts::{
    Caption, Colour, ColourMap, DrawError, Figure, HeatMap, Line, LineChart, NEUTRAL, Palette,
};
use crate::load::ScenarioFile;
use crate::load::eval_results::{
    BestResponse, Exploit, Origin, PayoffMatrix, Regression, Sourced, Tournament,
};
use crate::statistics::Interval;
use crate::text::{MISSING, number, plural, range};

#[derive(Serialize)]
pub struct TournamentView {
    origin: Origin,
    is_constant_sum: bool,
    /// Whether some pairs have no result.
    is_incomplete: bool,
    /// The first side's payoffs and, unless the game is constant-sum, the second side's.
    pub heat_maps: Vec<HeatMap>,
    pub ratings: Option<Figure>,
    nash: Vec<Mixture>,
    regressions: Vec<String>,
}

/// One side's Nash mixture.
#[derive(Serialize)]
struct Mixture {
    side: String,
    colour: Colour,
    /// Each member's weight in whole percent. Those that round to 0 are left out.
    members: Vec<(String, f64)>,
}

impl TournamentView {
    /// Returns `None` if no pair has a result.
    pub fn new(
        sourced: &Sourced<Tournament>,
        scenario: &ScenarioFile,
        palette: &Palette,
    ) -> Result<Option<Self>, DrawError> {
        let tournament = &sourced.result;
        let table = &tournament.cross_play;
        let means = || table.win_rates.iter().flatten().map(|cell| (*cell)?.mean);
        if means().all(|mean| mean.is_none()) {
            return Ok(None);
        }
        let is_incomplete = means().any(|mean| mean.is_none());
        let is_constant_sum = table.is_constant_sum();
        // A side has the colour of its first role.
        let side_colour = |side: &str| {
            let roles = scenario.value(&["league", "sides", side]);
            let first = roles.and_then(|roles| roles.get(0)?.as_str());
            first.map_or(NEUTRAL, |role| palette.role(role))
        };
        let has_ratings = is_constant_sum && !tournament.ratings.is_empty();
        let ratings = has_ratings.then(|| ratings_figure(sourced, side_colour));
        Ok(Some(Self {
            origin: sourced.origin.clone(),
            is_constant_sum,
            is_incomplete,
            heat_maps: heat_maps(sourced, scenario, side_colour)?,
            ratings: ratings.transpose()?,
            // With results missing, the equilibrium rests on guesses and would mislead.
            nash: if is_incomplete {
                Vec::new()
            } else {
                nash_mixtures(tournament, side_colour)
            },
            regressions: tournament
                .regressions
                .iter()
                .map(|regression| describe_regression(regression, is_constant_sum))
                .collect(),
        }))
    }
}

fn nash_mixtures(tournament: &Tournament, side_colour: impl Fn(&str) -> Colour) -> Vec<Mixture> {
    let mixtures = tournament.nash.iter().map(|(side, weights)| Mixture {
        side: side.clone(),
        colour: side_colour(side),
        members: weights
            .iter()
            .map(|(member, weight)| (member.clone(), (100.0 * weight).round()))
            .filter(|(_, percent)| *percent > 0.0)
            .collect(),
    });
    mixtures.collect()
}

fn heat_maps(
    sourced: &Sourced<Tournament>,
    scenario: &ScenarioFile,
    side_colour: impl Fn(&str) -> Colour,
) -> Result<Vec<HeatMap>, DrawError> {
    let table = &sourced.result.cross_play;
    let colours = table.sides.each_ref().map(|side| side_colour(side));
    let mut overrides = sourced.origin.overrides.iter();
    let is_payoff_overridden = overrides.any(|option| option.starts_with("league.payoff"));
    let mut maps = Vec::new();
    for (index, payoffs) in shown_payoffs(sourced).iter().enumerate() {
        let side = &table.sides[index];
        // `league.payoff` is either the first side's formula, or a table with one for each side.
        let single_formula = scenario.text(&["league", "payoff"]).filter(|_| index == 0);
        let subtitle = match single_formula.or(scenario.text(&["league", "payoff", side])) {
            Some(formula) if !is_payoff_overridden => format!("{side}'s mean payoff, {formula}"),
            _ => format!("{side}'s mean payoff"),
        };
        let colour_map = if table.is_constant_sum() {
            ColourMap::Diverging(colours)
        } else {
            ColourMap::Sequential(colours[index])
        };
        maps.push(HeatMap::new(
            subtitle,
            table,
            payoffs,
            sourced.payoff_range,
            colour_map,
        )?);
    }
    Ok(maps)
}

/// The payoffs in their own units, for each side that gets a heat map.
fn shown_payoffs(sourced: &Sourced<Tournament>) -> Vec<PayoffMatrix> {
    let table = &sourced.result.cross_play;
    match &table.payoffs {
        Some([first, _]) if table.is_constant_sum() => vec![first.clone()],
        Some(both) => both.to_vec(),
        None => {
            let unscale = |cell: &Option<Interval>| Some((*cell)?.unscaled(sourced.payoff_range));
            let rows = table.win_rates.iter();
            vec![rows.map(|row| row.iter().map(unscale).collect()).collect()]
        }
    }
}

fn ratings_figure(
    sourced: &Sourced<Tournament>,
    side_colour: impl Fn(&str) -> Colour,
) -> Result<Figure, DrawError> {
    let sides = &sourced.result.ratings;
    let lines = sides.iter().map(|(side, members)| {
        // Only snapshots that have played are drawn. A fixed opponent has no step to be drawn at.
        let series = |field: fn(&Interval) -> Option<f64>| {
            let played = members.iter().filter(|(_, rating)| rating.episodes > 0);
            let points = played.filter_map(|(name, rating)| {
                Some((name.strip_prefix("step ")?.parse().ok()?, field(rating)?))
            });
            points.collect()
        };
        Line {
            name: side.clone(),
            colour: side_colour(side),
            mean: series(|rating| rating.mean),
            band: [series(|rating| rating.low), series(|rating| rating.high)],
            episodes: None,
        }
    });
    let chart = LineChart::new(sourced.origin.step, lines.collect(), false);
    let caption = Caption {
        title: "Ratings".to_owned(),
        subtitle: Some("of each snapshot".to_owned()),
        notes: chart.notes(),
    };
    Figure::new(caption, chart.draw("step", "Elo")?)
}

fn describe_regression(regression: &Regression, is_constant_sum: bool) -> String {
    let Regression {
        side,
        earlier,
        later,
        opponent,
    } = regression;
    if is_constant_sum {
        format!(
            "{side} at {later} loses to the other side's {opponent}, which it beat at {earlier}."
        )
    } else {
        format!(
            "{side} at {later} clearly earns less against the other side's {opponent} than it did at {earlier}."
        )
    }
}

/// What `coevo eval --exploit` found, in words.
#[derive(Serialize)]
pub struct ExploitView {
    text: String,
    origin: Origin,
}

impl ExploitView {
    pub fn new(sourced: &Sourced<Exploit>) -> Self {
        let exploit = &sourced.result;
        let describe_payoff = |response: &BestResponse| {
            let payoff = response.after.unscaled(sourced.payoff_range);
            let mean = payoff.mean.map_or(MISSING.to_owned(), number);
            let episodes = payoff.describe_episodes();
            match payoff.bounds() {
                Some(bounds) => format!("{mean} ({}; {episodes})", range(bounds)),
                None => format!("{mean} ({episodes})"),
            }
        };
        let caveat = if exploit.conclusive {
            ""
        } else {
            " It gained nothing clear even there, so this is inconclusive."
        };
        let [min, max] = sourced.payoff_range;
        let text = format!(
            "A fresh {}, trained for {}, gets a mean payoff of {} against step {}, and {} against step 0.{caveat} Payoffs run from {min} to {max}.",
            exploit.role,
            plural(exploit.budget as usize, "step"),
            describe_payoff(&exploit.against_step),
            sourced.origin.step,
            describe_payoff(&exploit.against_step_0),
        );
        Self {
            text,
            origin: sourced.origin.clone(),
        }
    }
}
