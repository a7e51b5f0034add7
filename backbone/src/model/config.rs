//! A model's architecture, and the parameters that follow from it.

use super::layer::{
    AttentionKind, EMBEDDING, FINAL_NORM, LM_HEAD, LayerKind, LayerSpec, Norm, Projection,
    SCORE_HEAD,
};

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_heads: usize,
    pub num_kv_heads: usize,
    pub context_length: usize,
    pub tie_word_embeddings: bool,
    /// The width of a classifier's score head, which it has in place of a head for tokens.
    pub labels: Option<usize>,
    /// The embedding's output is multiplied by this.
    pub embedding_scale: f64,
    /// The logits are multiplied by this.
    pub logits_scale: f64,
    /// A logit `l` then becomes `cap * tanh(l / cap)`.
    pub logits_cap: Option<f64>,
    pub layer: LayerSpec,
    pub layers: Vec<LayerKind>,
    pub attention_kinds: Vec<AttentionKind>,
}

impl Config {
    pub fn head_dim(&self) -> usize {
        self.layer.scoring.head_dim
    }

    /// The width of a token's queries.
    pub fn query_size(&self) -> usize {
        self.num_heads * self.head_dim()
    }

    /// The width of a token's keys, and also of its values.
    pub fn kv_size(&self) -> usize {
        self.num_kv_heads * self.head_dim()
    }

    pub fn num_layers(&self) -> usize {
        self.layers.len()
    }

    /// With LongRoPE, the length past which a sequence is computed with other frequencies.
    pub fn short_context(&self) -> Option<usize> {
        let long = |kind: &AttentionKind| Some(kind.rope.long.as_ref()?.0);
        self.attention_kinds.iter().find_map(long)
    }

    /// Whether a sequence with this prompt takes LongRoPE's frequencies for long sequences.
    pub fn is_long(&self, prompt: &[u32]) -> bool {
        self.short_context().is_some_and(|most| prompt.len() > most)
    }

    /// The linear modules that a layer has.
    pub fn projections(&self, layer: usize) -> Vec<Projection> {
        use Projection::{Down, GateUp, Output, Qkv, Router};
        if self.layer.is_fused {
            return vec![Qkv, Output, GateUp, Down(None)];
        }
        let mut all = Vec::from(Projection::QKV);
        all.push(Output);
        match self.layers[layer].experts {
            Some(experts) => {
                all.push(Router);
                all.extend((0..experts.count).map(Some).flat_map(Projection::mlp));
            }
            None => all.extend(Projection::mlp(None)),
        }
        all
    }

    /// The linear modules of a layer that can have LoRA. In a model with experts, these are only
    /// attention's: there, PEFT takes the name of an MLP's module to mean the stack of all the experts'.
    pub fn lora_projections(&self, layer: usize) -> Vec<Projection> {
        let mut all = self.projections(layer);
        if self.layers.iter().any(|layer| layer.experts.is_some()) {
            all.retain(|projection| projection.is_attention());
        }
        all
    }

    /// `[outputs, inputs]`
    pub fn shape(&self, layer: usize, projection: Projection) -> [usize; 2] {
        let hidden = self.hidden_size;
        let experts = self.layers[layer].experts;
        let intermediate = experts.map_or(self.intermediate_size, |each| each.intermediate_size);
        match projection {
            Projection::Query => [self.query_size(), hidden],
            Projection::Key | Projection::Value => [self.kv_size(), hidden],
            Projection::Qkv => [self.query_size() + 2 * self.kv_size(), hidden],
            Projection::Output => [hidden, self.query_size()],
            Projection::Gate(_) | Projection::Up(_) => [intermediate, hidden],
            Projection::GateUp => [2 * intermediate, hidden],
            Projection::Down(_) => [hidden, intermediate],
            Projection::Router => [experts.map_or(0, |experts| experts.count), hidden],
        }
    }

    /// The width of the rows that a norm is applied to.
    pub fn norm_input_size(&self, norm: Norm) -> usize {
        match norm {
            Norm::Query => self.query_size(),
            Norm::Key => self.kv_size(),
            _ => self.hidden_size,
        }
    }

    /// The name under which a checkpoint stores a parameter. A tied head is the embedding.
    pub fn stored_name<'a>(&self, parameter: &'a str) -> &'a str {
        if self.tie_word_embeddings && parameter == LM_HEAD {
            EMBEDDING
        } else {
            parameter
        }
    }

    /// Every parameter's name and shape. Random weights are drawn in this order.
    pub fn parameters(&self) -> Vec<(String, Vec<usize>)> {
        let mut all = vec![
            (
                EMBEDDING.to_owned(),
                vec![self.vocab_size, self.hidden_size],
            ),
            (FINAL_NORM.to_owned(), vec![self.hidden_size]),
        ];
        if !self.tie_word_embeddings {
            all.push(self.lm_head());
        }
        if let Some(labels) = self.labels {
            all.push((SCORE_HEAD.to_owned(), vec![labels, self.hidden_size]));
        }
        for layer in 0..self.num_layers() {
            for &norm in self.layer.norms.keys() {
                let width = match norm {
                    Norm::Query | Norm::Key if !self.layer.norms_span_heads => self.head_dim(),
                    _ => self.norm_input_size(norm),
                };
                all.push((self.layer.norm_name(norm, layer), vec![width]));
            }
            for projection in self.projections(layer) {
                let [outputs, inputs] = self.shape(layer, projection);
                all.push((projection.weight_name(layer), vec![outputs, inputs]));
                if self.layer.biases.contains(&projection) {
                    all.push((projection.bias_name(layer), vec![outputs]));
                }
            }
        }
        all
    }

    /// The parameters as an adapter sees them, where even a tied head is a parameter of its own.
    pub fn untied_parameters(&self) -> Vec<(String, Vec<usize>)> {
        let mut all = self.parameters();
        if self.tie_word_embeddings {
            all.push(self.lm_head());
        }
        all
    }

    fn lm_head(&self) -> (String, Vec<usize>) {
        (LM_HEAD.to_owned(), vec![self.vocab_size, self.hidden_size])
    }
}
