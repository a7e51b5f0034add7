//! Refusing work that will not fit in memory, before any weights load. Start at [`require_fit`].
//!
//! The estimate leans low. What may never be needed is left out, so that a run that fits is not refused.

mod available;
mod estimate;
mod turn_size;

use coevo_agents::Device;

use super::placement::WorkerLayout;
use super::plan::Plan;
use crate::{Error, Result};
use available::available_memory;
use estimate::{Allocation, Estimator};
pub(crate) use estimate::{EVAL_BATCH_EPISODES, Workload};

/// Fails, with advice on what to change, if `work` needs more memory than this process can get.
pub(crate) fn require_fit(plan: &Plan, work: Workload) -> Result<()> {
    let Some(available) = available_memory() else {
        return Ok(());
    };
    let models = plan.models.keys();
    let models = models.map(|name| (name.as_str(), local_cpu_workers(plan, name)));
    let mut allocations = Estimator::new(plan, work).allocations(models);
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

/// The bytes that training needs for one model, with one worker on a CPU.
pub(crate) fn model_bytes(plan: &Plan, name: &str) -> f64 {
    total_bytes(&Estimator::new(plan, Workload::Train).allocations([(name, 1)]))
}

/// How many of a model's workers use this machine's main memory.
fn local_cpu_workers(plan: &Plan, model: &str) -> usize {
    match &plan.layout {
        WorkerLayout::Local(devices) => devices[model]
            .iter()
            .filter(|&&device| device == Device::Cpu)
            .count(),
        WorkerLayout::Ray { .. } => 0,
    }
}

fn total_bytes(allocations: &[Allocation]) -> f64 {
    allocations.iter().map(|allocation| allocation.bytes).sum()
}
