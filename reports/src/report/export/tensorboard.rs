//! The metrics as a TensorBoard event file: checksummed TFRecords, each holding a protobuf `Event`.

use crate::error::Error;
use crate::load::{History, Run};

// Protobuf's wire types.
const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const LENGTH_DELIMITED: u8 = 2;
const FIXED_32: u8 = 5;

// The field numbers in TensorFlow's `event.proto` and `summary.proto`.
const EVENT_WALL_TIME: u8 = 1;
const EVENT_STEP: u8 = 2;
const EVENT_FILE_VERSION: u8 = 3;
const EVENT_SUMMARY: u8 = 5;
const SUMMARY_VALUE: u8 = 1;
const VALUE_TAG: u8 = 1;
const VALUE_SIMPLE_VALUE: u8 = 2;

pub fn write_events(run: &Run) -> Result<(), Error> {
    let bytes = encode(&run.history, run.provenance.time);
    run.folder
        .write("tensorboard/events.out.tfevents.0.coevo", &bytes)
}

/// `start` is when the run began, in seconds since 1970. A longer history only appends to the bytes
/// of a shorter one, so a TensorBoard that is watching the file can keep reading.
fn encode(history: &History, start: f64) -> Vec<u8> {
    let mut file = Vec::new();
    let version = bytes_field(EVENT_FILE_VERSION, b"brain.Event:2");
    append_record(&mut file, &event(start, 0, version));

    let mut time = start;
    for step in history.steps() {
        let mut seconds = 0.0;
        let mut summary = Vec::new();
        for (key, value) in history.values_at(step) {
            if History::TIME_KEYS.contains(&key) {
                seconds += value;
            }
            summary.extend(bytes_field(SUMMARY_VALUE, &scalar(key, value)));
        }
        time += seconds;
        append_record(
            &mut file,
            &event(time, step, bytes_field(EVENT_SUMMARY, &summary)),
        );
    }
    file
}

/// A TFRecord is the data's length and then the data, each followed by its masked CRC-32C.
fn append_record(file: &mut Vec<u8>, data: &[u8]) {
    let length = (data.len() as u64).to_le_bytes();
    for part in [&length, data] {
        let masked_crc = crc32c::crc32c(part)
            .rotate_right(15)
            .wrapping_add(0xa282_ead8);
        file.extend(part);
        file.extend(masked_crc.to_le_bytes());
    }
}

fn event(wall_time: f64, step: u64, content: Vec<u8>) -> Vec<u8> {
    let wall_time = field(EVENT_WALL_TIME, FIXED_64, &wall_time.to_le_bytes());
    let step = field(EVENT_STEP, VARINT, &varint(step));
    [wall_time, step, content].concat()
}

fn scalar(key: &str, value: f64) -> Vec<u8> {
    let tag = bytes_field(VALUE_TAG, key.as_bytes());
    let value = field(VALUE_SIMPLE_VALUE, FIXED_32, &(value as f32).to_le_bytes());
    [tag, value].concat()
}

fn bytes_field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let mut payload = varint(bytes.len() as u64);
    payload.extend(bytes);
    field(number, LENGTH_DELIMITED, &payload)
}

fn field(number: u8, wire_type: u8, payload: &[u8]) -> Vec<u8> {
    [&[number << 3 | wire_type], payload].concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
