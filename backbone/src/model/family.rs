//! The supported model families. One transformer serves them all, and a family is an entry in
//! [`FAMILIES`] that says how it differs from Llama.

use serde_json::Value;

use super::layer::{Activation, Norm, Projection};

pub(super) struct Family {
    /// The value of `model_type` in `config.json`.
    model_type: &'static str,
    pub norms: &'static [Norm],
    pub activation: Activation,
    pub qkv_bias: Bias,
    pub output_bias: Bias,
    pub mlp_bias: Bias,
    /// Applies if the file has no `head_dim`. `None` means the hidden size divided by the heads.
    pub default_head_dim: Option<usize>,
    /// Applies if the file has no `sliding_window`. `None` means that the family ignores that key,
    /// as Qwen does: its files set a window, and turn it off with `use_sliding_window`.
    pub default_window: Option<u64>,
}

/// Whether some projections have a bias.
#[derive(Clone, Copy)]
pub(super) enum Bias {
    Never,
    Always,
    /// As `attention_bias` in `config.json` says.
    IfAttentionFlag,
    /// As `mlp_bias` in `config.json` says.
    IfMlpFlag,
}

const LLAMA: Family = Family {
    model_type: "llama",
    norms: &[Norm::Attention, Norm::Mlp],
    activation: Activation::Silu,
    qkv_bias: Bias::IfAttentionFlag,
    output_bias: Bias::IfAttentionFlag,
    mlp_bias: Bias::IfMlpFlag,
    default_head_dim: None,
    default_window: None,
};

const FAMILIES: &[Family] = &[
    LLAMA,
    Family {
        model_type: "mistral",
        qkv_bias: Bias::Never,
        output_bias: Bias::Never,
        mlp_bias: Bias::Never,
        default_window: Some(4096),
        ..LLAMA
    },
    Family {
        model_type: "qwen2",
        qkv_bias: Bias::Always,
        output_bias: Bias::Never,
        mlp_bias: Bias::Never,
        ..LLAMA
    },
    Family {
        model_type: "qwen3",
        norms: &[Norm::Attention, Norm::Mlp, Norm::Query, Norm::Key],
        mlp_bias: Bias::Never,
        default_head_dim: Some(128),
        ..LLAMA
    },
];

impl Family {
    pub fn find(model_type: &Value) -> Result<&'static Self, String> {
        let found = FAMILIES
            .iter()
            .find(|family| model_type == family.model_type);
        found.ok_or_else(|| {
            let mut names: Vec<_> = FAMILIES.iter().map(|family| family.model_type).collect();
            let last = names.pop().unwrap_or_default();
            format!(
                "`model_type` is {model_type}, which is not supported; the supported types are {} \
                 and {last}",
                names.join(", ")
            )
        })
    }

    pub fn bias(&self, projection: Projection) -> Bias {
        match projection {
            Projection::Query | Projection::Key | Projection::Value => self.qkv_bias,
            Projection::Output => self.output_bias,
            Projection::Gate | Projection::Up | Projection::Down => self.mlp_bias,
        }
    }
}
