//! Starting the workers that a plan asks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_agents::{Cluster, Device, Worker, WorkerGroup};

use crate::setup::WorkerLayout;
use crate::{Plan, Result};

/// Computes for a driver at the other end of standard input and output, until that ends.
pub fn serve_worker() -> Result<()> {
    Ok(coevo_agents::serve()?)
}

/// Each model's workers, and the cluster that they are on.
pub(super) async fn start(
    plan: &Plan<'_>,
) -> Result<(BTreeMap<String, WorkerGroup>, Option<Arc<Cluster>>)> {
    match &plan.layout {
        WorkerLayout::Here(models) => {
            let (mut workers, mut sets) = (BTreeMap::new(), BTreeMap::new());
            let models = models.iter().map(|(name, devices)| {
                // A device that is named twice has two workers.
                let own = devices.iter().enumerate().map(|(index, &device)| {
                    let earlier = devices[..index]
                        .iter()
                        .filter(|other| **other == device)
                        .count();
                    workers
                        .entry((device, earlier))
                        .or_insert_with(|| Worker::local(device, plan.limits(device)))
                        .clone()
                });
                (
                    name.clone(),
                    sets.entry(devices)
                        .or_insert_with(|| own.collect::<WorkerGroup>())
                        .clone(),
                )
            });
            Ok((models.collect(), None))
        }
        WorkerLayout::Ray {
            placement, models, ..
        } => {
            let (cluster, mut numbers) = (Cluster::start(placement).await?, 0..);
            let groups = placement
                .groups
                .iter()
                .zip(&cluster.sizes)
                .map(|(group, size)| {
                    // Ray shows each worker its own GPU alone.
                    let device = if size.gpu {
                        Device::Cuda(0)
                    } else {
                        Device::Cpu
                    };
                    numbers
                        .by_ref()
                        .take(group.workers)
                        .map(|number| {
                            Worker::on_ray(cluster.clone(), number, device, plan.limits(device))
                        })
                        .collect()
                });
            let groups: Vec<WorkerGroup> = groups.collect();
            Ok((
                models
                    .iter()
                    .map(|(name, &group)| (name.clone(), groups[group].clone()))
                    .collect(),
                Some(cluster),
            ))
        }
    }
}
