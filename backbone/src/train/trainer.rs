//! Runs a batch of sequences forward and backward, in chunks of limited size.

use super::backward::{BackwardPass, Sums};
use super::chunks::{Branch, split_chunks};
use super::gradient::Gradient;
use super::layer_backward::layer_backward;
use super::loss::Sequence;
use super::value_head::Values;
use crate::kernels::{DeviceTensor, Kernels, Logits, LossTerm, NamedTensors};
use crate::transformer::{
    ActivationCache, Caches, ForwardPass, LoadedVersion, LogitsRow, PrefixTree, Stream, Variant,
    common_prefix, decoder_layer, group_by_row, lm_head,
};
use crate::weights::VersionId;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    /// Only the log-probabilities are computed.
    Score,
    /// With `recompute`, each layer's activations are computed again in the backward pass instead
    /// of being kept. This is also known as gradient checkpointing.
    Gradient { recompute: bool },
}

/// The tokens that the model reads for one sequence. The derived order puts similar ones together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Input {
    is_long: bool,
    ids: Vec<u32>,
    sequence: usize,
}

/// One token of one sequence's reply.
#[derive(Clone, Copy)]
struct Target {
    sequence: usize,
    position: usize,
}

/// The sequences' log-probabilities and, if `mode` asks for it, the gradient of their loss.
pub(crate) fn evaluate<K: Kernels>(
    version: &LoadedVersion<K>,
    sampled: (&ActivationCache, VersionId),
    sequences: &[Sequence],
    chunk_tokens: usize,
    mode: Mode,
) -> Result<Gradient> {
    let mut inputs = Vec::new();
    for (index, sequence) in sequences.iter().enumerate() {
        let all_ids = [&sequence.prompt[..], &sequence.tokens].concat();
        version.network.model.check_ids(&all_ids)?;
        if !sequence.is_valid() {
            return Err(Error::Failure(format!(
                "sequence {index} is not a sampled reply"
            )));
        }
        inputs.push(Input {
            is_long: version.network.model.config.is_long(&sequence.prompt),
            ids: sequence.input_ids(),
            sequence: index,
        });
    }
    inputs.sort();

    let stages = &version.network.stages;
    let mut trainer = GradientPass {
        version,
        sampled,
        sequences,
        mode,
        sums: stages.iter().map(|_| Sums::new()).collect(),
        logprobs: sequences
            .iter()
            .map(|sequence| vec![0.0; sequence.tokens.len()])
            .collect(),
    };
    for inputs in inputs.chunk_by(|a, b| a.is_long == b.is_long) {
        for chunk in split_chunks(&branches(inputs), chunk_tokens) {
            trainer.run_chunk(&inputs[chunk])?;
        }
    }

    let parts = trainer.sums.into_iter().zip(stages);
    let parts = parts.map(|(sums, stage)| sums.finish(&stage.kernels, version));
    Ok(Gradient {
        tensors: NamedTensors::join(parts.collect::<candle_core::Result<_>>()?)?,
        logprobs: trainer.logprobs,
    })
}

fn branches(inputs: &[Input]) -> Vec<Branch> {
    let mut branches = Vec::new();
    let mut previous: &[u32] = &[];
    for Input { ids, .. } in inputs {
        let shared = common_prefix(previous, ids);
        branches.push(Branch {
            shared,
            new: ids.len() - shared,
        });
        previous = ids;
    }
    branches
}

/// Accumulates the results of a batch's chunks.
struct GradientPass<'a, K: Kernels> {
    version: &'a LoadedVersion<K>,
    /// What sampling kept, and the name of `version` in it.
    sampled: (&'a ActivationCache, VersionId),
    sequences: &'a [Sequence],
    mode: Mode,
    /// One for each stage.
    sums: Vec<Sums<K::Tensor>>,
    logprobs: Vec<Vec<f32>>,
}

