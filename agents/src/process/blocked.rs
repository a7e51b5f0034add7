//! Whether a program is waiting for its next line, as Linux shows it in `/proc`.

use std::fs;

/// How `/proc/PID/syscall` starts for a process in `read` on its standard input.
const READING: &str = if cfg!(target_arch = "aarch64") {
    "63 0x0 "
} else {
    "0 0x0 "
};

/// Whether the process is blocked on its standard input, or else all of its children are, as
/// those of a wrapper or a pipeline. With `alone`, it must have no other thread that could write.
/// False wherever that cannot be seen, as for a program that polls its input.
pub(crate) fn is_waiting(process: &str, alone: bool) -> bool {
    let read =
        |file: &str| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    if read("syscall").starts_with(READING) {
        return !alone
            || fs::read_dir(format!("/proc/{process}/task"))
                .is_ok_and(|threads| threads.count() == 1);
    }
    let children = read(&format!("task/{process}/children"));
    let mut children = children.split_whitespace().peekable();
    children.peek().is_some() && children.all(|child| is_waiting(child, alone))
}
