//! Signals. Each ends the scenario's programs too, and a run that has started saves its last step first.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, exit};

pub const INTERRUPTED: u8 = 130;

static STOP: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// From now on a signal sets `stop`, and only a second Ctrl-C ends the process at once.
pub fn stop_gently(stop: &Arc<AtomicBool>) {
    STOP.get_or_init(|| stop.clone());
}

pub fn listen() {
    // With a handler for SIGXFSZ, a write past the limit on a file's size fails and names its file.
    let mut heard = vec![SIGINT, SIGTERM, SIGQUIT, SIGXFSZ];
    heard.extend((!ignores_hangups()).then_some(SIGHUP));
    // Without a handler a signal still ends the run, which resumes from its last checkpoint.
    let Ok(mut signals) = Signals::new(heard) else {
        return;
    };
    std::thread::spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            let stop = STOP.get().filter(|_| signal != SIGQUIT);
            let was_stopped = stop.map(|stop| stop.swap(true, Ordering::Relaxed));
            if was_stopped.is_some_and(|again| !again || signal != SIGINT) {
                continue;
            }
            coevo_engine::kill_children();
            if was_stopped.is_none() {
                let _ = emulate_default_handler(signal);
            }
            exit(INTERRUPTED.into());
        }
    });
}

/// As under `nohup`, which a handler would undo.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}
