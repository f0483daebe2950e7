//! Reads a thread's records from the store, a page at a time.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::retry::retry_store;
use crate::id::LogId;
use crate::spawner::Spawner;
use crate::store::{Entry, Range};
use crate::turn::Envelope;
use crate::{Attachment, Store, StoreError};

pub(super) const PAGE: usize = 512;
/// The first page of a scan that is likely to stop early.
pub(super) const SHORT_PAGE: usize = 32;

pub(crate) fn decode(entry: &Entry) -> Result<Envelope, String> {
    Envelope::decode(
        entry.position,
        LogId::new(entry.invocation.clone()),
        &entry.body,
    )
}

pub(super) fn damaged(thread: &str, position: u64, fault: &str) -> StoreError {
    StoreError::Damaged(format!(
        "record {position} of thread `{thread}` is unreadable: {fault}"
    ))
}

/// The next entries past the position `after`, of one log or else of all.
pub(super) async fn page(
    store: &dyn Store,
    thread: &str,
    log: Option<&LogId>,
    after: u64,
    limit: usize,
) -> Result<Vec<Entry>, StoreError> {
    let range = Range {
        invocation: log.map(LogId::as_str),
        after,
        limit,
    };
    retry_store(|| store.read(thread, range)).await
}

/// The thread's first entry, which tells it from any other thread that has had its id.
pub(crate) async fn first(store: &dyn Store, thread: &str) -> Result<Option<Entry>, StoreError> {
    let range = Range {
        invocation: None,
        after: 0,
        limit: 1,
    };
    Ok(retry_store(|| store.read(thread, range)).await?.pop())
}

/// Starts `read`, which goes on whether or not its result is polled. So a slow reader holds none of
/// the store's connections.
pub(crate) fn detached<T: Send + 'static>(
    spawner: &Spawner,
    read: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> BoxFuture<'static, Result<T, StoreError>> {
    let stopped = |_| Err(StoreError::Unavailable("the read was stopped".into()));
    spawner.spawn_eagerly(read).unwrap_or_else(stopped).boxed()
}

/// Visits the entries past the position `after`. An error from `visit` says what is wrong with one.
pub(crate) async fn scan(
    store: &dyn Store,
    thread: &str,
    log: Option<&LogId>,
    after: u64,
    visit: impl FnMut(&Entry) -> Result<ControlFlow<()>, String>,
) -> Result<(), StoreError> {
    scan_in_pages(store, thread, log, after, PAGE, visit).await
}

/// Like [`scan`], with pages that grow from `limit` entries to the full size.
pub(super) async fn scan_in_pages(
    store: &dyn Store,
    thread: &str,
    log: Option<&LogId>,
    mut after: u64,
    mut limit: usize,
    mut visit: impl FnMut(&Entry) -> Result<ControlFlow<()>, String>,
) -> Result<(), StoreError> {
    loop {
        let entries = page(store, thread, log, after, limit).await?;
        for entry in &entries {
            after = entry.position;
            if visit(entry)
                .map_err(|fault| damaged(thread, after, &fault))?
                .is_break()
            {
                return Ok(());
            }
        }
        if entries.len() < limit {
            return Ok(());
        }
        limit = PAGE.min(limit * 4);
    }
}

/// Gives attachments that were read from records their bytes, which all their clones share.
pub(crate) async fn attachments(
    store: &dyn Store,
    thread: &str,
    files: &[Attachment],
) -> Result<(), StoreError> {
    let mut bodies = HashMap::<_, Arc<str>>::new();
    for file in files {
        if !bodies.contains_key(&file.hash) {
            let body = retry_store(|| store.blob(thread, &file.hash)).await?;
            let Some(body) = body.and_then(|body| String::from_utf8(body).ok()) else {
                let lost = format!("attachment {} of thread `{thread}` is lost", file.hash);
                return Err(StoreError::Damaged(lost));
            };
            bodies.insert(&file.hash, body.into());
        }
        file.body.get_or_init(|| bodies[&file.hash].clone());
    }
    Ok(())
}
