//! Stored threads as data. None of this needs an actor, or even a team.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::{Value, json};

use super::checks;
use super::schedules::settle_stored_firings;
use crate::agent::CompiledTeam;
use crate::id::{InvocationId, LogId, RunId};
use crate::journal::{Commit, events, fork, inbox, read, replay, retry_store};
use crate::middleware::Screen;
use crate::runtime::context::RuntimeContext;
use crate::store::{Claim, Filter, Search, ThreadInfo, ThreadStatus};
use crate::thread::ThreadView;
use crate::turn::{Conversation, Envelope, Record};
use crate::util::{excerpt, new_id};
use crate::{Attachment, Error, Event, Message, Outcome, State, Store, StoreError, Wait};

/// The threads in a store. What changes one fails with [`Error::Busy`] while a runtime works on it.
#[derive(Clone)]
pub struct Threads {
    pub(super) store: Arc<dyn Store>,
    team: Option<Arc<CompiledTeam>>,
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

/// Where a run stands.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum RunStatus {
    /// It waits for its turn, or for a node.
    Queued,
    /// A live runtime works on it.
    Running,
    /// Its runtime stopped in the middle of it, and it can be [resumed](crate::Thread::resume).
    Interrupted,
    /// It has ended, or waits.
    Finished(Box<Outcome>),
}

