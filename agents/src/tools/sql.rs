//! Queries on a read-only copy of a SQLite database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, MAIN_DB};

use tokio::sync::Mutex;

use super::Reply;
use crate::{Error, Result};

/// In bytes, of one value and of one result.
const LONGEST_VALUE: i32 = 1 << 20;
const LARGEST_RESULT: usize = 64 << 20;
/// In characters, of a value that is shown.
const SHOWN: usize = 200;

pub struct Sql(Arc<Mutex<Database>>);

pub(super) struct Database {
    connection: Connection,
    rows: usize,
    timeout: Duration,
}

pub(super) struct Rows {
    pub names: Vec<String>,
    /// `None` is NULL. A number is written in one way, whatever its type.
    pub cells: Vec<Vec<Option<String>>>,
    /// Whether there were more rows than the limit.
    pub more: bool,
}

impl Sql {
    /// `file` is the database's contents, so that no query can reach the user's own file.
    pub fn open(file: &[u8], rows: usize, timeout: Duration) -> Result<Self> {
        let open = || {
            let mut connection = Connection::open_in_memory()?;
            // Bytes 18 and 19 may ask for a write-ahead log, which a database in memory cannot have.
            let (head, rest) = file.split_at(file.len().min(18));
            let journalled = std::io::Read::chain(
                std::io::Read::chain(head, &[1u8, 1][..]),
                rest.get(2..).unwrap_or_default(),
            );
            connection.deserialize_read_exact(MAIN_DB, journalled, file.len(), true)?;
            connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
            super::sql_maths::install(&connection)?;
            connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_VALUE)?;
            connection.authorizer(Some(|context: AuthContext| match context.action {
                AuthAction::Select
                | AuthAction::Read { .. }
                | AuthAction::Function { .. }
                | AuthAction::Recursive => Authorization::Allow,
                AuthAction::Pragma { pragma_name, .. }
                    if pragma_name.eq_ignore_ascii_case("table_info") =>
                {
                    Authorization::Allow
                }
                _ => Authorization::Deny,
            }))?;
            Ok(connection)
        };
        let connection = open().map_err(|error: rusqlite::Error| {
            Error::Input(format!("cannot open the database: {error}"))
        })?;
        Ok(Self(Arc::new(Mutex::new(Database {
            connection,
            rows,
            timeout,
        }))))
    }

    /// Works on a thread of its own, or a slow query would use up the time of other calls.
    pub(super) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut database = self.0.clone().lock_owned().await;
        let done = tokio::task::spawn_blocking(move || work(&mut database)).await;
        done.map_err(|error| Error::Failure(format!("internal error: {error}")))?
    }
}

impl Database {
    pub(super) fn query(&mut self, query: &str) -> std::result::Result<Rows, String> {
        if query.trim().is_empty() {
            return Err("the query is empty".to_owned());
        }
        let (deadline, connection) = (Instant::now() + self.timeout, &mut self.connection);
        let mut run = || {
            connection.progress_handler(100, Some(move || Instant::now() > deadline))?;
            let mut statement = connection.prepare(query)?;
            let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
            let (mut found, mut cells, mut bytes) = (statement.query([])?, Vec::new(), 0);
            while let Some(row) = found.next()? {
                if cells.len() == self.rows || bytes > LARGEST_RESULT {
                    return Ok(Rows {
                        names,
                        cells,
                        more: true,
                    });
                }
                let row = (0..names.len())
                    .map(|column| Ok(cell(row.get_ref(column)?)))
                    .collect::<rusqlite::Result<Vec<_>>>()?;
                bytes += row
                    .iter()
                    .map(|cell| 24 + cell.as_ref().map_or(0, String::len))
                    .sum::<usize>();
                cells.push(row);
            }
            Ok(Rows {
                names,
                cells,
                more: false,
            })
        };
        run().map_err(
            |error: rusqlite::Error| match (error.sqlite_error_code(), error) {
                (Some(rusqlite::ErrorCode::OperationInterrupted), _) => {
                    format!("the query took over {:?}", self.timeout)
                }
                (Some(rusqlite::ErrorCode::AuthorizationForStatementDenied), _) => {
                    "only SELECT is allowed".to_owned()
                }
                (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
                (_, error) => error.to_string(),
            },
        )
    }

    /// The column names, and then a line for each row.
    pub(super) fn show(&mut self, query: &str) -> Reply {
        let Rows { names, cells, more } = self.query(query)?;
        let line = |row: &Vec<Option<String>>| {
            let shown = row
                .iter()
                .map(|cell| format!("{:.SHOWN$}", cell.as_deref().unwrap_or("NULL")));
            shown.collect::<Vec<_>>().join(" | ")
        };
        let lines = [names.join(" | ")]
            .into_iter()
            .chain(cells.iter().map(line));
        Ok(lines
            .chain(more.then(|| "(more rows)".to_owned()))
            .collect::<Vec<_>>()
            .join("\n"))
    }
}

fn cell(value: ValueRef) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        // 12 digits, so that the order of a sum makes no difference.
        ValueRef::Real(number) => Some(
            format!("{number:.11e}")
                .parse()
                .unwrap_or(number)
                .to_string(),
        ),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Some(String::from_utf8_lossy(bytes).into_owned())
        }
    }
}
