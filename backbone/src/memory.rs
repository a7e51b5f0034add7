//! An estimate of the memory that a model's weights and its work take. The figures are the CPU's.

use crate::device::BatchLimits;
use crate::kernels::gpu::Precision;
use crate::kernels::{CpuKernels, Kernels};
use crate::model::layer::{LayerKind, Norm};
use crate::model::{Model, Quantization};

const F32_BYTES: f64 = 4.0;
const BF16_BYTES: f64 = 2.0;

/// All sizes are in bytes. They are floats, so that no product of large settings can overflow.
#[derive(Clone, Copy, Debug)]
pub struct MemoryEstimate {
    /// The base weights, at their peak while they are loaded for sampling.
    pub base: f64,
    /// The base weights with the transposed copy that the backward pass uses, unless they are quantized.
    pub trained_base: f64,
    /// All the parameters in f32.
    pub full: f64,
    /// An adapter of rank 1 on every projection that can have one.
    pub rank: f64,
    /// One token's keys and values in the KV cache.
    pub kv_cache_per_token: f64,
    /// One token's activations that are saved for the backward pass.
    pub activations_per_token: f64,
    /// What is saved for one token with `recompute`.
    pub recompute_per_token: f64,
    /// One token's activations in the layer that is being computed.
    working_token: f64,
    logits_row: f64,
}

impl MemoryEstimate {
    /// What sampling that many tokens needs besides the KV cache.
    pub fn sampling(&self, tokens: f64) -> f64 {
        self.working_token * tokens.min(CpuKernels::PASS_ROWS as f64) + self.logits(tokens)
    }

    /// What training needs besides the saved activations, for a chunk of `tokens` whose sequences
    /// are `length` long.
    pub fn updating(&self, tokens: f64, length: f64) -> f64 {
        // Each token lists the tokens that it attends to, which are half a sequence on average.
        let mask = F32_BYTES * length / 2.0;
        (2.0 * self.working_token + mask) * tokens + self.logits(tokens)
    }

    /// For a device that has this share of the layers.
    pub(crate) fn of_layers(self, share: f64) -> Self {
        Self {
            kv_cache_per_token: share * self.kv_cache_per_token,
            activations_per_token: share * self.activations_per_token,
            recompute_per_token: share * self.recompute_per_token,
            ..self
        }
    }

    /// Lowers the limits until the KV cache, or a chunk, takes at most half of a GPU's free memory. The
    /// two never exist together. The results are powers of two, so that a little more or less free memory
    /// seldom changes them, and with them the rounding.
    pub(crate) fn fit(
        &self,
        limits: BatchLimits,
        free: usize,
        precision: Precision,
    ) -> BatchLimits {
        let narrow = precision.bytes() as f64 / F32_BYTES;
        let tokens = |bytes: f64| 1usize << ((free as f64 / 2.0 / bytes) as usize).max(1).ilog2();
        // The residual stream is saved twice in each layer, and in f32.
        let stream = 2.0 * self.recompute_per_token;
        let saved = match limits.recompute {
            true => self.recompute_per_token,
            false => stream + narrow * (self.activations_per_token - stream),
        };
        BatchLimits {
            batch_tokens: limits
                .batch_tokens
                .min(tokens(narrow * self.kv_cache_per_token)),
            chunk_tokens: limits
                .chunk_tokens
                .min(tokens(saved + 2.0 * self.working_token)),
            ..limits
        }
    }

    fn logits(&self, tokens: f64) -> f64 {
        self.logits_row * tokens.min(CpuKernels::LOGITS_ROWS as f64)
    }
}

impl Model {
    pub fn memory(&self) -> MemoryEstimate {
        let config = &self.config;
        let hidden = config.hidden_size as f64;
        let layers = config.num_layers() as f64;
        let vocab = config.vocab_size as f64;
        let queries = config.query_size() as f64;
        let keys = config.kv_size() as f64;
        let parameters = self.num_parameters() as f64;
        // The CPU kernels keep bf16 weights as they are, and convert any other type to f32.
        let weight_bytes = if self.is_bf16() {
            BF16_BYTES
        } else {
            F32_BYTES
        };
        // Random weights are all generated before the first is packed, so they briefly exist twice.
        let generated = if self.name_or_path().is_none() {
            F32_BYTES * parameters
        } else {
            0.0
        };
        // An embedding that is not also the head is never transposed.
        let untransposed = if config.tie_word_embeddings {
            0.0
        } else {
            vocab * hidden
        };
        // These two read the residual stream, which is saved anyway.
        let is_extra = |norm: &&Norm| !matches!(norm, Norm::Attention | Norm::Mlp);
        let norms = config.layer.norms.keys().filter(is_extra);
        let norm_inputs: usize = norms.map(|&norm| config.norm_input_size(norm)).sum();
        // A token saves the outputs of the gate and up projections, and the output of each expert.
        let mlp = |layer: &LayerKind| match layer.experts {
            Some(each) => each.per_token * (2 * each.intermediate_size + config.hidden_size),
            None => 2 * config.intermediate_size,
        };
        let mlp = config.layers.iter().map(mlp).sum::<usize>() as f64 / layers;
        let saved = 2.0 * (hidden + queries + keys) + mlp + norm_inputs as f64;
        let lora_size = |projection| config.shape(0, projection).iter().sum::<usize>();
        let lora_parameters: usize = config.lora_projections(0).into_iter().map(lora_size).sum();
        let (base, trained_base) = match self.quantization {
            Some(format) => {
                let embeddings = vocab * hidden + untransposed;
                let bytes = Quantization::Q8_0.bytes_per_weight() * embeddings
                    + format.bytes_per_weight() * (parameters - embeddings);
                (bytes, bytes)
            }
            None => (
                weight_bytes * parameters,
                weight_bytes * (2.0 * parameters - untransposed),
            ),
        };
        MemoryEstimate {
            base: base + generated,
            trained_base,
            full: F32_BYTES * parameters,
            rank: F32_BYTES * layers * lora_parameters as f64,
            kv_cache_per_token: F32_BYTES * layers * 2.0 * keys,
            activations_per_token: F32_BYTES * layers * saved,
            recompute_per_token: F32_BYTES * layers * hidden,
            working_token: F32_BYTES * (saved + mlp / 2.0),
            logits_row: F32_BYTES * vocab,
        }
    }
}