impl Threads {
    /// The threads in `store`, for a program that runs no team.
    pub fn new(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            team: None,
            screen: None,
        }
    }

    /// The long-term memory in the same store, without an embedder.
    pub fn memories(&self) -> crate::Memories {
        crate::Memories::of(self.store.clone(), None)
    }

    /// Lets its [waits](Self::waits) show the real values that `screen` sealed. A runtime's
    /// do so anyway.
    #[must_use]
    pub fn unsealing(self, screen: impl Screen) -> Self {
        Self {
            screen: Some(Arc::new(screen)),
            ..self
        }
    }

    pub(super) fn of(runtime: &RuntimeContext) -> Self {
        Self {
            store: runtime.store.clone(),
            team: Some(runtime.team.clone()),
            screen: None,
        }
    }

    /// One page of the threads that pass `filter`.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<ThreadInfo>, Error> {
        Ok(retry_store(|| self.store.list(filter)).await?)
    }

    /// One page of the threads that pass `search`, newest first.
    pub async fn search(&self, search: &Search) -> Result<Vec<ThreadInfo>, Error> {
        Ok(retry_store(|| self.store.search(search)).await?)
    }

    pub(super) async fn all(&self, filter: Filter) -> Result<Vec<ThreadInfo>, Error> {
        let mut filter = filter.limit(1000);
        let mut all = Vec::new();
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
        let mut conversation = Conversation::default();
        let mut positions = Vec::new();
        read::scan(&*self.store, thread, Some(&LogId::main()), 0, |entry| {
            conversation.apply(&read::decode(entry)?.record)?;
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
        read::attachments(&*self.store, thread, &files).await?;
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
        let log = LogId::new(invocation);
        let conversation =
            replay::conversation(&*self.store, thread, &log, State::default()).await?;
        Ok(conversation.transcript().to_vec())
    }

    /// The attachment that an event names by this [id](crate::AttachmentInfo::id), without its name.
    pub async fn attachment(&self, thread: &str, id: &str) -> Result<Attachment, Error> {
        let not_found = || {
            let [thread, id] = [thread, id].map(|id| excerpt(id, 256));
            Error::NotFound(format!("thread `{thread}` has no attachment `{id}`"))
        };
        checks::id("attachment", id).map_err(|_| not_found())?;
        let blob = retry_store(|| self.store.blob(thread, id)).await?;
        // Instructions are stored in the same way, and are no image or PDF in base64.
        let bytes = blob.and_then(|blob| STANDARD.decode(blob).ok());
        let attachment = bytes.and_then(|bytes| Attachment::new(bytes).ok());
        attachment.ok_or_else(not_found)
    }

    /// The committed events of all agents of a thread, past the position `after`.
    ///
    /// Text comes whole. To read on as they come, use [`Thread::events`](crate::Thread::events).
    pub async fn events(&self, thread: &str, mut after: u64) -> Result<Vec<Event>, Error> {
        let id = thread.into();
        let mut all = Vec::new();
        loop {
            let page = events::page(&*self.store, thread, after, None).await?;
            let Some(last) = page.last() else { break };
            after = last.position;
            all.extend(
                page.iter()
                    .flat_map(|envelope| events::project(&id, envelope)),
            );
        }
        if all.is_empty() && read::first(&*self.store, thread).await?.is_none() {
            return Err(no_such_thread(thread));
        }
        Ok(all)
    }

    /// Where a run stands. Unlike [`Thread::attach`](crate::Thread::attach), this resumes nothing.
    pub async fn run_status(&self, thread: &str, run: &str) -> Result<RunStatus, Error> {
        let run = RunId::new(run);
        // The inbox comes first, since its items move from there to the journal.
        let items = inbox::read(&*self.store, thread).await?;
        let found = replay::find_run(&*self.store, thread, &run).await?;
        let (outcome, mut view) =
            found.map_or((None, ThreadView::default()), |it| (Some(it.0), it.1));
        for (id, item) in items {
            view.receive(id, item);
        }
        let Some(outcome) = outcome else {
            if view.queue().contains_key(&run) {
                return Ok(RunStatus::Queued);
            }
            let [thread, run] = [thread, run.as_str()].map(|id| excerpt(id, 256));
            return Err(Error::NotFound(format!(
                "thread `{thread}` has no run `{run}`"
            )));
        };
        if view.runs().open().is_none() || view.only_waits(&InvocationId::new(outcome.run.as_str()))
        {
            let outcome = outcome.with_waits(self.waits_in_view(&view));
            return Ok(RunStatus::Finished(Box::new(outcome)));
        }
        let listed = self.list(&Filter::default().id(thread)).await?;
        Ok(match listed.first().map(|thread| thread.status) {
            Some(ThreadStatus::Interrupted | ThreadStatus::Parked) => RunStatus::Interrupted,
            _ => RunStatus::Running,
        })
    }

    /// A thread as one JSON object: its id, the fields of its [`Snapshot`], and its
    /// [`events`](Self::events).
    pub async fn export(&self, thread: &str) -> Result<Value, Error> {
        let mut export = json!(self.read(thread).await?);
        export["thread"] = json!(thread);
        export["events"] = json!(self.events(thread, 0).await?);
        Ok(export)
    }

    /// Copies `thread` to the new thread `to`, up to the step at position `at`, or all of it.
    ///
    /// A run that is open at that step is [parked](ThreadStatus::Parked) in the copy: resume it, or
    /// ask something else.
    pub async fn fork(&self, thread: &str, to: &str, at: Option<u64>) -> Result<(), Error> {
        self.copy(thread, at, self, to).await
    }

    /// Like [`fork`](Self::fork), of a whole thread into another store, where it keeps its id.
    pub async fn copy_to(&self, thread: &str, other: &Self) -> Result<(), Error> {
        self.copy(thread, None, other, thread).await
    }

    async fn copy(
        &self,
        thread: &str,
        at: Option<u64>,
        other: &Self,
        to: &str,
    ) -> Result<(), Error> {
        checks::id("thread", to)?;
        let copy = fork::Copy::read(&*self.store, thread, at)
            .await?
            .ok_or_else(|| no_such_thread(thread))?;
        let taken = Error::Conflict(format!("there is a thread `{to}` already"));
        other
            .change(to, |claim| async move {
                if claim.previous.is_some() {
                    Err(taken)
                } else {
                    Ok(copy.into_commit())
                }
            })
            .await
    }

    /// Makes `agent` the owner of a thread that has no open run.
    ///
    /// Only the threads of a runtime can check the name. If no agent has it, the entry takes the
    /// next turn.
    pub async fn transfer(&self, thread: &str, agent: &str) -> Result<(), Error> {
        checks::id("agent's", agent)
            .map_err(|_| Error::Input("that cannot be an agent's name".into()))?;
        if let Some(team) = &self.team {
            team.check_name(agent)?;
        }
        let store = self.store.clone();
        let id = thread.to_owned();
        let reassigned = Record::Reassigned { to: agent.into() };
        self.change(thread, |claim| async move {
            let main = LogId::main();
            let mut conversation = replay::conversation(&*store, &id, &main, State::default()).await?;
            if conversation.owner().is_none() {
                return Err(no_such_thread(&id));
            }
            if conversation.is_open() {
                return Err(Error::Conflict(format!(
                    "thread `{id}` has an open run; resume it, decide it or send a new message first"
                )));
            }
            // Any record unparks a thread, so one that is parked must be parked again.
            let parked = conversation.is_parked().then_some(Record::Parked);
            let mut records = Vec::new();
            for record in [reassigned].into_iter().chain(parked) {
                let details = conversation.details(&record);
                conversation.apply(&record).map_err(|fault| StoreError::Damaged(fault.into()))?;
                let envelope = Envelope::new(main.clone(), conversation.source(), record);
                records.push(Envelope { details, ..envelope });
            }
            Ok((Commit::of(records), claim.status))
        })
        .await
    }

    /// Deletes a thread, even a damaged one.
    pub async fn delete(&self, thread: &str) -> Result<(), Error> {
        settle_stored_firings(&*self.store).await?;
        if retry_store(|| self.store.delete(thread, None)).await? {
            Ok(())
        } else {
            Err(no_such_thread(thread))
        }
    }

    /// Deletes the idle and the failed threads that have not changed for `age`, and says how many.
    /// Those with open work are kept.
    pub async fn prune(&self, age: Duration) -> Result<usize, Error> {
        let Some(since) = SystemTime::now().checked_sub(age) else {
            return Ok(0);
        };
        let mut old = Vec::new();
        for status in [ThreadStatus::Idle, ThreadStatus::Failed] {
            let filter = Filter::default().status(status).unchanged_since(since);
            old.extend(self.all(filter).await?);
        }
        settle_stored_firings(&*self.store).await?;
        let mut pruned = 0;
        // Several at once, so that they share their syncs.
        for threads in old.chunks(256) {
            let deletions = threads
                .iter()
                .map(|thread| retry_store(|| self.store.delete(&thread.id, Some(since))));
            for deleted in futures::future::join_all(deletions).await {
                match deleted {
                    Ok(true) => pruned += 1,
                    Ok(false) | Err(StoreError::Busy(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(pruned)
    }

    pub(super) fn revealed(&self, mut wait: Wait) -> Wait {
        if let Some(team) = &self.team {
            wait = team.revealed(wait);
        }
        if let Some(screen) = &self.screen {
            wait.reveal(&[&**screen]);
        }
        wait
    }

    /// Fails unless the store takes a write, as a check of a service's readiness needs to know. It
    /// leaves nothing behind.
    pub async fn check_writable(&self) -> Result<(), Error> {
        self.change(&new_id(), |claim| async move {
            Ok((Commit::default(), claim.status))
        })
        .await
    }

    /// Claims a thread, writes the commit that `change` gives, and releases the thread with the
    /// status that it gives. All that happens even if the caller gives up.
    pub(super) async fn change<F>(
        &self,
        thread: &str,
        change: impl FnOnce(Claim) -> F + Send + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(Commit, ThreadStatus), Error>> + Send,
    {
        let store = self.store.clone();
        let thread: Arc<str> = thread.into();
        let changing = tokio::spawn(async move {
            let claim = retry_store(|| store.claim(&thread)).await?;
            let epoch = claim.epoch;
            let write = async {
                let (commit, status) = change(claim).await?;
                if !commit.is_empty() {
                    commit.write_alone(&*store, thread.clone(), epoch).await?;
                }
                Ok::<_, Error>(status)
            };
            let written = write.await;
            let status = written.as_ref().ok().copied();
            let released = retry_store(|| store.release(&thread, epoch, status)).await;
            written?;
            Ok(released?)
        });
        changing.await.map_err(|_| Error::ShutDown)?
    }
}

pub(super) fn no_such_thread(thread: &str) -> Error {
    Error::NotFound(format!("there is no thread `{}`", excerpt(thread, 256)))
}

impl std::fmt::Debug for Threads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Threads").finish_non_exhaustive()
    }
}
