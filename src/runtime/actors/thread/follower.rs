//! A thread while another node holds it, or is to.

use std::sync::Arc;

use super::context::ThreadContext;
use crate::StoreError;
use crate::id::InboxId;
use crate::journal::{inbox, replay};
use crate::store::Sender;
use crate::thread::{Rules, ThreadView};
use crate::turn::InboxItem;

pub(super) struct Follower {
    thread: Arc<ThreadContext>,
    pub(super) view: ThreadView,
}

impl Follower {
    pub(super) async fn new(thread: &Arc<ThreadContext>) -> Result<Box<Self>, StoreError> {
        let view = replay::view(thread.store(), &thread.id).await?;
        Ok(Box::new(Self {
            thread: thread.clone(),
            view,
        }))
    }

    pub(super) async fn refresh(&mut self) -> Result<(), StoreError> {
        replay::refresh(self.thread.store(), &self.thread.id, &mut self.view).await
    }

    /// Stores an item for the holder.
    pub(super) async fn send(&mut self, id: InboxId, item: InboxItem) -> Result<(), StoreError> {
        let sender = match &item {
            InboxItem::Ask(turn) => Sender {
                owner: Some(
                    self.thread
                        .owner(turn.params.agent.as_ref().or(self.view.owner())),
                ),
                user: turn.params.user.clone(),
            },
            _ => Sender::default(),
        };
        inbox::send(self.thread.store(), &self.thread.id, &id, &item, sender).await?;
        // Of two resolutions of one wait the store keeps the first, which may be another node's.
        if matches!(item, InboxItem::Resolution(_)) {
            return self.refresh().await;
        }
        self.view.receive(id, item);
        Ok(())
    }
}
