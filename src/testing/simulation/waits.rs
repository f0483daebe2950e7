//! The oracle's account of waits: which are open, what was sent for them, and what came of that.
//!
//! Each answer, decision and signal of the simulation has a sender whose name no other has, and so
//! can be followed from its caller through the inbox to its record.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tokio::time::Instant;

use super::clocks::Clocks;
use super::{Broken, Invariant, WaitReport};
use crate::id::{InboxId, InvocationId, LogId, RunId, TaskId, WaitId};
use crate::turn::{Ending, InboxItem, OpenedWait, Origin, Record, Resolution, Subject, Verdict};

#[derive(Default)]
pub(super) struct Waits {
    pub(super) report: WaitReport,
    open: BTreeMap<InvocationId, OpenWait>,
    /// The resolution that each wait's agent has applied.
    resolved: HashMap<WaitId, Resolution>,
    /// The first resolution that the inbox has taken for each wait, unless that was then cancelled.
    stored: HashMap<WaitId, Resolution>,
    /// The senders whose resolutions were in the inbox when their waits were cancelled.
    overtaken: HashSet<String>,
    /// The runs whose cancels the inbox has taken. An answer that is on its way in ends with them.
    cancelled_runs: HashSet<RunId>,
    /// The signals that the inbox has taken, by their senders.
    signals: BTreeMap<String, StoredSignal>,
    taken_signals: HashMap<InboxId, WaitId>,
    /// The messages that the inbox has taken and no agent has read.
    unread: BTreeSet<InboxId>,
    read: HashSet<InboxId>,
    /// The turns that have begun a run or become a part of one.
    used_turns: HashSet<RunId>,
    /// The tasks whose results are to start a turn, which has not begun and was not cancelled.
    waking_tasks: BTreeSet<TaskId>,
}

struct OpenWait {
    opened: OpenedWait,
    log: LogId,
    since: Instant,
}

struct StoredSignal {
    id: InboxId,
    /// Whether nothing waited for it when it came.
    is_early: bool,
}

/// What the runtime does.
impl Waits {
    /// The inbox has taken `item` from a process on `node`, and had none with its id.
    pub(super) fn stored(
        &mut self,
        id: InboxId,
        item: InboxItem,
        node: usize,
        clocks: &Clocks,
    ) -> Result<(), Broken> {
        tracing::trace!(parent: None, node, %id, ?item, "inbox");
        match item {
            InboxItem::Resolution(resolution) => {
                let Some(wait) = self.open.get(id.as_str()) else {
                    // A follower's view may be behind, and the holder discards what comes too late.
                    return Ok(());
                };
                let latest = *clocks.shown(node, wait.since).end();
                if resolution.verdict == Verdict::Due && !wait.opened.is_due(latest) {
                    let due = wait.opened.due;
                    let detail = format!("`{id}` is due at {due:?}, and fired by {latest}");
                    return Err((Invariant::NoTimerEarly, detail));
                }
                self.stored.insert(wait.opened.id.clone(), *resolution);
            }
            InboxItem::Signal(signal) => {
                let is_awaited = self.open.values().any(|wait| {
                    matches!(&wait.opened.subject, Subject::Signal { name, .. } if *name == signal.name)
                });
                let is_early = !is_awaited;
                if let Some(sender) = signal.by {
                    let stored = StoredSignal { id, is_early };
                    self.signals.entry(sender).or_insert(stored);
                }
            }
            InboxItem::Message(message) if message.to.is_main() && !self.read.contains(&id) => {
                self.unread.insert(id);
            }
            InboxItem::Ask(turn) if turn.replaces => self.waking_tasks.clear(),
            InboxItem::Ask(turn) => {
                let is_unread = |task: &TaskId| !self.read.contains(task.as_str());
                self.waking_tasks.extend(turn.for_task.filter(is_unread));
            }
            InboxItem::Cancel(runs) => self.cancelled_runs.extend(runs),
            InboxItem::Message(_) | InboxItem::CancelCall(_) => {}
        }
        Ok(())
    }

