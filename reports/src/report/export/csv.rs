//! The metrics as one CSV table, with a row for each step of each run.

use std::io;
use std::path::Path;

use indexmap::IndexSet;

use crate::error::Error;
use crate::folder::write_atomically;
use crate::load::Run;

pub fn write_csv(path: &Path, runs: &[Run]) -> Result<(), Error> {
    let bytes = encode(runs).map_err(|cause| Error::write(path, cause))?;
    write_atomically(path, &bytes)
}

fn encode(runs: &[Run]) -> io::Result<Vec<u8>> {
    let keys: IndexSet<_> = runs.iter().flat_map(|run| run.history.keys()).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = ["run", "step"].into_iter().chain(keys.iter().copied());
    writer.write_record(header.map(escape_formula))?;
    for run in runs {
        let columns: Vec<_> = keys.iter().map(|key| run.history.series(key)).collect();
        for step in run.history.steps() {
            let mut row = vec![escape_formula(&run.label), step.to_string()];
            for series in &columns {
                let value = series.and_then(|series| series.get(&step));
                row.push(value.map_or(String::new(), f64::to_string));
            }
            writer.write_record(row)?;
        }
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// Quotes a name that a spreadsheet would otherwise run as a formula.
fn escape_formula(name: &str) -> String {
    if name.starts_with(['=', '+', '-', '@']) {
        format!("'{name}")
    } else {
        name.to_owned()
    }
}
