//! A table of payoffs in which every cell has its mean, its count and its doubt.

use serde::Serialize;

use super::palette::Colour;
use super::results::{Cells, CrossPlay};
use crate::Interval;
use crate::figures::{ends, episodes};
use crate::text::{MISSING, count, number};

/// The most members along one edge. The page grows with the square of it.
const MOST_MEMBERS: usize = 64;
/// Up to this many columns, a cell has room for its interval.
const ROOMY: usize = 9;
/// Fewer episodes can agree by chance, and give a narrow interval that means nothing.
const FEWEST_EPISODES: usize = 5;
/// How much of a side's colour the strongest cell has. Black text stays readable on it.
const STRONGEST: f64 = 0.6;

#[derive(Clone, Copy)]
pub enum Scale {
    /// The first side's colour above the middle of the range, and the second's below it.
    Between([Colour; 2]),
    /// More of this colour for a higher payoff.
    Of(Colour),
}

#[derive(Serialize)]
pub struct HeatMap {
    pub detail: String,
    /// That of the rows, and that of the columns.
    sides: [String; 2],
    pub columns: Vec<String>,
    pub rows: Vec<(String, Vec<Cell>)>,
    /// Payoffs and their colours, from low to high.
    scale: Vec<(String, Colour)>,
    pub notes: Vec<String>,
    roomy: bool,
}

#[derive(Serialize)]
pub struct Cell {
    mean: String,
    range: Option<String>,
    count: Option<String>,
    /// `None` where there is no result, or too little to go by.
    colour: Option<Colour>,
    doubtful: bool,
    tooltip: String,
}

impl HeatMap {
    pub fn new(
        detail: String,
        table: &CrossPlay,
        cells: &Cells,
        range: [f64; 2],
        scale: Scale,
    ) -> Self {
        let shades = Shades::new(cells, range, scale);
        let [rows, columns] = [&table.rows, &table.columns].map(|names| spaced(names.len()));
        let [first, second] = &table.sides;
        let cell = |row: usize, column: usize| {
            let pair = [&table.rows[row], &table.columns[column]];
            let pair = format!("{first} {} against {second} {}", pair[0], pair[1]);
            shades.cell(&pair, cells.get(row).and_then(|own| *own.get(column)?))
        };
        // The edge's title says that a bare number is a step.
        let short = |name: &String| match name.strip_prefix("step ") {
            Some(step) if step.parse::<u64>().is_ok() => step.to_owned(),
            _ => name.clone(),
        };
        let [least, greatest] = range;
        let mut notes = vec![format!(
            "Rows are {first} and columns {second}, by the step of the snapshot. Payoffs run from {least} to {greatest}, and n counts episodes."
        )];
        if (cells.iter().flatten().flatten()).any(|cell| is_doubtful(cell, shades.span)) {
            notes.push(format!(
                "A grey cell with a ? is too uncertain to colour: it has under {FEWEST_EPISODES} distinct episodes, or a 95% interval wider than half that range."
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
        let row = |&row: &usize| {
            let cells = columns.iter().map(|&column| cell(row, column));
            (short(&table.rows[row]), cells.collect())
        };
        Self {
            detail,
            sides: table.sides.clone(),
            columns: columns
                .iter()
                .map(|&at| short(&table.columns[at]))
                .collect(),
            rows: rows.iter().map(row).collect(),
            scale: shades.key(),
            notes,
            roomy: columns.len() <= ROOMY,
        }
    }
}

/// Indices from the first to the last.
fn spaced(length: usize) -> Vec<usize> {
    let shown = length.min(MOST_MEMBERS);
    let place = |index: usize| index * (length - 1) / (shown - 1).max(1);
    (0..shown).map(place).collect()
}

struct Shades {
    scale: Scale,
    /// The payoffs at the two ends of the scale.
    ends: [f64; 2],
    /// The width of the payoff's range.
    span: f64,
}

impl Shades {
    /// The scale covers the results, since they often lie close together in the range. It is never
    /// narrower than two intervals, which would paint noise.
    fn new(cells: &Cells, [least, greatest]: [f64; 2], scale: Scale) -> Self {
        let span = greatest - least;
        let all = cells.iter().flatten().flatten();
        let sure: Vec<_> = all.filter(|cell| !is_doubtful(cell, span)).collect();
        let widths = sure.iter().filter_map(|cell| ends(cell));
        let noise = widths.map(|[low, high]| (high - low) / sure.len() as f64);
        let noise: f64 = noise.sum();
        let means = || sure.iter().filter_map(|cell| cell.mean);
        let lowest = means().reduce(f64::min).unwrap_or(least);
        let highest = means().reduce(f64::max).unwrap_or(greatest);
        let middle = match scale {
            Scale::Between(_) => least.midpoint(greatest),
            Scale::Of(_) => lowest.midpoint(highest),
        };
        let reach = (highest - middle).max(middle - lowest).max(noise);
        let reach = reach.max(span / 100.0);
        Self {
            scale,
            ends: [(middle - reach).max(least), (middle + reach).min(greatest)],
            span,
        }
    }

    fn colour(&self, payoff: f64) -> Colour {
        let [low, high] = self.ends;
        let share = ((payoff - low) / (high - low)).clamp(0.0, 1.0);
        match self.scale {
            Scale::Between(sides) => {
                sides[usize::from(share < 0.5)].paled(STRONGEST * (2.0 * share - 1.0).abs())
            }
            Scale::Of(side) => side.paled(STRONGEST * share),
        }
    }

    /// To about a hundredth of the range.
    fn text(&self, payoff: f64) -> String {
        match self.span.log10().floor() {
            power @ -4.0..=5.0 => {
                let digits = (2.0 - power).max(0.0) as usize;
                let text = format!("{payoff:.digits$}");
                let is_zero = !text.contains(|c| matches!(c, '1'..='9'));
                if is_zero { text.replace('-', "") } else { text }
            }
            _ => number(payoff),
        }
    }

    fn key(&self) -> Vec<(String, Colour)> {
        let [low, high] = self.ends;
        let payoffs = (0..=4).map(|quarter| low + f64::from(quarter) / 4.0 * (high - low));
        Vec::from_iter(payoffs.map(|payoff| (self.text(payoff), self.colour(payoff))))
    }

    fn cell(&self, pair: &str, cell: Option<Interval>) -> Cell {
        let Some((cell, mean)) = cell.and_then(|cell| Some((cell, cell.mean?))) else {
            return Cell {
                mean: MISSING.to_owned(),
                range: None,
                count: None,
                colour: None,
                doubtful: false,
                tooltip: format!("{pair}: no result"),
            };
        };
        let range = |text: &dyn Fn(f64) -> String| {
            ends(&cell).map(|[low, high]| format!("{} to {}", text(low), text(high)))
        };
        let exact = range(&number).unwrap_or_else(|| "no interval".to_owned());
        let doubtful = is_doubtful(&cell, self.span);
        Cell {
            mean: self.text(mean) + if doubtful { "?" } else { "" },
            range: range(&|payoff| self.text(payoff)),
            count: Some(format!("n={}", count(cell.episodes as f64))),
            colour: (!doubtful).then(|| self.colour(mean)),
            doubtful,
            tooltip: format!("{pair}: {} ({exact}), {}", number(mean), episodes(&cell)),
        }
    }
}

fn is_doubtful(cell: &Interval, span: f64) -> bool {
    cell.distinct.unwrap_or(cell.episodes) < FEWEST_EPISODES
        || ends(cell).is_none_or(|[low, high]| high - low > span / 2.0)
}
