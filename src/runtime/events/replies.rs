//! Tracks how much of each unfinished reply one reader has, so that it ends up with each committed
//! reply exactly once, however much of it was streamed.

use std::collections::{BTreeMap, HashSet};

use crate::Source;
use crate::id::InvocationId;
use crate::turn::{Envelope, Record};

#[derive(Default)]
pub(super) struct Replies {
    /// The text that was sent of each reply that is not committed.
    sent: BTreeMap<InvocationId, String>,
    /// Present if the reader has had an earlier connection, which may have brought it the start of
    /// any reply. For these invocations that has been ruled out.
    ruled_out: Option<HashSet<String>>,
}

/// What the reader must be told of a piece of text, or of a record.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Advice {
    /// Send it as it is.
    Send,
    /// Have the reader discard the text that it has, and then send it.
    DiscardFirst,
    /// Send its text only past this many bytes, which the reader has.
    SendFrom(usize),
}

impl Replies {
    pub(super) fn after_reconnection() -> Self {
        Self {
            sent: BTreeMap::new(),
            ruled_out: Some(HashSet::new()),
        }
    }

    /// `text` is a reply as far as it has come, and what is new of it begins at `offset`.
    pub(super) fn on_text(&mut self, source: &Source, text: &str, offset: usize) -> Advice {
        // Text is compared only for a reader that has missed some, which is rare.
        if let Some(sent) = self.sent.get_mut(source.invocation.as_str())
            && offset > 0
            && (sent.len() == offset || text.starts_with(sent.as_str()))
        {
            let advice = Advice::SendFrom(sent.len());
            sent.push_str(&text[sent.len()..]);
            return advice;
        }
        let advice = self.start_over(source);
        self.sent.insert(
            InvocationId::new(source.invocation.as_str()),
            text.to_owned(),
        );
        advice
    }

    pub(super) fn on_record(&mut self, source: &Source, envelope: &Envelope) -> Advice {
        match envelope.record {
            Record::Replied { .. } => match self.sent.get(source.invocation.as_str()) {
                Some(sent)
                    if envelope
                        .reply_text()
                        .is_some_and(|text| text.starts_with(sent)) =>
                {
                    let advice = Advice::SendFrom(sent.len());
                    self.settle(source);
                    advice
                }
                _ => self.start_over(source),
            },
            // A new actor, perhaps on another node, makes the call again.
            Record::Resumed if self.sent.contains_key(source.invocation.as_str()) => {
                self.start_over(source)
            }
            // The events of these end the unfinished text of the agent and of all below it.
            Record::Restarted { .. }
            | Record::Aborted { .. }
            | Record::Abandoned { .. }
            | Record::Ended { .. } => {
                let invocation = InvocationId::new(source.invocation.as_str());
                let root = if invocation.is_owner() {
                    invocation.run().into()
                } else {
                    invocation
                };
                root.remove_subtree(&mut self.sent);
                self.settle(source);
                Advice::Send
            }
            // An agent commits none of these while its model replies.
            Record::Started
            | Record::Corrected { .. }
            | Record::WaitOpened(_)
            | Record::Resolved { .. }
            | Record::CallStarted { .. }
            | Record::CallFinished { .. }
            | Record::StepFinished { .. }
            | Record::Joined { .. }
            | Record::Paused => {
                self.settle(source);
                Advice::Send
            }
            _ => Advice::Send,
        }
    }

    fn start_over(&mut self, source: &Source) -> Advice {
        if self.settle(source) {
            Advice::DiscardFirst
        } else {
            Advice::Send
        }
    }

    /// Notes that the reader has no unfinished text of `source`. Returns whether it may have had.
    pub(super) fn settle(&mut self, source: &Source) -> bool {
        let was_sent = self.sent.remove(source.invocation.as_str()).is_some();
        let was_unknown = self.rule_out_earlier(source);
        was_sent || was_unknown
    }

    /// Notes that the reader has nothing unfinished of `source` from an earlier connection. Returns
    /// whether it may have had.
    pub(super) fn rule_out_earlier(&mut self, source: &Source) -> bool {
        self.ruled_out
            .as_mut()
            .is_some_and(|known| known.insert(source.invocation.clone()))
    }
}
