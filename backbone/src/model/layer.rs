//! A decoder layer described as data, and the names of the parameters in a checkpoint.
//!
//! The forward and backward passes read a [`LayerSpec`] and never ask which family a model is.

use std::collections::BTreeMap;

use super::rope::Rope;

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const FINAL_NORM: &str = "model.norm.weight";
pub(crate) const LM_HEAD: &str = "lm_head.weight";
pub(crate) const SCORE_HEAD: &str = "score.weight";

/// What all the decoder layers of a model have in common.
#[derive(Clone, Debug)]
pub(crate) struct LayerSpec {
    /// The norms that a layer has, each with the name of its module.
    pub norms: BTreeMap<Norm, &'static str>,
    pub norm_eps: f32,
    /// This is added to every norm's stored weight, including the final norm's.
    pub norm_offset: f64,
    /// Whether the query and key norms take all the heads together, and not each on its own.
    pub norms_span_heads: bool,
    pub scoring: Scoring,
    pub activation: Activation,
    /// The projections that have a bias.
    pub biases: Vec<Projection>,
    /// Whether the projections that read one input are stored as one matrix.
    pub is_fused: bool,
    /// The outputs of attention and of the MLP are multiplied by this.
    pub residual_scale: f64,
}

/// What can differ from one layer to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LayerKind {
    /// An index into the model's list of [`AttentionKind`]s.
    pub attention: usize,
    /// These take the place of the MLP.
    pub experts: Option<Experts>,
}

#[derive(Clone, Debug)]
pub(crate) struct AttentionKind {
    /// How many tokens a token attends to, including itself. `None` means all earlier ones.
    pub window: Option<usize>,
    pub rope: Rope,
}

/// A mixture of experts: a router sends each token through a few of many small MLPs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Experts {
    pub count: usize,
    pub per_token: usize,
    pub intermediate_size: usize,
    /// Whether the weights of a token's experts are scaled to add up to 1.
    pub normalizes: bool,
}

/// How a query and a key give an attention score.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scoring {
    pub head_dim: usize,
    /// The score is their dot product times this.
    pub scale: f32,
    /// A score `s` then becomes `cap * tanh(s / cap)`.
    pub cap: Option<f32>,
}

/// The MLP computes `down(activation(gate(x)) * up(x))`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Activation {
    Silu,
    /// GELU's approximation by `tanh`.
    GeluTanh,
}

impl Activation {
    /// Both are `x * sigmoid(a * x + b * x³)`. Returns `[a, b]`.
    pub fn coefficients(self) -> [f32; 2] {
        match self {
            Self::Silu => [1.0, 0.0],
            Self::GeluTanh => {
                let a = (8.0 / std::f32::consts::PI).sqrt();
                [a, 0.044715 * a]
            }
        }
    }
}

/// The places where a layer can have an RMS norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Norm {
    /// On the input of attention.
    Attention,
    /// On the input of the MLP.
    Mlp,
    /// On the queries, before the rotary embedding.
    Query,
    /// On the keys, before the rotary embedding.
    Key,
    /// On the output of attention, before it is added to the residual stream.
    AttentionOutput,
    /// The same for the MLP.
    MlpOutput,
}

impl LayerSpec {
    /// Whether the output of attention or the MLP goes into the residual stream as it is. `norm` is
    /// the one that would come between.
    pub fn adds_directly(&self, norm: Norm) -> bool {
        !self.norms.contains_key(&norm) && self.residual_scale == 1.0
    }

    pub fn norm_name(&self, norm: Norm, layer: usize) -> String {
        format!("model.layers.{layer}.{}.weight", self.norms[&norm])
    }
}

/// The linear modules of a layer. Those of an MLP hold the number of their expert, if they have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Projection {
    Query,
    Key,
    Value,
    /// The three above, stacked.
    Qkv,
    Output,
    Gate(Option<usize>),
    Up(Option<usize>),
    /// The two above, stacked.
    GateUp,
    Down(Option<usize>),
    Router,
}

impl Projection {
    pub const QKV: [Self; 3] = [Self::Query, Self::Key, Self::Value];

    pub fn mlp(expert: Option<usize>) -> [Self; 3] {
        [Self::Gate(expert), Self::Up(expert), Self::Down(expert)]
    }

    /// The name that PEFT's `target_modules` uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Query => "q_proj",
            Self::Key => "k_proj",
            Self::Value => "v_proj",
            Self::Qkv => "qkv_proj",
            Self::Output => "o_proj",
            Self::Gate(_) => "gate_proj",
            Self::Up(_) => "up_proj",
            Self::GateUp => "gate_up_proj",
            Self::Down(_) => "down_proj",
            Self::Router => "gate",
        }
    }

    pub fn is_attention(self) -> bool {
        self <= Self::Output
    }

    pub fn expert(self) -> Option<usize> {
        match self {
            Self::Gate(expert) | Self::Up(expert) | Self::Down(expert) => expert,
            _ => None,
        }
    }

    pub fn module_name(self, layer: usize) -> String {
        let name = self.name();
        match self.expert() {
            Some(expert) => format!("model.layers.{layer}.mlp.experts.{expert}.{name}"),
            None if self.is_attention() => format!("model.layers.{layer}.self_attn.{name}"),
            None => format!("model.layers.{layer}.mlp.{name}"),
        }
    }

    pub fn weight_name(self, layer: usize) -> String {
        self.module_name(layer) + ".weight"
    }

    pub fn bias_name(self, layer: usize) -> String {
        self.module_name(layer) + ".bias"
    }
}
