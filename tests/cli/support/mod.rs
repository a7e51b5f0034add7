//! What the end-to-end tests share. A test makes a [`TestDir`], runs the binary in it, and reads the
//! result as [`RunLogs`].

mod arguments;
mod assertions;
mod files;
pub mod http;
mod numbers;
mod run_logs;
mod scenarios;
mod test_dir;

pub use arguments::*;
pub use assertions::*;
pub use files::*;
pub use numbers::*;
pub use run_logs::*;
pub use scenarios::*;
pub use test_dir::*;
