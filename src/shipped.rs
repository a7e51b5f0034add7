//! The scenarios that are built into the binary.

use std::path::Path;

use coevo_engine::{Error, Result, Scenario, Source};
use include_dir::{Dir, include_dir};

static SCENARIOS: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// The file at `path` if there is one, and else the shipped scenario of that name.
pub fn source(path: &Path) -> Result<Source> {
    if path.is_file() || path.extension().is_some() {
        return Ok(Source::file(path)?);
    }
    embedded(&path.to_string_lossy())
}

/// Each one's name and text, in order.
fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    let mut all: Vec<_> = SCENARIOS
        .files()
        .filter_map(|file| {
            Some((
                file.path().to_str()?.strip_suffix(".toml")?,
                file.contents_utf8()?,
            ))
        })
        .collect();
    all.sort_unstable();
    all.into_iter()
}

fn embedded(name: &str) -> Result<Source> {
    if !all().any(|(known, _)| known == name) {
        let names = all().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        return Err(Error::Input(format!(
            "{name} is neither a file nor a shipped scenario; the shipped ones are: {names}"
        )));
    }
    let files = SCENARIOS
        .files()
        .chain(SCENARIOS.dirs().flat_map(Dir::files));
    let files = files.map(|file| (file.path().to_string_lossy().into_owned(), file.contents()));
    Ok(Source::embedded(&format!("{name}.toml"), files.collect()))
}

/// Each one's first line is a comment that says what it is.
pub fn list() -> String {
    let lines = all().map(|(name, text)| {
        format!(
            "{name:23}{}\n",
            text.lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("# ")
        )
    });
    format!(
        "{}\nRun one with `coevo run NAME`, or copy it with `coevo new FOLDER --from NAME`.",
        lines.collect::<String>()
    )
}

/// Writes a shipped scenario, its data and the schema into a new folder.
pub fn copy(name: &str, folder: &Path) -> Result<String> {
    let scenario = Scenario::load(&embedded(name)?, &[])?;
    let Some(own) = folder.file_name().filter(|_| !folder.exists()) else {
        return Err(Error::Input(format!(
            "{} already exists; choose another name",
            folder.display()
        )));
    };
    // Without its `name`, it takes that of its file.
    let lines = all()
        .filter(|(known, _)| *known == name)
        .map(|(_, text)| text);
    let text = lines
        .collect::<String>()
        .replacen(&format!("name = \"{name}\"\nseed"), "seed", 1);
    let path = folder.join(format!("{}.toml", own.display()));
    let mut files = vec![
        (
            path.clone(),
            format!("#:schema ./coevo.schema.json\n{text}").into_bytes(),
        ),
        (
            folder.join("coevo.schema.json"),
            format!("{:#}\n", coevo_engine::schema()).into_bytes(),
        ),
    ];
    for used in scenario.data_files() {
        let development = used.to_string_lossy().replace("held-out", "development");
        let shipped = [&used, Path::new(&development)]
            .into_iter()
            .filter_map(|path| SCENARIOS.get_file(path));
        files.extend(shipped.map(|file| (folder.join(file.path()), file.contents().to_vec())));
    }
    for (path, bytes) in files {
        let written = std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| std::fs::write(&path, bytes));
        written
            .map_err(|error| Error::Failure(format!("cannot write {}: {error}", path.display())))?;
    }
    let path = path.display();
    Ok(format!(
        "Wrote {path} and its data. Edit it, and then:\n  coevo check {path}\n  coevo run {path}"
    ))
}
