//! The handle of a running team.

use std::sync::Arc;
use std::time::Duration;

use ractor::ActorCell;
use tokio::task::unconstrained;
use tracing::Span;

use super::ask::Ask;
use super::run::{Interest, Run};
use super::thread::{RuntimeHandle, Thread};
use super::threads::Threads;
use crate::journal::retry_store;
use crate::runtime::actors::peers;
use crate::runtime::context::{NodeMode, RuntimeContext};
use crate::runtime::protocol::RootMessage;
use crate::runtime::registry::LiveActor;
use crate::store::ThreadStatus;
use crate::thread::{Command, ResumeMode};
use crate::util::new_id;
use crate::{Error, Member, Memories, Source};

/// A running team. It is cheap to clone.
///
/// It stops when it is [shut down](Self::shutdown), or when it and all its threads and runs have
/// been dropped.
#[derive(Clone)]
pub struct Runtime {
    pub(super) handle: Arc<RuntimeHandle>,
}

impl Runtime {
    /// Asks on a new thread, which is deleted when the run ends. One that waits is kept until then.
    pub fn ask(&self, prompt: impl Into<String>) -> Ask {
        self.new_thread().ask(prompt).throwaway()
    }

    /// The conversation with this id, which need not exist yet.
    pub fn thread(&self, id: impl AsRef<str>) -> Thread {
        Thread {
            handle: self.handle.clone(),
            id: id.as_ref().into(),
            until_idle: false,
        }
    }

    /// A conversation with an id that no other has.
    pub fn new_thread(&self) -> Thread {
        self.thread(new_id())
    }

    /// The stored threads as data: list, read, fork, transfer and delete them.
    pub fn threads(&self) -> Threads {
        Threads::of(self.context())
    }

    /// The long-term memory, which all threads share.
    pub fn memories(&self) -> &Memories {
        &self.context().services.memories
    }

    /// Carries on the work that a dead or stopped runtime left, as a service would when it starts.
    /// Work past the limit on [`runs`](crate::Limits::runs) waits its turn, and work that keeps
    /// crashing is parked. The runs go on if they are dropped.
    ///
    /// From then on the runtime also takes up what other processes on its store leave, and wakes
    /// every thread whose timer or deadline is due, not only those that it ran itself. On PostgreSQL
    /// this gives only the first few runs, since each node takes its share, also of what is
    /// [enqueued](Ask::enqueue).
    pub async fn resume_interrupted(&self) -> Result<Vec<Run>, Error> {
        let context = self.context();
        let runs = match context.store.cluster() {
            Some(cluster) => self.adopt(retry_store(|| cluster.offer(peers::room(context))).await?),
            None => self.resume_in_turn(
                peers::threads_with(&*context.store, ThreadStatus::Interrupted).await?,
            ),
        };
        context.advance_mode(NodeMode::Worker);
        Ok(runs)
    }

    fn adopt(&self, threads: Vec<String>) -> Vec<Run> {
        let mut runs = Vec::new();
        for thread in threads {
            let command = Command::Resume {
                run: None,
                mode: ResumeMode::Adopt,
            };
            let (request, run) = self
                .thread(thread)
                .until_idle()
                .request(command, Interest::Events);
            request.replace_span(Span::current());
            peers::adopt(self.context(), request);
            runs.push(run);
        }
        runs
    }

    fn resume_in_turn(&self, threads: Vec<String>) -> Vec<Run> {
        let mut runs = Vec::new();
        let mut backlog = Vec::new();
        for thread in threads {
            let command = Command::Resume {
                run: None,
                mode: ResumeMode::Attach,
            };
            let (request, run) = self.thread(thread).request(command, Interest::Events);
            request.replace_span(Span::current());
            backlog.push(request);
            runs.push(run);
        }
        let context = self.context().clone();
        // Eagerly, so that those for which there is room come before the caller's next request.
        let _detached = self
            .context()
            .spawner
            .spawn_eagerly(unconstrained(async move {
                peers::resume_in_turn(&context, backlog.into_iter()).await;
            }));
        runs
    }

    /// The actors of the MCP connections, the awake threads and the agents at work, each supervisor
    /// before its children.
    pub fn actors(&self) -> Vec<LiveActor> {
        self.context().registry.snapshot()
    }

    /// Kills the agents at work in `thread` that have this name or
    /// [invocation](crate::Source::invocation), as a crash would, and says how many there were.
    /// Their supervisors restart them.
    pub fn kill(&self, thread: &str, agent: &str) -> usize {
        let is_meant = |source: &Source| source.agent == agent || source.invocation == agent;
        let mut actors = self.actors();
        actors.retain(|actor| actor.thread() == thread && actor.source().is_some_and(is_meant));
        for actor in &actors {
            actor.kill();
        }
        actors.len()
    }

    /// The actor at the top of its tree. Stopping or killing that ends the runtime as a crash of
    /// the process would.
    pub fn cell(&self) -> ActorCell {
        self.handle.root.get_cell()
    }

    /// Whether it takes new runs: it is alive and does not drain.
    pub fn is_ready(&self) -> bool {
        self.handle.is_ready()
    }

    /// The name and the description of each agent that can own a thread, the entry first.
    pub fn agents(&self) -> impl Iterator<Item = (&str, &str)> {
        self.context().team.described()
    }

    /// Its limit on the [attachments](crate::Limits::attachment_bytes) of one ask, in bytes.
    pub fn max_attachment_bytes(&self) -> usize {
        self.context().limits.attachment_bytes
    }

    /// All its agents with their tools: those that can own a thread, and then the subagents.
    pub fn members(&self) -> Vec<Member> {
        self.context().team.members()
    }

    /// The team as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        self.context().team.mermaid()
    }

    pub(crate) fn is_idempotent(&self, path: &[String], tool: &str) -> bool {
        self.context()
            .team
            .at_path(path)
            .is_some_and(|agent| agent.is_idempotent(tool))
    }

    /// Refuses new runs, gives the work at hand until `deadline` to end or to pause, and then
    /// [shuts down](Self::shutdown). Says whether all of it did.
    ///
    /// [`resume_interrupted`](Self::resume_interrupted) carries the rest on at the next start. On
    /// PostgreSQL, if another node takes work, each thread is handed over as soon as none of
    /// its tools is at work, and its callers follow it.
    pub async fn drain(&self, deadline: Duration) -> bool {
        self.context().advance_mode(NodeMode::Draining);
        self.handle.root.cast(RootMessage::Drain).ok();
        let is_drained = tokio::time::timeout(deadline, self.context().stopped.cancelled())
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
        self.handle.root.cast(RootMessage::ShutDown).ok();
        self.context().stopped.cancelled().await;
        self.context().spawner.wait().await;
        if let Err(error) = self.context().store.flush().await {
            tracing::warn!(parent: None, %error, "the store could not be flushed");
        }
    }

    fn context(&self) -> &Arc<RuntimeContext> {
        &self.handle.context
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let context = self.context();
        let mut fields = f.debug_struct("Runtime");
        fields
            .field("entry", context.team.entry.name())
            .field("model", &context.services.models.default.name())
            .finish_non_exhaustive()
    }
}
