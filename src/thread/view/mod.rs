//! Where a thread stands: the fold of its committed records and of its inbox.
//!
//! The view holds no transcript. That is private to the agent that has the conversation.

mod waits;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::inbox::Inbox;
use super::rules::Rules;
use super::runs::Runs;
use super::tree::{PendingCleanup, Tree};
use crate::Source;
use crate::id::{InboxId, InvocationId, LogId, RunId, TaskId, WaitId};
use crate::store::ThreadStatus;
use crate::turn::{
    CallCommand, CallResult, Ending, Envelope, InboxItem, InboxMessage, LearnedWindow, Record,
    Resolution, TurnRequest,
};

#[derive(Debug, Default)]
pub(crate) struct ThreadView {
    position: u64,
    owner: Option<Arc<str>>,
    user: Option<Arc<str>>,
    is_parked: bool,
    /// How often the work has been taken up after a crash since a call last succeeded.
    recoveries: u32,
    runs: Runs,
    /// The background tasks whose results the owner has not read.
    tasks: IndexMap<TaskId, TaskStatus>,
    tree: Tree,
    /// The resolutions that agents have applied.
    resolutions: HashMap<WaitId, Resolution>,
    /// The signals that waits have taken. Old ones are here only once they are looked up.
    taken_signals: HashSet<InboxId>,
    /// The messages that owners have read.
    read: HashSet<InboxId>,
    /// What overflows have shown of the models, which every agent of the thread goes by.
    windows: Vec<LearnedWindow>,
    inbox: Inbox,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskStatus {
    Open,
    /// Its run was cancelled, which it must not outlive.
    Orphaned,
    Ended,
}

/// The fold.
impl ThreadView {
    /// Folds in the next committed record. Those of finished runs' subagents may be left out.
    pub(crate) fn apply(&mut self, envelope: &Envelope) {
        self.position = envelope.position;
        self.tree.apply(envelope);
        if let Some(item) = envelope.record.consumes() {
            self.inbox.remove(&item);
        }
        match envelope.log.invocation() {
            None => self.apply_to_main(envelope),
            Some(invocation) => self.apply_to_other(&invocation, envelope),
        }
        match &envelope.record {
            Record::Recovered => self.recoveries = self.recoveries.saturating_add(1),
            Record::CallFinished {
                result: CallResult {
                    is_error: false, ..
                },
                ..
            }
            | Record::StepFinished {
                result: CallResult {
                    is_error: false, ..
                },
                ..
            }
            | Record::Ended { .. }
            | Record::Parked => self.recoveries = 0,
            Record::Overflowed { window, .. } => {
                self.windows
                    .retain(|old| (&old.model, &old.agent) != (&window.model, &window.agent));
                self.windows.push(window.clone());
            }
            Record::Resolved { wait, resolution } => {
                self.resolutions
                    .insert(wait.clone(), (**resolution).clone());
            }
            _ => {}
        }
    }

    /// The cleanups that are due once `envelope`, the next record, is committed.
    pub(crate) fn cleanups_due(&self, envelope: &Envelope) -> Vec<PendingCleanup> {
        self.tree.cleanups_due(envelope)
    }

    fn apply_to_main(&mut self, envelope: &Envelope) {
        self.is_parked = matches!(envelope.record, Record::Parked);
        match &envelope.record {
            Record::Opened {
                id, agent, params, ..
            } => {
                let params = params.clone().unwrap_or_default();
                self.owner = Some(agent.clone());
                self.windows.retain(|window| !window.is_guess);
                if let Some(user) = params.thread_user() {
                    self.user = Some(user.clone());
                }
                let has_tasks = |run: &RunId| self.tasks.keys().any(|task| task.run() == *run);
                self.runs.begin(id.run(), params, has_tasks);
            }
            Record::Reassigned { to } => self.owner = Some(to.clone()),
            Record::Transferred { to, .. } => {
                self.owner = Some(to.clone());
                if let Some(run) = self.runs.latest() {
                    self.tree.close(&run.clone().into());
                }
            }
            Record::TaskStarted { task, .. } => {
                self.tasks.insert(task.clone(), TaskStatus::Open);
            }
            Record::Delivered { item, .. } => {
                self.tasks.shift_remove(item.as_str());
                self.read.insert(item.clone());
            }
            Record::Resumed | Record::Reopened => self.runs.resume(),
            Record::Paused => self.runs.rest(envelope.position, None),
            Record::Ended { id, ending } => {
                self.runs.rest(envelope.position, Some(ending));
                if *ending == Ending::Cancelled {
                    self.orphan_tasks(&id.run());
                }
            }
            _ => {}
        }
        if let Some(run) = self.runs.latest().cloned() {
            self.update_ledger(&run, envelope);
        }
    }

