//! DualSQL's robust execution match: whether two queries give the same table.
//!
//! Duplicate rows count and column order does not; row order counts if the reference has `ORDER BY`.
//! The paper scores partial matches by optimal assignment, and calls a score of 1 a match. Only that
//! case is needed here, and a search for an order of the columns decides it exactly.

use super::sql::{Database, Rows};
use crate::{Error, Result};

/// Columns with the same values in other orders are rare, and each multiplies the search.
const MOST_TRIES: usize = 10_000;

pub(super) fn matches(database: &mut Database, query: &str, reference: &str) -> Result<bool> {
    let refuse =
        |cause: &str| Error::Input(format!("the reference query `{reference}` failed: {cause}"));
    let wanted = database.query(reference).map_err(|cause| refuse(&cause))?;
    if wanted.more {
        return Err(refuse("it has more rows than `rows`"));
    }
    let Ok(found) = database.query(query) else {
        return Ok(false);
    };
    // Every other piece is inside a string.
    let code = reference
        .to_lowercase()
        .split('\'')
        .step_by(2)
        .collect::<String>();
    // What is in brackets orders a subquery or a window, and not the result.
    let mut depth = 0;
    let outer = code.chars().map(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        if depth == 0 { c } else { ' ' }
    });
    let ordered = outer
        .collect::<String>()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .contains("order by");
    let alike = !found.more
        && found.names.len() == wanted.names.len()
        && found.cells.len() == wanted.cells.len();
    Ok(alike
        && pair([&found, &wanted], ordered, &mut Vec::new(), &mut {
            MOST_TRIES
        }))
}

/// Extends `chosen`, the found columns that stand for the first wanted ones, to all of them.
fn pair(
    tables @ [found, wanted]: [&Rows; 2],
    ordered: bool,
    chosen: &mut Vec<usize>,
    tries: &mut usize,
) -> bool {
    fn project<'a>(
        table: &'a Rows,
        columns: &[usize],
        ordered: bool,
    ) -> Vec<Vec<&'a Option<String>>> {
        let mut rows: Vec<Vec<_>> = table
            .cells
            .iter()
            .map(|row| columns.iter().map(|&c| &row[c]).collect())
            .collect();
        if !ordered {
            rows.sort();
        }
        rows
    }
    if chosen.len() == wanted.names.len() {
        return true;
    }
    let target = project(wanted, &Vec::from_iter(0..=chosen.len()), ordered);
    for column in 0..found.names.len() {
        if *tries > 0 && !chosen.contains(&column) {
            *tries -= 1;
            chosen.push(column);
            if project(found, chosen, ordered) == target && pair(tables, ordered, chosen, tries) {
                return true;
            }
            chosen.pop();
        }
    }
    false
}
