//! The `[models]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::setting::{Named, Setting};
use crate::config::values::{AnyValue, Devices, EnvVar, Folder, Seconds, TemplateVariable};

/// The most tokens that a context or a reply can be given.
pub(super) const MAX_TOKENS: u64 = 1 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelConfig {
    /// Where the weights are. This is a folder if one exists at that path, and otherwise a Hugging
    /// Face hub id, `owner/name`. With `endpoint`, it is the server's name for the model. A resumed
    /// run may change the `source` of a model that is not on a server, if its files are the same.
    #[schemars(extend("x-default" = "required, unless there is `init`"))]
    pub(crate) source: Setting<Folder>,
    /// In place of `source`, this makes a model with seeded random weights, a byte tokenizer and a
    /// minimal chat template.
    pub(crate) init: Setting<Init>,
    /// Rounds the base weights to 8 or 4 bits as they are loaded, to save memory. Such a model runs on
    /// the CPU, and its policies cannot have `train = "full"`.
    #[schemars(extend("x-default" = "not rounded"))]
    pub(crate) quantize: Setting<Quantize>,
    /// Where the model runs: `"auto"`, `"cpu"` or `"cuda:N"`. With `"cuda:0,cuda:1"` each GPU is a
    /// worker with the whole model, and with `"cuda:0+cuda:1"` one worker splits the layers between them.
    #[schemars(extend("x-default" = "that of `--device`", "x-resumable" = true))]
    pub(crate) device: Setting<Devices>,
    /// How many of a Ray run's workers serve this model alone, on its own `device`. The other models
    /// share the rest.
    #[schemars(range(min = 1, max = 65_536), extend("x-resumable" = true))]
    pub(crate) workers: Setting<usize>,
    /// A variable for the chat template, such as Qwen3's `enable_thinking = true` or Llama 3.2's
    /// `date_string`.
    pub(crate) template: Setting<Named<TemplateVariable>>,
    /// The URL of an OpenAI-compatible server, up to `/chat/completions`. Such a model is always
    /// frozen, and takes none of `init`, `quantize`, `device`, `workers` and `template`. The keys below
    /// need an `endpoint`.
    #[schemars(extend("x-resumable" = true))]
    pub(crate) endpoint: Setting<String>,
    /// The name of the environment variable that holds the bearer key. Its value is never printed or
    /// stored.
    #[schemars(extend("x-default" = "no key", "x-resumable" = true))]
    pub(crate) key_env: Setting<EnvVar>,
    /// The most requests that are under way at once, over all of the model's roles.
    #[schemars(range(min = 1, max = 4096), extend("default" = 8, "x-resumable" = true))]
    pub(crate) concurrency: Setting<usize>,
    /// How long one request may take.
    #[schemars(extend("default" = 60.0, "x-resumable" = true))]
    pub(crate) timeout: Setting<Seconds>,
    /// How many times a failed request is tried again.
    #[schemars(range(max = 100), extend("default" = 4, "x-resumable" = true))]
    pub(crate) retries: Setting<u32>,
    /// Whether each request carries its sample's own `seed`.
    #[schemars(extend("default" = false, "x-record" = false, "x-resumable" = true))]
    pub(crate) seed: Setting<bool>,
    /// A field that is added to each request, as in `extra.max_completion_tokens = 2000`. It cannot
    /// be `model`, `messages`, `stream` or `n`. It is stored with the run, so a name that suggests a
    /// secret is refused.
    pub(crate) extra: Setting<Named<AnyValue>>,
    /// A header that is added to each request. It is stored with the run, so a name that suggests a
    /// secret is refused.
    pub(crate) headers: Setting<Named<String>>,
    /// A header whose value is secret. Give the name of the environment variable that holds the
    /// value, as in `header_env.api-key = "AZURE_KEY"`.
    #[schemars(extend("x-resumable" = true))]
    pub(crate) header_env: Setting<Named<EnvVar>>,
}

/// A format of quantized weights, by llama.cpp's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "format", rename_all = "lowercase")]
pub enum Quantize {
    /// 8 bits.
    Q8_0,
    /// 4 bits, but 8 for the embedding and the output head.
    Q4_0,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Init {
    /// The number of transformer blocks.
    #[schemars(range(min = 1, max = 256), extend("default" = 2))]
    pub(crate) layers: usize,
    /// The width of the model. It must be a multiple of twice `heads`.
    #[schemars(range(min = 2, max = 16_384), extend("default" = 64))]
    pub(crate) hidden: usize,
    /// The number of attention heads.
    #[schemars(range(min = 1, max = 256), extend("default" = 4))]
    pub(crate) heads: usize,
    /// The most tokens in a prompt and its reply together.
    #[schemars(range(min = 2, max = MAX_TOKENS), extend("default" = 256))]
    pub(crate) context: usize,
}
