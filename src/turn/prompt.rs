//! What a model was sent in one call. The serde names are part of the storage format.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::compaction::Size;
use super::stored;
use crate::util::is_zero;
use crate::{Attachment, Message};

/// One request. Its texts are stored once for the thread, as blobs under their hashes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub(crate) instructions: Arc<str>,
    pub(crate) tools: Arc<str>,
    /// The tools that middleware had taken off the offer, as far as the reply needs to know: those
    /// that it calls, or all if it searches for tools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) withheld: Vec<String>,
    /// The messages, if they were not just those of the agent's working context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) messages: Option<Vec<Piece>>,
    /// Left out for a small request, which says little about how the model counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) size: Option<Size>,
    /// How often the provider had to be asked again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) retries: u64,
}

/// A stretch of a request's messages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Piece {
    /// These messages of the working context.
    Usual(usize, usize),
    /// The message in the blob `hash`, with the blobs of its attachments.
    Other {
        hash: Arc<str>,
        #[serde(with = "stored::files", default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<Attachment>,
    },
}

/// A message as a blob holds it.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredMessage(#[serde(with = "stored::message")] pub(crate) Message);

impl Prompt {
    /// The hashes of the blobs that it names, but for attachments.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Arc<str>> {
        let messages = self.others().map(|(hash, _)| hash);
        [&self.instructions, &self.tools]
            .into_iter()
            .chain(messages)
    }

    pub(super) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.others().flat_map(|(_, files)| files)
    }

    fn others(&self) -> impl Iterator<Item = (&Arc<str>, &Vec<Attachment>)> {
        let pieces = self.messages.iter().flatten();
        pieces.filter_map(|piece| match piece {
            Piece::Other { hash, files } => Some((hash, files)),
            Piece::Usual(..) => None,
        })
    }
}

impl Piece {
    /// Describes `sent` in terms of `usual`. `store` makes a piece of each other message.
    pub(crate) fn describe(
        sent: &[Message],
        usual: &[Message],
        mut store: impl FnMut(&Message) -> Self,
    ) -> Vec<Self> {
        let positions: HashMap<_, _> = usual.iter().map(Message::identity).zip(0..).collect();
        let mut pieces = Vec::new();
        for (index, message) in sent.iter().enumerate() {
            // A middleware may have rebuilt a message without changing it.
            let unchanged = || (usual.get(index) == Some(message)).then_some(index);
            let position = positions.get(&message.identity()).copied();
            match (position.or_else(unchanged), pieces.last_mut()) {
                (Some(at), Some(Self::Usual(_, end))) if *end == at => *end += 1,
                (Some(at), _) => pieces.push(Self::Usual(at, at + 1)),
                (None, _) => pieces.push(store(message)),
            }
        }
        pieces
    }
}
