//! The clipped surrogate loss and its gradient, on the token tree, in chunks of bounded size.

use std::sync::Arc;

use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};

use crate::backward::Backward;
use crate::kernels::{Distribution, Kernels, Support, Term};
use crate::network::Loaded;
use crate::transformer::{Pass, gather, readouts};
use crate::tree::{Branch, Tree, batches, common_prefix};
use crate::weights::Tensors;
use crate::{Choices, Error, Limits, Result};

/// A reply, exactly as it was sampled, and what it adds to the loss.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    pub prompt: Arc<[u32]>,
    pub tokens: Vec<u32>,
    pub temperature: f32,
    pub min_tokens: usize,
    pub choices: Option<Arc<Choices>>,
    /// As its [`Reply`](crate::Reply) has them.
    pub kept: Vec<Arc<[u32]>>,
    pub loss: Loss,
}

/// Each token adds `-min(ratio * advantage, clip(ratio) * advantage) - entropy * H + kl * K`,
/// where `H` is the entropy of its distribution and `K = e^d - d - 1` for `d`, the reference's
/// log-probability less ours. The three weights include the token's share of the whole loss.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loss {
    pub advantage: f32,
    pub entropy: f32,
    pub kl: f32,
    /// The log-probabilities that the ratio is taken against. `None` if these same weights drew the
    /// tokens: the ratio is then 1, though a GPU's rounding in another batch might say otherwise.
    pub old: Option<Vec<f32>>,
    /// How far the ratio may fall below 1, and rise above it, before it stops earning anything.
    pub clip: [f32; 2],
    pub reference: Option<Vec<f32>>,
    pub stale: Option<Stale>,
}

/// Corrects for tokens that older weights drew. All of a token's loss but its entropy, which does not
/// depend on the draw, is multiplied by a constant: its probability now over that then, up to `cap`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stale {
    pub sampled: Vec<f32>,
    /// The log-probabilities before the step's first update; `None` if it has only one.
    pub start: Option<Vec<f32>>,
    pub cap: f32,
}

impl Loss {
    /// Whether a ratio has moved as far as the advantage may take it.
    pub fn clips(&self, ratio: f32) -> bool {
        if self.advantage > 0.0 {
            ratio > 1.0 + self.clip[1]
        } else {
            ratio < 1.0 - self.clip[0]
        }
    }

    /// The derivative with respect to the log-probability of the token at `place`.
    fn slope(&self, place: usize, logprob: f32) -> f32 {
        let ratio = self
            .old
            .as_ref()
            .map_or(1.0, |old| (logprob - old[place]).exp());
        let pull = self
            .reference
            .as_ref()
            .map_or(0.0, |reference| 1.0 - (reference[place] - logprob).exp());
        let weight = self.stale.as_ref().map_or(
            1.0,
            |Stale {
                 sampled,
                 start,
                 cap,
             }| {
                (start.as_ref().map_or(logprob, |start| start[place]) - sampled[place])
                    .exp()
                    .min(*cap)
            },
        );
        weight
            * (self.kl * pull
                - if self.clips(ratio) {
                    0.0
                } else {
                    self.advantage * ratio
                })
    }
}

/// The gradient of a batch's loss.
#[derive(Default, Serialize, Deserialize)]
pub struct Gradient {
    /// On the host, named and shaped as the weights are.
    #[serde(with = "crate::wire::tensors")]
    pub(crate) tensors: Tensors,
    /// Each sequence's log-probabilities under the weights that the gradient was taken at.
    pub logprobs: Vec<Vec<f32>>,
}

/// Without `differentiate`, only the log-probabilities.
pub(crate) fn evaluate<K: Kernels>(
    kernels: &K,
    version: &Loaded<K>,
    sequences: &[Sequence],
    limits: Limits,
    differentiate: bool,
) -> Result<Gradient> {
    let mut inputs = Vec::new();
    for (index, sequence) in sequences.iter().enumerate() {
        let Sequence {
            prompt,
            tokens,
            temperature,
            choices,
            loss,
            ..
        } = sequence;
        let mut ids = [&prompt[..], tokens].concat();
        version.network.model.check(&ids)?;
        let mismatched = [&loss.old, &loss.reference]
            .into_iter()
            .flatten()
            .chain(
                loss.stale
                    .iter()
                    .flat_map(|stale| stale.start.iter().chain([&stale.sampled])),
            )
            .any(|l| l.len() != tokens.len());
        if prompt.is_empty() || tokens.is_empty() || mismatched || *temperature <= 0.0 {
            return Err(Error::Failure(format!(
                "sequence {index} is not a sampled reply"
            )));
        }
        // The last token that was in doubt is predicted, but never read.
        let decided = |&len: &usize| {
            choices
                .as_ref()
                .is_some_and(|c| c.decided(&tokens[..len]).is_some())
        };
        ids.truncate(prompt.len() + (1..tokens.len()).find(decided).unwrap_or(tokens.len()) - 1);
        inputs.push((ids, index));
    }
    inputs.sort();
    let branches: Vec<Branch> = (0..inputs.len())
        .map(|i| {
            let before = i.checked_sub(1).map_or(&[][..], |i| &inputs[i].0);
            let shared = common_prefix(before, &inputs[i].0);
            Branch {
                shared,
                own: inputs[i].0.len() - shared,
            }
        })
        .collect();

    let mut update = Update {
        kernels,
        version,
        sequences,
        differentiate,
        recompute: limits.recompute,
        sums: Tensors::new(),
        logprobs: sequences
            .iter()
            .map(|s| vec![0.0; s.tokens.len()])
            .collect(),
    };
    for chunk in batches(&branches, limits.chunk_tokens) {
        update.chunk(&inputs[chunk])?;
    }

    let mut tensors = Tensors::new();
    for (name, sum) in update.sums {
        let sum = sum.to_device(&Device::Cpu)?;
        let sum = match &version.adapter {
            Some(adapter)
                if name.ends_with("lora_B.weight") || name.ends_with("lora_embedding_B") =>
            {
                (sum.t()?.contiguous()? * adapter.scale)?
            }
            Some(_) if name.ends_with("lora_embedding_A") => sum.t()?.contiguous()?,
            _ => sum,
        };
        tensors.insert(name, sum);
    }
    Ok(Gradient {
        tensors,
        logprobs: update.logprobs,
    })
}

