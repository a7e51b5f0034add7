//! The time by which an open page tells that its run is still going.

use std::fs;
use std::time::SystemTime;

use coevo_reports::{keep_report_alive, write_live_report};
use tempfile::tempdir;

use crate::support::{between, report_html, run_with_metrics};

#[test]
fn only_a_live_report_has_its_time_renewed() {
    let dir = tempdir().unwrap();
    let run = run_with_metrics(dir.path(), "{\"step\":1}\n");
    let read = || fs::read_to_string(run.report_file()).unwrap();
    let time = |page: &str| between(page, "data-alive=\"", "\"")[0].to_owned();
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();

    write_live_report(&run).unwrap();
    let written = read();
    let old = written.replace(&time(&written), "000000000001");
    fs::write(run.report_file(), &old).unwrap();
    keep_report_alive(&run).unwrap();
    let renewed = read();
    assert!(time(&renewed).parse::<u64>().unwrap() >= start);
    assert_eq!(renewed.replace(&time(&renewed), "000000000001"), old);

    let finished = report_html(std::slice::from_ref(&run));
    assert!(!finished.contains("data-alive"));
    keep_report_alive(&run).unwrap();
    assert_eq!(read(), finished);
}
