//! The state of schedules, for as long as the process lives.

use std::collections::HashMap;
use std::sync::Mutex;

use async_trait::async_trait;

use crate::StoreError;
use crate::store::ScheduleStore;
use crate::util::lock;

#[derive(Default)]
pub(super) struct Schedules(Mutex<HashMap<String, Vec<u8>>>);

#[async_trait]
impl ScheduleStore for Schedules {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(lock(&self.0).get(name).cloned())
    }

    async fn list(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Ok(lock(&self.0).clone().into_iter().collect())
    }

    async fn replace(
        &self,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
    ) -> Result<bool, StoreError> {
        let mut values = lock(&self.0);
        let is_unchanged = values.get(name).map(Vec::as_slice) == old;
        if is_unchanged {
            values.insert(name.into(), new.into());
        }
        Ok(is_unchanged)
    }
}
