//! Keeps the outputs of the linear modules from sampling, so that the update need not compute them.
//!
//! On the CPU a row does not depend on the rows that it is computed with. So a gradient has the same
//! bits whatever this cache holds. The head and the experts are left out, because their rows are not
//! those of the pass.

use std::collections::{BTreeMap, HashMap};

use candle_core::{Device, Result, Tensor};

use super::adapter;
use super::forward::Variant;
use super::prefix_tree::PrefixTree;
use crate::kernels::{DeviceTensor, Kernels};
use crate::model::config::Config;
use crate::model::layer::{Norm, Projection};
use crate::weights::VersionId;

/// A layer, and a linear module in it.
type Module = (usize, Projection);
/// A module's output, and each LoRA term's `x Aᵀ`.
type LinearOutput<T> = (T, Vec<T>);
/// One token's row of both, for each module. The second is empty without LoRA.
type TokenOutputs = BTreeMap<Module, [Vec<f32>; 2]>;

/// What a token takes for each module besides its numbers: a map entry, and the allocator's rounding.
const MODULE_OVERHEAD: usize = 256;

/// Says under which name the rows of one variant are to be kept.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    version: VersionId,
    is_long: bool,
    token_bytes: usize,
}

impl Wanted {
    pub fn new(config: &Config, version: VersionId, variant: &Variant<impl DeviceTensor>) -> Self {
        let mut token_bytes = 0;
        for layer in 0..config.num_layers() {
            let projections = config.projections(layer).into_iter();
            for projection in projections.filter(|each| each.expert().is_none()) {
                let lora = variant
                    .adapter
                    .and_then(|each| each.factors(adapter::Module::InLayer(layer, projection)));
                let rank = lora.map_or(0, |factors| factors.down.size()[0]);
                let numbers = config.shape(layer, projection)[0] + rank;
                token_bytes += size_of::<f32>() * numbers + MODULE_OVERHEAD;
            }
        }
        Self {
            version,
            is_long: variant.is_long,
            token_bytes,
        }
    }
}

#[derive(Default)]
struct VersionOutputs {
    /// A node's variant is 1 if its prompt is long, and 0 if not.
    tree: PrefixTree,
    by_node: HashMap<usize, TokenOutputs>,
}

pub(crate) struct ActivationCache {
    versions: HashMap<VersionId, VersionOutputs>,
    bytes: usize,
    max_bytes: usize,
}

impl ActivationCache {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            versions: HashMap::new(),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.max_bytes);
    }

    /// Its share of the limit is not given back until the cache is cleared.
    pub fn remove(&mut self, version: VersionId) {
        self.versions.remove(&version);
    }

    /// Makes room for the rows of a pass over `nodes`. `wanted` has an entry for each of the tree's variants.
    pub fn record(
        &mut self,
        tree: &PrefixTree,
        nodes: &[usize],
        wanted: &[Option<Wanted>],
    ) -> Recording {
        let mut rows = Vec::new();
        for (row, &node) in nodes.iter().enumerate() {
            let Some(Wanted {
                version,
                is_long,
                token_bytes,
            }) = wanted[tree.variant(node)]
            else {
                continue;
            };
            if self.bytes + token_bytes > self.max_bytes {
                break;
            }
            let path = tree.ancestry(nodes, usize::MAX).visible(node);
            let path: Vec<_> = path.into_iter().map(|node| node as usize).collect();
            let own = self.versions.entry(version).or_default();
            let node = own.tree.insert(is_long.into(), &tree.tokens(&path))[path.len() - 1];
            if !own.by_node.contains_key(&node) {
                self.bytes += token_bytes;
                rows.push(RecordedRow {
                    row,
                    version,
                    node,
                    outputs: TokenOutputs::new(),
                });
            }
        }
        Recording(rows)
    }

    /// Takes the rows of a pass that has gone through every layer.
    pub fn keep(&mut self, recording: Recording) {
        for row in recording.0 {
            let own = self.versions.entry(row.version).or_default();
            own.by_node.insert(row.node, row.outputs);
        }
    }

    /// What is kept for a pass over the whole of `tree`, in which parents come before their children.
    pub fn replay(&self, version: VersionId, is_long: bool, tree: &PrefixTree) -> Replay<'_> {
        let Some(own) = self.versions.get(&version) else {
            return Replay(Vec::new());
        };
        let mut found: Vec<Option<usize>> = Vec::new();
        let tokens = tree.tokens(&Vec::from_iter(0..tree.len()));
        for (node, token) in tokens.into_iter().enumerate() {
            let find = |parent| own.tree.find(is_long.into(), parent, token);
            found.push(match tree.parent(node) {
                Some(parent) => found[parent].and_then(|parent| find(Some(parent))),
                None => find(None),
            });
        }
        let rows = found.into_iter().map(|node| own.by_node.get(&node?));
        Replay(rows.collect())
    }
}

