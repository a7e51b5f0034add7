//! Base models.

use std::path::PathBuf;

use super::endpoint::{self, EndpointSettings};
use super::names::require_label;
use crate::config::{Folder, Init, ModelConfig, Quantize, Setting, forbid, require_one};
use crate::error::Error;
use crate::source::Source;

/// A base model, and where to run it.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelEntry {
    /// Where its weights come from.
    pub origin: ModelOrigin,
    /// How they are rounded when they are loaded.
    pub quantize: Option<Quantize>,
    /// `auto`, `cpu` or `cuda:N`, or several with commas between them, if the scenario says.
    pub device: Option<String>,
    /// How many of a Ray run's workers serve this model alone.
    pub workers: Option<usize>,
    /// More variables for its chat template.
    pub template: serde_json::Map<String, serde_json::Value>,
}

/// Where a model's weights come from.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelOrigin {
    /// A Hugging Face hub id, `owner/name`.
    Hub(String),
    /// The absolute path of a folder that exists.
    Folder(PathBuf),
    /// Seeded random weights.
    Init {
        /// Transformer blocks.
        layers: usize,
        /// The width, a multiple of twice `heads`.
        hidden: usize,
        /// Attention heads.
        heads: usize,
        /// The most tokens in a prompt and its reply.
        context: usize,
    },
    /// Behind an OpenAI-compatible server.
    Endpoint(EndpointSettings),
}

impl ModelEntry {
    /// Whether its weights are here, and not behind an endpoint.
    pub(super) fn is_local(&self) -> bool {
        !matches!(self.origin, ModelOrigin::Endpoint(_))
    }
}

pub(super) fn compile(
    name: &str,
    table: &Setting<ModelConfig>,
    source: &Source,
) -> Result<ModelEntry, Error> {
    require_label("a model", name, &table.key_place())?;
    let model = table.get()?;
    let origin = if model.endpoint.is_set() {
        forbid(
            &[
                &model.init,
                &model.quantize,
                &model.device,
                &model.workers,
                &model.template,
            ],
            "the model is behind an `endpoint`",
        )?;
        // Any of these lines may hold a secret that was pasted in the wrong place.
        ModelOrigin::Endpoint(endpoint::compile(&model).map_err(Error::without_snippet)?)
    } else {
        table.forbid_all_but(
            &[
                &model.source,
                &model.init,
                &model.quantize,
                &model.device,
                &model.workers,
                &model.template,
            ],
            "the model has no `endpoint`",
        )?;
        require_one(table, &model.source, &model.init)?;
        match model.source.written() {
            Some(written) => folder_or_hub_id(written, source)?,
            None => random_weights(&model.init)?,
        }
    };
    let device = model.device.optional()?;
    let template = model
        .template
        .try_map(|name, value| value.labeled(name).get())?;
    Ok(ModelEntry {
        origin,
        quantize: model.quantize.optional()?,
        device,
        workers: model.workers.optional()?,
        template: template.into_iter().collect(),
    })
}

pub(super) fn folder_or_hub_id(
    setting: &Setting<Folder>,
    source: &Source,
) -> Result<ModelOrigin, Error> {
    let written = setting.text()?;
    match setting.locate(source) {
        Ok(folder) => Ok(ModelOrigin::Folder(folder)),
        Err(_) if is_hub_id(&written) => Ok(ModelOrigin::Hub(written)),
        Err(error) => Err(error.with_help(format!(
            "`{}` is a hub id (owner/name), or a folder relative to the scenario file",
            setting.name()
        ))),
    }
}

fn is_hub_id(text: &str) -> bool {
    let is_word = |part: &str| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        part.starts_with(|c| c != '.') && part.chars().all(allowed)
    };
    text.split_once('/')
        .is_some_and(|(owner, name)| is_word(owner) && is_word(name))
}

fn random_weights(init: &Setting<Init>) -> Result<ModelOrigin, Error> {
    let Init {
        layers,
        hidden,
        heads,
        context,
    } = init.get()?;
    // Rotary position embeddings turn each head's dimensions in pairs.
    if !hidden.is_multiple_of(2 * heads) {
        let cause = format!("`hidden` ({hidden}) must be a multiple of twice `heads` ({heads})");
        return Err(init.key("hidden").error(cause));
    }
    Ok(ModelOrigin::Init {
        layers,
        hidden,
        heads,
        context,
    })
}