    fn apply_to_other(&mut self, invocation: &InvocationId, envelope: &Envelope) {
        match &envelope.record {
            Record::SignalTaken { .. } => self.note_departure(&envelope.record),
            Record::Abandoned { ending, .. } if invocation.is_owner() => {
                self.note_departure(&envelope.record);
                // A follower may not have seen yet what the turn has become in the inbox.
                if matches!(ending, Ending::Merged(into) if self.runs.open() == Some(into)) {
                    self.runs.resume();
                }
            }
            Record::Abandoned { .. } | Record::Ended { .. } => self.end_task(&envelope.log),
            _ => {}
        }
        self.update_ledger(&invocation.run(), envelope);
    }

    fn update_ledger(&mut self, run: &RunId, envelope: &Envelope) {
        let Some(ledger) = self.runs.ledger_mut(run) else {
            return;
        };
        ledger.note_failure(envelope);
        ledger.worked_ms = ledger.worked_ms.max(envelope.worked);
        match &envelope.record {
            Record::Replied { message, usage, .. } => {
                ledger
                    .spending
                    .charge(message.author().unwrap_or_default(), *usage);
            }
            Record::Consulted(expense) => ledger.spending.charge(&expense.by, expense.usage),
            Record::Resolved { resolution, .. }
                if ledger.params.kept_after_wait && !resolution.from_asker =>
            {
                ledger.params.throwaway = false;
            }
            _ => {}
        }
    }

    fn orphan_tasks(&mut self, run: &RunId) {
        for (task, status) in &mut self.tasks {
            if *status == TaskStatus::Open && task.run() == *run {
                *status = TaskStatus::Orphaned;
            }
        }
    }

    fn end_task(&mut self, log: &LogId) {
        if let Some(status) = self.tasks.get_mut(log.as_str()) {
            *status = TaskStatus::Ended;
        }
    }

    /// Steps over a record of a subagent or task that cannot be read. It fails the agent that needs
    /// it, and must not keep the run from being closed.
    pub(crate) fn skip_damaged(&mut self, position: u64, log: &LogId) {
        self.position = position;
        self.end_task(log);
    }

    /// Notes that a queued turn was ended before it began, or that a signal was taken.
    pub(crate) fn note_departure(&mut self, record: &Record) {
        match record {
            Record::Abandoned { id, ending } => {
                let run = id.run();
                if self.inbox.turns.shift_remove(&run).is_some() {
                    self.inbox.repeats.push(run.clone().into());
                }
                self.runs.drop_turn(run, ending.clone());
            }
            Record::SignalTaken { signal } => {
                if self.inbox.signals.shift_remove(signal).is_some() {
                    self.inbox.repeats.push(signal.clone());
                }
                self.taken_signals.insert(signal.clone());
            }
            _ => {}
        }
    }

    /// Notes an item that is in the stored inbox.
    pub(crate) fn receive(&mut self, id: InboxId, item: InboxItem) {
        let is_repeat = match item {
            InboxItem::Ask(_) => self.runs.has_left_queue(&RunId::new(id.clone())),
            InboxItem::Signal(_) => self.taken_signals.contains(&id),
            _ => false,
        };
        if is_repeat {
            self.inbox.repeats.push(id);
        } else {
            self.inbox.insert(id, item);
        }
    }

    pub(crate) fn discard(&mut self, id: &InboxId) {
        self.inbox.remove(id);
    }

    pub(crate) fn clear_inbox(&mut self) {
        self.inbox = Inbox::default();
    }
}

/// The thread as a whole.
impl ThreadView {
    /// The position of the last record.
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn owner(&self) -> Option<&Arc<str>> {
        self.owner.as_ref()
    }

    /// The user whose thread it is.
    pub(super) fn user(&self) -> Option<&Arc<str>> {
        self.user.as_ref()
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.is_parked
    }

    pub(crate) fn recoveries(&self) -> u32 {
        self.recoveries
    }

    /// The window that overflows have shown for `agent` on `model`, which now gives `stated` as its
    /// own.
    pub(crate) fn learned_window(
        &self,
        agent: &str,
        model: &str,
        stated: Option<u64>,
    ) -> Option<u64> {
        let holds = |window: &&LearnedWindow| {
            window.model == model
                && window.agent.as_deref().is_none_or(|only| only == agent)
                && stated <= window.stated
        };
        self.windows.iter().filter(holds).map(|it| it.tokens).min()
    }

    pub(crate) fn runs(&self) -> &Runs {
        &self.runs
    }

    pub(super) fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    /// The turns that have not begun, in order.
    pub(crate) fn queue(&self) -> &IndexMap<RunId, TurnRequest> {
        &self.inbox.turns
    }

    /// Whether `run` is queued or ever was, or has begun.
    pub(crate) fn knows(&self, run: &RunId) -> bool {
        self.runs.has_left_queue(run) || self.queue().contains_key(run)
    }

