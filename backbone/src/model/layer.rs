//! A decoder layer described as data, and the names of the parameters in a checkpoint.
//!
//! The forward and backward passes read a [`LayerSpec`] and never ask which family a model is.

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const FINAL_NORM: &str = "model.norm.weight";
pub(crate) const LM_HEAD: &str = "lm_head.weight";

/// What each decoder layer of a model computes.
#[derive(Clone, Debug)]
pub(crate) struct LayerSpec {
    pub norms: &'static [Norm],
    pub norm_eps: f32,
    pub activation: Activation,
    /// The projections that have a bias.
    pub biases: Vec<Projection>,
    /// How many tokens a token attends to, including itself. `None` means all earlier ones.
    pub sliding_window: Option<usize>,
    /// The rotary embedding's radians per position, for each pair of a head's dimensions.
    pub rope_frequencies: Vec<f32>,
}

/// The MLP computes `down(activation(gate(x)) * up(x))`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Activation {
    Silu,
}

impl Activation {
    /// The value of `hidden_act` in `config.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Silu => "silu",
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
    /// On each query head, before the rotary embedding.
    Query,
    /// On each key head, before the rotary embedding.
    Key,
}

impl Norm {
    pub fn weight_name(self, layer: usize) -> String {
        let module = match self {
            Self::Attention => "input_layernorm",
            Self::Mlp => "post_attention_layernorm",
            Self::Query => "self_attn.q_norm",
            Self::Key => "self_attn.k_norm",
        };
        format!("model.layers.{layer}.{module}.weight")
    }
}

/// The linear modules of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Projection {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
}

impl Projection {
    /// In the order of declaration, so `projection as usize` is an index into this.
    pub const ALL: [Self; 7] = [
        Self::Query,
        Self::Key,
        Self::Value,
        Self::Output,
        Self::Gate,
        Self::Up,
        Self::Down,
    ];

    /// The name that PEFT's `target_modules` uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Query => "q_proj",
            Self::Key => "k_proj",
            Self::Value => "v_proj",
            Self::Output => "o_proj",
            Self::Gate => "gate_proj",
            Self::Up => "up_proj",
            Self::Down => "down_proj",
        }
    }

    pub fn module_name(self, layer: usize) -> String {
        let parent = match self {
            Self::Query | Self::Key | Self::Value | Self::Output => "self_attn",
            Self::Gate | Self::Up | Self::Down => "mlp",
        };
        format!("model.layers.{layer}.{parent}.{}", self.name())
    }

    pub fn weight_name(self, layer: usize) -> String {
        self.module_name(layer) + ".weight"
    }

    pub fn bias_name(self, layer: usize) -> String {
        self.module_name(layer) + ".bias"
    }
}
