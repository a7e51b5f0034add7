//! Which workers serve each model: devices of this machine, or actors on a Ray cluster.

use coevo_agents::{Cluster, Device, Devices, Placement, PlacementGroup};
use coevo_language::Scenario;
use indexmap::IndexMap;

use crate::error::list;
use crate::{Error, Result};

/// A Ray cluster to train on.
#[derive(Clone)]
#[non_exhaustive]
pub struct Ray {
    /// `HOST:PORT`, `auto` for the cluster that this machine is in, or `local` for a private one.
    pub address: String,
    pub workers: usize,
    /// The CPUs of each worker. By default each gets as many as still lets all the workers fit.
    pub cpus: Option<usize>,
    /// A `coevo` that every node has. By default this program is shipped, and must call
    /// [`serve_worker`] when its one argument is `worker`.
    pub program: Option<String>,
}

impl Ray {
    pub fn new(address: &str, workers: usize) -> Self {
        Self {
            address: address.to_owned(),
            workers,
            cpus: None,
            program: None,
        }
    }
}

/// Where the models that some policy uses will run.
pub(crate) enum WorkerLayout {
    /// By model, the devices of each worker.
    Local(IndexMap<String, Vec<Devices>>),
    /// By model, the index of its group.
    Ray {
        placement: Placement,
        models: IndexMap<String, usize>,
        /// Whether some setting names a GPU by its number.
        numbered: bool,
    },
}

/// For each model that some policy uses, its own `device` or else `--device`, read by `parse`.
fn device_settings<T: Clone>(
    scenario: &Scenario,
    device: &str,
    parse: fn(&str) -> coevo_agents::Result<T>,
) -> Result<IndexMap<String, T>> {
    let common = parse(device).map_err(|error| Error::Input(format!("--device: {error}")))?;
    let mut settings = IndexMap::new();
    for (name, model) in &scenario.models {
        if scenario
            .policies
            .values()
            .any(|policy| policy.local && policy.model == *name)
        {
            let mut own = model.device.clone();
            if model.quantize.is_some() {
                let asked = own.as_deref().unwrap_or(device).to_lowercase();
                if asked.contains("cuda") {
                    let cause = format!(
                        "a quantized model runs only on the CPU: set `models.{name}.device` to \"cpu\""
                    );
                    return Err(scenario
                        .error_at(&["models", name, "quantize"], cause)
                        .into());
                }
                own = Some(asked.replace("auto", "cpu"));
            }
            let own = own.as_deref().map(parse).transpose();
            let own =
                own.map_err(|error| Error::at(scenario, &["models", name, "device"], error))?;
            settings.insert(name.clone(), own.unwrap_or_else(|| common.clone()));
        }
    }
    Ok(settings)
}

/// The devices of each worker in a setting, with `None` for `auto`.
fn parse_devices(text: &str) -> coevo_agents::Result<Vec<Option<Devices>>> {
    let names = text.split(',').map(str::trim);
    names
        .map(|name| {
            (!name.eq_ignore_ascii_case("auto"))
                .then(|| name.parse())
                .transpose()
        })
        .collect()
}

fn local_devices(text: &str) -> coevo_agents::Result<Vec<Devices>> {
    let named = parse_devices(text)?.into_iter();
    named
        .map(|devices| devices.map_or_else(|| Ok(Device::auto().into()), Devices::check))
        .collect()
}

/// How many devices a Ray worker has, and whether they are GPUs, or `None` for `auto`. Ray chooses among the
/// GPUs itself.
fn ray_devices(text: &str) -> coevo_agents::Result<(usize, Option<bool>)> {
    let named = parse_devices(text)?.into_iter();
    let mut kinds: Vec<_> = named
        .map(|devices| devices.map_or((1, None), |own| (own.each().len(), Some(!own.is_cpu()))))
        .collect();
    kinds.dedup();
    match kinds[..] {
        [kind] => Ok(kind),
        _ => Err(coevo_agents::Error::Input(format!(
            "`{text}` is not a kind of Ray worker: use auto, cpu, cuda or several as in cuda+cuda"
        ))),
    }
}

impl WorkerLayout {
    pub fn new(scenario: &Scenario, device: &str, ray: Option<&Ray>) -> Result<Self> {
        match ray {
            None => device_settings(scenario, device, local_devices).map(Self::Local),
            Some(ray) => Self::on_ray(scenario, device, ray),
        }
    }

