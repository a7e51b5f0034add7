//! An encoder of the BERT family: its weights, and its forward pass.
//!
//! The texts of a batch lie end to end, so nothing is padded. Only attention takes them one at a time.

use candle_core::{Device, Tensor};

use super::encoder_config::EncoderConfig;
use super::layers::{Checkpoint, Dense, LayerNorm, softmax, split_heads};
use super::tokenizer::Tokens;
use crate::Result;
use crate::io::ModelFiles;

pub(super) struct Encoder<'a> {
    config: &'a EncoderConfig,
    words: Tensor,
    positions: Option<Tensor>,
    token_types: Option<Tensor>,
    embedding_norm: LayerNorm,
    layers: Vec<Layer>,
    head: Option<[Dense; 2]>,
}

struct Layer {
    qkv: [Dense; 3],
    /// The queries and the keys of the table of relative positions.
    relative: Option<[Tensor; 2]>,
    attention_output: Dense,
    attention_norm: LayerNorm,
    up: Dense,
    down: Dense,
    mlp_norm: LayerNorm,
}

impl<'a> Encoder<'a> {
    /// `labels` is the width of the classification head, if that is wanted.
    pub fn load(
        files: &ModelFiles,
        config: &'a EncoderConfig,
        labels: Option<usize>,
    ) -> Result<Self> {
        let EncoderConfig { names, eps, .. } = config;
        let width = config.hidden_size;
        let checkpoint = Checkpoint::open(files, names.prefix)?;
        let table = |name: &str, rows| {
            checkpoint.tensor(
                &format!("embeddings.{name}_embeddings.weight"),
                &[rows, width],
            )
        };
        let distances = config.relative.map(|relative| -> Result<_> {
            let shape = [2 * relative.buckets, width];
            let table = checkpoint.tensor("encoder.rel_embeddings.weight", &shape)?;
            Ok(checkpoint
                .norm("encoder.LayerNorm", width, *eps)?
                .apply(&table)?)
        });
        let distances = distances.transpose()?;
        let layer = |index| Layer::load(&checkpoint, config, index, distances.as_ref());
        let head = labels.map(|labels| -> Result<_> {
            Ok([
                checkpoint.dense(names.head[0], width, width)?,
                checkpoint.dense(names.head[1], labels, width)?,
            ])
        });
        let positions = (config.adds_positions).then(|| table("position", config.positions));
        let token_types = (config.token_types > 0).then(|| table("token_type", config.token_types));
        Ok(Self {
            config,
            words: table("word", config.vocab_size)?,
            positions: positions.transpose()?,
            token_types: token_types.transpose()?,
            embedding_norm: checkpoint.norm("embeddings.LayerNorm", width, *eps)?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            head: head.transpose()?,
        })
    }

    /// The last layer's output for each text, as `[tokens, hidden]`.
    pub fn hidden_states(&self, texts: &[&Tokens]) -> candle_core::Result<Vec<Tensor>> {
        let mut x = self.embed(texts)?;
        for layer in &self.layers {
            let [q, k, v] = layer
                .qkv
                .each_ref()
                .map(|dense| by_text(&dense.apply(&x)?, texts));
            let attended = (q?.iter().zip(k?).zip(v?))
                .map(|((q, k), v)| layer.attend(self.config, [q, &k, &v]))
                .collect::<candle_core::Result<Vec<_>>>()?;
            let attended = layer.attention_output.apply(&Tensor::cat(&attended, 0)?)?;
            x = layer.attention_norm.apply(&(attended + x)?)?;
            let activated = self.config.activation.apply(&layer.up.apply(&x)?)?;
            x = layer
                .mlp_norm
                .apply(&(layer.down.apply(&activated)? + x)?)?;
        }
        by_text(&x, texts)
    }

    /// The logits of the text with these hidden states, or `None` if there is no head.
    pub fn classify(&self, hidden: &Tensor) -> Option<candle_core::Result<Tensor>> {
        self.head.as_ref().map(|[pooler, classifier]| {
            let pooled = pooler.apply(&hidden.narrow(0, 0, 1)?)?;
            classifier.apply(&self.config.head_activation.apply(&pooled)?)
        })
    }

    fn embed(&self, texts: &[&Tokens]) -> candle_core::Result<Tensor> {
        let rows = |table: &Tensor, of: &dyn Fn(&Tokens) -> Vec<u32>| {
            let indices = texts.iter().flat_map(|text| of(text));
            table.index_select(&Tensor::from_iter(indices, &Device::Cpu)?, 0)
        };
        let mut x = rows(&self.words, &|text| text.ids.clone())?;
        if let Some(table) = &self.token_types {
            // RoBERTa has one type, whatever its tokenizer says of a pair.
            let last = self.config.token_types as u32 - 1;
            let types = |text: &Tokens| text.types.iter().map(|&kind| kind.min(last)).collect();
            x = (x + rows(table, &types)?)?;
        }
        if let Some(table) = &self.positions {
            let first = self.config.first_position as u32;
            x = (x + rows(table, &|text| (first..).take(text.ids.len()).collect())?)?;
        }
        self.embedding_norm.apply(&x)
    }
}

impl Layer {
    fn load(
        checkpoint: &Checkpoint,
        config: &EncoderConfig,
        index: usize,
        distances: Option<&Tensor>,
    ) -> Result<Self> {
        let EncoderConfig { names, eps, .. } = config;
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let name = |part| format!("{}.{index}.{part}", names.layers);
        let [q, k, v] = (names.qkv).map(|part| checkpoint.dense(&name(part), width, width));
        let qkv = [q?, k?, v?];
        let relative = distances.map(|table| -> Result<_> {
            let project = |dense: &Dense| split_heads(&dense.apply(table)?, config.heads);
            Ok([project(&qkv[0])?, project(&qkv[1])?])
        });
        Ok(Self {
            relative: relative.transpose()?,
            qkv,
            attention_output: checkpoint.dense(&name(names.attention_output), width, width)?,
            attention_norm: checkpoint.norm(&name(names.attention_norm), width, *eps)?,
            up: checkpoint.dense(&name(names.up), inner, width)?,
            down: checkpoint.dense(&name(names.down), width, inner)?,
            mlp_norm: checkpoint.norm(&name(names.mlp_norm), width, *eps)?,
        })
    }

    /// Attention within one text. Each tensor is `[tokens, hidden]`.
    fn attend(&self, config: &EncoderConfig, qkv: [&Tensor; 3]) -> candle_core::Result<Tensor> {
        let [q, k, v] = qkv.map(|x| split_heads(x, config.heads));
        let (q, k) = (q?, k?);
        let mut scores = q.matmul(&k.t()?)?;
        let mut terms = 1;
        if let Some((relative, table)) = config.relative.zip(self.relative.as_ref()) {
            scores = (scores + relative.scores([&q, &k], table)?)?;
            terms = 3;
        }
        let scale = ((terms * q.dim(2)?) as f64).sqrt();
        let attended = softmax(&(scores / scale)?)?.matmul(&v?)?;
        attended.transpose(0, 1)?.flatten_from(1)?.contiguous()
    }
}

/// Splits a batch's rows into those of each text.
fn by_text(x: &Tensor, texts: &[&Tokens]) -> candle_core::Result<Vec<Tensor>> {
    let mut end = 0;
    let rows = |text: &&Tokens| {
        end += text.ids.len();
        x.narrow(0, end - text.ids.len(), text.ids.len())
    };
    texts.iter().map(rows).collect()
}
