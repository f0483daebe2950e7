//! Where a thread stands that another node holds, as far as its journal and its inbox tell.

use super::inbox;
use crate::runtime::journal::{MAIN, retry_store};
use crate::runtime::threads::Reader;
use crate::runtime::untyped::{Id, is_within, run_of};
use crate::turn::{Conversation, Decision, InboxItem, RunParams};
use crate::{Event, Store, StoreError};

#[derive(Default)]
pub(super) struct View {
    pub(super) journal: Reader,
    inbox: Vec<(Id, InboxItem)>,
}

impl View {
    /// Gives the events that are new. The inbox is read first, so a letter that has left it is in
    /// the journal.
    pub(super) async fn refresh(
        &mut self,
        store: &dyn Store,
        thread: &str,
    ) -> Result<Vec<Event>, StoreError> {
        self.inbox = inbox::decode(thread, retry_store(|| store.inbox(thread)).await?)?;
        self.journal.read_on(store, thread, 0).await
    }

    pub(super) fn conversation(&self) -> &Conversation {
        self.journal.main()
    }

    pub(super) fn open_run(&self) -> Option<&Id> {
        self.conversation()
            .turn_id()
            .map(AsRef::as_ref)
            .filter(|_| self.conversation().is_open())
    }

    fn queued(&self) -> impl Iterator<Item = &Id> {
        let asks = self
            .inbox
            .iter()
            .filter(|(_, letter)| matches!(letter, InboxItem::Ask(_)));
        asks.map(|(run, _)| run)
            .filter(|run| !self.has_left_queue(run))
    }

    fn has_left_queue(&self, run: &str) -> bool {
        self.journal.has_begun(run)
            || self
                .journal
                .log(run)
                .is_some_and(|log| log.abandoned().is_some())
    }

    fn open_tasks(&self) -> impl Iterator<Item = &Id> {
        let has_ended = |task: &str| {
            self.journal
                .log(task)
                .is_some_and(|log| log.final_result().is_some())
        };
        self.conversation()
            .tasks()
            .keys()
            .filter(move |task| !has_ended(task))
            .map(AsRef::as_ref)
    }

    pub(super) fn knows(&self, run: &Id) -> bool {
        run_of(run) == &**run && self.has_left_queue(run)
            || self.queued().any(|queued| queued == run)
    }

    pub(super) fn latest_run(&self) -> Option<Id> {
        self.open_run()
            .or_else(|| self.queued().next())
            .or(self.conversation().turn_id().map(AsRef::as_ref))
            .cloned()
    }

    /// The runs that a cancel would change.
    pub(super) fn live_runs(&self) -> impl Iterator<Item = &str> {
        self.queued()
            .chain(self.open_run())
            .chain(self.open_tasks())
            .map(|id| run_of(id))
    }

    /// The log of the open run or task that `id` is, or lies within.
    pub(super) fn host_of(&self, id: &str) -> Option<Id> {
        let is_in_run = self.open_run().is_some_and(|run| is_within(id, run));
        if is_in_run {
            Some(MAIN.into())
        } else {
            self.open_tasks().find(|task| is_within(id, task)).cloned()
        }
    }

    pub(super) fn origin_of(&self, id: &str) -> RunParams {
        let task = self
            .conversation()
            .tasks()
            .values()
            .find(|task| is_within(id, &task.id));
        task.map(|task| &task.params)
            .or(self.conversation().params())
            .cloned()
            .unwrap_or_default()
    }

    /// Whether the open run or task with this log has paused, and no letter is about to change
    /// that.
    fn waits(&self, log: &str) -> bool {
        let stirs = |(id, letter): &(Id, InboxItem)| match letter {
            InboxItem::Decision(_) => {
                self.journal.decision(id).is_none() && self.host_of(id).as_deref() == Some(log)
            }
            InboxItem::CancelCall(call) => self.host_of(call).as_deref() == Some(log),
            InboxItem::Cancel(runs) => runs
                .iter()
                .any(|run| self.live_runs().any(|live| live == &**run)),
            InboxItem::Ask(_) | InboxItem::Message(_) => false,
        };
        self.journal.rests(log) && !self.inbox.iter().any(stirs)
    }

    /// Whether `run` has an outcome: it has ended, or waits for approval.
    pub(super) fn run_rests(&self, run: &Id) -> bool {
        if self.open_run() == Some(run) {
            self.waits(MAIN)
        } else {
            self.has_left_queue(run)
        }
    }

    pub(super) fn task_rests(&self, task: &Id) -> bool {
        self.open_tasks().all(|open| open != task) || self.waits(task)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.queued().next().is_some() || self.open_run().is_some() && !self.waits(MAIN)
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_busy() && self.open_tasks().all(|task| self.waits(task))
    }

    /// The first decision on `call`, which is the one that stands.
    pub(super) fn decision(&self, call: &Id) -> Option<&Decision> {
        let sent = self.inbox.iter().find_map(|(id, letter)| match letter {
            InboxItem::Decision(decision) if id == call => Some(decision),
            _ => None,
        });
        self.journal.decision(call).or(sent)
    }

    pub(super) fn unread_messages(&self) -> usize {
        self.inbox
            .iter()
            .filter(|(_, letter)| matches!(letter, InboxItem::Message(mail) if !mail.is_result))
            .count()
    }
}
