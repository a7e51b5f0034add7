//! Whether a program is waiting for its next line of input, as Linux shows it in `/proc`.

use std::fs;

/// How `/proc/PID/syscall` starts for a process that is in `read` on its standard input.
const READ_STDIN_SYSCALL: &str = if cfg!(target_arch = "aarch64") {
    "63 0x0 "
} else {
    "0 0x0 "
};

/// Whether the process is blocked on its standard input. A wrapper script or a pipeline counts as
/// blocked when all of its children are. With `require_one_thread`, the process must also have no other
/// thread that could still write.
///
/// The answer is false wherever this cannot be seen, as for a program that polls its input.
pub(crate) fn is_blocked_on_stdin(pid: &str, require_one_thread: bool) -> bool {
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    if read("syscall").starts_with(READ_STDIN_SYSCALL) {
        return !require_one_thread || has_one_thread(pid);
    }
    let children = read(&format!("task/{pid}/children"));
    let is_blocked = |child| is_blocked_on_stdin(child, require_one_thread);
    !children.trim().is_empty() && children.split_whitespace().all(is_blocked)
}

fn has_one_thread(pid: &str) -> bool {
    fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|threads| threads.count() == 1)
}

/// Whether the process is running or waits for the disk, as it does while it starts up.
pub(crate) fn is_computing(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.contains("State:\tR") || status.contains("State:\tD")
}
