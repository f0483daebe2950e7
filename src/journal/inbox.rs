//! A thread's inbox in the store.

use super::retry::retry_store;
use crate::id::InboxId;
use crate::store::{Letter, Sender};
use crate::turn::InboxItem;
use crate::{Store, StoreError};

pub(super) fn encode(id: &InboxId, item: &InboxItem) -> Result<Letter, StoreError> {
    Ok(Letter::new(
        id.clone(),
        item.encode().map_err(StoreError::Failed)?,
    ))
}

pub(crate) fn decode(
    thread: &str,
    letters: Vec<Letter>,
) -> Result<Vec<(InboxId, InboxItem)>, StoreError> {
    let decode = |Letter { id, body, .. }| match InboxItem::decode(&body) {
        Ok(item) => Ok((InboxId::new(id), item)),
        Err(fault) => Err(StoreError::Damaged(format!(
            "the letter `{id}` of thread `{thread}` is unreadable: {fault}"
        ))),
    };
    letters.into_iter().map(decode).collect()
}

/// All items, oldest first.
pub(crate) async fn read(
    store: &dyn Store,
    thread: &str,
) -> Result<Vec<(InboxId, InboxItem)>, StoreError> {
    decode(thread, retry_store(|| store.inbox(thread)).await?)
}

/// Stores an item for whichever node holds the thread, or claims it next.
pub(crate) async fn send(
    store: &dyn Store,
    thread: &str,
    id: &InboxId,
    item: &InboxItem,
    sender: Sender,
) -> Result<(), StoreError> {
    let cluster = store
        .cluster()
        .ok_or_else(|| StoreError::Fenced(thread.into()))?;
    let letter = encode(id, item)?;
    retry_store(|| cluster.send(thread, letter.clone(), sender.clone())).await
}
