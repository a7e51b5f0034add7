//! Tests of the public interface, on run folders made in temporary directories.

mod comparison;
mod corruption;
mod episodes;
mod folder;
mod league;
mod live;
mod recorder;
mod redaction;
mod report;
mod safety;
mod secrets;
mod summary;
mod support;
