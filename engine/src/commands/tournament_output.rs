//! A league's cross-play, as `coevo eval` prints it.

use std::fmt::{self, Display, Formatter};

use coevo_reports::evenly_spaced;

use crate::error::list;
use crate::eval::{CrossPlay, PairTable, Regression, Tournament};

/// The terminal shows at most this many rows of a table or a list. The JSON has them all.
const MAX_ROWS: usize = 8;
/// Enough for every two of four sides.
const MAX_TABLES: usize = 6;

impl Display for Tournament {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_tables(f)?;
        self.write_mixture(f)?;
        self.write_ratings(f)?;
        self.write_regressions(f)
    }
}

impl Tournament {
    fn write_tables(&self, f: &mut Formatter) -> fmt::Result {
        match &self.cross_play {
            CrossPlay::TwoSides(table) if table.constant_sum => table.write(f, 0),
            CrossPlay::TwoSides(table) => {
                table.write(f, 0)?;
                write!(f, "\n\n")?;
                table.write(f, 1)
            }
            CrossPlay::MoreSides { pairs, matches, .. } => {
                write!(
                    f,
                    "Cross-play of {} matches. A cell is the mean over the other sides' members.",
                    matches.len()
                )?;
                for table in pairs.iter().take(MAX_TABLES) {
                    write!(f, "\n\n")?;
                    table.write(f, 0)?;
                }
                if pairs.len() > MAX_TABLES {
                    write!(f, "\n\nThe report has all {} pairs of sides.", pairs.len())?;
                }
                Ok(())
            }
        }
    }

    fn write_mixture(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "\n\nNash mixture")?;
        if let Some(gap) = self.solver_gap {
            write!(f, ", with an exploitability of {gap:.4} on this table")?;
        }
        for (side, weights) in &self.nash {
            let support = weights.iter().filter(|(_, weight)| **weight > 0.0);
            write!(
                f,
                "\n  {side}: {}",
                list(support.map(|(member, weight)| format!("{member} {:.0}%", 100.0 * weight)))
            )?;
        }
        Ok(())
    }

    fn write_ratings(&self, f: &mut Formatter) -> fmt::Result {
        let pairs = self.cross_play.pairs();
        let has_teams = pairs.iter().any(|table| table.teammates);
        let Some(ratings) = &self.ratings else {
            let who = if has_teams { "teams" } else { "sides" };
            return write!(
                f,
                "\n\nNo ratings: the {who}' payoffs do not add up to a constant."
            );
        };
        write!(
            f,
            "\n\nElo, from {} {}",
            pairs[0].sides[0], pairs[0].rows[0]
        )?;
        if has_teams {
            write!(f, ". A team's strength is the sum of its members'.")?;
        }
        for (side, ratings) in ratings {
            let shown = evenly_spaced(ratings.len(), MAX_ROWS / 2)
                .into_iter()
                .filter_map(|index| ratings.get_index(index));
            write!(
                f,
                "\n  {side}: {}",
                list(shown.map(|(member, rating)| format!("{member}: {rating:.0}")))
            )?;
        }
        Ok(())
    }

    fn write_regressions(&self, f: &mut Formatter) -> fmt::Result {
        let constant_sum = self
            .cross_play
            .pairs()
            .iter()
            .any(|table| table.constant_sum);
        match self.regressions.len() {
            0 if !constant_sum => write!(
                f,
                "\n\nNo snapshot clearly earns less against an opponent than an earlier one."
            )?,
            0 => write!(
                f,
                "\n\nNo snapshot clearly loses to an opponent that an earlier one beat."
            )?,
            count => write!(f, "\n\nRegressions: {count}")?,
        }
        for regression in self.regressions.iter().take(MAX_ROWS) {
            let Regression {
                side,
                earlier,
                later,
                ..
            } = regression;
            let opponent = match &regression.opponent_side {
                Some(side) => &format!("{side} {}", regression.opponent),
                None => &regression.opponent,
            };
            match constant_sum {
                true => write!(
                    f,
                    "\n  {side} {later} loses to {opponent}, which its {earlier} beat"
                )?,
                false => write!(
                    f,
                    "\n  {side} {later} earns less against {opponent} than its {earlier} did"
                )?,
            }
        }
        Ok(())
    }
}

impl PairTable {
    /// One side's payoffs.
    fn write(&self, f: &mut Formatter, side: usize) -> fmt::Result {
        let [first, second] = &self.sides;
        let measure = if self.constant_sum && self.range == [0.0, 1.0] {
            "Win rate"
        } else {
            "Mean payoff"
        };
        let against = if self.teammates { "with" } else { "against" };
        match side {
            0 => write!(
                f,
                "{measure} of {first} (rows) {against} {second} (columns)"
            )?,
            _ => write!(
                f,
                "{measure} of {second} (columns) {against} {first} (rows)"
            )?,
        }
        let rows = evenly_spaced(self.rows.len(), MAX_ROWS);
        let columns = evenly_spaced(self.columns.len(), MAX_ROWS / 2);
        if self.rows.len() > MAX_ROWS || self.columns.len() > MAX_ROWS / 2 {
            write!(
                f,
                "; part of a {} x {} table",
                self.rows.len(),
                self.columns.len()
            )?;
        }
        let width = self.rows.iter().map(String::len).max().unwrap_or(0);
        write!(f, "\n  {:width$}", "")?;
        for &column in &columns {
            write!(f, "  {:>19}", self.columns[column])?;
        }
        for row in rows {
            write!(f, "\n  {:width$}", self.rows[row])?;
            for &column in &columns {
                let cell = self.payoffs[side][row][column]
                    .map_or("-".to_owned(), |cell| format!("{cell:.2}"));
                write!(f, "  {cell:>19}")?;
            }
        }
        Ok(())
    }
}
