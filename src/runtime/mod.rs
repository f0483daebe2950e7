//! The handles that a host holds, and the actors behind them. Only this module knows ractor.
//!
//! ```text
//! root                admits runs, wakes and evicts threads
//! ├─ connection       one per MCP server
//! └─ thread           one per awake conversation; holds its claim and queues its turns
//!    ├─ agent         one per background task
//!    └─ agent         the owner of the turn; a handoff sends the conversation to the next one
//!       └─ agent      one per subagent call
//! ```

mod agent;
mod alarm;
mod ask;
mod audience;
mod builder;
mod connections;
mod decide;
mod feed;
mod handle;
mod journal;
mod life;
mod lookout;
mod notifier;
mod registry;
mod replay;
mod restart;
mod root;
mod run;
mod scope;
mod shared;
mod thread;
mod threads;
mod ticket;
mod untyped;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use ask::{Ask, IfBusy, Steer};
pub use builder::RuntimeBuilder;
pub use decide::Decide;
pub use handle::Thread;
use life::Drained;
use lookout::Role;
use ractor::{ActorCell, ActorRef, ActorStatus};
pub use registry::{Activity, LiveActor};
use root::RootMessage;
pub use run::Run;
use shared::RuntimeContext;
pub use threads::{Erased, PendingApproval, Snapshot, Threads};

use crate::store::{Filter, ThreadStatus};
use crate::util::new_id;
use crate::{Error, Memories, Model};

/// A running team. It is cheap to clone.
///
/// It stops when it is [shut down](Self::shutdown), or when it and all its threads and runs have
/// been dropped.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    shared: Arc<RuntimeContext>,
    root: ActorRef<RootMessage>,
    ended: Drained,
    draining: AtomicBool,
}

impl Runtime {
    /// Begins a runtime whose agents use `model` unless they name their own.
    pub fn builder(model: impl Model) -> RuntimeBuilder {
        RuntimeBuilder::new(Arc::new(model))
    }

    /// Asks on a new thread, which is deleted when the run ends. One that waits for approval is
    /// kept until then.
    pub fn ask(&self, prompt: impl Into<String>) -> Ask {
        Ask::new(self.thread(new_id()), prompt.into(), true)
    }

    /// The conversation with this id, which need not exist yet.
    pub fn thread(&self, id: impl AsRef<str>) -> Thread {
        Thread::new(self.clone(), id.as_ref().into())
    }

    /// A conversation with an id that no other has.
    pub fn new_thread(&self) -> Thread {
        self.thread(new_id())
    }

    /// The stored threads as data: list, read, fork, transfer and delete them.
    pub fn threads(&self) -> Threads {
        Threads::of(self.0.shared.clone())
    }

    /// The long-term memory, which all threads share.
    pub fn memories(&self) -> &Memories {
        &self.0.shared.services.memories
    }

    /// Carries on the work that a dead or stopped runtime left, as a service would when it starts.
    /// Work that keeps crashing is parked instead. The runs go on if they are dropped.
    ///
    /// On PostgreSQL this gives the first few, and from then on the runtime takes its share of what
    /// dead nodes leave and of what is [enqueued](Ask::enqueue).
    pub async fn resume_interrupted(&self) -> Result<Vec<Run>, Error> {
        let shared = &self.0.shared;
        if let Some(cluster) = shared.store.cluster() {
            let room = shared
                .admissions
                .available_permits()
                .min(lookout::THREADS_AT_ONCE);
            let offered = journal::retry_store(|| cluster.offer(room)).await?;
            let adopt = |thread| {
                self.thread(thread)
                    .until_idle()
                    .submit(None, Ok(ticket::Command::Adopt), true)
            };
            let runs = offered.iter().map(adopt).collect();
            shared.role.send_modify(|role| {
                *role = if *role == Role::Passive {
                    Role::Worker
                } else {
                    *role
                }
            });
            return Ok(runs);
        }
        let interrupted = self
            .threads()
            .all(Filter::default().status(ThreadStatus::Interrupted))
            .await?;
        Ok(interrupted
            .iter()
            .map(|thread| {
                self.thread(&thread.id)
                    .submit(None, Ok(ticket::Command::Attach), true)
            })
            .collect())
    }

    /// The actors of the MCP connections, the awake threads and the agents at work, each supervisor
    /// before its children.
    pub fn actors(&self) -> Vec<LiveActor> {
        self.0.shared.registry.snapshot()
    }

    /// Kills the agents at work in `thread` that have this name or
    /// [invocation](crate::Source::invocation), as a crash would, and says how many there were.
    /// Their supervisors restart them.
    pub fn kill(&self, thread: &str, agent: &str) -> usize {
        let is_meant = |source: &crate::Source| source.agent == agent || source.invocation == agent;
        let actors = self
            .actors()
            .into_iter()
            .filter(|actor| actor.thread() == thread && actor.source().is_some_and(is_meant));
        actors.inspect(LiveActor::kill).count()
    }

    /// The actor at the top of its tree. Stopping or killing that ends the runtime as a crash of
    /// the process would.
    pub fn cell(&self) -> ActorCell {
        self.0.root.get_cell()
    }

    /// Whether it takes new runs: it is alive and does not drain.
    pub fn is_ready(&self) -> bool {
        !self.0.draining.load(Ordering::Relaxed) && self.0.root.get_status() <= ActorStatus::Running
    }

    /// The name and the description of each agent that can own a thread, the entry first.
    pub fn agents(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.shared.team.described()
    }

    /// The team as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        self.0.shared.team.mermaid()
    }

    pub(crate) fn is_idempotent(&self, path: &[String], tool: &str) -> bool {
        self.0
            .shared
            .team
            .at_path(path)
            .is_some_and(|plan| plan.is_idempotent(tool))
    }

    /// Refuses new runs, gives the work at hand until `deadline` to end or to pause, and then
    /// [shuts down](Self::shutdown). Says whether all of it did.
    ///
    /// [`resume_interrupted`](Self::resume_interrupted) carries the rest on at the next start. On
    /// PostgreSQL, if another node takes work, each thread is handed over as soon as none of
    /// its tools is at work, and its callers follow it.
    pub async fn drain(&self, deadline: Duration) -> bool {
        self.0.draining.store(true, Ordering::Relaxed);
        self.0.shared.role.send_replace(Role::Draining);
        self.0.root.cast(RootMessage::Drain).ok();
        let is_drained = tokio::time::timeout(deadline, self.0.ended.clone().wait())
            .await
            .is_ok();
        self.shutdown().await;
        is_drained
    }

    /// Stops every actor, and returns when their commits have settled, the store is flushed, and no
    /// task or server process is left.
    ///
    /// Unfinished runs end with [`Error::ShutDown`], and can be resumed from the store.
    pub async fn shutdown(&self) {
        self.0.root.cast(RootMessage::ShutDown).ok();
        self.0.ended.clone().wait().await;
        self.0.shared.tasks.close();
        self.0.shared.tasks.wait().await;
        if let Err(error) = self.0.shared.store.flush().await {
            tracing::warn!(parent: None, %error, "the store could not be flushed");
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.root.cast(RootMessage::ShutDown).ok();
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shared = &self.0.shared;
        let mut fields = f.debug_struct("Runtime");
        fields
            .field("entry", shared.team.entry.name())
            .field("model", &shared.model.name())
            .finish_non_exhaustive()
    }
}
