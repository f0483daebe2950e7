//! What a thread's agents wait for, and what in its inbox ends those waits.

use std::collections::HashSet;

use super::ThreadView;
use crate::id::{InboxId, InvocationId, WaitId};
use crate::thread::tree::WaitEntry;
use crate::turn::{CallCommand, InboxMessage, InboxSignal, Resolution, Subject, TurnRequest};

/// Waits and their resolutions. A wait is open until its agent has applied a resolution, and
/// pending until there is one.
impl ThreadView {
    pub(crate) fn open_waits_within(&self, root: &InvocationId) -> impl Iterator<Item = &WaitId> {
        self.tree.waits_within(root).map(|wait| &wait.opened.id)
    }

    fn is_pending(&self, wait: &WaitEntry) -> bool {
        !self.inbox.commands.contains_key(wait.opened.id.as_str())
    }

    pub(crate) fn pending_wait(&self, id: &WaitId) -> Option<&WaitEntry> {
        self.tree
            .wait(id.as_str())
            .filter(|wait| self.is_pending(wait))
    }

    /// Oldest first.
    pub(crate) fn pending_waits(&self) -> Vec<&WaitEntry> {
        let pending = self.tree.waits().filter(|wait| self.is_pending(wait));
        let mut waits: Vec<_> = pending.collect();
        waits.sort_by_key(|wait| wait.position);
        waits
    }

    pub(in crate::thread) fn pending_waits_within(
        &self,
        root: &InvocationId,
    ) -> impl Iterator<Item = &WaitEntry> + use<'_> {
        self.tree
            .waits_within(root)
            .filter(|wait| self.is_pending(wait))
    }

    /// Those of the open run, without those of its background tasks.
    fn pending_in_open_run(&self) -> impl Iterator<Item = &WaitEntry> {
        let open = self.runs.open().into_iter();
        open.flat_map(|run| self.pending_waits_within(&run.clone().into()))
    }

    /// The pending waits that have deadlines, the earliest first.
    pub(in crate::thread) fn deadlines(&self) -> impl Iterator<Item = (u64, &WaitEntry)> {
        self.tree
            .deadlines()
            .filter(|(_, wait)| self.is_pending(wait))
    }

    /// When the thread must be woken, in milliseconds since the Unix epoch.
    pub(crate) fn next_due(&self) -> Option<u64> {
        self.deadlines().next().map(|(due, _)| due)
    }

    /// The first resolution of a wait, which is the one that stands.
    pub(in crate::thread) fn resolution(&self, wait: &WaitId) -> Option<&Resolution> {
        let stored = match self.inbox.commands.get(wait.as_str()) {
            Some((_, CallCommand::Resolve(resolution))) => Some(&**resolution),
            _ => None,
        };
        self.resolutions.get(wait).or(stored)
    }

    /// Whether a resolution with this key is in the inbox, or is known to have been applied.
    pub(in crate::thread) fn knows_key(&self, key: &InboxId) -> bool {
        let mut commands = self.inbox.commands.values();
        self.taken_signals.contains(key)
            || commands.any(|(_, command)| {
                matches!(command, CallCommand::Resolve(stored) if stored.key() == Some(key))
            })
    }

    /// Whether a run, task or subagent has paused, and taking it up would change nothing.
    pub(crate) fn only_waits(&self, root: &InvocationId) -> bool {
        let is_paused = if root.is_owner() {
            self.runs.is_paused(&root.run())
        } else {
            self.tree.is_paused(root)
        };
        let is_ready = |wait| self.is_woken(wait) || self.has_signal_for(wait);
        is_paused
            && self.pending_waits_within(root).next().is_some()
            && self.commands_within(root).next().is_none()
            && !self.is_cancelled(&root.run())
            && !self.pending_waits_within(root).any(is_ready)
    }

    /// The subagents below `root` that only wait, and so need no actor when `root` is resumed.
    pub(crate) fn waiting_within(&self, root: &InvocationId) -> HashSet<InvocationId> {
        self.tree
            .agents_within(root)
            .filter(|agent| self.only_waits(agent))
            .cloned()
            .collect()
    }
}

/// Signals.
impl ThreadView {
    /// Whether the signal with this id is in the inbox, or is known to have been taken.
    pub(crate) fn knows_signal(&self, id: &InboxId) -> bool {
        self.inbox.signals.contains_key(id) || self.taken_signals.contains(id)
    }

    /// The signals that no wait has been given, oldest first.
    pub(in crate::thread) fn free_signals(&self) -> Vec<(&InboxId, &InboxSignal)> {
        if self.inbox.signals.is_empty() {
            return Vec::new();
        }
        let mut given = HashSet::new();
        for (wait, command) in self.inbox.commands.values() {
            // A wait that has lost a race gives its signal back.
            if let CallCommand::Resolve(resolution) = command
                && self.applies(wait, command)
            {
                given.extend(resolution.signal());
            }
        }
        let signals = self.inbox.signals.iter();
        signals.filter(|(id, _)| !given.contains(id)).collect()
    }

