//! Assertions on what a command printed and how it ended.

use std::process::Output;

#[track_caller]
pub fn assert_contains(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}

/// Returns the standard output.
#[track_caller]
pub fn assert_success(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Checks that a command exited with status 2, and that its message names `cause`.
#[track_caller]
pub fn assert_bad_input((status, message): (Option<i32>, String), cause: &str) {
    assert!(
        status == Some(2) && message.contains(cause),
        "no {cause:?}: {status:?} {message:.600}"
    );
}
