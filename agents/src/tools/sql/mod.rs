//! Queries on a read-only copy of a SQLite database.

mod database;
mod math;
mod rex;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::output::ToolOutput;
use crate::{Error, Result};
use database::Database;

pub struct Sql(Arc<Mutex<Database>>);

impl Sql {
    /// This takes the database's contents and not its path, so that no query can reach the user's file.
    pub fn open(contents: &[u8], max_rows: usize, timeout: Duration) -> Result<Self> {
        let database = Database::open(contents, max_rows, timeout)
            .map_err(|error| Error::Input(format!("cannot open the database: {error}")))?;
        Ok(Self(Arc::new(Mutex::new(database))))
    }

    pub(super) async fn query(&self, query: String) -> Result<ToolOutput> {
        self.on_thread(move |database| Ok(database.query(&query).map(|table| table.to_text())))
            .await
    }

    pub(super) async fn same_result(&self, query: String, reference: String) -> Result<bool> {
        self.on_thread(move |database| rex::same_result(database, &query, &reference))
            .await
    }

    /// Queries run on another thread, so that a slow one does not use up the time limits of other calls.
    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut database = self.0.clone().lock_owned().await;
        let result = tokio::task::spawn_blocking(move || work(&mut database)).await;
        result.map_err(|error| Error::Failure(format!("internal error: {error}")))?
    }
}