    fn has_signal_for(&self, wait: &WaitEntry) -> bool {
        let mut kept = self.inbox.signals.values();
        kept.any(|signal| wait.takes(signal))
            && self
                .free_signals()
                .iter()
                .any(|(_, signal)| wait.takes(signal))
    }

    /// Which wait is to take which signal. The oldest wait gets the oldest signal that fits it.
    pub(in crate::thread) fn signal_matches(&self) -> Vec<(&WaitEntry, &InboxId, &InboxSignal)> {
        let mut signals = self.free_signals();
        let mut matches = Vec::new();
        if !signals.is_empty() {
            for wait in self.pending_waits() {
                if let Some(at) = signals.iter().position(|(_, signal)| wait.takes(signal)) {
                    let (id, signal) = signals.remove(at);
                    matches.push((wait, id, signal));
                }
            }
        }
        matches
    }

    /// The wait that `signal` would go to, if it were stored now.
    pub(in crate::thread) fn wait_for(&self, signal: &InboxSignal) -> Option<&WaitEntry> {
        let matches = self.signal_matches();
        let matched: HashSet<_> = matches.iter().map(|(wait, ..)| &wait.opened.id).collect();
        let mut waits = self.pending_waits().into_iter();
        waits.find(|wait| wait.takes(signal) && !matched.contains(&wait.opened.id))
    }
}

/// What waits mean for a new message.
impl ThreadView {
    /// Whether a message waits to be read by the model whose own call `wait` is.
    fn is_woken(&self, wait: &WaitEntry) -> bool {
        wait.can_be_woken() && self.messages_for(&wait.log).any(|(_, it)| it.ends_sleep())
    }

    pub(in crate::thread) fn woken_waits(&self) -> impl Iterator<Item = &WaitEntry> {
        let has_messages = self.inbox.messages.values().any(InboxMessage::ends_sleep);
        let waits = has_messages
            .then(|| self.tree.waits())
            .into_iter()
            .flatten();
        waits.filter(|wait| self.is_pending(wait) && self.is_woken(wait))
    }

    /// Whether `turn` can become a part of the open run: it asks for nothing that that lacks.
    fn can_merge(&self, turn: &TurnRequest) -> bool {
        let ledger = self.runs.open().and_then(|run| self.runs.ledger(run));
        let Some(run) = ledger.map(|ledger| &ledger.params) else {
            return false;
        };
        let asked = &turn.params;
        !turn.defers
            && !turn.replaces
            && (asked.user.is_none() || asked.user == run.user.clone().or(self.user.clone()))
            && (asked.output.is_none() || asked.output == run.output)
            && (asked.agent.is_none() || asked.agent == self.owner || asked.agent == run.agent)
    }

    /// The question that `turn` answers: the only one of the open run.
    pub(in crate::thread) fn question_for(
        &self,
        turn: &TurnRequest,
        now: u64,
    ) -> Option<&WaitEntry> {
        let mut questions = self.pending_in_open_run().filter(|wait| {
            matches!(wait.opened.subject, Subject::Question(_)) && !wait.opened.is_due(now)
        });
        let only = questions.next().filter(|_| questions.next().is_none());
        only.filter(|_| self.can_merge(turn))
    }

    /// Whether `turn` is to wake the open run's owner, which waits by a call of its own.
    pub(in crate::thread) fn is_woken_by(&self, turn: &TurnRequest, now: u64) -> bool {
        let is_owners = |wait: &WaitEntry| {
            wait.log.is_main() && wait.can_be_woken() && !wait.opened.is_due(now)
        };
        !self.is_parked && self.pending_in_open_run().any(is_owners) && self.can_merge(turn)
    }

    /// Whether the open run waits for a time or for another system. A parked one gives way.
    pub(in crate::thread) fn is_sleeping(&self) -> bool {
        let is_for_caller = |wait: &WaitEntry| {
            matches!(
                wait.opened.subject,
                Subject::Approval { .. }
                    | Subject::Question(_)
                    | Subject::Tool { client: true, .. }
            )
        };
        !self.is_parked && !self.pending_in_open_run().all(is_for_caller)
    }

    /// The open run's waits for an operator, which not even a turn that replaces others may undo.
    pub(in crate::thread) fn reserved_waits(&self) -> impl Iterator<Item = &WaitEntry> {
        self.pending_in_open_run().filter(|wait| {
            matches!(
                wait.opened.subject,
                Subject::Approval { reserved: true, .. }
            )
        })
    }

    pub(in crate::thread) fn waits_for_operator(&self) -> bool {
        self.reserved_waits().next().is_some()
    }

    /// Whether `turn` must leave the open run alone, and queue until that has ended. A parked run
    /// gives way to all but an answer.
    pub(in crate::thread) fn holds_back(&self, turn: &TurnRequest) -> bool {
        let yields = turn.leaves_run_open() || !turn.replaces && self.is_sleeping();
        self.runs.open().is_some()
            && (yields && !self.is_parked || turn.answers.is_some() || self.waits_for_operator())
    }

    /// Whether the open run holds back all queued turns.
    pub(in crate::thread) fn holds_queue(&self) -> bool {
        self.queue().values().all(|turn| self.holds_back(turn))
    }
}
