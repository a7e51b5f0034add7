//! The forward pass of the Llama-family transformer, over rows of the token tree.
//!
//! Sampling and the update run this same code. One pass serves rows of many adapters.

use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use crate::config::{Config, Norm, Projection};
use crate::kernels::{Direction, Distribution, Kernels, LowRank};
use crate::network::{Adapter, Factors, Network};
use crate::tree::Tree;

/// One layer's keys and values for each node of a tree: `[slots, key heads * head]` each.
pub(crate) type Cache = [Tensor; 2];

pub(crate) fn caches(kernels: &impl Kernels, config: &Config, slots: usize) -> Result<Vec<Cache>> {
    let zeros = || {
        Tensor::zeros(
            (slots, config.key_heads * config.head),
            DType::F32,
            kernels.device(),
        )
    };
    (0..config.layers)
        .map(|_| Ok([zeros()?, zeros()?]))
        .collect()
}

/// Consecutive rows of a tree, and all that is the same for them in every layer.
pub(crate) struct Pass<'a, K: Kernels> {
    pub kernels: &'a K,
    pub network: &'a Network<K>,
    pub config: &'a Config,
    pub tokens: Vec<u32>,
    /// Which of the pass's rows each adapter serves.
    pub adapters: Vec<(Range<usize>, &'a Adapter)>,
    /// `[rows, head / 2]`
    pub cos: Tensor,
    pub sin: Tensor,
    pub mask: K::Mask,
    rows: Range<usize>,
}

/// What a block's backward pass needs. Norms and the SwiGLU are cheap, and are computed again.
pub(crate) struct Activations {
    /// Queries and keys before their norms, in the families that have those.
    pub unnormed: [Option<Tensor>; 2],
    pub qkv: [Tensor; 3],
    pub attended: Tensor,
    /// The residual stream between attention and the MLP.
    pub middle: Tensor,
    pub gate: Tensor,
    pub up: Tensor,
    /// `x Aᵀ` of the first adapter, by [`Projection`].
    pub inner: [Option<Tensor>; 7],
}

impl<'a, K: Kernels> Pass<'a, K> {
    /// `adapters` has an entry for each of the tree's versions.
    pub fn new(
        kernels: &'a K,
        network: &'a Network<K>,
        adapters: &[Option<&'a Adapter>],
        tree: &Tree,
        rows: Range<usize>,
    ) -> Result<Self> {
        let config = &network.model.config;
        let angles = rows.clone().flat_map(|node| {
            let position = tree.position(node) as f32;
            config
                .frequencies
                .iter()
                .map(move |f| (position * f).sin_cos())
        });
        let (sin, cos): (Vec<f32>, Vec<f32>) = angles.unzip();
        let shape = (rows.len(), config.head / 2);
        let visible = rows.clone().map(|node| tree.visible(node, config.window));
        let runs = tree.runs(rows.clone()).into_iter();
        Ok(Self {
            kernels,
            network,
            config,
            tokens: tree.tokens(rows.clone()),
            adapters: runs
                .filter_map(|(run, version)| Some((run, adapters[version]?)))
                .collect(),
            cos: Tensor::from_vec(cos, shape, kernels.device())?,
            sin: Tensor::from_vec(sin, shape, kernels.device())?,
            mask: kernels.mask(visible.collect(), rows.end)?,
            rows,
        })
    }

    pub fn embed(&self) -> Result<Tensor> {
        let x = self.kernels.embed(&self.network.embedding, &self.tokens)?;
        for (rows, adapter) in &self.adapters {
            let Some(Factors { down, up }) = &adapter.embedding else {
                continue;
            };
            let inner =
                down.index_select(&Tensor::new(&self.tokens[rows.clone()], x.device())?, 0)?;
            let mut sum = x.narrow(0, rows.start, rows.len())?;
            // A rank at a time, since a matrix product's rounding depends on the other rows.
            for rank in 0..up.dim(0)? {
                sum = (sum
                    + inner
                        .narrow(1, rank, 1)?
                        .broadcast_mul(&up.narrow(0, rank, 1)?)?)?;
            }
            x.slice_set(&sum, 0, rows.start)?;
        }
        Ok(x)
    }

    /// One block. With a cache, the rows' keys and values join those of the earlier rows; without
    /// one, the pass must be the whole tree.
    pub fn block(
        &self,
        layer: usize,
        x: &Tensor,
        cache: Option<&Cache>,
    ) -> Result<(Tensor, Activations)> {
        let mut inner: [Option<Tensor>; 7] = Default::default();
        let mut project = |projection: Projection, x: &Tensor, onto: Option<&Tensor>| {
            let (y, inners) = self.project(layer, projection, x, onto)?;
            inner[projection as usize] = inners.into_iter().next();
            Ok::<_, candle_core::Error>(y)
        };

        let normed = self.norm(layer, Norm::Attention, x)?;
        let (q, unnormed_q) = self.place(
            layer,
            Norm::Query,
            project(Projection::Query, &normed, None)?,
        )?;
        let (k, unnormed_k) =
            self.place(layer, Norm::Key, project(Projection::Key, &normed, None)?)?;
        let v = project(Projection::Value, &normed, None)?;
        let [k, v] = match cache {
            Some([keys, values]) => [self.remember(keys, &k)?, self.remember(values, &v)?],
            None => [k, v],
        };
        let attended = self
            .kernels
            .attention([&q, &k, &v], &self.mask, self.config.head)?;
        let middle = project(Projection::Output, &attended, Some(x))?;

        let normed = self.norm(layer, Norm::Mlp, &middle)?;
        let gate = project(Projection::Gate, &normed, None)?;
        let up = project(Projection::Up, &normed, None)?;
        let y = project(
            Projection::Down,
            &self.kernels.swiglu(&gate, &up)?,
            Some(&middle),
        )?;
        let unnormed = [unnormed_q, unnormed_k];
        Ok((
            y,
            Activations {
                unnormed,
                qkv: [q, k, v],
                attended,
                middle,
                gate,
                up,
                inner,
            },
        ))
    }

    /// Normalises each row of `x`, or each head of each row if the norm is a head wide.
    pub fn norm(&self, layer: usize, norm: Norm, x: &Tensor) -> Result<Tensor> {
        let weight = &self.network.blocks[layer].norms[norm as usize];
        let rows = x.reshape(((), weight.elem_count()))?;
        self.kernels
            .rms_norm(&rows, weight, self.config.eps)?
            .reshape(x.shape())
    }

    /// Queries or keys as attention reads them, and as they were before any norm.
    fn place(&self, layer: usize, norm: Norm, x: Tensor) -> Result<(Tensor, Option<Tensor>)> {
        let (x, unnormed) = if self.config.head_norms {
            (self.norm(layer, norm, &x)?, Some(x))
        } else {
            (x, None)
        };
        Ok((self.kernels.rotate(x, &self.cos, &self.sin)?, unnormed))
    }

    fn remember(&self, cache: &Tensor, new: &Tensor) -> Result<Tensor> {
        cache.slice_set(new, 0, self.rows.start)?;
        cache.narrow(0, 0, self.rows.end)
    }

    fn project(
        &self,
        layer: usize,
        projection: Projection,
        x: &Tensor,
        onto: Option<&Tensor>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let linear = &self.network.blocks[layer].linears[projection as usize];
        let onto = match (&linear.bias, onto) {
            (Some(bias), Some(onto)) => Some(onto.broadcast_add(bias)?),
            (Some(bias), None) => Some(bias.broadcast_left(x.dim(0)?)?.contiguous()?),
            (None, onto) => onto.cloned(),
        };
        let adapters = self.low_ranks(layer, projection, Direction::Forward);
        (self.kernels).linear(
            x,
            &linear.matrix,
            Direction::Forward,
            &adapters,
            onto.as_ref(),
        )
    }

    pub fn low_ranks(
        &self,
        layer: usize,
        projection: Projection,
        direction: Direction,
    ) -> Vec<LowRank<'a>> {
        let terms = self.adapters.iter().filter_map(|(rows, adapter)| {
            Some(low_rank(
                adapter.get(layer, projection)?,
                rows.clone(),
                direction,
            ))
        });
        terms.collect()
    }