struct RecordedRow {
    row: usize,
    version: VersionId,
    node: usize,
    outputs: TokenOutputs,
}

/// The rows of a sampling pass that are to be kept.
pub(crate) struct Recording(Vec<RecordedRow>);

impl Recording {
    /// `lora_rows` are the rows of each of the output's LoRA terms.
    pub(super) fn add(
        &mut self,
        module: Module,
        (y, hidden): &LinearOutput<impl DeviceTensor>,
        lora_rows: &[std::ops::Range<usize>],
    ) -> Result<()> {
        for RecordedRow { row, outputs, .. } in &mut self.0 {
            let lora = match lora_rows.iter().position(|rows| rows.contains(row)) {
                Some(term) => hidden[term]
                    .to_host()?
                    .get(*row - lora_rows[term].start)?
                    .to_vec1()?,
                None => Vec::new(),
            };
            outputs.insert(module, [y.to_host()?.get(*row)?.to_vec1()?, lora]);
        }
        Ok(())
    }
}

/// What is kept of each row of a pass with one version.
pub(crate) struct Replay<'a>(Vec<Option<&'a TokenOutputs>>);

impl Replay<'_> {
    /// How many rows need no products.
    pub fn kept_rows(&self) -> usize {
        self.0.iter().flatten().count()
    }

    /// A layer's output, if every row is kept and the layer's last module wrote it.
    pub fn layer_output<K: Kernels>(
        &self,
        kernels: &K,
        config: &Config,
        layer: usize,
    ) -> Result<Option<K::Tensor>> {
        let ends_with_module =
            config.layer.adds_directly(Norm::MlpOutput) && config.layers[layer].experts.is_none();
        if !ends_with_module || self.0.is_empty() || self.kept_rows() < self.0.len() {
            return Ok(None);
        }
        let last = (layer, Projection::Down(None));
        let (y, _) = self.output(kernels, last, |_| unreachable!("no row is missing"))?;
        Ok(Some(y))
    }

    /// A module's output. `compute` gives it for the rows that it is passed, or for all if none are.
    pub(super) fn output<K: Kernels>(
        &self,
        kernels: &K,
        module: Module,
        compute: impl FnOnce(Option<&[u32]>) -> Result<LinearOutput<K::Tensor>>,
    ) -> Result<LinearOutput<K::Tensor>> {
        if self.kept_rows() == 0 {
            return compute(None);
        }
        let missing = (0..).zip(&self.0).filter(|(_, kept)| kept.is_none());
        let missing: Vec<u32> = missing.map(|(row, _)| row).collect();
        let mut computed = [Vec::new(), Vec::new()];
        if !missing.is_empty() {
            let (y, hidden) = compute(Some(&missing))?;
            computed[0] = y.to_host()?.to_vec2()?;
            computed[1] = hidden
                .first()
                .map_or(Ok(Vec::new()), |x| x.to_host()?.to_vec2())?;
        }
        let assemble = |part: usize| {
            let mut computed = computed[part].iter();
            let rows = self.0.iter().filter_map(|kept| match kept {
                Some(kept) => Some(&kept[&module][part][..]),
                None => computed.next().map(Vec::as_slice),
            });
            let data = rows.collect::<Vec<_>>().concat();
            let shape = (self.0.len(), data.len() / self.0.len());
            (!data.is_empty())
                .then(|| kernels.upload(&Tensor::from_vec(data, shape, &Device::Cpu)?))
        };
        let y = assemble(0).expect("a module has outputs")?;
        Ok((y, Vec::from_iter(assemble(1).transpose()?)))
    }
}
