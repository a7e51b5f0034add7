//! How much memory this process can still take.

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The least of the system's bounds in bytes, and its name; `None` if none is known.
pub(super) fn room() -> Option<(f64, &'static str)> {
    let mut system = System::new();
    system.refresh_memory();
    let pid = sysinfo::get_current_pid().ok()?;
    let only_memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
    let process = system.process(pid);
    let resident = process.map_or(0, |process| process.memory());

    let available = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    let group = process.and_then(|process| process.cgroup_limits());
    // Not its `free_memory`, which counts cached files as taken.
    let group = (group.or_else(|| system.cgroup_limits()))
        .map(|group| group.total_memory.saturating_sub(group.rss) + group.free_swap);
    // Less what is resident, and not what is mapped: the allocator maps far ahead of its needs.
    let limit = |resource| Some(getrlimit(resource).current?.saturating_sub(resident));
    let bounds = [
        (
            available.map(|bytes| bytes + system.free_swap()),
            "free on this machine",
        ),
        (group, "left under the control group's limit"),
        (limit(Resource::As), "left under `ulimit -v`"),
        (limit(Resource::Data), "left under `ulimit -d`"),
    ];
    let known = bounds
        .into_iter()
        .filter_map(|(bytes, name)| Some((bytes?, name)));
    known
        .min_by_key(|(bytes, _)| *bytes)
        .map(|(bytes, name)| (bytes as f64, name))
}