    pub(super) fn fold(&mut self, log: &LogId, record: &Record) -> Result<(), Broken> {
        match record {
            Record::WaitOpened(opened) => self.open(log, opened)?,
            Record::Resolved { wait, resolution } => self.resolve(wait, resolution)?,
            Record::Delivered { item, .. } => {
                self.unread.remove(item);
                self.read.insert(item.clone());
                self.waking_tasks.remove(item.as_str());
            }
            Record::Opened {
                id,
                params: Some(params),
                ..
            } => {
                self.use_turn(id.run())?;
                self.report.task_turns += u64::from(params.task_turns > 0);
            }
            Record::Abandoned {
                id,
                ending: Ending::Merged(_),
            } => self.merge(id.run())?,
            Record::StepDropped { step } => {
                let taker = step.wait(1);
                if let Some(signal) = self.resolved.get(&taker).and_then(Resolution::signal) {
                    let detail = format!("`{taker}` took the signal `{signal}`, and lost its race");
                    return Err((Invariant::NoAnswerLost, detail));
                }
            }
            _ => {}
        }
        if let Record::Opened { id, .. } | Record::Abandoned { id, .. } = record {
            self.waking_tasks
                .retain(|task| task.next_run().as_str() != id.as_str());
        }
        match record.closes() {
            Some(closed) => self.close(&closed, record),
            None => Ok(()),
        }
    }

    fn open(&mut self, log: &LogId, opened: &OpenedWait) -> Result<(), Broken> {
        if self.resolved.contains_key(&opened.id) {
            let detail = format!("`{}` is opened again after its resolution", opened.id);
            return Err((Invariant::WaitsEndOnce, detail));
        }
        let wait = OpenWait {
            opened: opened.clone(),
            log: log.clone(),
            since: Instant::now(),
        };
        self.open.entry(opened.id.clone().into()).or_insert(wait);
        Ok(())
    }

    fn resolve(&mut self, id: &WaitId, resolution: &Resolution) -> Result<(), Broken> {
        let Some(wait) = self.open.remove(id.as_str()) else {
            let detail = format!("`{id}` is resolved, but is not open");
            return Err((Invariant::WaitsEndOnce, detail));
        };
        if let Some(first) = self.stored.get(id).filter(|it| !it.repeats(resolution)) {
            let detail = format!("`{id}` ends with {resolution:?}, but {first:?} came first");
            return Err((Invariant::WaitsEndOnce, detail));
        }
        if let Some(signal) = resolution.signal()
            && let Some(other) = self.taken_signals.insert(signal.clone(), id.clone())
        {
            let detail = format!("both `{other}` and `{id}` took the signal `{signal}`");
            return Err((Invariant::SignalsTakenOnce, detail));
        }
        self.count(&wait, resolution);
        self.resolved.insert(id.clone(), resolution.clone());
        Ok(())
    }

    /// A turn has become an answer or a message, which must be stored by now.
    fn merge(&mut self, turn: RunId) -> Result<(), Broken> {
        let origin = Some(Origin::Turn(turn.clone()));
        let message = InboxId::message_of(&turn);
        let is_stored = self.stored.values().any(|it| it.origin == origin)
            || self.overtaken.contains(turn.as_str())
            || self.unread.contains(&message)
            || self.read.contains(&message);
        if !is_stored {
            let detail = format!("the message `{turn}` left the queue, and reached no agent");
            return Err((Invariant::NoAnswerLost, detail));
        }
        self.use_turn(turn)
    }

    fn use_turn(&mut self, turn: RunId) -> Result<(), Broken> {
        if self.used_turns.insert(turn.clone()) {
            return Ok(());
        }
        let detail = format!("the message `{turn}` is used twice");
        Err((Invariant::SignalsTakenOnce, detail))
    }

    /// Ends the waits within `closed`, which only a cancel or a failure may leave unresolved.
    fn close(&mut self, closed: &InvocationId, record: &Record) -> Result<(), Broken> {
        let has_succeeded = match record {
            Record::CallFinished { result, .. } | Record::StepFinished { result, .. } => {
                !result.is_error
            }
            Record::Ended { ending, .. } => *ending == Ending::Answered,
            _ => false,
        };
        for (id, wait) in self.open.extract_if(.., |id, _| id.is_within(closed)) {
            // A tool may defer its call and give a result after all, and a workflow's code may
            // return while it waits.
            let is_deferred = matches!(wait.opened.subject, Subject::Tool { .. });
            let is_left_by_code = matches!(record, Record::Ended { .. })
                && std::iter::successors(Some(id.clone()), InvocationId::parent)
                    .take_while(|above| above != closed)
                    .any(|above| above.as_call().is_step());
            if has_succeeded && !is_deferred && !is_left_by_code {
                let detail = format!("`{closed}` has succeeded, but `{id}` was never resolved");
                return Err((Invariant::WaitsEndOnce, detail));
            }
            let resolution = self.stored.remove(&wait.opened.id);
            self.overtaken.extend(resolution.and_then(sender_of));
            self.report.cancelled += 1;
            self.report.lost_races += u64::from(matches!(record, Record::StepDropped { .. }));
        }
        Ok(())
    }

