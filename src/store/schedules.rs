//! The part of a store that holds the state of schedules.

use async_trait::async_trait;

use crate::StoreError;

/// One small value for each [schedule](crate::Schedule), by its name. The values are bytes that
/// only the runtime reads.
#[async_trait]
pub trait ScheduleStore: Send + Sync {
    /// The value under this name.
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// Every name with its value, in any order.
    async fn list(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Keeps `new` if the value is `old` now, as durably as the store gets, and returns whether it
    /// did. `None` stands for no value.
    ///
    /// The comparison and the write are one atomic step, among all processes that share the store.
    async fn replace(&self, name: &str, old: Option<&[u8]>, new: &[u8])
    -> Result<bool, StoreError>;
}
