//! A LoRA adapter on a device.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use candle_core::Result;

use super::modules::{modules, stored_parts};
use super::network::policy_tensor;
use super::stage::Stage;
use crate::kernels::{BlockMatrix, DeviceTensor, Direction, Kernels, LoraTerm, Scaled};
use crate::model::config::Config;
use crate::model::layer::{EMBEDDING, LM_HEAD, Projection};
use crate::weights::Weights;
use crate::weights::peft_names::{PREFIX, is_lora, lora_names, module_of};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Module {
    Embedding,
    InLayer(usize, Projection),
    Head,
}

/// LoRA on one module. The factors are laid out so that the backward pass only has to swap them. Those
/// of stacked projections have their ranks side by side.
pub(crate) struct LoraFactors<T> {
    /// `A`, as `[rank, inputs]`. The embedding's is transposed, so that it has a row for each token.
    pub down: T,
    /// `scale * Bᵀ`, as `[rank, outputs]`.
    pub up: T,
    parts: Vec<Part>,
    corners: Vec<[usize; 2]>,
}

/// One of PEFT's modules, and its block of `up`.
struct Part {
    name: String,
    ranks: Range<usize>,
    outputs: Range<usize>,
}

impl<T> LoraFactors<T> {
    pub fn term(&self, rows: Range<usize>, direction: Direction) -> LoraTerm<'_, T> {
        let (down, up, corners) = match direction {
            Direction::Forward => (&self.down, &self.up, &self.corners[..]),
            Direction::Backward => (&self.up, &self.down, &[][..]),
        };
        LoraTerm {
            rows,
            down,
            up,
            corners,
        }
    }
}

pub(crate) struct Adapter<T> {
    /// `alpha / rank`
    scale: f64,
    factors: BTreeMap<Module, LoraFactors<T>>,
    /// The parameters of which the adapter holds a copy.
    pub(super) copies: BTreeSet<String>,
}

/// The name of one of PEFT's modules, and its range of the outputs.
type Candidate = (String, Range<usize>);

/// Each module of a stage, with PEFT's modules in it.
fn peft_modules<K: Kernels>(
    config: &Config,
    stage: &Stage<K>,
    is_first: bool,
) -> Vec<(Module, Vec<Candidate>)> {
    let whole = |parameter, width| vec![(module_of(parameter).to_owned(), 0..width)];
    let mut all = Vec::new();
    if is_first {
        all.push((Module::Embedding, whole(EMBEDDING, config.hidden_size)));
        all.push((Module::Head, whole(LM_HEAD, config.vocab_size)));
    }
    for layer in stage.layers.clone() {
        for module in modules::<K>(config, layer) {
            let parts = stored_parts(config, layer, module).into_iter();
            let named = parts.map(|(part, outputs)| (part.module_name(layer), outputs));
            all.push((Module::InLayer(layer, module), named.collect()));
        }
    }
    all
}

impl<T: DeviceTensor> Adapter<T> {
    pub fn load<K: Kernels<Tensor = T>>(
        stages: &[Stage<K>],
        config: &Config,
        weights: &Weights,
        scale: f64,
    ) -> Result<Self> {
        let mut adapter = Self {
            scale,
            factors: BTreeMap::new(),
            copies: (weights.tensors.keys())
                .filter(|name| !is_lora(name))
                .filter_map(|name| name.strip_prefix(PREFIX))
                .map(str::to_owned)
                .collect(),
        };
        for (index, stage) in stages.iter().enumerate() {
            let modules = peft_modules(config, stage, index == 0);
            adapter.load_modules(&stage.kernels, modules, weights)?;
        }
        Ok(adapter)
    }

    fn load_modules<K: Kernels<Tensor = T>>(
        &mut self,
        kernels: &K,
        modules: Vec<(Module, Vec<Candidate>)>,
        weights: &Weights,
    ) -> Result<()> {
        let scale = self.scale;
        let (mut adapted, mut matrices) = (Vec::new(), Vec::new());
        for (module, candidates) in modules {
            let width = candidates[candidates.len() - 1].1.end;
            let (mut parts, mut downs, mut ups) = (Vec::<Part>::new(), Vec::new(), Vec::new());
            for (name, outputs) in candidates {
                let [a, b] = lora_names(&name).map(|name| policy_tensor(kernels, weights, &name));
                let Some((a, b)) = a?.zip(b?) else { continue };
                let first = parts.last().map_or(0, |part| part.ranks.end);
                let ranks = first..first + a.size()[0];
                let tensor = transposed_if(module == Module::Embedding, a)?;
                downs.push((0, Scaled { tensor, scale: 1.0 }));
                let tensor = b.transposed()?;
                ups.push((outputs.start, Scaled { tensor, scale }));
                parts.push(Part {
                    name,
                    ranks,
                    outputs,
                });
            }
            if let Some((_, first)) = downs.first() {
                let blocks = [(first.tensor.size()[1], downs), (width, ups)];
                matrices.extend(blocks.map(|(columns, blocks)| BlockMatrix { columns, blocks }));
                adapted.push((module, parts));
            }
        }
        if matrices.is_empty() {
            return Ok(());
        }
        let loaded = kernels.load_factors(matrices)?;
        let factors = adapted.into_iter().zip(loaded.chunks(2));
        let factors = factors.map(|((module, parts), pair)| {
            let corner = |part: &Part| [part.ranks.start, part.outputs.start];
            let factors = LoraFactors {
                down: pair[0].clone(),
                up: pair[1].clone(),
                corners: parts[1..].iter().map(corner).collect(),
                parts,
            };
            (module, factors)
        });
        self.factors.extend(factors);
        Ok(())
    }

    pub fn factors(&self, module: Module) -> Option<&LoraFactors<T>> {
        self.factors.get(&module)
    }

    /// Turns the gradients of a module's `down` and `up` into those of PEFT's tensors, by name.
    pub fn to_peft_gradients(
        &self,
        module: Module,
        [down, up]: [T; 2],
    ) -> Result<Vec<(String, Scaled<T>)>> {
        let down = transposed_if(module == Module::Embedding, down)?;
        let mut all = Vec::new();
        for part in &self.factors[&module].parts {
            let [a, b] = lora_names(&part.name);
            let tensor = down.row_range(part.ranks.clone())?;
            all.push((a, Scaled { tensor, scale: 1.0 }));
            let block = up.row_range(part.ranks.clone())?;
            let tensor = block.column_range(part.outputs.clone())?.transposed()?;
            let scale = self.scale;
            all.push((b, Scaled { tensor, scale }));
        }
        Ok(all)
    }
}

fn transposed_if<T: DeviceTensor>(condition: bool, x: T) -> Result<T> {
    if condition { x.transposed() } else { Ok(x) }
}
