//! Tests of the public interface, on run folders made in temporary directories.

mod comparison;
mod corruption;
mod folder;
mod league;
mod recorder;
mod redaction;
mod report;
mod safety;
mod summary;
mod support;
mod transcripts;
