//! Pools: lists that outlive the step.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use serde_json::Value as Json;

use super::names::require_identifier;
use crate::config::{Named, PoolConfig, Setting};
use crate::data::{DataLoader, Input};
use crate::error::Error;
use crate::expr::from_json;

/// Every pool's contents at one time. A clone shares them.
#[derive(Clone)]
pub struct Pools {
    pools: IndexMap<String, Pool>,
    /// What `pools` is in a formula.
    value: Value,
}

#[derive(Clone)]
struct Pool {
    /// A list, oldest first. Every item has passed through JSON, so that it is the same as it will
    /// be when it is restored from a checkpoint.
    items: Value,
    size: usize,
    files: Vec<Arc<Input>>,
}

impl Pool {
    fn load(
        name: &str,
        table: &Setting<PoolConfig>,
        loader: &mut DataLoader,
    ) -> Result<Pool, Error> {
        require_identifier(name, &table.key_place())?;
        let config = table.get()?;
        let mut rows = Vec::new();
        let mut inputs = Vec::new();
        if let Some(paths) = config.file.optional()? {
            let contents = loader.table(&paths)?;
            rows = contents.rows()?;
            inputs.clone_from(&contents.inputs);
        }
        let usual_size = config.size.unrecorded().get()?;
        let size = config.size.or(usual_size.max(rows.len())).get()?;
        if rows.len() > size {
            let cause = format!(
                "the file has {} rows, which is more than `size`",
                rows.len()
            );
            return Err(config.size.error(cause));
        }
        Ok(Pool {
            items: rows.into_iter().map(|row| from_json(row.into())).collect(),
            size,
            files: inputs,
        })
    }
}

impl Pools {
    pub(super) fn load(
        tables: &Setting<Named<PoolConfig>>,
        loader: &mut DataLoader,
    ) -> Result<Pools, Error> {
        let pools = tables.try_map(|name, table| Pool::load(name, table, loader))?;
        Ok(Pools::of(pools))
    }

    fn of(pools: IndexMap<String, Pool>) -> Pools {
        let value = Value::from_pairs(
            pools
                .iter()
                .map(|(name, pool)| (name.as_str(), pool.items.clone())),
        );
        Pools { pools, value }
    }

    pub(crate) fn value(&self) -> Value {
        self.value.clone()
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &[Arc<Input>])> {
        self.pools
            .iter()
            .map(|(name, pool)| (name.as_str(), &pool.files[..]))
    }

    /// Each pool's name and number of items.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.pools
            .iter()
            .map(|(name, pool)| (name.as_str(), pool.items.len().unwrap_or(0)))
    }

    /// The pools after a step's additions, each of which is a pool's index and an item.
    pub fn with_additions<'a>(
        &self,
        pool_additions: impl Iterator<Item = &'a (usize, Json)> + Clone,
    ) -> Pools {
        let mut pools = self.pools.clone();
        for (index, pool) in pools.values_mut().enumerate() {
            let new = pool_additions.clone().filter(|(own, _)| *own == index);
            let new: Vec<_> = new.map(|(_, item)| from_json(item.clone())).collect();
            if !new.is_empty() {
                let mut items: Vec<_> = pool
                    .items
                    .try_iter()
                    .into_iter()
                    .flatten()
                    .chain(new)
                    .collect();
                items.drain(..items.len().saturating_sub(pool.size));
                pool.items = items.into();
            }
        }
        Pools::of(pools)
    }

    /// An object that has each pool's items under its name.
    pub fn to_json(&self) -> Json {
        serde_json::to_value(&self.value).unwrap_or_default()
    }

    /// The same pools, with the contents that [`Pools::to_json`] gave.
    pub fn with_contents(&self, mut saved: Json) -> Pools {
        let mut pools = self.pools.clone();
        for (name, pool) in &mut pools {
            if let Some(items) = saved.get_mut(name) {
                pool.items = from_json(items.take());
            }
        }
        Pools::of(pools)
    }
}
