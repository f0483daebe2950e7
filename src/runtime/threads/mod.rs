//! Stored threads as data. None of this needs an actor, or even a team.

mod erase;
mod events;
mod fork;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use erase::Erased;
pub(super) use events::Reader;
use serde::Serialize;
use serde_json::{Value, json};

use super::handle::check_id;
use super::journal::{Commit, Journal, MAIN, retry_store};
use super::replay;
use super::shared::RuntimeContext;
use crate::middleware::Screen;
use crate::runtime::untyped::{Retype, run_of};
use crate::store::{Claim, Filter, ThreadInfo, ThreadStatus};
use crate::turn::{CallCommand, Conversation, Envelope, InboxItem, Record};
use crate::util::excerpt;
use crate::{Approval, Error, Event, Message, State, Store, StoreError};

/// The threads in a store. What changes one fails with [`Error::Busy`] while a runtime works on it.
#[derive(Clone)]
pub struct Threads {
    store: Arc<dyn Store>,
    runtime: Option<Arc<RuntimeContext>>,
    screen: Option<Arc<dyn Screen>>,
}

/// What a thread held when it was read.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The agent that takes the next turn.
    pub owner: String,
    /// The whole conversation. Subagents' histories are not part of it.
    pub messages: Vec<Message>,
    /// For each message, the step of the journal that added it, to [fork](Threads::fork) at.
    pub positions: Vec<u64>,
    /// Its keyed state.
    pub state: State,
}

/// An [`Approval`] with its whereabouts.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PendingApproval {
    /// The thread to decide it on.
    pub thread: String,
    /// Who asked for the run that made the call.
    pub user: Option<String>,
    /// When it was requested.
    pub since: SystemTime,
    /// The request.
    pub approval: Approval,
}

