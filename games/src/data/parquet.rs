//! Rows of a Parquet file.

use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::{Converted, Input, Origin, Table};
use crate::error::Error;
use crate::source::LARGEST_DATA_FILE;

pub(super) fn read(input: Arc<Input>) -> Result<Table, Error> {
    let convert = || {
        let mut rows = Converted::default();
        let reader = SerializedFileReader::new(Bytes::copy_from_slice(&input.bytes))?;
        for row in reader.get_row_iter(None)? {
            if let serde_json::Value::Object(row) = row?.to_json_value() {
                rows.push(row);
            }
            if rows.text.len() as u64 > LARGEST_DATA_FILE {
                let cause = format!("its rows come to over {} MiB", LARGEST_DATA_FILE >> 20);
                return Err(ParquetError::General(cause));
            }
        }
        Ok(rows)
    };
    // The row reader panics on column types that it does not know, and on some damage.
    let unknown = || {
        ParquetError::General(
            "it is damaged, or has a column of a type that is not supported".to_owned(),
        )
    };
    let rows = std::panic::catch_unwind(convert).unwrap_or_else(|_| Err(unknown()));
    let rows =
        rows.map_err(|error| input.error(None, format!("cannot read this Parquet file: {error}")))?;
    Ok(rows.finish(input, Origin::Number))
}