    fn on_ray(scenario: &Scenario, device: &str, ray: &Ray) -> Result<Self> {
        let kinds = device_settings(scenario, device, ray_devices)?;
        let pinned: usize = kinds
            .keys()
            .filter_map(|name| scenario.models[name].workers)
            .sum();
        let mut groups = Vec::<PlacementGroup>::new();
        // The index of the group that serves all the models without `workers` of their own.
        let mut shared = None;
        let mut models = IndexMap::new();
        for (name, (devices, gpu)) in kinds {
            let own = scenario.models[&name].workers;
            let index = match own {
                Some(_) => groups.len(),
                None => *shared.get_or_insert(groups.len()),
            };
            if index == groups.len() {
                let workers = own.unwrap_or(ray.workers.saturating_sub(pinned).max(1));
                groups.push(PlacementGroup {
                    workers,
                    devices,
                    gpu,
                });
            } else if (groups[index].devices, groups[index].gpu) != (devices, gpu) {
                let cause = format!(
                    "`{name}` would share Ray workers with a model on other devices; \
                 give one of them `workers`, or run both with --device cpu"
                );
                return Err(scenario.error_at(&["models", &name], cause).into());
            }
            models.insert(name, index);
        }
        if groups.is_empty() {
            let cause = "--ray: the scenario has no model for workers to run";
            return Err(Error::Input(cause.to_owned()));
        }
        let given = ray.workers;
        if groups.iter().map(|group| group.workers).sum::<usize>() != given {
            let problem = match shared {
                Some(_) => format!("take {pinned}, and the other models need one more"),
                None => format!("add up to {pinned}"),
            };
            return Err(Error::Input(format!(
                "--workers {given}: the models' `workers` {problem}"
            )));
        }
        let needs_gpu = groups.iter().any(|group| group.gpu == Some(true));
        if needs_gpu && ray.program.is_none() && !cfg!(feature = "cuda") {
            let cause = "this build cannot use a GPU; build it with `--features cuda`, \
                     or name such a build in --worker-program";
            return Err(Error::Input(cause.to_owned()));
        }
        let numbered = models.keys().any(|name| {
            let own = scenario.models[name].device.as_deref();
            own.unwrap_or(device).contains(':')
        });
        let placement = Placement {
            address: ray.address.clone(),
            groups,
            cpus: ray.cpus,
            program: ray.program.clone(),
        };
        Ok(Self::Ray {
            placement,
            models,
            numbered,
        })
    }

    pub fn models(&self) -> Vec<&String> {
        match self {
            Self::Local(models) => models.keys().collect(),
            Self::Ray { models, .. } => models.keys().collect(),
        }
    }

    pub fn has_several_workers(&self) -> bool {
        match self {
            Self::Local(models) => models.values().any(|devices| devices.len() > 1),
            Self::Ray { placement, .. } => placement.groups.iter().any(|group| group.workers > 1),
        }
    }

    /// Says where the model runs.
    pub fn describe(&self, model: &str, cluster: Option<&Cluster>) -> String {
        let (placement, group) = match self {
            Self::Local(models) => return list(models[model].iter()).replace(", ", ","),
            Self::Ray {
                placement, models, ..
            } => (placement, models[model]),
        };
        let counted = |count: usize, noun: &str| {
            format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
        };
        let size = cluster
            .map(|cluster| &cluster.resources[group])
            .map(|size| {
                let gpus = counted(placement.groups[group].devices, "GPU") + " and ";
                let gpus = if size.gpu { gpus.as_str() } else { "" };
                format!(" with {gpus}{}", counted(size.cpus, "CPU"))
            });
        counted(placement.groups[group].workers, "Ray worker") + &size.unwrap_or_default()
    }

    /// Warns of each setting that has no effect in this layout.
    pub fn warnings(&self, scenario: &Scenario) -> Vec<String> {
        match self {
            Self::Local(models) => {
                let pinned = models
                    .keys()
                    .filter(|name| scenario.models[*name].workers.is_some());
                pinned
                    .map(|name| format!("`models.{name}.workers` counts only with --ray"))
                    .collect()
            }
            Self::Ray { numbered, .. } => {
                let text = "Ray chooses the GPUs, whatever their numbers in `device`; \
                            to limit it, start it with CUDA_VISIBLE_DEVICES";
                Vec::from_iter(numbered.then(|| text.to_owned()))
            }
        }
    }
}
