//! Pools: lists that outlive the step.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use serde_json::Value as Json;

use super::names::require_identifier;
use super::standalone::Standalone;
use crate::config::{Named, PoolConfig, Setting, forbid};
use crate::data::{DataLoader, Input};
use crate::error::Error;
use crate::expr::{IndexedList, from_json};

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
    keying: Option<Keying>,
}

/// The `key` and `merge` of a pool that holds one item for each key.
#[derive(Clone)]
struct Keying {
    key: Standalone,
    merge: Option<Standalone>,
}

impl Keying {
    fn compile(config: &PoolConfig) -> Result<Option<Keying>, Error> {
        let Some(key) = config.key.optional()? else {
            forbid(&[&config.merge], "the pool has no `key`")?;
            return Ok(None);
        };
        let merge = config.merge.optional()?;
        Ok(Some(Keying {
            key: Standalone::over(&["item"], key)?,
            merge: merge
                .map(|merge| Standalone::over(&["item", "old"], merge))
                .transpose()?,
        }))
    }

    fn key_of(&self, item: &Value) -> Result<Value, Error> {
        match self.key.evaluate(&[("item", item)])? {
            key if key.is_none() => {
                Err(self.key.error(format!("it is `none` for the item {item}")))
            }
            key => Ok(key),
        }
    }

    /// Merges each item with the one before it that has its key, in order.
    fn merge_all(&self, items: Vec<Value>) -> Result<Vec<Value>, Error> {
        let mut kept: Vec<Option<Value>> = Vec::new();
        let mut positions = BTreeMap::new();
        for item in items {
            let key = self.key_of(&item)?;
            let earlier = positions.insert(key.clone(), kept.len());
            let old = earlier.and_then(|position| kept[position].take());
            kept.push(match old.zip(self.merge.as_ref()) {
                Some((old, merge)) => self.merge_two(merge, &key, &item, &old)?,
                None => Some(item),
            });
        }
        Ok(kept.into_iter().flatten().collect())
    }

    fn merge_two(
        &self,
        merge: &Standalone,
        key: &Value,
        item: &Value,
        old: &Value,
    ) -> Result<Option<Value>, Error> {
        let merged = merge.evaluate(&[("item", item), ("old", old)])?;
        let json = serde_json::to_value(merged).map_err(|error| merge.error(error.to_string()))?;
        if json.is_null() {
            return Ok(None);
        }
        let merged = from_json(json);
        let new_key = self.key_of(&merged)?;
        if new_key != *key {
            return Err(merge.error(format!("it changes an item's key from {key} to {new_key}")));
        }
        Ok(Some(merged))
    }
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
        let mut pool = Pool {
            items: IndexedList::of(Vec::new()),
            size,
            files: inputs,
            keying: Keying::compile(&config)?,
        };
        pool.add(rows.into_iter().map(|row| from_json(row.into())).collect())?;
        Ok(pool)
    }

    fn add(&mut self, new: Vec<Value>) -> Result<(), Error> {
        if new.is_empty() {
            return Ok(());
        }
        let mut items: Vec<_> = self
            .items
            .try_iter()
            .into_iter()
            .flatten()
            .chain(new)
            .collect();
        if let Some(keying) = &self.keying {
            items = keying.merge_all(items)?;
        }
        items.drain(..items.len().saturating_sub(self.size));
        self.items = IndexedList::of(items);
        Ok(())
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
    ) -> Result<Pools, Error> {
        let mut pools = self.pools.clone();
        for (index, pool) in pools.values_mut().enumerate() {
            let new = pool_additions.clone().filter(|(own, _)| *own == index);
            pool.add(new.map(|(_, item)| from_json(item.clone())).collect())?;
        }
        Ok(Pools::of(pools))
    }

    /// An object that has each pool's items under its name.
    pub fn to_json(&self) -> Json {
        serde_json::to_value(&self.value).unwrap_or_default()
    }

    /// The same pools, with the contents that [`Pools::to_json`] gave.
    pub fn with_contents(&self, mut saved: Json) -> Pools {
        let mut pools = self.pools.clone();
        for (name, pool) in &mut pools {
            if let Some(Json::Array(items)) = saved.get_mut(name).map(Json::take) {
                pool.items = IndexedList::of(items.into_iter().map(from_json).collect());
            }
        }
        Pools::of(pools)
    }
}