struct Update<'a, K: Kernels> {
    kernels: &'a K,
    version: &'a Loaded<K>,
    sequences: &'a [Sequence],
    differentiate: bool,
    recompute: bool,
    sums: Tensors,
    logprobs: Vec<Vec<f32>>,
}

impl<K: Kernels> Update<'_, K> {
    /// Forward and backward over one tree; `inputs` pairs ids with their sequence's index.
    fn chunk(&mut self, inputs: &[(Vec<u32>, usize)]) -> candle_core::Result<()> {
        let Self {
            kernels,
            version,
            sequences,
            ..
        } = *self;
        let mut tree = Tree::default();
        let mut uses = Vec::new();
        for (ids, index) in inputs {
            let Sequence {
                prompt,
                tokens,
                temperature,
                min_tokens,
                choices,
                kept,
                ..
            } = &sequences[*index];
            let path = tree.insert(0, ids);
            for (place, &node) in path[prompt.len() - 1..].iter().enumerate() {
                let distribution = Distribution {
                    temperature: *temperature,
                    support: match kept.get(place) {
                        Some(kept) => Support::Only(kept.clone()),
                        None => Support::after(&tokens[..place], *min_tokens, choices.as_deref()),
                    },
                };
                uses.push((node, distribution, (*index, place)));
            }
        }
        let adapters = [version.adapter.as_ref()];
        let pass = Pass::new(kernels, &version.network, &adapters, &tree, 0..tree.len())?;

        let mut hidden = pass.embed()?;
        let mut tape = Vec::new();
        for layer in 0..pass.config.layers {
            let (next, saved) = pass.block(layer, &hidden, None)?;
            tape.push((
                hidden,
                (self.differentiate && !self.recompute).then_some(saved),
            ));
            hidden = next;
        }

        let mut backward = Backward {
            pass: &pass,
            version,
            sums: &mut self.sums,
        };
        let mut dhidden = hidden.zeros_like()?;
        for readouts in readouts(uses.into_iter()).chunks(pass.logit_rows()) {
            let rows = Tensor::from_iter(readouts.iter().map(|r| r.row as u32), kernels.device())?;
            let selected = pass.select(&hidden, &rows)?;
            let (logprobs, inner) = pass.logprobs(&selected[1], readouts)?;

            let uses: Vec<(usize, usize, usize)> = (readouts.iter().enumerate())
                .flat_map(|(row, r)| {
                    r.uses
                        .iter()
                        .map(move |&(index, place)| (row, index, place))
                })
                .collect();
            let places = uses.iter().map(|&(row, index, place)| {
                row * pass.config.vocab + sequences[index].tokens[place] as usize
            });
            let mut terms = Vec::new();
            for (&(row, index, place), logprob) in uses.iter().zip(gather(&logprobs, places)?) {
                let sequence = &sequences[index];
                self.logprobs[index][place] = logprob;
                terms.push(Term {
                    row,
                    token: sequence.tokens[place],
                    weight: sequence.loss.slope(place, logprob) / sequence.temperature,
                    bonus: sequence.loss.entropy / sequence.temperature,
                });
            }
            if !self.differentiate {
                continue;
            }
            let dlogits = kernels.log_softmax_backward(logprobs, &terms)?;
            let dselected = backward.head(&dlogits, &selected, inner.as_ref())?;
            dhidden = dhidden.index_add(&rows, &dselected, 0)?;
        }

        if !self.differentiate {
            return Ok(());
        }
        for (layer, (x, saved)) in tape.into_iter().enumerate().rev() {
            let saved = match saved {
                Some(saved) => saved,
                None => pass.block(layer, &x, None)?.1,
            };
            dhidden = backward.block(layer, &x, saved, &dhidden)?;
        }
        backward.embed(&dhidden)
    }
}
