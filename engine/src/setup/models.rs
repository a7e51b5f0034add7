//! Opening a scenario's models, which reads their configuration and tokenizer but no weights.

use std::sync::Arc;

use coevo_agents::{
    InitShape, Model, ModelSource, PoolingModel, PoolingTask, Progress, Quantization,
};
use coevo_language::{Address, ModelOrigin, PoolingSettings, Quantize, Scenario};
use indexmap::IndexMap;

use super::provenance::{UsedModels, function_key};
use crate::{Error, Event, Observer, Result};

/// The opened models, by the names that the scenario gives them.
pub(crate) type Models = IndexMap<String, Arc<Model>>;

/// The seed of random weights. It depends on the name, so adding a model or a policy changes no other.
pub(super) fn init_seed(scenario: &Scenario, kind: &str, name: &str) -> [u8; 32] {
    Address {
        seed: scenario.seed,
        purpose: &format!("{kind}/{name}"),
        step: 0,
        episode: 0,
    }
    .key(&[])
}

pub(crate) fn open_model(
    scenario: &Scenario,
    name: &str,
    used: &UsedModels,
    observer: &Observer,
) -> Result<Model> {
    let entry = &scenario.models[name];
    let revision = used.get(name).and_then(|used| used.revision.clone());
    let (origin, key) = match entry.origin.clone() {
        ModelOrigin::Hub(id) => (ModelSource::Hub { id, revision }, "source"),
        ModelOrigin::Folder(folder) => (ModelSource::Folder(folder), "source"),
        ModelOrigin::Endpoint(_) => {
            return Err(Error::Input(format!(
                "model `{name}` is behind an endpoint"
            )));
        }
        ModelOrigin::Init {
            layers,
            hidden,
            heads,
            context,
        } => {
            let shape = InitShape {
                layers,
                hidden,
                heads,
                context,
            };
            (
                ModelSource::Init {
                    shape,
                    seed: init_seed(scenario, "model", name),
                },
                "init",
            )
        }
    };
    let at = |key| move |error| Error::at(scenario, &["models", name, key], error);
    let mut model = Model::open(&origin, show_downloads(observer)).map_err(at(key))?;
    model
        .set_template_variables(&entry.template)
        .map_err(at("template"))?;
    model.quantization = entry.quantize.map(|format| match format {
        Quantize::Q8_0 => Quantization::Q8_0,
        Quantize::Q4_0 => Quantization::Q4_0,
    });
    Ok(model)
}

/// Opens the model of the function `name`.
pub(super) fn open_pooling_model(
    scenario: &Scenario,
    name: &str,
    settings: &PoolingSettings,
    used: &UsedModels,
    observer: &Observer,
) -> Result<PoolingModel> {
    let revision = used
        .get(&function_key(name))
        .and_then(|used| used.revision.clone());
    let source = match settings.origin.clone() {
        ModelOrigin::Hub(id) => ModelSource::Hub { id, revision },
        ModelOrigin::Folder(folder) => ModelSource::Folder(folder),
        _ => unreachable!("a function's model is a hub id or a folder"),
    };
    let (task, key) = match settings.is_embedding {
        true => (PoolingTask::Embed, "embedding"),
        false => (PoolingTask::Classify, "classifier"),
    };
    PoolingModel::open(&source, task, settings.truncate, show_downloads(observer))
        .map_err(|error| Error::at(scenario, &["functions", name, key], error))
}

fn show_downloads(observer: &Observer) -> Progress {
    let observer = observer.clone();
    Arc::new(move |file: &str, done, total| observer(Event::Download { file, done, total }))
}
