//! The scenarios that are built into the binary.

use std::path::Path;

use coevo_engine::{Error, Result, Source};
use include_dir::{Dir, include_dir};

static SCENARIOS: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// The file at `path` if there is one, and else the shipped scenario of that name.
pub fn source(path: &Path) -> Result<Source> {
    if path.is_file() || path.extension().is_some() {
        return Ok(Source::file(path)?);
    }
    let file = format!("{}.toml", path.display());
    if SCENARIOS.get_file(&file).is_some() {
        let files = SCENARIOS
            .files()
            .chain(SCENARIOS.dirs().flat_map(Dir::files));
        let files = files.map(|file| (file.path().to_string_lossy().into_owned(), file.contents()));
        return Ok(Source::embedded(&file, files.collect()));
    }
    let names = SCENARIOS
        .files()
        .filter_map(|file| file.path().to_str()?.strip_suffix(".toml"));
    Err(Error::Input(format!(
        "{} is neither a file nor a shipped scenario; the shipped ones are: {}",
        path.display(),
        names.collect::<Vec<_>>().join(", ")
    )))
}
