//! Lays out a cross-play table as a heat map, with each cell's mean, interval and episode count.

use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::{Value, json};

use super::canvas::DrawError;
use super::palette::Colour;
use super::standalone::{file_stem, render_svg};
use crate::load::eval_results::{PairTable, PayoffMatrix};
use crate::statistics::{Interval, evenly_spaced, min_max};
use crate::text::{self, MISSING, number, printable_line, thousands, width, wrap};

/// The most rows or columns that are shown. The page grows with the square of this.
const MAX_MEMBERS: usize = 64;
/// Up to this many columns, a cell has room for its interval.
const MAX_COLUMNS_WITH_INTERVALS: usize = 9;
/// Fewer episodes can agree by chance, and give a narrow interval that means nothing.
const MIN_EPISODES: usize = 5;
/// How much of a side's colour the strongest cell has. Black text stays readable on it.
const MAX_TINT: f64 = 0.6;

#[derive(Clone, Copy)]
pub enum ColourMap {
    /// The first side's colour above the middle of the range, and the second side's below it.
    Diverging([Colour; 2]),
    /// More of this colour for a higher payoff.
    Sequential(Colour),
}

#[derive(Serialize)]
pub struct HeatMap {
    subtitle: String,
    /// The side of the rows, and the side of the columns.
    sides: [String; 2],
    columns: Vec<String>,
    rows: Vec<(String, Vec<Cell>)>,
    /// Payoffs and their colours, from low to high.
    colour_bar: Vec<(String, Colour)>,
    notes: Vec<String>,
    shows_intervals: bool,
    /// The JSON that `charts.js` reads.
    data: String,
    #[serde(skip)]
    file_stem: String,
    #[serde(skip)]
    svg: String,
}

#[derive(Default, Serialize)]
struct Cell {
    mean: String,
    range: Option<String>,
    count: Option<String>,
    /// `None` if there is no result, or if it is too uncertain.
    colour: Option<Colour>,
    is_uncertain: bool,
    tooltip: String,
}

impl HeatMap {
    /// `table` gives the members' names, and `payoffs` the cells.
    pub fn new(
        subtitle: String,
        table: &PairTable,
        payoffs: &PayoffMatrix,
        payoff_range: [f64; 2],
        colour_map: ColourMap,
    ) -> Result<Self, DrawError> {
        let scale = Scale::new(payoffs, payoff_range, colour_map);
        let rows = evenly_spaced(table.rows.len(), MAX_MEMBERS);
        let columns = evenly_spaced(table.columns.len(), MAX_MEMBERS);
        let [first, second] = &table.sides;

        let [min, max] = payoff_range;
        let mut notes = vec![format!(
            "Rows are {first} and columns {second}, by the step of the snapshot. Payoffs run from {min} to {max}, and n counts episodes."
        )];
        if results(payoffs).any(|result| is_uncertain(result, scale.range_width)) {
            notes.push(format!(
                "A grey cell with a ? is too uncertain to colour: it has under {MIN_EPISODES} distinct episodes, or a 95% interval wider than half that range."
            ));
        }
        if rows.len() < table.rows.len() || columns.len() < table.columns.len() {
            notes.push(format!(
                "Of {} rows and {} columns, {} and {} are shown, evenly spaced.",
                table.rows.len(),
                table.columns.len(),
                rows.len(),
                columns.len()
            ));
        }

        let result = |row: usize, column: usize| *payoffs.get(row)?.get(column)?;
        let record = |row: usize, column: usize| -> Option<Value> {
            let Interval {
                mean,
                low,
                high,
                episodes,
                ..
            } = result(row, column)?;
            Some(json!([
                table.rows[row],
                table.columns[column],
                mean,
                low,
                high,
                episodes
            ]))
        };
        let records = rows.iter().flat_map(|&row| {
            columns
                .iter()
                .filter_map(move |&column| record(row, column))
        });
        let records = Vec::from_iter(records);

        let cell = |row: usize, column: usize| {
            let players = format!(
                "{first} {} {} {second} {}",
                table.rows[row],
                table.preposition(),
                table.columns[column]
            );
            scale.cell(&players, result(row, column))
        };
        let rows = rows.iter().map(|&row| {
            let cells = columns.iter().map(|&column| cell(row, column));
            (short_name(&table.rows[row]), cells.collect())
        });
        let without_formula = subtitle.split(',').next().unwrap_or_default();
        let mut map = Self {
            file_stem: file_stem(&format!("Cross-play {without_formula}")),
            subtitle,
            sides: table.sides.clone(),
            columns: columns
                .iter()
                .map(|&column| short_name(&table.columns[column]))
                .collect(),
            rows: rows.collect(),
            colour_bar: scale.colour_bar(),
            notes,
            shows_intervals: columns.len() <= MAX_COLUMNS_WITH_INTERVALS,
            data: String::new(),
            svg: String::new(),
        };
        map.svg = map.draw()?;
        let data = json!({
            "file": map.file_stem,
            "svg": map.svg,
            "columns": [first, second, "mean", "low", "high", "episodes"],
            "rows": records,
        });
        map.data = data.to_string();
        Ok(map)
    }

    /// The name and the text of its SVG file.
    pub fn file(&self) -> (&str, String) {
        (&self.file_stem, self.svg.clone())
    }