    /// The final norm of the given rows of the last block's output.
    pub fn select(&self, hidden: &Tensor, rows: &Tensor) -> Result<[Tensor; 2]> {
        let selected = hidden.index_select(rows, 0)?;
        let normed = self
            .kernels
            .rms_norm(&selected, &self.network.norm, self.config.eps)?;
        Ok([selected, normed])
    }

    /// `[rows, vocab]` log-probabilities of the next token, and the first adapter's `x Aᵀ` on the head.
    pub fn logprobs<T>(
        &self,
        normed: &Tensor,
        readouts: &[Readout<T>],
    ) -> Result<(Tensor, Option<Tensor>)> {
        let place = |row: usize| readouts.partition_point(|readout| readout.row < row);
        let adapters = self.adapters.iter().filter_map(|(rows, adapter)| {
            let rows = Some(place(rows.start)..place(rows.end)).filter(|rows| !rows.is_empty())?;
            Some(low_rank(adapter.head.as_ref()?, rows, Direction::Forward))
        });
        let adapters: Vec<_> = adapters.collect();
        let (logits, inners) = (self.kernels).linear(
            normed,
            &self.network.head,
            Direction::Forward,
            &adapters,
            None,
        )?;
        let distributions: Vec<_> = readouts.iter().map(|r| r.distribution.clone()).collect();
        let logprobs =
            self.kernels
                .log_softmax(logits, &distributions, &self.network.model.ends)?;
        Ok((logprobs, inners.into_iter().next()))
    }

    /// How many rows of logits to hold at once: on a CPU, about what its cache holds.
    pub fn logit_rows(&self) -> usize {
        if self.kernels.device().is_cpu() {
            64
        } else {
            512
        }
    }
}

pub(crate) fn low_rank(factors: &Factors, rows: Range<usize>, direction: Direction) -> LowRank<'_> {
    let (down, up) = match direction {
        Direction::Forward => (&factors.down, &factors.up),
        Direction::Backward => (&factors.up, &factors.down),
    };
    LowRank { rows, down, up }
}

/// The given elements of a tensor, counted through all its rows, on the host.
pub(crate) fn gather(tensor: &Tensor, places: impl Iterator<Item = usize>) -> Result<Vec<f32>> {
    let places = Tensor::from_iter(places.map(|place| place as u32), tensor.device())?;
    tensor.flatten_all()?.index_select(&places, 0)?.to_vec1()
}

/// The uses of one row's next-token distribution. Logits are computed for these rows alone.
pub(crate) struct Readout<T> {
    pub row: usize,
    pub distribution: Distribution,
    pub uses: Vec<T>,
}

/// Groups uses that read the same row in the same way, in row order.
pub(crate) fn readouts<T>(uses: impl Iterator<Item = (usize, Distribution, T)>) -> Vec<Readout<T>> {
    let mut groups = std::collections::BTreeMap::new();
    for (row, distribution, item) in uses {
        let key = (
            row,
            distribution.temperature.to_bits(),
            distribution.support.clone(),
        );
        let new = || Readout {
            row,
            distribution,
            uses: Vec::new(),
        };
        groups.entry(key).or_insert_with(new).uses.push(item);
    }
    groups.into_values().collect()
}
