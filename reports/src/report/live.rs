//! The mark by which an open page can tell that its run is still going.
//!
//! A page that was opened from a file cannot ask for anything but itself, and one step can take any
//! length of time. So the run keeps writing the time into the page, which `live.js` reads.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use crate::folder::RunFolder;

/// `page.html` has this in its first tag.
const ATTRIBUTE: &str = "data-alive=\"";

/// The seconds since 1970, always in the same number of digits.
pub fn timestamp() -> String {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("{:012}", since_1970.as_secs())
}

/// Renews the time in the run's live report. It leaves any other report as it is.
pub fn keep_report_alive(run: &RunFolder) -> io::Result<()> {
    let mut file = File::options()
        .read(true)
        .write(true)
        .open(run.report_file())?;
    let mut start = [0; 64];
    file.read_exact(&mut start)?;
    match String::from_utf8_lossy(&start).find(ATTRIBUTE) {
        Some(at) => file.write_all_at(timestamp().as_bytes(), (at + ATTRIBUTE.len()) as u64),
        None => Ok(()),
    }
}
