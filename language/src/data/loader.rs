//! Loading the data files that a scenario names, each only once.

use std::path::PathBuf;
use std::sync::Arc;

use super::file::Input;
use super::paths;
use super::table::Table;
use crate::config::Paths;
use crate::error::{Error, Place};
use crate::source::Source;

/// The files read so far, so that a scenario and its evaluations share them.
pub(crate) struct DataLoader<'a> {
    pub(crate) source: &'a Source,
    inputs: Vec<Arc<Input>>,
    tables: Vec<Arc<Table>>,
}

impl<'a> DataLoader<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        DataLoader {
            source,
            inputs: Vec::new(),
            tables: Vec::new(),
        }
    }

    /// The single file whose path is `written` at `place`.
    pub(crate) fn input(&mut self, written: &str, place: &Place) -> Result<Arc<Input>, Error> {
        self.read(self.source.locate(written, place), place)
    }

    /// The rows of all the files that a `file` setting stands for.
    pub(crate) fn table(&mut self, setting: &Paths) -> Result<Arc<Table>, Error> {
        let paths = paths::expand(setting, self.source)?;
        let same = |table: &&Arc<Table>| table.inputs.iter().map(|input| &input.path).eq(&paths);
        if let Some(table) = self.tables.iter().find(same) {
            return Ok(table.clone());
        }
        let inputs = paths
            .into_iter()
            .map(|path| self.read(path, &setting.place));
        let table = Arc::new(Table::parse(inputs.collect::<Result<_, _>>()?)?);
        if table.len() == 0 {
            let cause = match setting.is_list {
                true => "these files have no rows".to_owned(),
                false => format!("`{}` has no rows", setting.entries[0].0),
            };
            return Err(setting.place.error(cause));
        }
        self.tables.push(table.clone());
        Ok(table)
    }

    fn read(&mut self, path: PathBuf, place: &Place) -> Result<Arc<Input>, Error> {
        if let Some(input) = self.inputs.iter().find(|input| input.path == path) {
            return Ok(input.clone());
        }
        let bytes = self.source.data_file(&path, place)?;
        let input = Arc::new(Input { path, bytes });
        self.inputs.push(input.clone());
        Ok(input)
    }
}
