//! Which attachments of a request a model must be sent, and which it may be told about instead.

use super::request::Request;
use crate::{Attachment, Role};

/// How much a call depends on the attachments of one message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Importance {
    /// The user sent them in this turn. Without them the call fails.
    Required,
    /// The user sent them in this turn, but another agent has read them and handed off. A model
    /// that is known to accept none is called without them.
    HandedOver,
    /// The newest of those from an earlier turn or from a tool. They are left out if a server
    /// refuses them, so that they cannot make the thread unusable.
    Latest,
    /// All others from an earlier turn or from a tool. They are left out first.
    Older,
}

/// The importance of the attachments of each message of `request`.
pub(super) fn importance(request: &Request) -> Vec<Importance> {
    let mut result = vec![Importance::Older; request.messages.len()];
    // The user may have sent the same file before. Only its last copy is this turn's.
    let mut unseen: Vec<_> = request.turn_attachments().map(|file| &file.hash).collect();
    let mut is_handed_over = false;
    let mut has_latest = false;
    for (at, message) in request.messages.iter().enumerate().rev() {
        if message.role() == Role::Assistant {
            is_handed_over |= message
                .author()
                .is_some_and(|author| author != &*request.agent);
        }
        if message.attachments().next().is_none() {
            continue;
        }
        let is_last = at + 1 == request.messages.len();
        let is_of_this_turn = message
            .attachments()
            .any(|file| unseen.contains(&&file.hash));
        if message.role() == Role::User && (is_last || is_of_this_turn) {
            unseen.retain(|hash| message.attachments().all(|file| file.hash != **hash));
            result[at] = if is_handed_over {
                Importance::HandedOver
            } else {
                Importance::Required
            };
        } else if !has_latest {
            has_latest = true;
            result[at] = Importance::Latest;
        }
    }
    result
}

/// What a model reads in place of a file that is left out.
pub(super) fn placeholder(file: &Attachment) -> String {
    format!(
        "{} If your answer depends on what it holds, say that you could not read it.",
        file.apology()
    )
}
