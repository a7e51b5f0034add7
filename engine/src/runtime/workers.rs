//! Starting the workers that a plan asks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_agents::{Cluster, Devices, Placement, Worker, WorkerGroup};
use indexmap::IndexMap;

use crate::setup::{WorkerLayout, worker_limits};
use crate::{Event, Observer, Plan, Result};

/// Each model's workers, by the model's name.
type Groups = BTreeMap<String, WorkerGroup>;

/// Computes for a driver at the other end of standard input and output, until that ends.
pub fn serve_worker() -> Result<()> {
    Ok(coevo_agents::serve()?)
}

/// Returns each model's workers, and the cluster that they are on.
pub(super) async fn start(
    plan: &Plan<'_>,
    observer: &Observer,
) -> Result<(Groups, Option<Arc<Cluster>>)> {
    match &plan.layout {
        WorkerLayout::Local(models) => Ok((start_local(plan, models, observer), None)),
        WorkerLayout::Ray {
            placement, models, ..
        } => {
            let cluster = Cluster::start(placement).await?;
            let groups = ray_groups(plan, placement, &cluster, observer);
            let by_model = models
                .iter()
                .map(|(name, &group)| (name.clone(), groups[group].clone()));
            Ok((by_model.collect(), Some(cluster)))
        }
    }
}

fn observed(worker: Worker, observer: &Observer) -> Worker {
    let observer = observer.clone();
    worker.on_warning(move |text| observer(Event::Warning { text }))
}

/// Models on the same device share its worker, and models on the same list of devices share a group.
fn start_local(
    plan: &Plan,
    models: &IndexMap<String, Vec<Devices>>,
    observer: &Observer,
) -> Groups {
    let mut workers = BTreeMap::new();
    let mut groups = BTreeMap::new();
    let mut by_model = Groups::new();
    for (name, devices) in models {
        let own = devices.iter().enumerate().map(|(index, device)| {
            // A device that is named twice gets two workers.
            let repeat = devices[..index]
                .iter()
                .filter(|other| *other == device)
                .count();
            let start = || {
                observed(
                    Worker::local(device.clone(), worker_limits(plan, device)),
                    observer,
                )
            };
            workers
                .entry((device, repeat))
                .or_insert_with(start)
                .clone()
        });
        let group: &WorkerGroup = groups.entry(devices).or_insert_with(|| own.collect());
        by_model.insert(name.clone(), group.clone());
    }
    by_model
}

fn ray_groups(
    plan: &Plan,
    placement: &Placement,
    cluster: &Arc<Cluster>,
    observer: &Observer,
) -> Vec<WorkerGroup> {
    let mut indices = 0..;
    let mut groups = Vec::new();
    for (group, size) in placement.groups.iter().zip(&cluster.resources) {
        // Ray shows each worker only its own GPUs.
        let devices = Devices::first(group.devices, size.gpu);
        let limits = worker_limits(plan, &devices);
        let worker = |index| {
            observed(
                Worker::on_ray(cluster.clone(), index, devices.clone(), limits),
                observer,
            )
        };
        groups.push(indices.by_ref().take(group.workers).map(worker).collect());
    }
    groups
}
