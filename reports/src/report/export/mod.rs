//! Writes a report's charts and metrics as files for other programs: SVG, CSV and TensorBoard events.

mod csv;
mod svg;
mod tensorboard;

pub use self::csv::write_csv;
pub use self::svg::write_charts;
pub use self::tensorboard::write_events;
