//! DualSQL's robust execution match (REX): whether two queries give the same table.
//!
//! Duplicate rows matter and the order of the columns does not. The order of the rows matters if the
//! reference has `ORDER BY`. The paper scores partial matches by optimal assignment, and calls a score
//! of 1 a match. Only that case is needed here, and a search for an order of the columns decides it
//! exactly.

use super::database::{Cell, Database, Table};
use crate::{Error, Result};

/// The search gives up after this many tries. It branches only on columns that hold the same values in
/// different orders, which are rare.
const MAX_TRIES: usize = 10_000;

pub(super) fn same_result(database: &mut Database, query: &str, reference: &str) -> Result<bool> {
    let bad_reference =
        |cause: &str| Error::Input(format!("the reference query `{reference}` failed: {cause}"));
    let expected = database
        .query(reference)
        .map_err(|cause| bad_reference(&cause))?;
    if expected.truncated {
        return Err(bad_reference("it has more rows than `rows`"));
    }
    let Ok(actual) = database.query(query) else {
        return Ok(false);
    };
    if actual.truncated
        || actual.columns.len() != expected.columns.len()
        || actual.rows.len() != expected.rows.len()
    {
        return Ok(false);
    }
    let mut search = ColumnSearch {
        actual: &actual,
        expected: &expected,
        ordered: orders_its_result(reference),
        chosen: Vec::new(),
        tries_left: MAX_TRIES,
    };
    Ok(search.match_remaining_columns())
}

/// Whether the query has an `ORDER BY` outside strings and brackets. One in brackets orders a subquery
/// or a window, and not the result.
fn orders_its_result(query: &str) -> bool {
    let mut outermost = String::new();
    let mut in_string = false;
    let mut depth = 0;
    for c in query.to_lowercase().chars() {
        if c == '\'' {
            in_string = !in_string;
        } else if !in_string {
            depth += i32::from(c == '(') - i32::from(c == ')');
            outermost.push(if depth == 0 { c } else { ' ' });
        }
    }
    let words: Vec<_> = outermost.split_whitespace().collect();
    words.join(" ").contains("order by")
}

/// A backtracking search for an order of the actual columns that gives the expected table.
struct ColumnSearch<'a> {
    actual: &'a Table,
    expected: &'a Table,
    /// Whether the order of the rows matters.
    ordered: bool,
    /// The actual columns that match the first expected ones.
    chosen: Vec<usize>,
    tries_left: usize,
}

impl ColumnSearch<'_> {
    fn match_remaining_columns(&mut self) -> bool {
        if self.chosen.len() == self.expected.columns.len() {
            return true;
        }
        let expected_columns = Vec::from_iter(0..=self.chosen.len());
        let target = project(self.expected, &expected_columns, self.ordered);
        for column in 0..self.actual.columns.len() {
            if self.tries_left == 0 || self.chosen.contains(&column) {
                continue;
            }
            self.tries_left -= 1;
            self.chosen.push(column);
            if project(self.actual, &self.chosen, self.ordered) == target
                && self.match_remaining_columns()
            {
                return true;
            }
            self.chosen.pop();
        }
        false
    }
}

/// The rows with only the given columns. They are sorted unless their order matters.
fn project<'a>(table: &'a Table, columns: &[usize], ordered: bool) -> Vec<Vec<&'a Cell>> {
    let mut rows: Vec<Vec<_>> = table
        .rows
        .iter()
        .map(|row| columns.iter().map(|&column| &row[column]).collect())
        .collect();
    if !ordered {
        rows.sort();
    }
    rows
}
