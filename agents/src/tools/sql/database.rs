//! A database in memory that can only be read, with limits on each query's time and size.

use std::io::Read;
use std::time::{Duration, Instant};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, MAIN_DB};

use super::math;

const MAX_VALUE_BYTES: i32 = 1 << 20;
const MAX_RESULT_BYTES: usize = 64 << 20;
/// The memory that a cell takes besides its text.
const CELL_OVERHEAD_BYTES: usize = 24;
/// A longer value is cut short when it is shown.
const MAX_SHOWN_CHARS: usize = 200;

/// `None` is NULL. Equal numbers have the same text, whether they are integers or reals.
pub(super) type Cell = Option<String>;

/// The result of a query.
pub(super) struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// Whether a limit left some rows out.
    pub truncated: bool,
}

impl Table {
    /// A line with the columns' names, and then a line for each row.
    pub fn to_text(&self) -> String {
        let shown =
            |cell: &Cell| format!("{:.MAX_SHOWN_CHARS$}", cell.as_deref().unwrap_or("NULL"));
        let mut lines = vec![self.columns.join(" | ")];
        for row in &self.rows {
            let cells: Vec<_> = row.iter().map(shown).collect();
            lines.push(cells.join(" | "));
        }
        if self.truncated {
            lines.push("(more rows)".to_owned());
        }
        lines.join("\n")
    }
}

pub(super) struct Database {
    connection: Connection,
    max_rows: usize,
    timeout: Duration,
}

impl Database {
    pub fn open(contents: &[u8], max_rows: usize, timeout: Duration) -> rusqlite::Result<Self> {
        // Bytes 18 and 19 of the header may ask for a write-ahead log, which a database in memory
        // cannot have. Setting both to 1 asks for a rollback journal.
        let before = &contents[..contents.len().min(18)];
        let after = contents.get(20..).unwrap_or_default();
        let patched = before.chain(&[1u8, 1][..]).chain(after);

        let mut connection = Connection::open_in_memory()?;
        connection.deserialize_read_exact(MAIN_DB, patched, contents.len(), true)?;
        // SQLite notices that the contents are not a database only when it first reads them.
        connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
        math::register_functions(&connection)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        connection.authorizer(Some(allow_only_reading))?;
        Ok(Self {
            connection,
            max_rows,
            timeout,
        })
    }

    /// An error is a text for the model that wrote the query.
    pub fn query(&mut self, query: &str) -> Result<Table, String> {
        if query.trim().is_empty() {
            return Err("the query is empty".to_owned());
        }
        self.fetch(query).map_err(|error| self.describe(error))
    }

    fn fetch(&mut self, query: &str) -> rusqlite::Result<Table> {
        let deadline = Instant::now() + self.timeout;
        let is_late = move || Instant::now() > deadline;
        self.connection.progress_handler(100, Some(is_late))?;
        let mut statement = self.connection.prepare(query)?;
        let mut table = Table {
            columns: statement.column_names().map(str::to_owned).collect(),
            rows: Vec::new(),
            truncated: false,
        };
        let mut bytes = 0;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            if table.rows.len() == self.max_rows || bytes > MAX_RESULT_BYTES {
                table.truncated = true;
                break;
            }
            let mut cells = Vec::new();
            for column in 0..table.columns.len() {
                let cell = to_cell(row.get_ref(column)?);
                bytes += CELL_OVERHEAD_BYTES + cell.as_ref().map_or(0, String::len);
                cells.push(cell);
            }
            table.rows.push(cells);
        }
        Ok(table)
    }

    fn describe(&self, error: rusqlite::Error) -> String {
        match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::OperationInterrupted), _) => {
                format!("the query took over {:?}", self.timeout)
            }
            (Some(ErrorCode::AuthorizationForStatementDenied), _) => {
                "only SELECT is allowed".to_owned()
            }
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, error) => error.to_string(),
        }
    }
}

fn allow_only_reading(context: AuthContext) -> Authorization {
    match context.action {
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
    }
}

fn to_cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => {
            // With 12 digits, the order in which a sum was added up makes no difference.
            let rounded: f64 = format!("{number:.11e}").parse().unwrap_or(number);
            Some(rounded.to_string())
        }
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Some(String::from_utf8_lossy(bytes).into_owned())
        }
    }
}