    fn count(&mut self, wait: &OpenWait, resolution: &Resolution) {
        let report = &mut self.report;
        let OpenedWait { id, subject, .. } = &wait.opened;
        *match subject {
            Subject::Approval { .. } => &mut report.approvals,
            Subject::Question(_) => &mut report.questions,
            Subject::Timer {} => &mut report.timers,
            Subject::Signal { .. } => &mut report.signals,
            Subject::Tool { .. } => &mut report.deferred_calls,
        } += 1;
        *match InvocationId::from(id.clone()).task() {
            Some(_) => &mut report.of_tasks,
            None if wait.log.is_main() => &mut report.of_owners,
            None => &mut report.of_subagents,
        } += 1;
        report.of_workflows += u64::from(id.call().is_step());
        match (&resolution.verdict, &resolution.origin) {
            (Verdict::Due, _) => report.expired += u64::from(*subject != Subject::Timer {}),
            (Verdict::Woken, _) => report.woken += 1,
            (_, Some(Origin::Turn(_))) => report.answered_by_message += 1,
            (_, Some(Origin::Signal(id))) => {
                let is_early = self.signals.values().any(|it| it.id == *id && it.is_early);
                report.early_signals += u64::from(is_early);
            }
            (_, Some(Origin::Keyed(_)) | None) => {}
        }
    }
}

/// What callers are told.
impl Waits {
    /// `sender` was told that its answer or decision for `wait` is accepted.
    pub(super) fn answer_accepted(&self, wait: &str, sender: &str) -> Result<(), Broken> {
        let standing = self.resolved.get(wait).or(self.stored.get(wait));
        let is_kept = match standing {
            Some(standing) => standing.by.as_deref() == Some(sender),
            // Its wait was cancelled, perhaps before the follower that took it could know.
            None => !self.open.contains_key(wait),
        };
        let is_cancelled = self.cancelled_runs.contains(&InvocationId::new(wait).run());
        if is_kept || is_cancelled || self.overtaken.contains(sender) {
            return Ok(());
        }
        let detail = format!("{sender} was accepted for `{wait}`, which has {standing:?}");
        Err((Invariant::NoAnswerLost, detail))
    }

    /// `sender` was told that its signal is accepted.
    pub(super) fn signal_accepted(&self, sender: &str) -> Result<(), Broken> {
        if self.signals.contains_key(sender) {
            return Ok(());
        }
        let detail = format!("the signal of {sender} was accepted before it was stored");
        Err((Invariant::NoAnswerLost, detail))
    }

    /// The thread is idle, and these items are left in its inbox.
    pub(super) fn came_to_rest(&self, inbox: &HashSet<InboxId>) -> Result<(), Broken> {
        if let Some(wait) = self.open.keys().next() {
            let detail = format!("the thread is idle, but `{wait}` was never resolved");
            return Err((Invariant::WaitsEndOnce, detail));
        }
        let signals = self.signals.values().map(|signal| &signal.id);
        let untaken = signals.filter(|id| !self.taken_signals.contains_key(*id));
        if let Some(lost) = untaken.chain(&self.unread).find(|id| !inbox.contains(*id)) {
            let detail = format!("the signal or message `{lost}` was neither taken nor kept");
            return Err((Invariant::NoAnswerLost, detail));
        }
        if let Some(task) = self.waking_tasks.first() {
            let detail = format!("the result of `{task}` was not read, and started no turn");
            return Err((Invariant::NoAnswerLost, detail));
        }
        Ok(())
    }

    /// Whether `wait` is open and has no resolution in the inbox.
    pub(super) fn is_pending(&self, wait: &str) -> bool {
        self.open.contains_key(wait) && !self.stored.contains_key(wait)
    }

    pub(super) fn has_deadlines(&self) -> bool {
        self.open.values().any(|wait| wait.opened.due.is_some())
    }
}

/// The turn that `resolution` was made from, or else who sent it.
fn sender_of(resolution: Resolution) -> Option<String> {
    match resolution.origin {
        Some(Origin::Turn(turn)) => Some(turn.to_string()),
        Some(Origin::Signal(_) | Origin::Keyed(_)) | None => resolution.by,
    }
}
