//! The "The league" section, and the paragraph on what an exploiter found.

use serde::Serialize;

use crate::charts::{
    Caption, Colour, ColourMap, DrawError, Figure, HeatMap, Line, LineChart, NEUTRAL, Palette,
};
use crate::load::ScenarioFile;
use crate::load::eval_results::{
    BestResponse, Exploit, Origin, PairTable, PayoffMatrix, Regression, Sourced, Tournament,
};
use crate::statistics::Interval;
use crate::text::{MISSING, number, plural, range};

#[derive(Serialize)]
pub struct TournamentView {
    origin: Origin,
    is_constant_sum: bool,
    has_more_sides: bool,
    has_teams: bool,
    /// Whether some matches have no result.
    is_incomplete: bool,
    /// For every two sides, the first one's payoffs, and the second one's unless they follow from those.
    pub heat_maps: Vec<HeatMap>,
    pub ratings: Option<Figure>,
    nash: Vec<Mixture>,
    solver_gap: Option<String>,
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
    /// Returns `None` if no match has a result.
    pub fn new(
        sourced: &Sourced<Tournament>,
        scenario: &ScenarioFile,
        palette: &Palette,
    ) -> Result<Option<Self>, DrawError> {
        let tournament = &sourced.result;
        let table = &tournament.cross_play;
        let played = table.played();
        if !played.contains(&true) {
            return Ok(None);
        }
        let is_incomplete = played.contains(&false);
        let is_constant_sum = table.is_constant_sum();
        // A side has the colour of its first role.
        let side_colour = |side: &str| {
            let roles = scenario.value(&["league", "sides", side]);
            let first = roles.and_then(|roles| roles.get(0)?.as_str());
            first.map_or(NEUTRAL, |role| palette.role(role))
        };
        let has_ratings = is_constant_sum && !tournament.ratings.is_empty();
        let ratings = has_ratings.then(|| ratings_figure(sourced, side_colour));
        let pairs = table.pairs();
        let mut maps = Vec::new();
        for pair in pairs {
            maps.extend(heat_maps(sourced, pair, scenario, side_colour)?);
        }
        let has_winner = pairs.iter().any(PairTable::is_constant_sum);
        Ok(Some(Self {
            origin: sourced.origin.clone(),
            is_constant_sum,
            has_more_sides: pairs.len() > 1,
            has_teams: pairs.iter().any(|pair| pair.teammates),
            is_incomplete,
            heat_maps: maps,
            solver_gap: tournament.solver_gap.map(|gap| format!("{gap:.4}")),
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
                .map(|regression| describe_regression(regression, has_winner))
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
    table: &PairTable,
    scenario: &ScenarioFile,
    side_colour: impl Fn(&str) -> Colour,
) -> Result<Vec<HeatMap>, DrawError> {
    let pairs = sourced.result.cross_play.pairs();
    let colours = table.sides.each_ref().map(|side| side_colour(side));
    let mut overrides = sourced.origin.overrides.iter();
    let is_payoff_overridden = overrides.any(|option| option.starts_with("league.payoff"));
    let mut maps = Vec::new();
    for (index, payoffs) in shown_payoffs(table, sourced.payoff_range)
        .iter()
        .enumerate()
    {
        let side = &table.sides[index];
        let mut subtitle = format!("{side}'s mean payoff");
        if pairs.len() > 1 {
            subtitle += &format!(" {} {}", table.preposition(), table.sides[1 - index]);
        }
        if let Some(formula) =
            payoff_formula(scenario, &pairs[0].sides[0], side).filter(|_| !is_payoff_overridden)
        {
            subtitle += &format!(", {formula}");
        }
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

/// `league.payoff` is either the formula of the first side's team, or a table with one for each team.
fn payoff_formula<'a>(scenario: &'a ScenarioFile, first_side: &str, side: &str) -> Option<&'a str> {
    let team = scenario.team_of(side);
    let single = scenario.text(&["league", "payoff"]);
    single
        .filter(|_| team == scenario.team_of(first_side))
        .or(scenario.text(&["league", "payoff", team]))
}

/// The payoffs in their own units, for each side that gets a heat map.
fn shown_payoffs(table: &PairTable, payoff_range: [f64; 2]) -> Vec<PayoffMatrix> {
    match &table.payoffs {
        Some([first, _]) if table.is_constant_sum() || table.teammates => vec![first.clone()],
        Some(both) => both.to_vec(),
        None => {
            let unscale = |cell: &Option<Interval>| Some((*cell)?.unscaled(payoff_range));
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
        opponent_side,
    } = regression;
    let rival = opponent_side.as_deref().unwrap_or("the other side");
    if is_constant_sum {
        format!("{side} at {later} loses to {rival}'s {opponent}, which it beat at {earlier}.")
    } else {
        format!(
            "{side} at {later} clearly earns less against {rival}'s {opponent} than it did at {earlier}."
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
