//! A scenario's text, and the files beside it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use miette::NamedSource;

use crate::error::{Error, File, Place, line_at};

const MAX_SCENARIO_BYTES: u64 = 4 << 20;
pub(crate) const MAX_DATA_FILE_BYTES: u64 = 2 << 30;

/// Where a scenario comes from: a file, or the binary itself.
#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    contents: Contents,
}

#[derive(Clone)]
enum Contents {
    Disk(File),
    Embedded(Vec<(String, &'static [u8])>),
}

impl Source {
    /// Reads the scenario file at `path`.
    pub fn file(path: &Path) -> Result<Source, Error> {
        Ok(Source {
            path: path.to_owned(),
            contents: Contents::Disk(read_file(path, "the scenario")?),
        })
    }

    /// A scenario that is held in memory, as if it had been read from `path`.
    pub fn text(path: &Path, toml: &str) -> Result<Source, Error> {
        Ok(Source {
            path: path.to_owned(),
            contents: Contents::Disk(decode(&path.display().to_string(), toml.as_bytes())?),
        })
    }

    /// A shipped scenario. `files` maps paths relative to the scenario's folder to their bytes,
    /// and holds `file_name` itself. Any other path is relative to the working directory.
    #[doc(hidden)]
    pub fn embedded(file_name: &str, files: Vec<(String, &'static [u8])>) -> Source {
        Source {
            path: file_name.into(),
            contents: Contents::Embedded(files),
        }
    }

    /// The text of the scenario file.
    pub(crate) fn scenario(&self) -> Result<File, Error> {
        let name = self.path.display().to_string();
        match (&self.contents, self.shipped(&name)) {
            (Contents::Disk(file), _) => Ok(file.clone()),
            (_, Some(bytes)) => decode(&name, bytes),
            (_, None) => Err(Place::Whole(name.into()).error("no such scenario is shipped")),
        }
    }

    /// The file's name without its extension.
    pub(crate) fn stem(&self) -> String {
        let stem = self.path.file_stem().unwrap_or_default();
        stem.to_string_lossy().into_owned()
    }

    /// The folders that a path written at `place` may be relative to. A shell completes paths from
    /// the working directory, so a path given to `--set` may also be relative to that.
    pub(crate) fn folders(&self, place: &Place) -> impl Iterator<Item = &Path> + Clone {
        let beside = match self.contents {
            Contents::Disk(_) => self.path.parent(),
            Contents::Embedded(_) => None,
        };
        let working = matches!(place, Place::Set(_)).then_some(Path::new(""));
        [beside.unwrap_or(Path::new(""))].into_iter().chain(working)
    }

    /// What a path written at `place` refers to.
    pub(crate) fn locate(&self, written: &str, place: &Place) -> PathBuf {
        let mut paths = self.folders(place).map(|folder| folder.join(written));
        let found = paths.clone().find(|path| path.exists());
        found.or_else(|| paths.next()).unwrap_or_default()
    }

    /// The bytes of a file whose path is written at `place`.
    pub(crate) fn data_file(&self, path: &Path, place: &Place) -> Result<Vec<u8>, Error> {
        let name = path.to_string_lossy();
        if let Some(bytes) = self.shipped(&name) {
            return Ok(bytes.to_vec());
        }
        read(path, MAX_DATA_FILE_BYTES).map_err(|cause| {
            let help = match name.contains(|c: char| c == '\\' || c.is_control()) {
                true => "write a path with / in place of each backslash",
                false => "paths are relative to the scenario file",
            };
            place
                .error(format!("cannot read `{name}`: {cause}"))
                .with_help(help)
        })
    }

    fn shipped(&self, written: &str) -> Option<&'static [u8]> {
        let Contents::Embedded(files) = &self.contents else {
            return None;
        };
        let wanted = Path::new(written.trim_start_matches("./"));
        let found = files.iter().find(|(name, _)| Path::new(name) == wanted);
        found.map(|&(_, bytes)| bytes)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.path).finish()
    }
}

/// A text file that a user wrote, read as a scenario's is. An error calls it `what`.
pub fn read_text(path: &Path, what: &str) -> Result<String, Error> {
    Ok(read_file(path, what)?.inner().clone())
}

fn read_file(path: &Path, what: &str) -> Result<File, Error> {
    let name = path.display().to_string();
    let bytes = read(path, MAX_SCENARIO_BYTES).map_err(|cause| {
        Place::Whole(name.as_str().into()).error(format!("cannot read {what}: {cause}"))
    })?;
    decode(&name, &bytes)
}

fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is larger than {} MiB", limit >> 20));
    let file = fs::File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large());
    }
    // A pipe or a device reports no length.
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Decodes a file as UTF-8, or as its byte-order mark says, and makes every line end in `\n`.
pub(crate) fn decode(name: &str, bytes: &[u8]) -> Result<File, Error> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    if damaged {
        let line = line_at(
            text.as_bytes(),
            text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0),
        );
        return Err(Place::Whole(format!("{name}:{line}").into())
            .error("this is not UTF-8 text")
            .with_help(
                "save the file with the UTF-8 encoding; in a spreadsheet, as \"CSV UTF-8\"",
            ));
    }
    Ok(Arc::new(NamedSource::new(name, text.replace("\r\n", "\n"))))
}