    pub(super) fn task(&self, task: &TaskId) -> Option<TaskStatus> {
        self.tasks.get(task).copied()
    }

    pub(crate) fn open_tasks(&self) -> impl Iterator<Item = &TaskId> {
        let open = self
            .tasks
            .iter()
            .filter(|(_, status)| **status != TaskStatus::Ended);
        open.map(|(task, _)| task)
    }

    pub(crate) fn has_task_ended(&self, task: &TaskId) -> bool {
        self.task(task) == Some(TaskStatus::Ended)
    }

    /// Whether a cancel of `run` would change anything.
    pub(crate) fn is_live(&self, run: &RunId) -> bool {
        self.queue().contains_key(run)
            || self.runs.open() == Some(run)
            || self.open_tasks().any(|task| task.run() == *run)
    }

    pub(super) fn is_cancelled(&self, run: &RunId) -> bool {
        self.inbox.cancels.values().any(|runs| runs.contains(run))
    }

    /// Whether `id` is the open run or an open task, or lies within one.
    pub(super) fn is_open(&self, id: &InvocationId) -> bool {
        match id.task() {
            Some(task) => self
                .task(&task)
                .is_some_and(|status| status != TaskStatus::Ended),
            None => self
                .runs
                .open()
                .is_some_and(|run| id.is_within(&run.clone().into())),
        }
    }

    /// Whether something has begun and could go on now.
    pub(super) fn is_interrupted(&self) -> bool {
        let run = self.runs.open().cloned().map(InvocationId::from);
        let tasks = self.open_tasks().cloned().map(InvocationId::from);
        tasks.chain(run).any(|root| !self.only_waits(&root))
    }

    /// The status to list the thread under while nobody holds it.
    pub(crate) fn status(&self, rules: &dyn Rules) -> ThreadStatus {
        let has_queue = !self.queue().is_empty();
        // Only an interrupted thread is offered to a node.
        if rules.is_clustered() && has_queue && !self.holds_queue() {
            ThreadStatus::Interrupted
        } else if self.is_parked && (self.runs.open().is_some() || self.is_interrupted()) {
            ThreadStatus::Parked
        } else if self.is_interrupted() {
            ThreadStatus::Interrupted
        } else if self.runs.open().is_some() {
            ThreadStatus::Waiting
        } else if has_queue {
            ThreadStatus::Interrupted
        } else if self.open_tasks().next().is_some() {
            ThreadStatus::Waiting
        } else if self.runs.has_failed() {
            ThreadStatus::Failed
        } else {
            ThreadStatus::Idle
        }
    }

    /// The items in the inbox that nothing will ever apply.
    pub(super) fn stale_items(&self, is_live: impl Fn(&RunId) -> bool) -> Vec<InboxId> {
        let mut stale = self.inbox.repeats.clone();
        for (id, message) in &self.inbox.messages {
            let is_stale = match message.to.invocation() {
                Some(reader) => !self.is_open(&reader),
                None => self.read.contains(id),
            };
            stale.extend(is_stale.then(|| id.clone()));
        }
        for (id, (call, command)) in &self.inbox.commands {
            stale.extend((!self.applies(call, command)).then(|| id.clone()));
        }
        for (id, runs) in &self.inbox.cancels {
            stale.extend((!runs.iter().any(&is_live)).then(|| id.clone()));
        }
        stale
    }
}

/// The agents in it, and what the inbox has for them.
impl ThreadView {
    /// The place of a subagent or task that has not ended.
    pub(crate) fn source(&self, agent: &InvocationId) -> Option<&Arc<Source>> {
        self.tree.source(agent)
    }

    /// The messages that wait for the agent with this log.
    pub(crate) fn messages_for(
        &self,
        log: &LogId,
    ) -> impl Iterator<Item = (&InboxId, &InboxMessage)> {
        self.inbox
            .messages
            .iter()
            .filter(move |(_, message)| message.to == *log)
    }

    /// Whether the message with this id is in the inbox, or an owner has read it.
    pub(super) fn knows_message(&self, id: &InboxId) -> bool {
        self.inbox.messages.contains_key(id) || self.read.contains(id)
    }

    /// The resolutions and cancels that `root` or an agent below it has yet to apply.
    pub(crate) fn commands_within(
        &self,
        root: &InvocationId,
    ) -> impl Iterator<Item = (&InboxId, &InvocationId, &CallCommand)> {
        let commands = self
            .inbox
            .commands
            .iter()
            .map(|(id, (call, command))| (id, call, command));
        commands
            .filter(move |(_, call, command)| call.is_within(root) && self.applies(call, command))
    }

    fn applies(&self, call: &InvocationId, command: &CallCommand) -> bool {
        match command {
            CallCommand::Resolve(_) => self.tree.wait(call.as_str()).is_some(),
            CallCommand::Cancel => self.is_open(call),
        }
    }
}
