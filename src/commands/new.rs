//! `coevo new`: copies a shipped scenario, its data and the schema into a new folder.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use coevo_engine::{Error, Result, Scenario, schema};

use crate::shipped;

#[derive(Args)]
pub struct NewArgs {
    /// The folder, which must not exist yet
    name: PathBuf,
    /// The shipped scenario to copy
    #[arg(long, value_name = "SCENARIO", default_value = "starter")]
    from: String,
}

pub fn execute(NewArgs { name: folder, from }: NewArgs) -> Result<String> {
    let scenario = Scenario::load(&shipped::source(&from)?, &[])?;
    let Some(name) = folder.file_name().filter(|_| !folder.exists()) else {
        return Err(Error::Input(format!(
            "{} already exists; choose another name",
            folder.display()
        )));
    };

    // Without a `name` key, the copy is named after its file.
    let text = shipped::text(&from)?.replacen(&format!("name = \"{from}\"\nseed"), "seed", 1);
    let path = folder.join(format!("{}.toml", name.display()));
    write_file(&path, format!("#:schema ./coevo.schema.json\n{text}"))?;
    write_file(
        &folder.join("coevo.schema.json"),
        format!("{:#}\n", schema()),
    )?;

    for data_file in scenario.data_files() {
        // A held-out file may have a development twin, which the scenario does not name.
        let development = data_file
            .to_string_lossy()
            .replace("held-out", "development");
        let files = [&data_file, Path::new(&development)];
        for file in files.into_iter().filter_map(shipped::file) {
            write_file(&folder.join(file.path()), file.contents())?;
        }
    }
    let path = path.display();
    Ok(format!(
        "Wrote {path} and its data. Edit it, and then:\n  coevo check {path}\n  coevo run {path}"
    ))
}

fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, contents))
        .map_err(|error| Error::Failure(format!("cannot write {}: {error}", path.display())))
}
