//! What waits in a thread's inbox, sorted by kind. Each kind is in the order of its arrival.

use indexmap::IndexMap;

use crate::id::{InboxId, InvocationId, RunId};
use crate::turn::{CallCommand, InboxItem, InboxMessage, InboxSignal, TurnRequest};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    pub(super) turns: IndexMap<RunId, TurnRequest>,
    /// Steering messages and the results of tasks.
    pub(super) messages: IndexMap<InboxId, InboxMessage>,
    /// Resolutions and cancels, each with the wait or call that it concerns.
    pub(super) commands: IndexMap<InboxId, (InvocationId, CallCommand)>,
    pub(super) signals: IndexMap<InboxId, InboxSignal>,
    /// Cancels of whole runs.
    pub(super) cancels: IndexMap<InboxId, Vec<RunId>>,
    /// Turns and signals that were sent again under their keys, after they had left the inbox.
    pub(super) repeats: Vec<InboxId>,
}

impl Inbox {
    /// Adds an item, unless one with its id is there. The store does the same.
    pub(super) fn insert(&mut self, id: InboxId, item: InboxItem) {
        match item {
            InboxItem::Ask(turn) => {
                self.turns.entry(RunId::new(id)).or_insert(turn);
            }
            InboxItem::Message(message) => {
                self.messages.entry(id).or_insert(message);
            }
            InboxItem::Resolution(resolution) => {
                let call = InvocationId::new(id.clone());
                self.commands
                    .entry(id)
                    .or_insert((call, CallCommand::Resolve(resolution)));
            }
            InboxItem::Signal(signal) => {
                self.signals.entry(id).or_insert(signal);
            }
            InboxItem::CancelCall(call) => {
                self.commands
                    .entry(id)
                    .or_insert((call, CallCommand::Cancel));
            }
            InboxItem::Cancel(runs) => {
                self.cancels.entry(id).or_insert(runs);
            }
        }
    }

    pub(super) fn remove(&mut self, id: &InboxId) {
        self.turns.shift_remove(id.as_str());
        self.messages.shift_remove(id);
        self.commands.shift_remove(id);
        self.signals.shift_remove(id);
        self.cancels.shift_remove(id);
        self.repeats.retain(|repeat| repeat != id);
    }
}