    fn draw(&self) -> Result<String, DrawError> {
        let rows = Vec::from_iter(self.rows.iter().map(|(name, _)| printable_line(name)));
        let columns = Vec::from_iter(self.columns.iter().map(|name| wrap(name, 11)));
        let title = format!("Cross-play: {}", self.subtitle);
        let caption = [&title].into_iter().chain(&self.notes);
        let values = context! {
            map => Serde(self),
            title => printable_line(&title),
            lines => Vec::from_iter(caption.flat_map(|text| wrap(text, 80))),
            widest_row => rows.iter().map(|name| width(name)).max().unwrap_or(0),
            tallest_column => columns.iter().map(Vec::len).max().unwrap_or(0),
            rows,
            columns,
        };
        render_svg(include_str!("templates/heat_map.svg"), values)
    }
}

fn results(payoffs: &PayoffMatrix) -> impl Iterator<Item = &Interval> {
    payoffs.iter().flatten().flatten()
}

/// Shortens "step 12" to "12". The first note says that the numbers are steps.
fn short_name(member: &str) -> String {
    let step = member.strip_prefix("step ");
    let step = step.filter(|step| step.parse::<u64>().is_ok());
    step.unwrap_or(member).to_owned()
}

fn is_uncertain(result: &Interval, range_width: f64) -> bool {
    result.distinct.unwrap_or(result.episodes) < MIN_EPISODES
        || result
            .bounds()
            .is_none_or(|[low, high]| high - low > range_width / 2.0)
}

/// Maps a payoff to a colour and to a text.
struct Scale {
    colour_map: ColourMap,
    /// The payoffs at the two ends of the colour bar.
    limits: [f64; 2],
    /// The width of the range of possible payoffs.
    range_width: f64,
}

impl Scale {
    /// Results often lie close together, so the colours cover the results and not the whole range.
    /// They still span at least two average intervals, because a finer scale would only show noise.
    fn new(payoffs: &PayoffMatrix, [min, max]: [f64; 2], colour_map: ColourMap) -> Self {
        let range_width = max - min;
        let certain: Vec<_> = results(payoffs)
            .filter(|result| !is_uncertain(result, range_width))
            .collect();
        let mean_interval_width: f64 = certain
            .iter()
            .filter_map(|result| result.bounds())
            .map(|[low, high]| (high - low) / certain.len() as f64)
            .sum();
        let means: Vec<_> = certain.iter().filter_map(|result| result.mean).collect();
        let [lowest, highest] = min_max(&means).unwrap_or([min, max]);
        let middle = match colour_map {
            ColourMap::Diverging(_) => min.midpoint(max),
            ColourMap::Sequential(_) => lowest.midpoint(highest),
        };
        let radius = (highest - middle)
            .max(middle - lowest)
            .max(mean_interval_width)
            .max(range_width / 100.0);
        Self {
            colour_map,
            limits: [(middle - radius).max(min), (middle + radius).min(max)],
            range_width,
        }
    }

    fn colour(&self, payoff: f64) -> Colour {
        let [low, high] = self.limits;
        let fraction = ((payoff - low) / (high - low)).clamp(0.0, 1.0);
        match self.colour_map {
            ColourMap::Diverging([first, second]) => {
                let winner = if fraction < 0.5 { second } else { first };
                winner.tint(MAX_TINT * (2.0 * fraction - 1.0).abs())
            }
            ColourMap::Sequential(colour) => colour.tint(MAX_TINT * fraction),
        }
    }

    /// Rounds to about a hundredth of the range, and never gives a negative zero.
    fn text(&self, payoff: f64) -> String {
        match self.range_width.log10().floor() {
            power @ -4.0..=5.0 => {
                let digits = (2.0 - power).max(0.0) as usize;
                let text = format!("{payoff:.digits$}");
                let is_zero = !text.contains(|c| matches!(c, '1'..='9'));
                if is_zero { text.replace('-', "") } else { text }
            }
            _ => number(payoff),
        }
    }

    fn colour_bar(&self) -> Vec<(String, Colour)> {
        let [low, high] = self.limits;
        (0..=4)
            .map(|quarter| low + f64::from(quarter) / 4.0 * (high - low))
            .map(|payoff| (self.text(payoff), self.colour(payoff)))
            .collect()
    }

    fn cell(&self, players: &str, result: Option<Interval>) -> Cell {
        let Some((result, mean)) = result.and_then(|result| Some((result, result.mean?))) else {
            return Cell {
                mean: MISSING.to_owned(),
                tooltip: format!("{players}: no result"),
                ..Cell::default()
            };
        };
        let is_uncertain = is_uncertain(&result, self.range_width);
        let bounds = result.bounds();
        let interval = bounds.map_or("no interval".to_owned(), text::range);
        let episodes = result.describe_episodes();
        Cell {
            mean: self.text(mean) + if is_uncertain { "?" } else { "" },
            range: bounds.map(|[low, high]| format!("{} to {}", self.text(low), self.text(high))),
            count: Some(format!("n={}", thousands(result.episodes as f64))),
            colour: (!is_uncertain).then(|| self.colour(mean)),
            is_uncertain,
            tooltip: format!("{players}: {} ({interval}), {episodes}", number(mean)),
        }
    }
}
