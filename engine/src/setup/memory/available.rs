//! How much more memory this process can get.

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub(super) struct AvailableMemory {
    pub bytes: u64,
    /// Which limit applies, in words that follow "1 GB is".
    pub description: &'static str,
}

/// The tightest of the system's limits, or `None` if none is known.
pub(super) fn available_memory() -> Option<AvailableMemory> {
    let mut system = System::new();
    system.refresh_memory();
    let pid = sysinfo::get_current_pid().ok()?;
    let only_memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
    let process = system.process(pid);

    let mut limits = Vec::new();
    let mut add = |bytes, description| limits.push(AvailableMemory { bytes, description });
    if system.available_memory() > 0 {
        let bytes = system.available_memory() + system.free_swap();
        add(bytes, "free on this machine");
    }
    let cgroup = process.and_then(|process| process.cgroup_limits());
    if let Some(cgroup) = cgroup.or_else(|| system.cgroup_limits()) {
        // The group's `free_memory` is not used, because it counts cached files as taken.
        let bytes = cgroup.total_memory.saturating_sub(cgroup.rss) + cgroup.free_swap;
        add(bytes, "left under the control group's limit");
    }
    // Only resident memory counts as used, because the allocator maps far more than it needs.
    let resident = process.map_or(0, |process| process.memory());
    for (resource, description) in [
        (Resource::As, "left under `ulimit -v`"),
        (Resource::Data, "left under `ulimit -d`"),
    ] {
        if let Some(limit) = getrlimit(resource).current {
            add(limit.saturating_sub(resident), description);
        }
    }
    limits.into_iter().min_by_key(|limit| limit.bytes)
}
