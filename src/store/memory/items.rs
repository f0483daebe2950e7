//! Long-term memory for as long as the process lives. A search reads the whole namespace.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use async_trait::async_trait;
use dashmap::DashMap;

use crate::StoreError;
use crate::store::{Item, ItemStore, Vector};

type Namespace = BTreeMap<String, IndexedItem>;

#[derive(Default)]
pub(super) struct Items(DashMap<Box<str>, Namespace>);

struct IndexedItem {
    item: Item,
    terms: HashSet<String>,
    vector: Option<Vector>,
}

impl Items {
    fn read<T: Default>(
        &self,
        namespace: &str,
        read: impl FnOnce(&Namespace) -> T,
    ) -> Result<T, StoreError> {
        Ok(self
            .0
            .get(namespace)
            .map(|items| read(&items))
            .unwrap_or_default())
    }
}

fn best<'a>(
    scored: impl Iterator<Item = (&'a IndexedItem, f32)>,
    limit: usize,
) -> Vec<(Item, f32)> {
    let mut scored: Vec<_> = scored.collect();
    scored.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    scored
        .into_iter()
        .take(limit)
        .map(|(indexed, score)| (indexed.item.clone(), score))
        .collect()
}

#[async_trait]
impl ItemStore for Items {
    async fn put(
        &self,
        namespace: &str,
        item: Item,
        terms: Vec<String>,
        vector: Option<Vector>,
    ) -> Result<(), StoreError> {
        let terms = terms.into_iter().collect();
        self.0.entry(namespace.into()).or_default().insert(
            item.key.clone(),
            IndexedItem {
                item,
                terms,
                vector,
            },
        );
        Ok(())
    }

    async fn get(&self, namespace: &str, key: &str) -> Result<Option<Item>, StoreError> {
        self.read(namespace, |items| {
            items.get(key).map(|indexed| indexed.item.clone())
        })
    }

    async fn list(
        &self,
        namespace: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        self.read(namespace, |items| {
            let later = items.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
            later
                .take(limit)
                .map(|(_, indexed)| indexed.item.clone())
                .collect()
        })
    }

    async fn remove(&self, namespace: &str, key: &str) -> Result<bool, StoreError> {
        let mut removed = false;
        self.0.remove_if_mut(namespace, |_, items| {
            removed = items.remove(key).is_some();
            items.is_empty()
        });
        Ok(removed)
    }

    async fn matching(
        &self,
        namespace: &str,
        terms: Vec<String>,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        self.read(namespace, |items| {
            // A rare term says more than a common one.
            let weight = |term| {
                1.0 / items
                    .values()
                    .filter(|indexed| indexed.terms.contains(term))
                    .count() as f32
            };
            let weights: Vec<_> = terms.iter().map(|term| (term, weight(term))).collect();
            let score = |indexed: &IndexedItem| {
                weights
                    .iter()
                    .filter(|(term, _)| indexed.terms.contains(*term))
                    .map(|(_, weight)| weight)
                    .sum()
            };
            let scored = items
                .values()
                .map(|indexed| (indexed, score(indexed)))
                .filter(|(_, score)| *score > 0.0);
            best(scored, limit)
                .into_iter()
                .map(|(item, _)| item)
                .collect()
        })
    }

    async fn nearest(
        &self,
        namespace: &str,
        vector: Vector,
        limit: usize,
    ) -> Result<Vec<(Item, f32)>, StoreError> {
        let similarity = |indexed: &IndexedItem| {
            let own = indexed
                .vector
                .as_ref()
                .filter(|own| own.space == vector.space)?;
            Some(
                own.values
                    .iter()
                    .zip(&vector.values)
                    .map(|(one, other)| one * other)
                    .sum(),
            )
        };
        self.read(namespace, |items| {
            best(
                items
                    .values()
                    .filter_map(|indexed| Some((indexed, similarity(indexed)?))),
                limit,
            )
        })
    }

    async fn outside(
        &self,
        namespace: &str,
        space: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let is_outside = |indexed: &&IndexedItem| {
            indexed
                .vector
                .as_ref()
                .is_none_or(|vector| *vector.space != *space)
        };
        self.read(namespace, |items| {
            items
                .values()
                .filter(is_outside)
                .take(limit)
                .map(|indexed| indexed.item.clone())
                .collect()
        })
    }

    async fn set_vector(
        &self,
        namespace: &str,
        item: Item,
        vector: Vector,
    ) -> Result<(), StoreError> {
        if let Some(mut items) = self.0.get_mut(namespace)
            && let Some(indexed) = items
                .get_mut(&item.key)
                .filter(|indexed| indexed.item.value == item.value)
        {
            indexed.vector = Some(vector);
        }
        Ok(())
    }
}
