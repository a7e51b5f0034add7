//! Signal handling. A signal also ends the scenario's programs, and a run that has started saves its
//! last step before it exits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, exit};

pub const EXIT_INTERRUPTED: u8 = 130;

/// The stop flag of the run, once one has started.
static STOP: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// From now on a signal only sets `stop`. A second Ctrl-C, or SIGQUIT, still ends the process at once.
pub fn enable_graceful_stop(stop: &Arc<AtomicBool>) {
    STOP.get_or_init(|| stop.clone());
}

pub fn install_handlers() {
    let mut handled = vec![SIGINT, SIGTERM, SIGQUIT, SIGXFSZ];
    if !ignores_hangups() {
        handled.push(SIGHUP);
    }
    // Without handlers a signal still ends the run, which can resume from its last checkpoint.
    let Ok(mut signals) = Signals::new(handled) else {
        return;
    };
    std::thread::spawn(move || signals.forever().for_each(handle));
}

fn handle(signal: i32) {
    // Ignoring this makes a write past the file size limit fail with an error that names its file.
    if signal == SIGXFSZ {
        return;
    }
    match STOP.get() {
        Some(stop) if signal != SIGQUIT => {
            let was_stopping = stop.swap(true, Ordering::Relaxed);
            if was_stopping && signal == SIGINT {
                coevo_engine::kill_children();
                exit(EXIT_INTERRUPTED.into());
            }
        }
        _ => {
            coevo_engine::kill_children();
            let _ = emulate_default_handler(signal);
            exit(EXIT_INTERRUPTED.into());
        }
    }
}

/// Whether the process was started with SIGHUP ignored, as under `nohup`. A handler would undo that.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}
