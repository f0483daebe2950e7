//! The messages in a thread that no agent has read yet.

use schemars::JsonSchema;
use serde::Serialize;

use super::threads::Threads;
use crate::id::{InboxId, RunId};
use crate::journal::{Commit, inbox};
use crate::turn::InboxItem;
use crate::util::excerpt;
use crate::{AttachmentInfo, Error};

/// A queued prompt, or a [steering message](crate::Thread::steer) that waits for its reader.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct UnreadMessage {
    /// Its id. That of a prompt is the id of its run.
    pub id: String,
    /// Whether it is a prompt, which begins a run of its own.
    pub is_prompt: bool,
    /// The user who sent it, if they were named.
    pub from: Option<String>,
    /// The invocation of the subagent or task that is to read it. `None` for the thread's owner.
    pub to: Option<String>,
    /// Its text, as policies left it.
    pub text: String,
    /// The files that came with it. They can be read once the message is.
    pub attachments: Vec<AttachmentInfo>,
}

impl UnreadMessage {
    /// `None` for commands, and for what agents send each other.
    fn of(id: &InboxId, item: InboxItem) -> Option<Self> {
        match item {
            InboxItem::Ask(turn) if turn.for_task.is_none() => Some(Self {
                id: id.to_string(),
                is_prompt: true,
                from: turn.params.user.as_deref().map(Into::into),
                to: None,
                text: turn.prompt,
                attachments: AttachmentInfo::of_all(&turn.attachments),
            }),
            // What an owner tells its task has the id of its call.
            InboxItem::Message(message)
                if !message.is_result && RunId::new(id.clone()).is_well_formed() =>
            {
                Some(Self {
                    id: id.to_string(),
                    is_prompt: false,
                    from: message.from.as_deref().map(Into::into),
                    to: message.to.invocation().map(|reader| reader.to_string()),
                    text: message.text,
                    attachments: AttachmentInfo::of_all(&message.attachments),
                })
            }
            _ => None,
        }
    }
}

impl Threads {
    /// The messages that are stored in a thread and that no agent has read yet, oldest first.
    pub async fn unread(&self, thread: &str) -> Result<Vec<UnreadMessage>, Error> {
        let items = inbox::read(&*self.store, thread).await?.into_iter();
        Ok(items
            .filter_map(|(id, item)| UnreadMessage::of(&id, item))
            .collect())
    }

    /// Takes back an [unread](Self::unread) steering message, which the next run would read. A queued
    /// prompt is [cancelled](crate::Thread::cancel_run) instead.
    pub async fn discard_message(&self, thread: &str, message: &str) -> Result<(), Error> {
        let threads = self.clone();
        let thread_id = thread.to_owned();
        let id = InboxId::new(message);
        self.change(thread, |claim| async move {
            let unread = threads.unread(&thread_id).await?;
            if !unread
                .iter()
                .any(|it| it.id == id.as_str() && !it.is_prompt)
            {
                let id = excerpt(id.as_str(), 256);
                return Err(Error::NotFound(format!(
                    "there is no unread steering message `{id}`"
                )));
            }
            let commit = Commit {
                discarded: vec![id],
                ..Commit::default()
            };
            Ok((commit, claim.status))
        })
        .await
    }
}
