//! The metrics as a TensorBoard event file: checksummed records around small protobuf messages.

use crate::history::History;

/// `start` is when the run began, in seconds since 1970. A longer history only appends to a shorter
/// one's bytes, so a TensorBoard that is watching the file reads on.
pub fn encode(history: &History, start: f64) -> Vec<u8> {
    let (mut file, mut time) = (Vec::new(), start);
    let mut event = |time: f64, step: u64, content: Vec<u8>| {
        // Event: wall_time = 1, step = 2.
        let data = [
            &[0x09][..],
            &time.to_le_bytes(),
            &[0x10],
            &varint(step),
            &content,
        ]
        .concat();
        for part in [&(data.len() as u64).to_le_bytes()[..], &data] {
            file.extend(part);
            file.extend(
                crc32c::crc32c(part)
                    .rotate_right(15)
                    .wrapping_add(0xa282_ead8)
                    .to_le_bytes(),
            );
        }
    };
    event(start, 0, field(3, b"brain.Event:2"));
    for step in history.steps() {
        let values = history
            .at(step)
            .filter_map(|(key, value)| Some((key, value?)));
        time += values
            .clone()
            .filter(|(key, _)| History::CLOCKS.contains(key))
            .map(|(_, seconds)| seconds)
            .sum::<f64>();
        // Event.summary = 5, Summary.value = 1, and in that tag = 1 and simple_value = 2.
        let value = |(key, value): (&str, f64)| {
            field(
                1,
                &[
                    &field(1, key.as_bytes())[..],
                    &[0x15],
                    &(value as f32).to_le_bytes(),
                ]
                .concat(),
            )
        };
        event(
            time,
            step,
            field(5, &values.flat_map(value).collect::<Vec<_>>()),
        );
    }
    file
}

fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(bytes.len() as u64), bytes].concat()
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
