//! Rows of a Parquet or an Arrow file, as pandas and Hugging Face datasets write them.

use std::error::Error as StdError;
use std::io::Cursor;

use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::{as_date, as_datetime, as_time};
use arrow_array::types::*;
use arrow_array::{Array, RecordBatchReader, downcast_dictionary_array, downcast_integer_array};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use serde_json::{Number, Value};

use super::file::{Format, Input, Origin, Row, Shard, ShardBuilder, check_total_size};
use crate::error::Error;

type ReadError = Box<dyn StdError>;

pub(super) fn read(input: &Input, format: Format) -> Result<Shard, Error> {
    // The Parquet and Arrow readers panic on some damaged files.
    let shard = std::panic::catch_unwind(|| match format {
        Format::Parquet => read_rows(open_parquet(&input.bytes)?),
        _ => read_rows(open_arrow(&input.bytes)?),
    });
    let shard = shard.unwrap_or_else(|_| Err("it is damaged".into()));
    let shard = shard.map_err(|cause| {
        let kind = match format {
            Format::Parquet => "Parquet",
            _ => "Arrow",
        };
        input.error(None, format!("cannot read this {kind} file: {cause}"))
    })?;
    Ok(shard.finish(input, Origin::Number))
}

fn read_rows(batches: impl RecordBatchReader) -> Result<ShardBuilder, ReadError> {
    let mut shard = ShardBuilder::default();
    for batch in batches {
        let batch = batch?;
        for index in 0..batch.num_rows() {
            let number = shard.row_count() + 1;
            let mut row = Row::new();
            for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                let name = field.name();
                let cell = cell(column, index)
                    .map_err(|cause| format!("row {number}, column `{name}`: {cause}"))?;
                row.insert(name.clone(), cell);
            }
            shard.push(row)?;
        }
    }
    Ok(shard)
}

fn open_arrow(bytes: &[u8]) -> Result<Box<dyn RecordBatchReader + '_>, ReadError> {
    if bytes.starts_with(b"ARROW1") {
        Ok(Box::new(FileReader::try_new(Cursor::new(bytes), None)?))
    } else {
        Ok(Box::new(StreamReader::try_new(bytes, None)?))
    }
}

fn open_parquet(bytes: &[u8]) -> Result<ParquetRecordBatchReader, ReadError> {
    let bytes = Bytes::copy_from_slice(bytes);
    let options = microseconds_for_int96(&ParquetRecordBatchReaderBuilder::try_new(bytes.clone())?);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?;
    let groups = builder.metadata().row_groups().iter();
    check_total_size(
        groups
            .map(|group| i128::from(group.total_byte_size()))
            .sum(),
    )?;
    // Batches are small because a value that the file stores once is copied for each row of a batch.
    Ok(builder.with_batch_size(64).build()?)
}

/// Spark writes timestamps as INT96. By default those are read as nanoseconds, which overflow outside
/// the years 1677 to 2262.
fn microseconds_for_int96(reader: &ParquetRecordBatchReaderBuilder<Bytes>) -> ArrowReaderOptions {
    let leaves = reader.parquet_schema().columns().iter();
    let int96_columns: Vec<_> = leaves
        .filter(|leaf| leaf.physical_type() == Type::INT96)
        .map(|leaf| leaf.path().string())
        .collect();
    if int96_columns.is_empty() {
        return ArrowReaderOptions::new();
    }
    let fields = reader
        .schema()
        .fields()
        .iter()
        .map(|field| match field.data_type() {
            DataType::Timestamp(_, zone) if int96_columns.contains(field.name()) => {
                Field::clone(field)
                    .with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
            }
            _ => Field::clone(field),
        });
    ArrowReaderOptions::new().with_schema(Schema::new(fields.collect::<Vec<_>>()).into())
}

