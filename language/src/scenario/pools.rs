//! Pools: lists that outlive the step.

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use serde_json::Value as Json;

use crate::data::{Files, Input};
use crate::document::Section;
use crate::error::Error;
use crate::expr::from_json;
use crate::names::require_identifier;

const LARGEST_POOL: u64 = 1_000_000;

/// Every pool's contents at one time. A clone shares them.
#[derive(Clone)]
pub struct Pools {
    pools: IndexMap<String, Pool>,
    /// What `pools` is in a formula.
    value: Value,
}

#[derive(Clone)]
struct Pool {
    /// A list, oldest first. Its items have been through JSON, as a checkpoint's have.
    items: Value,
    size: usize,
    files: Vec<Arc<Input>>,
}

impl Pools {
    pub(super) fn read(root: &mut Section, files: &mut Files) -> Result<Pools, Error> {
        let pools = root.each("pools", |name, node| {
            require_identifier(name, &node.key)?;
            let mut section = node.section(&format!("pools.{name}"), &["file", "size"])?;
            let table = section
                .get("file")
                .map(|node| files.table(node))
                .transpose()?;
            let rows = table
                .as_ref()
                .map_or(Ok(Vec::new()), |table| table.rows())?;
            let size = section.count("size", rows.len().max(4096) as u64, 1..=LARGEST_POOL)?;
            if rows.len() > size {
                return Err(section.error(
                    "size",
                    format!(
                        "the file has {} rows, which is more than `size`",
                        rows.len()
                    ),
                ));
            }
            let items = rows.into_iter().map(|row| from_json(row.into())).collect();
            Ok(Pool {
                items,
                size,
                files: table.map_or(Vec::new(), |table| table.inputs.clone()),
            })
        })?;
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

    /// The pools after a step whose outcomes had these additions.
    pub fn grown<'a>(&self, additions: impl Iterator<Item = &'a (usize, Json)> + Clone) -> Pools {
        let mut pools = self.pools.clone();
        for (index, pool) in pools.values_mut().enumerate() {
            let new = additions.clone().filter(|(own, _)| *own == index);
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

    /// A list of items by name.
    pub fn to_json(&self) -> Json {
        serde_json::to_value(&self.value).unwrap_or_default()
    }

    /// The same pools, with the contents that [`Pools::to_json`] gave.
    pub fn restored(&self, mut saved: Json) -> Pools {
        let mut pools = self.pools.clone();
        for (name, pool) in &mut pools {
            if let Some(items) = saved.get_mut(name) {
                pool.items = from_json(items.take());
            }
        }
        Pools::of(pools)
    }
}
