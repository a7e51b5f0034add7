//! Each chart as an SVG file of its own.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use crate::error::Error;

/// Each of the `charts` is a name without an ending, and the file's text.
pub fn write_charts<'a>(
    folder: &Path,
    charts: impl Iterator<Item = (&'a str, String)>,
) -> Result<(), Error> {
    fs::create_dir_all(folder).map_err(|cause| Error::write(folder, cause))?;
    let mut names = HashSet::new();
    for (name, svg) in charts {
        let mut name = name.to_owned();
        while !names.insert(name.clone()) {
            name += "-2";
        }
        let path = folder.join(format!("{name}.svg"));
        fs::write(&path, svg).map_err(|cause| Error::write(&path, cause))?;
    }
    Ok(())
}