/// One cell of a column, as JSON.
fn cell(column: &dyn Array, row: usize) -> Result<Value, String> {
    if column.is_null(row) || *column.data_type() == DataType::Null {
        return Ok(Value::Null);
    }
    let list = |items: &dyn Array| (0..items.len()).map(|row| cell(items, row)).collect();
    // An `f32` is widened through its shortest text, so that 0.1 does not become 0.10000000149.
    let widen = |number: f32| {
        number
            .to_string()
            .parse()
            .ok()
            .and_then(Number::from_f64)
            .into()
    };
    Ok(match column.data_type() {
        DataType::Boolean => column.as_boolean().value(row).into(),
        DataType::Float16 => widen(column.as_primitive::<Float16Type>().value(row).to_f32()),
        DataType::Float32 => widen(column.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => column.as_primitive::<Float64Type>().value(row).into(),
        DataType::Decimal32(..) => column
            .as_primitive::<Decimal32Type>()
            .value_as_string(row)
            .into(),
        DataType::Decimal64(..) => column
            .as_primitive::<Decimal64Type>()
            .value_as_string(row)
            .into(),
        DataType::Decimal128(..) => column
            .as_primitive::<Decimal128Type>()
            .value_as_string(row)
            .into(),
        DataType::Decimal256(..) => column
            .as_primitive::<Decimal256Type>()
            .value_as_string(row)
            .into(),
        DataType::Utf8 => column.as_string::<i32>().value(row).into(),
        DataType::LargeUtf8 => column.as_string::<i64>().value(row).into(),
        DataType::Utf8View => column.as_string_view().value(row).into(),
        DataType::Binary => binary(column.as_binary::<i32>().value(row)),
        DataType::LargeBinary => binary(column.as_binary::<i64>().value(row)),
        DataType::BinaryView => binary(column.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) => binary(column.as_fixed_size_binary().value(row)),
        DataType::List(_) => return list(&column.as_list::<i32>().value(row)),
        DataType::LargeList(_) => return list(&column.as_list::<i64>().value(row)),
        DataType::FixedSizeList(..) => return list(&column.as_fixed_size_list().value(row)),
        DataType::Struct(fields) => {
            let parts = fields.iter().zip(column.as_struct().columns());
            return parts
                .map(|(field, part)| Ok((field.name().clone(), cell(part, row)?)))
                .collect();
        }
        DataType::Map(..) => {
            let entries = column.as_map().value(row);
            let entry = |index| {
                let key = match cell(entries.column(0), index)? {
                    Value::String(key) => key,
                    key => key.to_string(),
                };
                Ok((key, cell(entries.column(1), index)?))
            };
            return (0..entries.len()).map(entry).collect();
        }
        DataType::Dictionary(..) => downcast_dictionary_array!(
            column => return column.key(row).map_or(Ok(Value::Null), |key| cell(column.values(), key)),
            other => return Err(format!("the type {other} cannot be read")),
        ),
        _ => downcast_integer_array!(
            column => column.value(row).into(),
            other => temporal(column, row).ok_or_else(|| format!("this {other} cannot be read"))?.into(),
        ),
    })
}

/// Bytes that are valid UTF-8 become a text. Others, such as an image's, become a map, so that no
/// prompt can mistake them for text.
fn binary(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => {
            let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let hex: String = digits
                .filter_map(|digit| char::from_digit(digit.into(), 16))
                .collect();
            serde_json::json!({"hex": hex})
        }
    }
}

/// A date, a time or a duration as text, with every digit that it has.
fn temporal(column: &dyn Array, row: usize) -> Option<String> {
    fn raw<T: ArrowPrimitiveType<Native: Into<i64>>>(column: &dyn Array, row: usize) -> i64 {
        column.as_primitive::<T>().value(row).into()
    }
    fn datetime<T: ArrowTimestampType>(column: &dyn Array, row: usize) -> Option<String> {
        Some(as_datetime::<T>(raw::<T>(column, row))?.to_string())
    }
    fn time<T: ArrowPrimitiveType<Native: Into<i64>>>(
        column: &dyn Array,
        row: usize,
    ) -> Option<String> {
        Some(as_time::<T>(raw::<T>(column, row))?.to_string())
    }
    match column.data_type() {
        DataType::Date32 => {
            Some(as_date::<Date32Type>(raw::<Date32Type>(column, row))?.to_string())
        }
        DataType::Date64 => {
            Some(as_date::<Date64Type>(raw::<Date64Type>(column, row))?.to_string())
        }
        DataType::Time32(TimeUnit::Second) => time::<Time32SecondType>(column, row),
        DataType::Time32(_) => time::<Time32MillisecondType>(column, row),
        DataType::Time64(TimeUnit::Microsecond) => time::<Time64MicrosecondType>(column, row),
        DataType::Time64(_) => time::<Time64NanosecondType>(column, row),
        DataType::Timestamp(unit, zone) => {
            let text = match unit {
                TimeUnit::Second => datetime::<TimestampSecondType>(column, row),
                TimeUnit::Millisecond => datetime::<TimestampMillisecondType>(column, row),
                TimeUnit::Microsecond => datetime::<TimestampMicrosecondType>(column, row),
                TimeUnit::Nanosecond => datetime::<TimestampNanosecondType>(column, row),
            };
            // A timestamp with a time zone is stored in UTC.
            Some(text? + zone.as_ref().map_or("", |_| " +00:00"))
        }
        DataType::Duration(unit) => {
            let count = match unit {
                TimeUnit::Second => raw::<DurationSecondType>(column, row),
                TimeUnit::Millisecond => raw::<DurationMillisecondType>(column, row),
                TimeUnit::Microsecond => raw::<DurationMicrosecondType>(column, row),
                TimeUnit::Nanosecond => raw::<DurationNanosecondType>(column, row),
            };
            Some(format!("{count} {unit}"))
        }
        _ => None,
    }
}
