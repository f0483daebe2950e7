//! Finds stored threads.

use super::threads::Threads;
use crate::Error;
use crate::journal::retry_store;
use crate::store::{Search, ThreadInfo};

impl Threads {
    /// One page of the threads that pass `search`, newest first.
    pub async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, Error> {
        Ok(retry_store(|| self.store.search(search)).await?)
    }
}
