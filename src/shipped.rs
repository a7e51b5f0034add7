//! The scenarios that are built into the binary, with their data.

use std::collections::BTreeMap;
use std::path::Path;

use coevo_engine::{Error, Result, Source};
use include_dir::{Dir, File, include_dir};

static SCENARIOS: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// Each scenario's text, by its name.
pub fn scenarios() -> BTreeMap<&'static str, &'static str> {
    let named = SCENARIOS.files().filter_map(|file| {
        let name = file.path().to_str()?.strip_suffix(".toml")?;
        Some((name, file.contents_utf8()?))
    });
    named.collect()
}

pub fn text(name: &str) -> Result<&'static str> {
    let scenarios = scenarios();
    scenarios.get(name).copied().ok_or_else(|| {
        let names = Vec::from_iter(scenarios.into_keys()).join(", ");
        Error::Input(format!(
            "{name} is neither a file nor a shipped scenario; the shipped ones are: {names}"
        ))
    })
}

/// Any shipped file, by its path within `scenarios/`.
pub fn file(path: &Path) -> Option<&'static File<'static>> {
    SCENARIOS.get_file(path)
}

/// The shipped scenario `name`, with the shipped files that it may refer to.
pub fn source(name: &str) -> Result<Source> {
    // This fails if there is no such scenario.
    text(name)?;
    let files = SCENARIOS
        .files()
        .chain(SCENARIOS.dirs().flat_map(Dir::files))
        .map(|file| (file.path().to_string_lossy().into_owned(), file.contents()));
    Ok(Source::embedded(&format!("{name}.toml"), files.collect()))
}

/// The file at `path` if it exists or has an extension, and else the shipped scenario of that name.
pub fn file_or_shipped(path: &Path) -> Result<Source> {
    if path.is_file() || path.extension().is_some() {
        return Ok(Source::file(path)?);
    }
    source(&path.to_string_lossy())
}
