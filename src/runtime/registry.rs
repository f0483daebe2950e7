//! The live actors of one runtime. ractor's own registry is shared by the whole process.

use std::sync::Arc;

use dashmap::DashMap;
use ractor::{ActorCell, ActorId};
use tokio_util::sync::CancellationToken;

use super::supervise::Link;
use crate::Source;

/// The actor of a thread, an agent or an MCP connection, as it was when it was listed.
#[derive(Debug, Clone)]
pub struct LiveActor {
    cell: ActorCell,
    thread: Arc<str>,
    source: Option<Arc<Source>>,
    server: Option<Arc<str>>,
    restarts: usize,
    activity: Activity,
}

/// What a [`LiveActor`] was doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activity {
    /// It reads its records, or reaches its server.
    Starting,
    /// An agent waits for its model.
    Thinking,
    /// An agent waits for tools, subagents or its workflow's code, or a thread for its agents.
    Working,
    /// A thread has nothing to do, or a connection is open.
    Idle,
}

impl LiveActor {
    /// The id of the thread that it works for, which is empty for a connection.
    pub fn thread(&self) -> &str {
        &self.thread
    }

    /// The server's name, if it is a connection.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// The agent's name, if it is one.
    pub fn agent(&self) -> Option<&str> {
        self.source().map(|source| source.agent.as_str())
    }

    /// The agent's place in its run, if it is one.
    pub fn source(&self) -> Option<&Source> {
        self.source.as_deref()
    }

    /// What it was doing.
    pub fn activity(&self) -> Activity {
        self.activity
    }

    /// How often its supervisor has restarted it.
    pub fn restarts(&self) -> usize {
        self.restarts
    }

    /// Kills it and its children, as a crash would. Its supervisor restarts it from the journal.
    pub fn kill(&self) {
        self.cell.kill();
    }
}

/// An actor counts as live until its token is cancelled, which is as soon as it is to be killed.
#[derive(Default, Clone)]
pub(super) struct Registry(Arc<DashMap<ActorId, (LiveActor, CancellationToken)>>);

/// Keeps an actor listed.
pub(super) struct Registration {
    registry: Registry,
    actor: ActorId,
    activity: Activity,
}

/// What an actor is there for.
pub(super) enum Role {
    Thread(Arc<str>),
    Agent(Arc<str>, Arc<Source>),
    Connection(Arc<str>),
}

impl Registry {
    pub(super) fn register(&self, cell: ActorCell, role: Role, link: &Link) -> Registration {
        let (thread, source, server) = match role {
            Role::Thread(thread) => (thread, None, None),
            Role::Agent(thread, source) => (thread, Some(source), None),
            Role::Connection(server) => (Arc::default(), None, Some(server)),
        };
        let actor = cell.get_id();
        let activity = Activity::Starting;
        let live = LiveActor {
            cell,
            thread,
            source,
            server,
            restarts: link.restarts,
            activity,
        };
        self.0.insert(actor, (live, link.alive.clone()));
        Registration {
            registry: self.clone(),
            actor,
            activity,
        }
    }

    /// The live actors, each supervisor before its children.
    pub(super) fn snapshot(&self) -> Vec<LiveActor> {
        let live = self.0.iter().filter(|entry| !entry.1.is_cancelled());
        let mut actors: Vec<_> = live.map(|entry| entry.0.clone()).collect();
        actors.sort_by_cached_key(|actor| {
            (
                actor.thread.clone(),
                actor.source().map(|source| source.invocation.clone()),
            )
        });
        actors
    }
}

impl Registration {
    pub(super) fn show(&mut self, activity: Activity) {
        if std::mem::replace(&mut self.activity, activity) != activity
            && let Some(mut entry) = self.registry.0.get_mut(&self.actor)
        {
            entry.0.activity = activity;
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry.0.remove(&self.actor);
    }
}