impl Threads {
    /// The threads in `store`, for a program that runs no team.
    pub fn new(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            runtime: None,
            screen: None,
        }
    }

    /// Lets its [approvals](Self::approvals) show the real values that `screen` sealed. A runtime's
    /// do so anyway.
    #[must_use]
    pub fn unsealing(self, screen: impl Screen) -> Self {
        Self {
            screen: Some(Arc::new(screen)),
            ..self
        }
    }

    pub(super) fn of(shared: Arc<RuntimeContext>) -> Self {
        Self {
            store: shared.store.clone(),
            runtime: Some(shared),
            screen: None,
        }
    }

    /// One page of the threads that pass `filter`.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, Error> {
        Ok(retry_store(|| self.store.list(filter)).await?)
    }

    pub(super) async fn all(&self, filter: Filter) -> Result<Vec<ThreadInfo>, Error> {
        let (mut filter, mut all) = (filter.limit(1000), Vec::new());
        loop {
            let page = self.list(&filter).await?;
            let Some(last) = page.last() else {
                return Ok(all);
            };
            filter.after.clone_from(&last.id);
            all.extend(page);
        }
    }

    /// What has been committed to a thread.
    pub async fn read(&self, thread: &str) -> Result<Snapshot, Error> {
        let (mut conversation, mut positions) = (Conversation::default(), Vec::new());
        replay::scan(&*self.store, thread, Some(MAIN), 0, |entry| {
            conversation.apply(&Envelope::decode(&entry.body)?.record)?;
            positions.resize(conversation.transcript().len(), entry.position);
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        let files: Vec<_> = conversation
            .transcript()
            .iter()
            .flat_map(Message::attachments)
            .cloned()
            .collect();
        replay::load(&*self.store, thread, &files).await?;
        let owner = conversation
            .owner()
            .ok_or_else(|| no_such_thread(thread))?
            .to_string();
        Ok(Snapshot {
            owner,
            messages: conversation.transcript().to_vec(),
            positions,
            state: conversation.state().clone(),
        })
    }

    /// The private history of one subagent or task, by its [invocation](crate::Source::invocation).
    pub async fn history(&self, thread: &str, invocation: &str) -> Result<Vec<Message>, Error> {
        Ok(
            replay::subagent(&*self.store, thread, invocation, State::default())
                .await?
                .transcript()
                .to_vec(),
        )
    }

    /// What all agents of a thread did past the position `after`, as events that each have their
    /// position.
    ///
    /// Text comes whole. Retries, restarts and the runs' own first and last events are not stored.
    pub async fn events(&self, thread: &str, after: u64) -> Result<Vec<Event>, Error> {
        let mut reader = Reader::default();
        let events = reader.read_on(&*self.store, thread, after).await?;
        if reader.position() == 0 {
            Err(no_such_thread(thread))
        } else {
            Ok(events)
        }
    }

    /// A thread as one JSON object: its id, the fields of its [`Snapshot`], and its
    /// [`events`](Self::events).
    pub async fn export(&self, thread: &str) -> Result<Value, Error> {
        let mut export = json!(self.read(thread).await?);
        (export["thread"], export["events"]) =
            (json!(thread), json!(self.events(thread, 0).await?));
        Ok(export)
    }

    /// Copies `thread` to the new thread `to`, up to the step at position `at`, or all of it.
    ///
    /// A run that is open at that step is [parked](ThreadStatus::Parked) in the copy: resume it, or
    /// ask something else.
    pub async fn fork(&self, thread: &str, to: &str, at: Option<u64>) -> Result<(), Error> {
        check_id("thread", to)?;
        let copy = fork::Copy::read(&*self.store, thread, at)
            .await?
            .ok_or_else(|| no_such_thread(thread))?;
        let taken = Error::Conflict(format!("there is a thread `{to}` already"));
        self.change(to, |journal, claim| async move {
            if claim.previous.is_some() {
                Err(taken)
            } else {
                Ok(copy.write(&journal).await?)
            }
        })
        .await
    }

    /// Makes `agent` the owner of a thread that has no open run.
    ///
    /// Only the threads of a runtime can check the name. If no agent has it, the entry takes the
    /// next turn.
    pub async fn transfer(&self, thread: &str, agent: &str) -> Result<(), Error> {
        check_id("agent's", agent)
            .map_err(|_| Error::Input("that cannot be an agent's name".into()))?;
        self.runtime
            .iter()
            .try_for_each(|shared| shared.team.check_name(agent))?;
        let (store, id, record) = (
            self.store.clone(),
            thread.to_owned(),
            Record::Reassigned { to: agent.into() },
        );
        self.change(thread, |journal, claim| async move {
            let conversation = replay::thread(&*store, &id).await?.conversation;
            conversation.owner().ok_or_else(|| no_such_thread(&id))?;
            if conversation.is_open() {
                return Err(Error::Conflict(format!(
                    "thread `{id}` has an open run; resume it, decide it or send a new message \
                     first"
                )));
            }
            let parked = conversation.is_parked().then_some(Record::Parked);
            journal
                .append(
                    &MAIN.into(),
                    Commit::of([record].into_iter().chain(parked).collect()),
                    Duration::ZERO,
                )
                .await?;
            Ok(claim.status)
        })
        .await
    }

    /// Deletes a thread, even a damaged one.
    pub async fn delete(&self, thread: &str) -> Result<(), Error> {
        if retry_store(|| self.store.delete(thread, None)).await? {
            Ok(())
        } else {
            Err(no_such_thread(thread))
        }
    }

    /// Deletes the idle threads that have not changed for `age`, and says how many. Those with open
    /// work are kept.
    pub async fn prune(&self, age: Duration) -> Result<usize, Error> {
        let Some(since) = SystemTime::now().checked_sub(age) else {
            return Ok(0);
        };
        let (old, mut pruned) = (
            self.all(
                Filter::default()
                    .status(ThreadStatus::Idle)
                    .unchanged_since(since),
            )
            .await?,
            0,
        );
        // Several at once, so that they share their syncs.
        for threads in old.chunks(256) {
            let deletions = threads
                .iter()
                .map(|thread| retry_store(|| self.store.delete(&thread.id, Some(since))));
            for deleted in futures::future::join_all(deletions).await {
                pruned += usize::from(deleted.or_else(|error| {
                    if let StoreError::Busy(_) = error {
                        Ok(false)
                    } else {
                        Err(error)
                    }
                })?);
            }
        }
        Ok(pruned)
    }

    /// Every approval that is pending in any thread, oldest first. A damaged thread is logged and
    /// left out.
    pub async fn approvals(&self) -> Result<Vec<PendingApproval>, Error> {
        self.approvals_in(Filter::default()).await
    }

    pub(crate) async fn approvals_in(&self, filter: Filter) -> Result<Vec<PendingApproval>, Error> {
        use ThreadStatus::{Interrupted, Parked, Running, Waiting};
        let mut threads = std::collections::BTreeSet::new();
        // Running first, since that is the status that turns into the others.
        for status in [Running, Interrupted, Parked, Waiting] {
            threads.extend(
                self.all(filter.clone().status(status))
                    .await?
                    .into_iter()
                    .map(|thread| thread.id),
            );
        }
        let mut pending = Vec::new();
        for thread in threads {
            match self.approvals_of(&thread).await {
                Err(error @ StoreError::Damaged(_)) => {
                    tracing::warn!(parent: None, thread, %error, "a thread's approvals are unreadable")
                }
                approvals => pending.extend(approvals?),
            }
        }
        pending.sort_by_key(|pending| pending.since);
        Ok(pending)
    }

    pub(super) async fn approvals_of(
        &self,
        thread: &str,
    ) -> Result<Vec<PendingApproval>, StoreError> {
        let (store, mut pending) = (&*self.store, Vec::new());
        let inbox = retry_store(|| store.inbox(thread)).await?;
        let replay::History {
            conversation, runs, ..
        } = replay::thread(store, thread).await?;
        let open = conversation
            .turn_id()
            .map(|run| &**run)
            .zip(conversation.params())
            .filter(|_| conversation.is_open());
        let with_tasks = conversation
            .tasks()
            .values()
            .map(|task| (run_of(&task.id), &task.params));
        for (run, params) in with_tasks
            .chain(open)
            .collect::<std::collections::BTreeMap<_, _>>()
        {
            let mut ledger = replay::ledger(
                store,
                thread,
                run,
                runs.get(run).copied().unwrap_or_default(),
            )
            .await?;
            for letter in &inbox {
                if let Ok(InboxItem::Decision(decision)) = InboxItem::decode(&letter.body) {
                    ledger.order(&letter.id.retype(), CallCommand::Decide(decision));
                }
            }
            pending.extend(ledger.undecided().map(|(approval, since)| {
                PendingApproval {
                    thread: thread.into(),
                    user: params.user.as_deref().map(Into::into),
                    since: SystemTime::UNIX_EPOCH
                        .checked_add(Duration::from_millis(since))
                        .unwrap_or(SystemTime::UNIX_EPOCH),
                    approval: approval.clone(),
                }
            }));
        }
        for PendingApproval { approval, .. } in &mut pending {
            self.runtime
                .iter()
                .for_each(|shared| shared.reveal(approval));
            self.screen
                .iter()
                .for_each(|screen| approval.reveal(&[&**screen]));
        }
        Ok(pending)
    }

    /// Fails unless the store takes a write. It leaves nothing behind.
    #[cfg(feature = "server")]
    pub(crate) async fn check_writable(&self) -> Result<(), Error> {
        self.change(&crate::util::new_id(), |_, claim| async move {
            Ok(claim.status)
        })
        .await
    }

    /// Tells a thread from an earlier one that had its id, by its first record. `None` if there is
    /// no such thread.
    #[cfg(feature = "server")]
    pub(crate) async fn fingerprint(&self, thread: &str) -> Result<Option<String>, Error> {
        let first = crate::store::Range {
            invocation: None,
            after: 0,
            limit: 1,
        };
        let entries = retry_store(|| self.store.read(thread, first)).await?;
        Ok(entries
            .first()
            .map(|entry| crate::util::digest(&entry.body)))
    }

    /// Runs `change` under a claim, and releases that with the status that it gives, even if the
    /// caller gives up.
    async fn change<F>(
        &self,
        thread: &str,
        change: impl FnOnce(Journal, Claim) -> F + Send + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<ThreadStatus, Error>> + Send,
    {
        let (store, thread): (_, Arc<str>) = (self.store.clone(), thread.into());
        let changing = tokio::spawn(async move {
            let claim = retry_store(|| store.claim(&thread)).await?;
            let epoch = claim.epoch;
            let status = change(Journal::new(store.clone(), thread.clone(), epoch), claim).await;
            let released =
                retry_store(|| store.release(&thread, epoch, status.as_ref().ok().copied())).await;
            status.and(released.map_err(Error::from))
        });
        changing.await.map_err(|_| Error::ShutDown)?
    }
}

fn no_such_thread(thread: &str) -> Error {
    Error::NotFound(format!("there is no thread `{}`", excerpt(thread, 256)))
}

impl std::fmt::Debug for Threads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Threads").finish_non_exhaustive()
    }
}