impl<K: Kernels> GradientPass<'_, K> {
    fn run_chunk(&mut self, inputs: &[Input]) -> candle_core::Result<()> {
        let Self {
            version,
            sampled: (cache, id),
            mode,
            ..
        } = *self;
        let (tree, logits_rows) = self.build_tree(inputs);
        let variants = [Variant {
            adapter: version.adapter.as_ref(),
            is_long: inputs[0].is_long,
        }];
        let nodes = Vec::from_iter(0..tree.len());
        let (network, has_backward) = (&version.network, matches!(mode, Mode::Gradient { .. }));
        let passes = ForwardPass::for_each_stage(network, &variants, &tree, &nodes, has_backward)?;
        let stages = &network.stages;
        let replay = cache.replay(id, inputs[0].is_long, &tree);
        let run_layer =
            |pass, layer, x: &_| decoder_layer(pass, layer, x, Caches::Training(&replay));

        let mut stream = Stream::new(passes[0].embed()?, 0);
        let mut saved = Vec::new();
        // What sampling kept is quick to go through again, so it is not held twice.
        let is_mostly_kept = 10 * replay.kept_rows() >= 9 * tree.len();
        for (stage, pass) in passes.iter().enumerate() {
            let mut hidden = stream.on(stages, stage)?;
            for layer in pass.layers.clone() {
                let kept = replay.layer_output(pass.kernels, pass.config, layer)?;
                let (output, activations) = match kept {
                    Some(output) => (output, None),
                    None => run_layer(pass, layer, &hidden).map(|(y, saved)| (y, Some(saved)))?,
                };
                if let Mode::Gradient { recompute } = mode {
                    let activations = activations.filter(|_| !recompute && !is_mostly_kept);
                    saved.push((stage, hidden, activations));
                }
                hidden = output;
            }
            stream = Stream::new(hidden, stage);
        }

        // The head runs backward right after it has run forward, so few logits exist at a time.
        let forward = &passes[0];
        let kernels = forward.kernels;
        let hidden = stream.on(stages, 0)?;
        let mut dhidden = kernels.zeros(hidden.size())?;
        for wanted in logits_rows.chunks(K::LOGITS_ROWS) {
            let rows = Vec::from_iter(wanted.iter().map(|each| each.row as u32));
            let dselected = match &version.value_head {
                Some(head) => {
                    let values = Values::new(forward, head, hidden.select_rows(&rows)?)?;
                    let dvalues = self.record_values(values.to_vec()?, wanted);
                    has_backward.then(|| values.backward(&mut self.backward(&passes, 0), dvalues))
                }
                None => {
                    let (logits, activations) = lm_head(forward, &hidden, wanted)?;
                    let (logprobs, terms) = self.score_targets(kernels, logits, wanted)?;
                    has_backward.then(|| {
                        let dlogits = kernels.log_softmax_backward(logprobs, &terms)?;
                        self.backward(&passes, 0).lm_head(dlogits, &activations)
                    })
                }
            };
            if let Some(dselected) = dselected {
                dhidden = dhidden.add_rows(&rows, &dselected?)?;
            }
        }
        if !has_backward {
            return Ok(());
        }

        let mut dstream = Stream::new(dhidden, 0);
        for (layer, (stage, x, activations)) in saved.into_iter().enumerate().rev() {
            let activations = match activations {
                Some(activations) => activations,
                None => run_layer(&passes[stage], layer, &x)?.1,
            };
            let backward = &mut self.backward(&passes, stage);
            let dy = dstream.on(stages, stage)?;
            let dx = layer_backward(backward, layer, &x, &activations, &dy)?;
            dstream = Stream::new(dx, stage);
        }
        self.backward(&passes, 0).embed(dstream.on(stages, 0)?)
    }

    fn backward<'b>(
        &'b mut self,
        passes: &'b [ForwardPass<'b, K>],
        stage: usize,
    ) -> BackwardPass<'b, K> {
        BackwardPass {
            forward: &passes[stage],
            version: self.version,
            sums: &mut self.sums[stage],
        }
    }

    /// Records a critic's value for each target, and returns the loss's derivative by each row's.
    fn record_values(&mut self, values: Vec<f32>, rows: &[LogitsRow<Target>]) -> Vec<f32> {
        let mut dvalues = vec![0.0; rows.len()];
        for ((row, value), dvalue) in rows.iter().zip(values).zip(&mut dvalues) {
            for target in &row.readers {
                self.logprobs[target.sequence][target.position] = value;
                *dvalue += self.sequences[target.sequence].loss.value_derivative(value);
            }
        }
        dvalues
    }

    /// A chunk's prefix tree, and the rows of it that predict the tokens of replies.
    fn build_tree(&self, inputs: &[Input]) -> (PrefixTree, Vec<LogitsRow<Target>>) {
        let mut tree = PrefixTree::default();
        let mut targets = Vec::new();
        for input in inputs {
            let sequence = &self.sequences[input.sequence];
            let path = tree.insert(0, &input.ids);
            // The prompt's last token predicts the reply's first.
            for (position, &node) in path[sequence.prompt.len() - 1..].iter().enumerate() {
                let target = Target {
                    sequence: input.sequence,
                    position,
                };
                targets.push((node, sequence.distribution(position), target));
            }
        }
        (tree, group_by_row(targets))
    }

    /// Records the log-probability of each target, and returns the targets' terms of the loss.
    fn score_targets(
        &mut self,
        kernels: &K,
        logits: Logits<K::Tensor>,
        rows: &[LogitsRow<Target>],
    ) -> candle_core::Result<(K::Logprobs, Vec<LossTerm>)> {
        let sequences = self.sequences;
        let token = |target: Target| sequences[target.sequence].tokens[target.position];
        let targets = rows
            .iter()
            .enumerate()
            .flat_map(|(row, each)| each.readers.iter().map(move |&target| (row, target)));
        let tokens = Vec::from_iter(targets.clone().map(|(row, target)| (row, token(target))));
        let (logprobs, scores) = kernels.log_softmax(logits, &tokens)?;

        let mut terms = Vec::new();
        for ((row, target), logprob) in targets.zip(scores) {
            self.logprobs[target.sequence][target.position] = logprob;
            // The kernel differentiates by `logits / temperature`, so the chain rule is applied
            // here.
            let Sequence {
                loss, temperature, ..
            } = &sequences[target.sequence];
            terms.push(LossTerm {
                row,
                token: token(target),
                logprob_weight: loss.derivative(target.position, logprob) / temperature,
                entropy_weight: loss.entropy_coef / temperature,
            });
        }
        Ok((logprobs, terms))
    }
}
