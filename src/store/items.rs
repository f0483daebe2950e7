//! The part of a store that holds long-term memory.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use crate::StoreError;

/// Values by namespace and key, with two indexes. No operation reaches past its namespace.
///
/// The runtime splits text into terms and computes vectors, so that every store finds the same.
#[async_trait]
pub trait ItemStore: Send + Sync {
    /// Keeps `item` in place of any with its key, as durably as the store gets. `terms` are
    /// lowercase words without punctuation, in order and with repeats.
    async fn put(
        &self,
        namespace: &str,
        item: Item,
        terms: Vec<String>,
        vector: Option<Vector>,
    ) -> Result<(), StoreError>;

    /// The item with this key.
    async fn get(&self, namespace: &str, key: &str) -> Result<Option<Item>, StoreError>;

    /// Up to `limit` items whose keys sort after `after`, in that order.
    async fn list(
        &self,
        namespace: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError>;

    /// Returns whether there was an item to remove.
    async fn remove(&self, namespace: &str, key: &str) -> Result<bool, StoreError>;

    /// Up to `limit` items that have any of `terms`, the best match first.
    async fn matching(
        &self,
        namespace: &str,
        terms: Vec<String>,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError>;

    /// Up to `limit` items whose vectors are of the same space, the nearest first, each with its
    /// cosine similarity.
    async fn nearest(
        &self,
        namespace: &str,
        vector: Vector,
        limit: usize,
    ) -> Result<Vec<(Item, f32)>, StoreError>;

    /// Up to `limit` items that have no vector of this space.
    async fn outside(
        &self,
        namespace: &str,
        space: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError>;

    /// Replaces the vector of `item`, unless its value has changed since it was read.
    async fn set_vector(
        &self,
        namespace: &str,
        item: Item,
        vector: Vector,
    ) -> Result<(), StoreError>;
}

/// One value in long-term memory.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Item {
    /// Unique in its namespace.
    pub key: String,
    /// The value.
    pub value: serde_json::Value,
    /// When it was put. A store may round this to microseconds.
    pub updated: SystemTime,
}

impl Item {
    /// An item with these fields.
    pub fn new(key: String, value: serde_json::Value, updated: SystemTime) -> Self {
        Self {
            key,
            value,
            updated,
        }
    }
}

/// What a text means to one embedding model.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Vector {
    /// Names the model and the length. Only vectors of one space can be compared.
    pub space: Arc<str>,
    /// Of length 1, as a whole.
    pub values: Vec<f32>,
}
