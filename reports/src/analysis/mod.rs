//! Turns loaded runs into what both the summary and the report say about them.
//!
//! Start with `table`, the before-and-after table. `groups` collects the runs that differ only by
//! seed, `metrics` measures one run, and `table` averages those measurements over each group.
//! `matchup`, `headline` and `warnings` write the sentences that go with the table.

pub mod audit;
pub mod groups;
pub mod headline;
pub mod matchup;
pub mod metrics;
pub mod table;
pub mod warnings;
