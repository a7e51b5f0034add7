//! Refusing work that will not fit in memory, before any weights load. Start at [`require_fit`].
//!
//! The estimate leans low. What may never be needed is left out, so that a run that fits is not refused.

mod available;
mod estimate;
mod turn_size;

use coevo_agents::{BatchLimits, Devices};

use super::placement::WorkerLayout;
use super::plan::Plan;
use crate::{Error, Result};
use available::available_memory;
use estimate::{Allocation, Estimator};
pub(crate) use estimate::{EVAL_BATCH_EPISODES, Workload};

const DEFAULT_ACTIVATION_CACHE_MB: usize = 1000;

/// Fails, with advice on what to change, if `work` needs more memory than this process can get.
pub(crate) fn require_fit(plan: &Plan, work: Workload) -> Result<()> {
    let Some(available) = available_memory() else {
        return Ok(());
    };
    let mut allocations = local_allocations(plan, work);
    let needed = total_bytes(&allocations);
    if needed <= available.bytes as f64 {
        return Ok(());
    }
    let mut message = format!(
        "this needs about {:.2} GB of memory, and {:.2} GB is {}",
        needed / 1e9,
        available.bytes as f64 / 1e9,
        available.description
    );
    // Only the allocations that are at least a tenth of the largest are worth mentioning.
    allocations.sort_by(|a, b| b.bytes.total_cmp(&a.bytes));
    let is_large = |allocation: &&Allocation| allocation.bytes >= allocations[0].bytes / 10.0;
    for allocation in allocations.iter().take_while(is_large) {
        message += &format!(
            "\n{:.2} GB for {}: {}",
            allocation.bytes / 1e9,
            allocation.contents,
            allocation.advice
        );
    }
    Err(Error::Input(message))
}

/// A worker's limits. Its activation cache takes only memory that is spare, so it never counts against
/// a run.
pub(crate) fn worker_limits(plan: &Plan, devices: &Devices) -> BatchLimits {
    let asked = plan.scenario.train.activation_cache_mb;
    let activation_bytes = match plan.layout {
        _ if !devices.is_cpu() => 0.0,
        // The nodes' free memory is not known.
        WorkerLayout::Ray { .. } => asked.unwrap_or(0) as f64 * 1e6,
        WorkerLayout::Local(_) => {
            let available = available_memory().map_or(0, |available| available.bytes);
            // The estimate leans low, so twice as much is set aside.
            let needed = 2.0 * total_bytes(&local_allocations(plan, Workload::Train));
            let workers = plan.models.keys().map(|name| local_cpu_workers(plan, name));
            let share = (available as f64 - needed) / 2.0 / workers.max().unwrap_or(1) as f64;
            share.clamp(
                0.0,
                asked.unwrap_or(DEFAULT_ACTIVATION_CACHE_MB) as f64 * 1e6,
            )
        }
    };
    BatchLimits {
        activation_bytes: activation_bytes as usize,
        ..plan.limits(devices.each()[0])
    }
}

fn local_allocations(plan: &Plan, work: Workload) -> Vec<Allocation> {
    let models = plan.models.keys();
    let models = models.map(|name| (name.as_str(), local_cpu_workers(plan, name)));
    Estimator::new(plan, work).allocations(models)
}

/// The bytes that training needs for one model, with one worker on a CPU.
pub(crate) fn model_bytes(plan: &Plan, name: &str) -> f64 {
    total_bytes(&Estimator::new(plan, Workload::Train).allocations([(name, 1)]))
}

/// How many of a model's workers use this machine's main memory.
fn local_cpu_workers(plan: &Plan, model: &str) -> usize {
    match &plan.layout {
        WorkerLayout::Local(devices) => devices[model]
            .iter()
            .filter(|devices| devices.is_cpu())
            .count(),
        WorkerLayout::Ray { .. } => 0,
    }
}

fn total_bytes(allocations: &[Allocation]) -> f64 {
    allocations.iter().map(|allocation| allocation.bytes).sum()
}
