//! Opening a scenario's models, which reads their configuration and tokenizer but no weights.

use std::sync::Arc;

use coevo_agents::{Model, Origin, Shape};
use coevo_language::{Address, Scenario};

use super::provenance::UsedModels;
use crate::{Error, Event, Observer, Result};

/// The seed of random weights. It goes by name, so that adding a policy changes no other.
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
    let (origin, place) = match entry.origin.clone() {
        coevo_language::Model::Hub(id) => (Origin::Hub { id, revision }, "source"),
        coevo_language::Model::Folder(folder) => (Origin::Folder(folder), "source"),
        coevo_language::Model::Endpoint(_) => {
            return Err(Error::Input(format!(
                "model `{name}` is behind an endpoint"
            )));
        }
        coevo_language::Model::Init {
            layers,
            hidden,
            heads,
            context,
        } => {
            let shape = Shape {
                layers,
                hidden,
                heads,
                context,
            };
            (
                Origin::Init {
                    shape,
                    seed: init_seed(scenario, "model", name),
                },
                "init",
            )
        }
    };
    let observer = observer.clone();
    let progress =
        Arc::new(move |file: &str, done, total| observer(Event::Download { file, done, total }));
    let at = |place| move |error| Error::at(scenario, &["models", name, place], error);
    let mut model = Model::open(&origin, progress).map_err(at(place))?;
    model
        .set_template_values(&entry.template)
        .map_err(at("template"))?;
    Ok(model)
}
